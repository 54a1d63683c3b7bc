"""Sizes that stay open while a call is planned, so that one plan serves many shapes.

A planner runs once, on `Symbol`s that hold the first call's values. Arithmetic on them is recorded. When the planner
branches on one, the question and its answer are recorded too. A later call that gives the same answers gets the same
plan, and only the arithmetic is done again. It is how torch.compile guards a graph with dynamic shapes.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

#: Takes a call's values, and gives those of some symbols.
Formula = Callable[[Sequence[int]], tuple[int, ...]]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# The operand that leaves the other as it is.
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1, "<<": 0}
_LEFT_IDENTITIES = {"+": 0, "*": 1}


class Trace:
    """One run of a planner.

    Attributes:
        inputs: A symbol for each of the call's values.
        questions: The symbols whose values the planner has depended on, in order and by name.
    """

    def __init__(self, values: Sequence[int]) -> None:
        self._symbols: dict[str, Symbol] = {}
        self.questions: dict[str, Symbol] = {}
        self.inputs = [self.symbol(f"values[{index}]", (), value) for index, value in enumerate(values)]

    def symbol(self, template: str, operands: Sequence["Size"], value: int) -> "Symbol":
        """The symbol for a Python expression with a {} for each operand. Equal expressions share one."""
        expression = template.format(*map(_spelling, operands))
        if expression not in self._symbols:
            self._symbols[expression] = Symbol(self, len(self._symbols), expression, operands, value)
        return self._symbols[expression]


def _method(sign: str, *, is_reflected: bool = False) -> Callable[["Symbol", "Size"], "Size"]:
    with_value = _method_of_value(_OPERATORS[sign], is_reflected=is_reflected)

    def method(self: "Symbol", other: "Size") -> "Size":
        if not isinstance(other, int | Symbol):
            result: Size = with_value(self, other)
            return result
        return _apply(sign, other, self) if is_reflected else _apply(sign, self, other)

    return method


def _method_of_value(function: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    """For arithmetic that is not recorded, such as with floats. It ties the plan to the symbol's very value."""

    def method(self: "Symbol", other: Any) -> Any:
        if not isinstance(other, Real | Symbol):
            return NotImplemented
        return function(other, int(self)) if is_reflected else function(int(self), other)

    return method


class Symbol:
    """An integer or a truth value. Use `&`, `|` and `where` in place of `and`, `or` and `if` to keep it open."""

    def __init__(self, trace: Trace, number: int, expression: str, operands: Sequence["Size"], value: int) -> None:
        self.trace = trace
        self.number = number
        self.name = f"symbol_{number}"
        self.expression = expression
        self.operands = [operand for operand in operands if isinstance(operand, Symbol)]
        self.value = value

    def __index__(self) -> int:
        """Ties the plan to this very value."""
        self.trace.questions.setdefault(self.name, self)
        return int(self.value)

    def __bool__(self) -> bool:
        return bool(int(self if isinstance(self.value, bool) else self != 0))

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)

    def __neg__(self) -> "Size":
        return 0 - self

    def bit_length(self) -> "Size":
        return self.trace.symbol("{}.bit_length()", [self], self.value.bit_length())

    __add__, __radd__ = _method("+"), _method("+", is_reflected=True)
    __sub__, __rsub__ = _method("-"), _method("-", is_reflected=True)
    __mul__, __rmul__ = _method("*"), _method("*", is_reflected=True)
    __floordiv__, __rfloordiv__ = _method("//"), _method("//", is_reflected=True)
    __lshift__, __rlshift__ = _method("<<"), _method("<<", is_reflected=True)
    __and__, __rand__ = _method("&"), _method("&", is_reflected=True)
    __or__, __ror__ = _method("|"), _method("|", is_reflected=True)
    __rshift__, __rrshift__ = _method(">>"), _method(">>", is_reflected=True)
    __mod__, __rmod__ = _method("%"), _method("%", is_reflected=True)
    __truediv__ = _method_of_value(operator.truediv)
    __rtruediv__ = _method_of_value(operator.truediv, is_reflected=True)
    __pow__ = _method_of_value(operator.pow)
    __rpow__ = _method_of_value(operator.pow, is_reflected=True)
    __divmod__ = _method_of_value(divmod)
    __rdivmod__ = _method_of_value(divmod, is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = _method("<"), _method("<="), _method(">"), _method(">=")
    __eq__, __ne__ = _method("=="), _method("!=")  # type: ignore[assignment]
    # A symbol in a cache's key would pass for any other.
    __hash__ = None  # type: ignore[assignment]


Size = int | Symbol


def _spelling(size: Size) -> str:
    return size.name if isinstance(size, Symbol) else f"({size!r})"


def value_of(size: Size) -> int:
    """The value in the call that is being traced. Nothing that is planned may depend on it."""
    return size.value if isinstance(size, Symbol) else size


def _derive(template: str, operands: Sequence[Size], value: int) -> Size:
    traces = [operand.trace for operand in operands if isinstance(operand, Symbol)]
    return traces[0].symbol(template, operands, value) if traces else value


def _apply(sign: str, left: Size, right: Size) -> Size:
    value: int = _OPERATORS[sign](value_of(left), value_of(right))
    if left is right and sign in _COMPARISONS:
        return value
    for constant, other, identities in ((right, left, _RIGHT_IDENTITIES), (left, right, _LEFT_IDENTITIES)):
        if type(constant) is bool and sign in "&|":
            is_decisive = constant == (sign == "|")
            return constant if is_decisive else other
        if type(constant) is int and constant == identities.get(sign):
            return other
        if type(constant) is int and constant == 0 and sign == "*":
            return 0
    return _derive(f"{{}} {sign} {{}}", (left, right), value)


def where(condition: Size, if_true: Size, if_false: Size) -> Size:
    if not isinstance(condition, Symbol):
        return if_true if condition else if_false
    if _spelling(if_true) == _spelling(if_false):
        return if_true
    value = value_of(if_true if condition.value else if_false)
    return _derive("{1} if {0} else {2}", (condition, if_true, if_false), value)


def minimum(first: Size, second: Size) -> Size:
    return where(first < second, first, second)


def maximum(first: Size, second: Size) -> Size:
    return where(first > second, first, second)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total *= size
    return total


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + (divisor - 1)) // divisor


def formula(sizes: Sequence[Size]) -> Formula:
    """A Python function that computes these sizes, and nothing else, for any call."""
    lines = assignments(sizes, set())
    lines.append(f"return ({''.join(_spelling(size) + ', ' for size in sizes)})")
    return function_of_values(lines)


def assignments(sizes: Sequence[Size], assigned: set[int]) -> list[str]:
    """Lines of Python that compute these sizes. `assigned` has the numbers of the symbols so far, and is updated."""
    needed: dict[int, Symbol] = {}
    waiting = [size for size in sizes if isinstance(size, Symbol)]
    while waiting:
        symbol = waiting.pop()
        if symbol.number not in assigned:
            assigned.add(symbol.number)
            needed[symbol.number] = symbol
            waiting += symbol.operands
    # A symbol is made after its operands, so its number is higher.
    return [f"{needed[number].name} = {needed[number].expression}" for number in sorted(needed)]


def function_of_values(lines: Sequence[str]) -> Callable[[Sequence[int]], Any]:
    scope: dict[str, Callable[[Sequence[int]], Any]] = {}
    exec("def compute(values):\n    " + "\n    ".join(lines), scope)
    return scope["compute"]
