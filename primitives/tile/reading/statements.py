"""Reads statements: assignments, branches and loops."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import INT64, Node

from . import indexing, syntax
from .builder import Builder, Scope
from .elementwise import broadcast, converted
from .expressions import ExpressionReader
from .merging import Merged
from .scalars import as_node, python_integer, truth
from .syntax import Function
from .values import Array, Scalar, Steps, Tile, UnsupportedError, Unusable, describe, dtype_of

# Each reading of a loop's body widens some variable's type or frees its length, which cannot go on for long.
_MOST_READINGS = 8
_CHOICE = "the chosen value"
_REMEDIES = {ast.Try: "Test for the case instead.", ast.Match: "Use if and elif.", ast.Global: "Pass an array."}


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


class StatementReader(ExpressionReader):
    """`callers` are the readers of the functions that this one is read into, the kernel first."""

    def __init__(
        self, builder: Builder, function: Function, variables: dict[str, Any], callers: Sequence["StatementReader"]
    ) -> None:
        super().__init__(builder, function, variables)
        self.callers = callers
        # None stands for a loop over a tuple, whose body is read once for each member.
        self._loops: list[_Loop | None] = []

    def read_block(self, statements: Sequence[ast.stmt]) -> bool:
        """Whether a program can reach the block's end."""
        for statement in statements:
            self.builder.place = self.function.place(statement)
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
                self._update(statement)
            case ast.Expr():
                self.read(statement.value)
            case ast.FunctionDef(decorator_list=[]):
                self.variables[statement.name] = self.define(statement)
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
                remedy = _REMEDIES.get(type(statement), "Move it out of the kernel, or write it another way.")
                raise UnsupportedError(f"this statement is not supported in a tile kernel. {remedy}")
        return None

    def _require(self, value: Any, error: type[Exception], text: ast.expr) -> None:
        holds = truth(self.builder, value)
        message = str(text.value) if isinstance(text, ast.Constant) else f"{ast.unparse(text)} failed."
        condition = self.builder.constant(holds, nodes.BOOL) if isinstance(holds, bool) else holds
        self.builder.require(condition, error, message)

    def bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.variables[target.id] = value
            case ast.Tuple() | ast.List() if not any(isinstance(each, ast.Starred) for each in target.elts):
                if len(members := self.members(value)) != len(target.elts):
                    raise ValueError(f"{len(members)} values cannot be unpacked into {len(target.elts)} names.")
                for each, member in zip(target.elts, members, strict=True):
                    self.bind(each, member)
            case ast.Subscript():
                self._set_item(target, self.read(target.value), self.read(target.slice), value)
            case _:
                raise UnsupportedError(f'{ast.unparse(target)} cannot be assigned to. For a field, use a["name"][i].')

    def _set_item(self, target: ast.Subscript, whole: Any, index: Any, value: Any) -> None:
        if isinstance(whole, Array):
            indexing.set_item(self.builder, whole, index, value)
        elif isinstance(whole, Tile) and isinstance(target.value, ast.Name):
            self._change_tile(target.value.id, indexing.with_item(self.builder, whole, index, value))
        else:
            hint = 'Write a field as a["name"][i] = v.' if isinstance(index, str) else "Make a new one."
            raise TypeError(f"the items of {describe(whole)} cannot be assigned to. {hint}")

    def _update(self, statement: ast.AugAssign) -> None:
        target = statement.target
        whole, index = (
            (self.read(target.value), self.read(target.slice)) if isinstance(target, ast.Subscript) else (None, None)
        )
        old = self.read(target) if whole is None else indexing.get_item(self.builder, whole, index)
        new = self.operate(statement.op, old, self.read(statement.value))
        if isinstance(old, Tile | Array):
            if not np.can_cast(dtype_of(new), old.dtype, "same_kind"):
                raise TypeError(
                    f"a result of {new.dtype} does not fit in {old.dtype}. Write it as t = t + u, or convert."
                )
            (new,), _ = broadcast(self.builder, [converted(self.builder, new, old.dtype)], old.shape)
        if isinstance(target, ast.Subscript):
            self._set_item(target, whole, index, new)
        elif isinstance(old, Array):
            indexing.set_item(self.builder, old, ..., new)
        elif isinstance(old, Tile) and isinstance(target, ast.Name):
            self._change_tile(target.id, replace(old, node=new.node))
        else:
            self.bind(target, new)

    def _change_tile(self, name: str, changed: Tile) -> None:
        """NumPy changes an array in place, which shows through all its names and views."""

        def shares_memory(value: Any) -> bool:
            if isinstance(value, tuple):
                return any(map(shares_memory, value))
            return isinstance(value, Tile) and not value.memories.isdisjoint(changed.memories)

        for reader in (*self.callers, self):
            for other, value in reader.variables.items():
                if shares_memory(value) and (reader, other) != (self, name):
                    raise UnsupportedError(
                        f"changing {name} in place would change {other} too. Make a new one, as in {name} = {name} + 1."
                    )
        self.variables[name] = changed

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
        scopes: list[Scope] = []
        ends: dict[int, dict[str, Any]] = {}
        for number, (condition, read) in enumerate(((holds, if_true), (builder.apply("logical_not", holds), if_false))):
            self.replace_variables(before)
            with builder.branch(condition) as scope:
                scopes.append(scope)
                if read():
                    ends[number] = dict(self.variables)
        builder.place, outer = place, builder.scopes[-1]
        if len(ends) == 1:
            # The path that goes on is all that follows, so it needs no variables.
            ((number, variables),) = ends.items()
            builder.add(nodes.If(scopes[1 - number].conditions[0] or holds, scopes[1 - number].block, []))
            outer.block += scopes[number].block
            outer.conditions += scopes[number].conditions
            self.replace_variables(variables)
            return True
        if ends:
            self._merge(holds, scopes, list(ends.values()), first_number)
        if any(scope.block for scope in scopes):
            builder.add(nodes.If(holds, *(scope.block for scope in scopes)))
        if any(len(scope.conditions) > 1 for scope in scopes):
            outer.conditions.append(None)
        return bool(ends)

    def _merge(self, holds: Node, scopes: list[Scope], ends: list[dict[str, Any]], first_number: int) -> None:
        builder, (first, second) = self.builder, ends
        differing = [name for name in first | second if first.get(name, first) is not second.get(name, second)]
        samples = {name: [end[name] for end in ends if name in end] for name in differing}
        merged = Merged(builder, samples, first_number)
        self.replace_variables(first | merged.values)
        if not any(scope.block for scope in scopes):
            # A choice between two scalars needs no branch, and keeps their ranges known.
            for name, value in list(merged.values.items()):
                if isinstance(value, Scalar) and len(samples[name]) == 2:
                    choices = (as_node(builder, each, value.dtype) for each in samples[name])
                    self.variables[name] = replace(value, node=builder.apply("where", holds, *choices))
                    del merged.values[name]
        for scope, end in zip(scopes, ends, strict=True):
            with builder.within(scope):
                merged.assign(end)
        merged.complete()

    def _for(self, statement: ast.For) -> bool:
        steps = self.read(statement.iter)
        if isinstance(steps, Steps):
            self._repeat(statement, steps)
            return True
        self._loops.append(None)
        for member in self.members(steps):
            self.bind(statement.target, member)
            if not self.read_block(statement.body):
                return False
        self._loops.pop()
        return True

    def _repeat(self, statement: ast.For | ast.While, steps: Steps | None) -> None:
        """The body is read again until the loop's variables hold all that it assigns to them."""
        builder, place = self.builder, self.builder.place
        first_number, before = nodes.next_number(), dict(self.variables)
        names = syntax.assigned_names([statement])
        samples = {name: [before[name]] if name in before else [] for name in names}
        for _ in range(_MOST_READINGS):
            loop = _Loop(Merged(builder, samples, first_number), samples)
            with builder.within(Scope(first_number, False, [])) as entry:
                loop.merged.assign(before)
            self.replace_variables(before | loop.merged.values)
            self._loops.append(loop)
            with builder.within(Scope(first_number, True, [])) as scope:
                index = self._start_turn(statement, steps)
                if index is not False and self.read_block(statement.body):
                    loop.end_path(self.variables)
            self._loops.pop()
            builder.place = place
            if loop.fits:
                break
        else:
            raise UnsupportedError("the types of this loop's variables keep changing. Give each its type before it.")
        builder.scopes[-1].block += entry.block
        builder.add(nodes.Loop(index or None, scope.block))
        if steps is None or syntax.has_any(statement.body, ast.Return):
            builder.scopes[-1].conditions.append(None)
        loop.merged.complete()
        self.replace_variables(before | loop.merged.values)

    def _start_turn(
        self, statement: ast.For | ast.While, steps: Steps | None
    ) -> nodes.LoopIndex | Literal[False] | None:
        """Gives a `for` loop's index, and False if the body is never reached."""
        builder, conditions = self.builder, self.builder.scopes[-1].conditions
        if isinstance(statement, ast.While):
            conditions.append(None)
            return (
                None
                if self._branch(self.read(statement.test), lambda: True, lambda: self._leave_loop("break"))
                else False
            )
        assert steps
        name = statement.target.id if isinstance(statement.target, ast.Name) and not steps.are_chunks else "start"
        runs_to_end = not syntax.has_any(statement.body, ast.Break, ast.Return)
        index = nodes.LoopIndex(name, steps.start, steps.stop, steps.step, runs_to_end, dtype=INT64)
        is_forwards = builder.ranges.of(steps.step).low >= 0
        conditions.append(builder.apply("less" if is_forwards else "greater", index, steps.stop))
        value = python_integer(index)
        if steps.are_chunks:
            stop = builder.apply("minimum", builder.apply("add", index, steps.step), steps.stop)
            value = slice(value, python_integer(stop))
        self.bind(statement.target, value)
        return index

    def _leave_loop(self, keyword: Literal["break", "continue"]) -> bool:
        if (loop := self._loops[-1]) is None:
            raise UnsupportedError("a loop over a tuple cannot be left early. Loop over a range, or use an `if`.")
        loop.end_path(self.variables)
        self.builder.add(nodes.Jump(keyword))
        return False
