"""Reads statements, and with them branches and loops."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import INT64, Node

from . import mistakes, syntax
from .assignments import AssignmentReader
from .builder import Scope
from .merging import Merged
from .scalars import as_node, python_integer, truth
from .syntax import is_set
from .values import Scalar, Steps, UnsupportedError, Unusable

Variables = dict[str, Any]
# Each reading of a loop's body widens some variable's type or frees its length, which cannot go on for long.
_MOST_READINGS = 8
_CHOICE = "the chosen value"


class _Path(NamedTuple):
    """One side of a branch. It `goes_on` if a program can reach its end, with these `variables`."""

    condition: Node
    scope: Scope
    goes_on: bool
    variables: Variables


class _Loop:
    """One reading of a loop's body. `samples` gains each value that the loop's variables turn out not to hold."""

    def __init__(self, merged: Merged, samples: dict[str, list[Any]]) -> None:
        self.merged = merged
        self.samples = samples
        self.fits = True

    def end_path(self, variables: dict[str, Any]) -> None:
        for name in self.merged.misfits(variables, list(self.samples)):
            self.samples[name].append(variables[name])
            self.fits = False
        if self.fits:
            self.merged.assign(variables)


class StatementReader(AssignmentReader):
    #: The innermost loop that is being read. It is None for one over a tuple, whose body is read for each member.
    _loop: _Loop | None = None

    def read_block(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether a program can reach the block's end."""
        for statement in statements:
            self.go_to(statement)
            if self._read_statement(statement) is False:
                return False
        return True

    def _read_statement(self, statement: ast.stmt) -> bool | None:
        match statement:
            case ast.Assign():
                value = self.read(statement.value)
                for target in statement.targets:
                    self.bind(target, value)
            case ast.AnnAssign(value=ast.expr() as given):
                self.bind(statement.target, self.read(given))
            case ast.AugAssign():
                self.update(statement)
            case ast.Expr():
                self.read(statement.value)
            case ast.FunctionDef(decorator_list=[]):
                self.set_variable(statement.name, self.define(statement))
            case ast.If():
                bodies = lambda: self.read_block(statement.body), lambda: self.read_block(statement.orelse)
                return self._branch(self.read(statement.test), *bodies)
            case ast.For(orelse=[]):
                return self._for(statement)
            case ast.While(orelse=[]):
                self._repeat(statement, None)
            case ast.Break() | ast.Continue():
                return self._leave_loop("break" if isinstance(statement, ast.Break) else "continue")
            case ast.Return():
                if statement.value and self.read(statement.value) is not None:
                    raise TypeError("a kernel cannot return a value. Store it in an array that you pass.")
                self.builder.add(nodes.Jump("return"))
                return False
            case ast.Assert():
                self._require(self.read(statement.test), AssertionError, statement.msg or statement.test)
            case ast.Raise(exc=ast.Call(func=kind, args=[text])):
                self._require(False, self.read(kind), text)
            case ast.Pass():
                pass
            case _:
                raise mistakes.of_syntax(statement)
        return None

    def _require(self, value: Any, error: type[Exception], text: ast.expr) -> None:
        message = str(text.value) if isinstance(text, ast.Constant) else f"{ast.unparse(text)} failed."
        if error is UnsupportedError:
            raise error(message)
        holds = truth(self.builder, value)
        condition = self.builder.constant(holds, nodes.BOOL) if isinstance(holds, bool) else holds
        self.builder.require(condition, error, message)

    def choose(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        def take(make: Callable[[], Any]) -> bool:
            self.variables[_CHOICE] = make()
            return True

        self._branch(condition, lambda: take(if_true), lambda: take(if_false))
        if isinstance(chosen := self.variables.pop(_CHOICE), Unusable):
            raise UnsupportedError(chosen.reason)
        return chosen

    def _branch(self, value: Any, if_true: Callable[[], bool], if_false: Callable[[], bool]) -> bool:
        """Each function reads one path, and tells whether a program can reach its end."""
        builder, place = self.builder, self.builder.place
        if isinstance(holds := truth(builder, value), bool):
            return if_true() if holds else if_false()
        first_number, before = nodes.next_number(), dict(self.variables)
        paths = []
        for condition, read in ((holds, if_true), (builder.apply("logical_not", holds), if_false)):
            self.replace_variables(before)
            with builder.branch(condition) as scope:
                paths.append(_Path(condition, scope, read(), dict(self.variables)))
        builder.place, outer = place, builder.scopes[-1]
        first, second = paths
        if first.goes_on != second.goes_on:
            # The path that goes on is all that follows, so it needs no variables.
            going, leaving = (first, second) if first.goes_on else (second, first)
            builder.add(nodes.If(leaving.condition, leaving.scope.block, []))
            outer.block += going.scope.block
            outer.conditions += going.scope.conditions
            self.replace_variables(going.variables)
            return True
        if first.goes_on:
            self._merge(first, second, first_number)
        if first.scope.block or second.scope.block:
            builder.add(nodes.If(holds, first.scope.block, second.scope.block))
        if any(len(path.scope.conditions) > 1 for path in paths):
            outer.conditions.append(None)
        return first.goes_on

    def _merge(self, first: _Path, second: _Path, first_number: int) -> None:
        builder, ends = self.builder, (first.variables, second.variables)
        flags = self._flags(first, second)
        names = [name for name in ends[0] | ends[1] if name not in flags]
        samples = {name: [end[name] for end in ends if name in end] for name in names}
        samples = {name: values for name, values in samples.items() if len(values) == 1 or values[0] is not values[1]}
        merged = Merged(builder, samples, first_number)
        self.replace_variables(first.variables | merged.values | flags)
        if not first.scope.block and not second.scope.block:
            # A choice between two scalars needs no branch, and keeps their ranges known.
            for name, value in list(merged.values.items()):
                if isinstance(value, Scalar) and len(samples[name]) == 2:
                    choices = (as_node(builder, each, value.dtype) for each in samples[name])
                    self.variables[name] = replace(value, node=builder.apply("where", first.condition, *choices))
                    del merged.values[name]
        for path in (first, second):
            with builder.within(path.scope):
                merged.assign(path.variables)
        merged.complete()

    def _flags(self, first: _Path, second: _Path) -> Variables:
        """A name that only one path has is set if that path was taken. The other path's own flag is given here."""
        flags = {}
        for path, other in ((first, second), (second, first)):
            for name in [each for each in path.variables if each.isidentifier()]:
                flag = is_set(name)
                if name in other.variables:
                    if flag in path.variables:
                        other.variables.setdefault(flag, True)
                elif path.variables.get(flag, True) is True:
                    flags[flag] = Scalar(path.condition, is_python=True)
                else:
                    other.variables[flag] = False
        return flags

    def _for(self, statement: ast.For) -> bool:
        steps = self.read(statement.iter)
        if isinstance(steps, Steps):
            if not self._is_empty(steps):
                self._repeat(statement, steps)
            return True
        with self._within(None):
            for member in self.members(steps):
                self.bind(statement.target, member)
                if not self.read_block(statement.body):
                    return False
        return True

    def _is_empty(self, steps: Steps) -> bool:
        """Whether the arguments show that a loop has no turn."""
        has_turn = self._is_before_stop(steps.start, steps)
        return has_turn is not None and self.builder.ranges.is_impossible(has_turn)

    def _is_before_stop(self, index: Node, steps: Steps) -> Node | None:
        """None if the loop's direction depends on data."""
        step = self.builder.ranges.of(steps.step)
        if step.low < 0 < step.high:
            return None
        return self.builder.apply("less" if step.low >= 0 else "greater", index, steps.stop)

    @contextlib.contextmanager
    def _within(self, loop: _Loop | None) -> Iterator[None]:
        outer, self._loop = self._loop, loop
        yield
        self._loop = outer

    def _repeat(self, statement: ast.For | ast.While, steps: Steps | None) -> None:
        """The body is read again until the loop's variables hold all that it assigns to them."""
        builder, place = self.builder, self.builder.place
        first_number, names = nodes.next_number(), syntax.assigned_names([statement])
        before = self.variables | {is_set(name): False for name in names if name not in self.variables}
        names += [is_set(name) for name in names if is_set(name) in before]
        samples = {name: [before[name]] if name in before else [] for name in names}
        for _ in range(_MOST_READINGS):
            loop = _Loop(Merged(builder, samples, first_number), samples)
            with builder.within(Scope(first_number, False, [])) as entry:
                loop.merged.assign(before)
            self.replace_variables(before | loop.merged.values)
            with self._within(loop), builder.within(Scope(first_number, True, [])) as scope:
                index = self._start_turn(statement, steps) if isinstance(statement, ast.For) and steps else None
                is_entered = isinstance(statement, ast.For) or self._test(statement)
                if is_entered and self.read_block(statement.body):
                    loop.end_path(self.variables)
            builder.place = place
            if loop.fits:
                break
        else:
            raise UnsupportedError("the types of this loop's variables keep changing. Give each its type before it.")
        builder.scopes[-1].block += entry.block
        builder.add(nodes.Loop(index, scope.block))
        if steps is None or syntax.has_any(statement.body, ast.Return):
            builder.scopes[-1].conditions.append(None)
        loop.merged.complete()
        self.replace_variables(before | loop.merged.values)

    def _test(self, statement: ast.While) -> bool:
        """Whether a program can reach the loop's body."""
        self.builder.scopes[-1].conditions.append(None)
        return self._branch(self.read(statement.test), lambda: True, lambda: self._leave_loop("break"))

    def _start_turn(self, statement: ast.For, steps: Steps) -> nodes.LoopIndex:
        builder, target = self.builder, statement.target
        name = target.id if isinstance(target, ast.Name) and not steps.covered else "start"
        runs_to_end = not syntax.has_any(statement.body, ast.Break, ast.Return)
        index = nodes.LoopIndex(name, steps.start, steps.stop, steps.step, runs_to_end, dtype=INT64)
        builder.scopes[-1].conditions.append(self._is_before_stop(index, steps))
        value = python_integer(index)
        if steps.covered and builder.has_one_chunk:
            value = slice(0, python_integer(steps.covered))
        elif steps.covered:
            stop = builder.apply("minimum", builder.apply("add", index, steps.step), steps.stop)
            value = slice(value, python_integer(stop))
        self.bind(target, value)
        return index

    def _leave_loop(self, keyword: Literal["break", "continue"]) -> bool:
        if self._loop is None:
            raise UnsupportedError("a loop over a tuple cannot be left early. Loop over a range, or use an `if`.")
        self._loop.end_path(self.variables)
        self.builder.add(nodes.Jump(keyword))
        return False
