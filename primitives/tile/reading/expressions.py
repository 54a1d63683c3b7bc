"""Reads expressions."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import library, mistakes, moves
from .builder import Builder
from .folds import dot
from .indexing import get_item
from .numbers import call_operator
from .scalars import as_node, truth
from .syntax import Definition, Function, is_set
from .values import Array, Listed, Scalar, Steps, Tile, UnsupportedError, Unusable, describe, is_constant

_OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], Any]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.MatMult: (operator.matmul, None),
    ast.USub: (operator.neg, np.negative),
    ast.UAdd: (operator.pos, np.positive),
    ast.Invert: (operator.invert, np.invert),
    ast.Lt: (operator.lt, np.less),
    ast.LtE: (operator.le, np.less_equal),
    ast.Gt: (operator.gt, np.greater),
    ast.GtE: (operator.ge, np.greater_equal),
    ast.Eq: (operator.eq, np.equal),
    ast.NotEq: (operator.ne, np.not_equal),
}


class ExpressionReader(ABC):
    """For one call of one function. `variables` has the values of its own names."""

    def __init__(self, builder: Builder, function: Function, variables: dict[str, Any]) -> None:
        self.builder = builder
        self.function = function
        self.variables = variables

    @abstractmethod
    def choose(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """The value of one of two expressions. The other is not evaluated."""

    @abstractmethod
    def bind(self, target: ast.expr, value: Any) -> None: ...

    def go_to(self, node: ast.stmt | ast.expr) -> None:
        """Make its line the one that errors name."""
        if not self.function.is_ours:
            self.builder.place = self.function.place(node)

    def read(self, node: ast.expr) -> Any:
        outer = self.builder.place
        self.go_to(node)
        value = self._read(node)
        self.builder.place = outer
        return value

    def _read(self, node: ast.expr) -> Any:
        builder = self.builder
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._look_up(node.id)
            case ast.Tuple():
                return tuple(self.read_each(node.elts))
            case ast.List():
                return Listed(self.read_each(node.elts))
            case ast.Slice():
                return slice(*(part and self.read(part) for part in (node.lower, node.upper, node.step)))
            case ast.Subscript():
                return get_item(builder, self.read(node.value), self.read(node.slice))
            case ast.Attribute():
                return library.attribute(builder, self.read(node.value), node.attr)
            case ast.UnaryOp(op=ast.Not()):
                return self.negated(self.read(node.operand))
            case ast.UnaryOp():
                return self.operate(node.op, self.read(node.operand))
            case ast.BinOp():
                return self.operate(node.op, self.read(node.left), self.read(node.right))
            case ast.Compare():
                return self._compare(self.read(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._short_circuit(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                return self.choose(self.read(node.test), lambda: self.read(node.body), lambda: self.read(node.orelse))
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.define(node)
            case ast.ListComp(generators=[loop]) | ast.GeneratorExp(generators=[loop]) if not loop.ifs:
                return self._comprehension(node.elt, loop)
            case ast.NamedExpr():
                self.bind(node.target, value := self.read(node.value))
                return value
        raise mistakes.of_syntax(node)

    def read_each(self, given: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for each in given:
            values += self.members(self.read(each.value)) if isinstance(each, ast.Starred) else [self.read(each)]
        return values

    def members(self, value: Any) -> Sequence[Any]:
        """Of a tuple, or of anything else whose length is a constant."""
        if isinstance(value, Steps):
            return library.constant_range(self.builder, value)
        if not isinstance(value, tuple) and not is_constant(value):
            hint = "Use range(n)."
            if isinstance(value, Tile | Array):
                hint = "Compute with all of it at once, or index it in a loop over range(len(t))."
            raise TypeError(f"{describe(value)} cannot be looped over or unpacked. {hint}")
        return tuple(value)

    def _look_up(self, name: str) -> Any:
        scope = next((each for each in (self.variables, *self.function.scope) if name in each), None)
        if scope is None:
            raise NameError(f"name {name!r} has no value here. Import it, or assign it before any branch or loop.")
        if isinstance(value := scope[name], Unusable):
            raise UnsupportedError(value.reason)
        if is_set(name) in scope:
            message = f"{name} has no value on this path. Assign it before the branch or the loop."
            self.builder.require(as_node(self.builder, scope[is_set(name)]), NameError, message)
        return moves.up_to_date(self.builder, value)

    def define(self, definition: Definition) -> Function:
        """A function within this one, which sees this one's variables as they are when it is called."""
        given = definition.args
        positional = [*given.posonlyargs, *given.args]
        pairs = [*zip(positional[::-1], given.defaults[::-1], strict=False)]
        pairs += [(each, value) for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
        defaults = {parameter.arg: self.read(value) for parameter, value in pairs}
        scope = self.variables, *self.function.scope
        return replace(self.function, definition=definition, defaults=defaults, scope=scope)

    def negated(self, value: Any) -> Any:
        holds = truth(self.builder, value)
        return not holds if isinstance(holds, bool) else Scalar(self.builder.apply("logical_not", holds), True)

    def operate(self, sign: ast.AST, *values: Any) -> Any:
        if isinstance(sign, ast.Is | ast.IsNot):
            return (values[0] is values[1]) == isinstance(sign, ast.Is)
        if isinstance(sign, ast.In | ast.NotIn):
            found = self._is_among(values[0], self.members(values[1]))
            return found if isinstance(sign, ast.In) else self.negated(found)
        in_python, ufunc = _OPERATORS[type(sign)]
        joins_tuples = isinstance(sign, ast.Add) and all(isinstance(each, tuple) for each in values)
        if is_constant(values) or joins_tuples:
            with np.errstate(all="ignore"):
                return in_python(*values)
        if all(isinstance(each, tuple) for each in values) and isinstance(sign, ast.Eq | ast.NotEq):
            equal = self._are_equal(*values)
            return equal if isinstance(sign, ast.Eq) else self.negated(equal)
        return call_operator(self.builder, ufunc, *values) if ufunc else dot(self.builder, *values)

    def _is_among(self, value: Any, members: Sequence[Any]) -> Any:
        if not members:
            return False
        is_first = self.operate(ast.Eq(), value, members[0])
        return self.choose(is_first, lambda: True, lambda: self._is_among(value, members[1:]))

    def _are_equal(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> Any:
        """As for two shapes."""
        if len(first) != len(second) or not first:
            return len(first) == len(second)
        is_equal = self.operate(ast.Eq(), first[0], second[0])
        return self.choose(is_equal, lambda: self._are_equal(first[1:], second[1:]), lambda: False)

    def _compare(self, left: Any, signs: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Any:
        right = self.read(others[0])
        result = self.operate(signs[0], left, right)
        if len(signs) == 1:
            return result
        return self.choose(result, lambda: self._compare(right, signs[1:], others[1:]), lambda: result)

    def _short_circuit(self, is_and: bool, operands: Sequence[ast.expr]) -> Any:
        first = self.read(operands[0])
        if len(operands) == 1:
            return first
        if is_and:
            return self.choose(first, lambda: self._short_circuit(is_and, operands[1:]), lambda: first)
        return self.choose(first, lambda: first, lambda: self._short_circuit(is_and, operands[1:]))

    def _call(self, node: ast.Call) -> Any:
        callee, arguments = self.read(node.func), self.read_each(node.args)
        keywords: dict[str, Any] = {}
        for each in node.keywords:
            keywords |= {each.arg: self.read(each.value)} if each.arg else self.read(each.value)
        return self.builder.call(callee, arguments, keywords)

    def _comprehension(self, element: ast.expr, loop: ast.comprehension) -> tuple[Any, ...]:
        before = dict(self.variables)
        results = []
        for member in self.members(self.read(loop.iter)):
            self.bind(loop.target, member)
            results.append(self.read(element))
        self.replace_variables(before)
        return Listed(results)

    def replace_variables(self, values: dict[str, Any]) -> None:
        """In place, since the functions that are defined within this one hold the dict."""
        self.variables.clear()
        self.variables.update(values)
