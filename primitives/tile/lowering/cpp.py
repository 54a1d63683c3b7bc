"""Pure nodes and item functions as C++."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.tile.graph import evaluation, formulas, nodes
from coopbench.primitives.tile.graph.formulas import cpp_type
from coopbench.primitives.tile.graph.nodes import FLOAT32, INT64, Apply, ItemFunction, Node
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.wrappers.operators import Operator

NAMESPACE = "namespace tile = coopbench::tile;"
_LARGEST_UNSIGNED = (1 << 32) - 1
# On floats, these call a slow subroutine if an operand is zero, as it is in a tile's spare slots.
_SLOW_ON_ZERO = "divide", "reciprocal", "sqrt"


def literal(node: nodes.Constant) -> str:
    if node.dtype.kind == "b" or (node.dtype.kind in "iu" and abs(int(node.value)) <= _LARGEST_UNSIGNED):
        return f"({cpp_type(node.dtype)})({int(node.value)}ll)"
    data = ", ".join(map(str, np.asarray(node.value).tobytes()))
    return f"coopbench::from_bytes<{cpp_type(node.dtype)}, {data}>()"


class Expressions:
    """Gives each node a C++ variable. `leaf` gives the expression of a node that is not to be computed, or None.

    Attributes:
        once: The statements that compute scalars.
        each: Those that compute a tile's item in slot `i`.
        definitions: Those of the functions that are called, by their names.
        may_fail: Whether `each` must not run on a tile's spare slots.
    """

    def __init__(self, leaf: Callable[[Node], str | None], ranges: Ranges) -> None:
        self._leaf = leaf
        self._ranges = ranges
        self._names: dict[object, str] = {}
        self.once: list[str] = []
        self.each: list[str] = []
        self.definitions: dict[str, str] = {}
        self.may_fail = False

    def name(self, node: Node) -> str:
        if node not in self._names:
            self._define(node, cpp_type(node.dtype), self.expression(node), is_each=node.length is not None)
        return self._names[node]

    def _define(self, key: object, kind: str, expression: str, *, is_each: bool) -> None:
        self._names[key] = f"v{len(self._names)}"
        (self.each if is_each else self.once).append(f"const {kind} {self._names[key]} = {expression};")

    def expression(self, node: Node) -> str:
        if isinstance(node, nodes.Constant):
            return literal(node)
        if leaf := self._leaf(node):
            return leaf
        assert isinstance(node, Apply)
        if node.function == "within":
            return self.name(node.operands[0])
        operands = [self.name(each) for each in node.operands]
        if node.function == "call":
            name = define_function(node.detail, self.definitions)
            self.may_fail |= node.detail.may_fail
            return f"{name}({', '.join(operands)})"
        if quick := self._quick_division(node, operands):
            return quick
        if node.function in _SLOW_ON_ZERO and node.dtype.kind == "f" and node.length:
            operands = [f"(slots.has(i) ? {each} : 1)" for each in operands]
        return formulas.in_cpp(node, operands)

    def _quick_division(self, node: Apply, operands: Sequence[str]) -> str | None:
        """A tile is divided by a scalar through its reciprocal, and indices need no rules for signs."""
        if node.function == "divide" and node.dtype == FLOAT32 and node.length and not node.operands[1].length:
            if (key := ("divisor", node.operands[1])) not in self._names:
                self._define(key, "tile::Divisor", f"tile::Divisor({operands[1]})", is_each=False)
            return f"{self._names[key]}.into({operands[0]})"
        if node.function not in ("floor_divide", "remainder") or node.dtype != INT64:
            return None
        dividend, divisor = map(self._ranges.of, node.operands)
        if not (dividend.low >= 0) & (divisor.low > 0):
            return None
        is_narrow = (dividend.high <= _LARGEST_UNSIGNED) & (divisor.high <= _LARGEST_UNSIGNED)
        kind = "unsigned" if is_narrow else "unsigned long long"
        return f"({kind}){operands[0]} {'%' if node.function == 'remainder' else '/'} ({kind}){operands[1]}"


def define_function(function: ItemFunction, definitions: dict[str, str]) -> str:
    """Add its definition, after those of the functions that it calls, and give its name."""
    names = {parameter: f"item{number}" for number, parameter in enumerate(function.parameters)}
    parameters = ", ".join(f"{cpp_type(each.dtype)} {name}" for each, name in names.items())
    declarations = []
    for statement in nodes.all_statements(function.body):
        variable = statement.variable if isinstance(statement, nodes.Assign) else getattr(statement, "index", None)
        if variable and variable not in names:
            names[variable] = f"variable{len(names)}"
            declarations.append(f"{cpp_type(variable.dtype)} {names[variable]}{{}};")
    code = _FunctionBody(names, definitions)
    body = "\n".join([*declarations, code.block(function.body), code.using([function.result], "return {};".format)])
    name = f"function_{hashlib.sha256(f'{parameters}{body}'.encode()).hexdigest()[:12]}"
    definitions[name] = f"COOPBENCH_INLINE {cpp_type(function.result.dtype)} {name}({parameters}) {{\n{body}\n}}"
    return name


class _FunctionBody:
    """Writes an item function's statements. `names` has those of its parameters and variables."""

    def __init__(self, names: dict[Node, str], definitions: dict[str, str]) -> None:
        self._names = names
        self._definitions = definitions

    def block(self, statements: Sequence[nodes.Statement]) -> str:
        return _in_braces(map(self._statement, statements))

    def using(self, values: Sequence[Node], write: Callable[..., str]) -> str:
        """Each statement computes its own values afresh, since the variables may have changed."""
        expressions = Expressions(self._names.get, Ranges())
        expressions.definitions = self._definitions
        results = [expressions.name(each) for each in values]
        return _in_braces([*expressions.once, write(*results)])

    def _statement(self, statement: nodes.Statement) -> str:
        match statement:
            case nodes.Assign():
                return self.using([statement.value], f"{self._names[statement.variable]} = {{}};".format)
            case nodes.Check():
                return self.using([statement.condition], functools.partial(assert_statement, message=statement.message))
            case nodes.If():
                body, orelse = self.block(statement.body), self.block(statement.orelse)
                return self.using([statement.condition], lambda holds: f"if ({holds}) {body} else {orelse}")
            case nodes.Loop(index=nodes.LoopIndex() as index):
                write = functools.partial(_for_loop, self._names[index], self.block(statement.body))
                return self.using([index.start, index.stop, index.step], write)
            case nodes.Loop():
                return f"while (true) {self.block(statement.body)}"
        assert isinstance(statement, nodes.Jump)
        return f"{statement.keyword};"


