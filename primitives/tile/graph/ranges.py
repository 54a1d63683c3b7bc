"""What the arguments of a call tell of a graph's integers and bools, before any kernel runs.

The bounds are a planner's symbols, so each conclusion that is drawn from one is recorded with the plan.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.symbols import Size, Symbol, maximum, minimum, where
from coopbench.primitives.runtime.views import VECTOR_BYTES

from . import nodes
from .nodes import Apply, Node

#: A chunk is no longer than this, whatever the knobs.
LONGEST_CHUNK = 1 << 60

_EXACT: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": minimum,
    "maximum": maximum,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


class Range(NamedTuple):
    """The least and the greatest value. A bool's are 0 or 1."""

    low: Size
    high: Size

    @property
    def is_point(self) -> bool:
        has_symbol = isinstance(self.low, Symbol) or isinstance(self.high, Symbol)
        return self.low is self.high if has_symbol else bool(self.low == self.high)

    def union(self, other: "Range") -> "Range":
        return Range(minimum(self.low, other.low), maximum(self.high, other.high))


class UpTo(int):
    """In place of the length of an array's axis, for a kernel that is to take any length from 1 to this.

    Attributes:
        divisor: A power of two that divides each such length.
    """

    divisor: int

    def __new__(cls, most: int, divisor: int = 1) -> Self:
        made = super().__new__(cls, most)
        made.divisor = divisor
        return made


def whole_range(dtype: DType) -> Range:
    if dtype.kind not in "iu":
        return Range(0, 1) if dtype.kind == "b" else Range(-1 << 1024, 1 << 1024)
    return Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Ranges:
    """`fixed` gives some nodes one value each, such as the length of a chunk."""

    def __init__(self, fixed: Mapping[Node, Size] | None = None) -> None:
        self._known = {node: Range(value, value) for node, value in (fixed or {}).items()}

    def of(self, node: Node) -> Range:
        if node not in self._known:
            found = self._find(node) if node.dtype.kind in "biu" else None
            self._known[node] = found if found and fits(found, node.dtype) else whole_range(node.dtype)
        return self._known[node]

    def exact(self, node: Node) -> Size | None:
        """Its value, if that is the same in every program and is known before the launch."""
        found = self.of(node)
        return found.low if found.is_point else None

    def is_sure(self, condition: Node) -> bool:
        return bool(self.of(condition).low)

    def is_impossible(self, condition: Node) -> bool:
        return not self.of(condition).high

    def are_equal(self, first: Node | None, second: Node | None) -> bool:
        """Whether two scalars are equal in every program. False may also mean that it cannot be told."""
        if first is second or first is None or second is None:
            return first is second
        if (one := self.exact(first)) is not None and (other := self.exact(second)) is not None:
            return bool(one == other)
        return (
            isinstance(first, Apply)
            and isinstance(second, Apply)
            and (first.function, first.dtype, first.detail) == (second.function, second.dtype, second.detail)
            and all(map(self.are_equal, first.operands, second.operands))
        )

    def divisor(self, node: Node) -> int:
        """The greatest power of two, up to `VECTOR_BYTES`, that surely divides it."""
        if (value := self.exact(node)) is not None:
            return divisor_of(value)
        if isinstance(node, nodes.Given) and isinstance(node.size, UpTo):
            return node.size.divisor
        if isinstance(node, nodes.LoopIndex):
            return min(self.divisor(node.start), self.divisor(node.step))
        if not isinstance(node, Apply) or node.dtype.kind not in "iu":
            return 1
        if node.function == "multiply":
            return min(self.divisor(node.operands[0]) * self.divisor(node.operands[1]), VECTOR_BYTES)
        if node.function in ("add", "subtract", "negative", "minimum", "maximum", "cast", "where"):
            return min(map(self.divisor, node.operands[1:] if node.function == "where" else node.operands))
        return 1

    def _find(self, node: Node) -> Range | None:
        match node:
            case nodes.Constant():
                return Range(int(node.value), int(node.value))
            case nodes.Given(size=size) if size is not None:
                return Range(1, int(size)) if isinstance(size, UpTo) else Range(size, size)
            case nodes.ProgramId():
                return Range(0, self.of(node.count).high - 1)
            case nodes.ChunkLength():
                return Range(1, LONGEST_CHUNK)
            case nodes.Position() if node.length:
                return Range(0, self.of(node.length).high - 1)
            case nodes.LoopIndex():
                return self._of_loop(node)
            case nodes.Variable(is_complete=True) if node.length is None:
                return self._of_variable(node)
            case Apply():
                return self._of_apply(node)
        return None

    def _of_loop(self, index: nodes.LoopIndex) -> Range:
        start, stop, step = map(self.of, (index.start, index.stop, index.step))
        if step.low > 0:
            return Range(start.low, maximum(stop.high - 1, start.low))
        return Range(minimum(stop.low + 1, start.high), start.high) if step.high < 0 else start.union(stop)

    def _of_variable(self, variable: nodes.Variable) -> Range | None:
        """A loop may compute it from itself. So a range is assumed from its first turns, and must hold for the rest."""

        def assuming(assumed: Range, values: list[Node]) -> Range:
            trial = Ranges()
            trial._known = self._known | {variable: assumed}
            return functools.reduce(Range.union, map(trial.of, values))

        first = assuming(whole_range(variable.dtype), variable.assigned[:1])
        assumed = assuming(first, variable.assigned)
        found = assuming(assumed, variable.assigned)
        if found.low < assumed.low:
            # What shrinks in each turn, as the length of a tile may, often stops at zero.
            assumed = Range(0, assumed.high)
            found = assuming(assumed, variable.assigned)
        return assumed if (found.low >= assumed.low) & (found.high <= assumed.high) else None

    def _of_apply(self, node: Apply) -> Range | None:
        function = node.function
        if function == "within":
            return Range(0, self.of(node.operands[1]).high)
        if any(each.dtype.kind not in "biu" for each in node.operands):
            return None
        if function.startswith("logical_") and node.operands[0].dtype != nodes.BOOL:
            return None
        ranges = [self.of(each) for each in node.operands]
        if function in _EXACT and all(each.is_point for each in ranges):
            value = _EXACT[function](*(each.low for each in ranges))
            return Range(value, value)
        if function == "where":
            condition, a, b = ranges
            if condition.is_point:
                return Range(where(condition.low, a.low, b.low), where(condition.low, a.high, b.high))
            if condition.low:
                return a
            return a.union(b) if condition.high else b
        if function in ("equal", "not_equal"):
            a, b = ranges
            equal = Range(self.are_equal(*node.operands), (a.low <= b.high) & (b.low <= a.high))
            return equal if function == "equal" else _of_one("logical_not", equal)
        if len(ranges) == 1:
            return _of_one(function, *ranges)
        return of_pair(function, *ranges) if len(ranges) == 2 else None


