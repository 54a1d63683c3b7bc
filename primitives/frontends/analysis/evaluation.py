"""Computes a kernel's indices and conditions for one thread of a launch, from the launch's shapes and numbers.

The numbers may be a planner's symbols. None stands for whatever only the GPU can tell.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .values import ARITHMETIC, DIVISIONS, Guard, Op, Value, index_parts, slices_of

#: An int, or a planner's symbol.
Number = Any


@dataclass(frozen=True)
class AxisRange:
    """A stretch of one axis of an argument.

    Attributes:
        name: The argument's own name, and which of its axes this is.
        start: None if it is not known.
        stop: An upper bound, unless `is_exact`.
        starts: The values that were added up to give `start`.
        stops: The values that cut it short.
    """

    name: tuple[str, int]
    start: Number
    stop: Number
    step: Number = 1
    is_exact: bool = True
    starts: tuple[Value, ...] = ()
    stops: tuple[Value, ...] = ()

    @property
    def length(self) -> Number | None:
        if self.start is None or not self.is_exact:
            return None
        return max((self.stop - self.start + self.step - 1) // self.step, 0)


@dataclass(frozen=True)
class Window:
    """An array argument, or a part of it. `picked` are the axes that its last index took one item from."""

    axes: tuple[AxisRange, ...]
    picked: tuple[AxisRange, ...] = ()

    @classmethod
    def of(cls, name: str, shape: Sequence[Number]) -> "Window":
        return cls(tuple(AxisRange((name, number), 0, length) for number, length in enumerate(shape)))


class KnownTuple(NamedTuple):
    """A tuple among a launch's arguments. `fields` are a named tuple's."""

    values: Sequence[Any]
    fields: Sequence[str] = ()


class KnownLaunch(NamedTuple):
    """What the host knows of a launch. Each argument is a `Window`, a number, `KnownTuple` or None."""

    arguments: Sequence[Any]
    grid: Sequence[Number | None]
    block: Sequence[int]


class Point:
    """One thread, in one iteration of each loop. `places` has whichever of those are not the first.

    Its keys are names such as "blockIdx.x", and loops.
    """

    def __init__(self, launch: KnownLaunch, places: Mapping[Any, Number | None] | None = None) -> None:
        self.launch = launch
        self._places = places or {}
        self._known: dict[Value, Any] = {}

    def moved(self, places: Mapping[Any, Number | None]) -> "Point":
        return Point(self.launch, {**self._places, **places})

    def count(self, place: Any) -> Number | None:
        """How many threads, blocks or iterations there are along one of the keys of `places`."""
        if isinstance(place, str):
            return (self.launch.block if place.startswith("threadIdx") else self.launch.grid)["xyz".index(place[-1])]
        start, stop, step = map(self.number, place.parts[0].parts)
        if start is None or stop is None or step is None or step == 0:
            return None
        return max(-((start - stop) // step), 0)

    def holds(self, guard: Guard) -> bool | None:
        outcome = self.number(guard.condition)
        return None if outcome is None else bool(outcome) == guard.outcome

    def number(self, value: Value) -> Number | None:
        found = self.value(value)
        return None if isinstance(found, Window | KnownTuple) else found

    def value(self, value: Value) -> Any:
        if value not in self._known:
            self._known[value] = self._compute(value)
        return self._known[value]

    def _compute(self, value: Value) -> Any:
        parts = value.parts
        match value.op:
            case Op.CONSTANT:
                return parts[0] if type(parts[0]) in (int, bool) else None
            case Op.ARGUMENT:
                return self.launch.arguments[parts[0]] if parts[0] < len(self.launch.arguments) else None
            case Op.CUDA:
                return self._of_cuda(parts[0])
            case Op.APPLY if parts[0] in ARITHMETIC:
                return _applied(parts[0], [self.number(part) for part in parts[1:]])
            case Op.LOOP:
                start, _, step = map(self.number, parts[0].parts)
                return _applied(operator.add, [start, _applied(operator.mul, [self._places.get(value, 0), step])])
            case Op.HAS_NEXT:
                return _applied(operator.lt, [self._places.get(parts[0], 0), self.count(parts[0])])
            case Op.LENGTH if isinstance(array := self.value(parts[0]), Window):
                return _length(array.axes, parts[1])
            case Op.UNKNOWN:
                possible = {choice for choice, guards in value.choices if False not in map(self.holds, guards)}
                return self.number(*possible) if len(possible) == 1 else None
            case Op.ATTRIBUTE:
                return _attribute(self.value(parts[0]), parts[1])
            case Op.INDEX:
                return self._indexed(self.value(parts[0]), parts[1])
        return None

    def _of_cuda(self, name: str) -> Number | None:
        group, _, axis = name.partition(".")
        if group in ("threadIdx", "blockIdx") and axis:
            return self._places.get(name, 0)
        sizes = {"blockDim": self.launch.block, "gridDim": self.launch.grid}.get(group)
        return sizes["xyz".index(axis)] if sizes and axis else None

    def _indexed(self, owner: Any, index: Value) -> Any:
        if isinstance(owner, KnownTuple):
            position = index.constant
            return owner.values[position] if type(position) is int and abs(position) < len(owner.values) else None
        if not isinstance(owner, Window) or isinstance(index.constant, str):
            return owner if isinstance(owner, Window) else None
        parts = index_parts(index)
        is_plain = all(part.op is not Op.CONSTANT or type(part.constant) is int for part in parts)
        if len(parts) > len(owner.axes) or not is_plain:
            return None
        pairs = list(zip(owner.axes, parts, strict=False))
        kept = [self._sliced(axis, *part.parts) for axis, part in pairs if part.op is Op.SLICE]
        picked = [self._from(axis, part) for axis, part in pairs if part.op is not Op.SLICE]
        return Window((*kept, *owner.axes[len(parts) :]), tuple(picked))

    def _sliced(self, axis: AxisRange, start: Value, stop: Value, step: Value) -> AxisRange:
        stride = 1 if step.is_none else self.number(step)
        if stride is None or stride <= 0:
            return replace(axis, start=None, is_exact=False, starts=(*axis.starts, step))
        cut = axis if start.is_none or start.constant == 0 else self._from(axis, start)
        if not stop.is_none:
            end = self._from(axis, stop).start
            # The least of a length in memory and some number is at most that number.
            limits = stop.parts[1:] if stop.op is Op.APPLY and stop.parts[0] is min else ()
            ends = [axis.stop, end, *(self._from(axis, each).start for each in limits)]
            bound = min(each for each in ends if each is not None)
            cut = replace(cut, stop=bound, is_exact=cut.is_exact and end is not None, stops=(*axis.stops, stop))
        return replace(cut, step=axis.step * stride)

    def _from(self, axis: AxisRange, index: Value) -> AxisRange:
        """The rest of an axis from an index on. As in NumPy, a negative one counts from the end."""
        offset = self.number(index)
        if offset is not None and offset < 0:
            offset = _applied(operator.add, [offset, axis.length])
        start = _applied(operator.add, [axis.start, _applied(operator.mul, [offset, axis.step])])
        return replace(axis, start=start, starts=(*axis.starts, index))


def numbers_read(values: Iterable[Value]) -> set[int | str]:
    """The positions of the arguments that these values take as numbers, with "grid" if they vary with that."""
    found: set[int | str] = set()
    waiting = list(values)
    seen = set(waiting)
    while waiting:
        value = waiting.pop()
        if value.op is Op.ARGUMENT:
            found.add(value.parts[0])
        elif value.op is Op.CUDA and value.parts[0].startswith(("blockIdx", "gridDim")):
            found.add("grid")
        new = set(_numeric_parts(value)) - seen
        seen |= new
        waiting += new
    return found


def _numeric_parts(value: Value) -> list[Value]:
    if value.choices:
        return [part for choice, guards in value.choices for part in (choice, *(each.condition for each in guards))]
    if value.op is Op.LENGTH:
        return slices_of(value.parts[0])
    if value.op in (Op.APPLY, Op.RANGE, Op.LOOP, Op.HAS_NEXT, Op.SLICE, Op.TUPLE):
        return [part for part in value.parts if isinstance(part, Value)]
    return []


def _applied(function: Any, operands: Sequence[Number | None]) -> Number | None:
    if any(operand is None for operand in operands) or (function in (min, max) and len(operands) < 2):
        return None
    if function in DIVISIONS and operands[1] == 0:
        return None
    if function in (operator.lshift, operator.rshift) and not 0 <= operands[1] < 64:  # type: ignore[operator]
        return None
    return function(*operands)


def _length(axes: Sequence[AxisRange], axis: int | None) -> Number | None:
    if axis is not None:
        return axes[axis].length if -len(axes) <= axis < len(axes) else None
    lengths = [each.length for each in axes]
    return None if any(each is None for each in lengths) else math.prod(lengths)  # type: ignore[arg-type]


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, KnownTuple) and name in owner.fields:
        return owner.values[owner.fields.index(name)]
    if not isinstance(owner, Window) or not owner.axes:
        return None
    if name == "T":
        return Window(owner.axes[::-1])
    if name == "ravel" and (size := _length(owner.axes, None)) is not None:
        return Window((AxisRange(owner.axes[0].name, 0, size),))
    return None