def _in_braces(lines: Iterable[str]) -> str:
    return "{\n" + "\n".join(lines) + "\n}"


def _for_loop(turn: str, body: str, start: str, stop: str, step: str) -> str:
    return f"for ({turn} = {start}; {step} > 0 ? {turn} < {stop} : {turn} > {stop}; {turn} += {step}) {body}"


@dataclass(frozen=True)
class WrittenOperator(Operator):
    """An item function as the operator of a wrapper."""

    definitions: str = ""
    function: ItemFunction | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, function: ItemFunction) -> "WrittenOperator":
        definitions: dict[str, str] = {}
        name, item = define_function(function, definitions), parse_dtype(function.result.dtype)
        call = f"COOPBENCH_INLINE {item.cpp} operator()({item.cpp} a, {item.cpp} b) const {{ return {name}(a, b); }}"
        text = "\n".join([NAMESPACE, *definitions.values(), f"struct Combine {{ {call} }};"])
        return cls(name, "general", "Combine{}", None, item, (), text, function)

    def declarations(self, *, has_gaps: bool) -> str:
        return self.definitions + super().declarations(has_gaps=has_gaps)

    def accumulate(self, items: Sequence[Any] | NDArray[Any], dtype: ItemType) -> NDArray[Any]:
        assert self.function
        results = np.array(items, dtype.numpy)
        for index in range(1, len(results)):
            results[index] = evaluation.call(self.function, results[index - 1], results[index])
        return results

    def _identity_parts(self, *, exact: bool) -> object:
        return self.definitions