def _of_one(function: str, a: Range) -> Range | None:
    match function:
        case "cast":
            # To a symbol, Python's own True is a truth value, and not the integer 1.
            return Range(*(int(each) if isinstance(each, bool) else each for each in a))
        case "identity" | "positive":
            return a
        case "negative":
            return Range(-a.high, -a.low)
        case "absolute":
            return Range(maximum(maximum(a.low, -a.high), 0), maximum(a.high, -a.low))
        case "logical_not":
            return Range(1 - a.high, 1 - a.low)
    return None


def of_pair(function: str, a: Range, b: Range) -> Range | None:
    match function:
        case "add":
            return Range(a.low + b.low, a.high + b.high)
        case "subtract":
            return Range(a.low - b.high, a.high - b.low)
        case "multiply" if (a.low >= 0) & (b.low >= 0):
            return Range(a.low * b.low, a.high * b.high)
        case "multiply":
            return _spanning([one * other for one in a for other in b])
        case "floor_divide" if b.low > 0:
            return _spanning([one // other for one in a for other in b])
        case "remainder" if b.low > 0:
            return Range(a.low % b.low, a.low % b.low) if a.is_point and b.is_point else Range(0, b.high - 1)
        case "right_shift" if b.is_point and (b.low >= 0) & (b.low < 64):
            return Range(a.low >> b.low, a.high >> b.low)
        case "left_shift" if b.is_point and (b.low >= 0) & (b.low < 64):
            return Range(a.low << b.low, a.high << b.low)
        case "right_shift" if (a.low >= 0) & (b.low >= 0):
            return Range(0, a.high)
        case "left_shift" if (a.low >= 0) & (b.low >= 0) & (b.high < 64):
            return Range(a.low << b.low, a.high << b.high)
        case "power" if a.is_point and (a.low > 0) & (b.low >= 0) & (b.high < 64):
            return Range(a.low**b.low, a.low**b.high)
        case "minimum" | "logical_and":
            return Range(minimum(a.low, b.low), minimum(a.high, b.high))
        case "maximum" | "logical_or":
            return Range(maximum(a.low, b.low), maximum(a.high, b.high))
        case "bitwise_and" if b.low >= 0:
            return Range(0, b.high)
        case "bitwise_or" | "bitwise_xor" if (a.low >= 0) & (b.low >= 0):
            return Range(0, (1 << maximum(a.high, b.high).bit_length()) - 1)
        case "less" | "greater":
            small, large = (a, b) if function == "less" else (b, a)
            return Range(small.high < large.low, small.low < large.high)
        case "less_equal" | "greater_equal":
            small, large = (a, b) if function == "less_equal" else (b, a)
            return Range(small.high <= large.low, small.low <= large.high)
    return None


def _spanning(values: list[Size]) -> Range:
    return Range(functools.reduce(minimum, values), functools.reduce(maximum, values))


def fits(found: Range, dtype: DType) -> bool:
    """Whether no value wraps around."""
    whole = whole_range(dtype)
    return bool((found.low >= whole.low) & (found.high <= whole.high))


def divisor_of(value: Size) -> int:
    """The greatest power of two, up to `VECTOR_BYTES`, that divides it."""
    divisor = VECTOR_BYTES
    while value % divisor != 0:
        divisor //= 2
    return divisor
