"""Where in an axis of an array one statement of a kernel reads or writes, over all threads, blocks and iterations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .evaluation import AxisRange, Number, Point, Window
from .findings import Access
from .values import Guard, Op, Source, Value, sources_of, trip_count


@dataclass(frozen=True)
class Stride:
    """The access repeats `count` times, `step` items apart. `place` is a name such as "blockIdx.x", or a loop.

    Attributes:
        count: None if it is not known.
        scale: How far `place` moves for one step, which for a warp's tile is that many threads.
    """

    place: Any
    step: Number
    count: Number
    scale: int = 1

    @property
    def is_of_threads(self) -> bool:
        return isinstance(self.place, str) and self.place.startswith("threadIdx")

    @property
    def is_fixed(self) -> bool:
        """Whether its count is the same whatever the kernel's arguments are."""
        return self.is_of_threads or (isinstance(self.place, Value) and trip_count(self.place) is not None)


@dataclass(eq=False)
class Footprint:
    """A run of `width` items from the start of `axis`, repeated by each stride, the shortest first.

    Attributes:
        strides: None if the access moves in some way that is not known, or not regular.
        is_extended: Whether another access carries on where this one ends, and has been counted in `width`.
        others: Those of the kernel that have the same `name`.
    """

    access: Access
    axis: AxisRange
    width: Number
    strides: list[Stride] | None
    is_extended: bool = False
    others: list["Footprint"] = field(default_factory=list)

    @property
    def name(self) -> object:
        """Equal for footprints that can stand in for each other."""
        return self.axis.name, self.access.is_write

    @property
    def reach(self) -> Number | None:
        """The index past its last item. None if it may have no end."""
        if self.strides is None or any(each.count is None for each in self.strides):
            return None
        return self.axis.start + self.extent(self.strides)

    def extent(self, strides: Iterable[Stride]) -> Number:
        """From its first item to past its last, under some of its strides."""
        return self.width + sum(each.step * (each.count - 1) for each in strides)


def footprints_of(access: Access, origin: Point) -> Iterator[Footprint]:
    """None for a statement that the launch does not run, and for one item whose place does not move."""
    window = origin.value(access.array)
    if not isinstance(window, Window):
        return
    failed = [guard.condition for guard in tests_among(access.guards) if origin.holds(guard) is False]
    if failed and not sources_of(failed):
        return
    for number, axis in enumerate(_axes(access, window)):
        sources = sources_of(axis.starts)
        if not access.call and (Source.MEMORY in sources or not any(map(_sweeps, sources))):
            continue
        width = axis.step * (access.call.traits.tile_size if access.call else 1)
        strides = None if failed or axis.start is None else _strides(access, number, axis, origin)
        yield Footprint(access, axis, width, strides)


def _axes(access: Access, window: Window) -> tuple[AxisRange, ...]:
    return window.axes[:1] if access.call else window.picked


def tests_among(guards: Iterable[Guard]) -> list[Guard]:
    """Those that are not the conditions of `range` loops."""
    return [guard for guard in guards if guard.condition.op is not Op.HAS_NEXT]


def _sweeps(source: Any) -> bool:
    """Whether an index that is computed from this goes over many items in one block."""
    return isinstance(source, Value | Source) or source.startswith("threadIdx")


def _strides(access: Access, number: int, axis: AxisRange, origin: Point) -> list[Stride] | None:
    def start_at(places: dict[Any, Number]) -> Number | None:
        return _axes(access, origin.moved(places).value(access.array))[number].start

    strides = []
    for place in sorted(sources_of(axis.starts), key=_order):
        if isinstance(place, Source) or (isinstance(place, str) and not place.startswith(("threadIdx", "blockIdx"))):
            continue
        scale = access.call.traits.threads if access.call and place == "threadIdx.x" else 1
        count = origin.count(place)
        count = None if count is None else count // scale
        next_start = start_at({place: scale})
        if next_start is None or next_start <= axis.start:
            if count is not None and count <= 1:
                continue
            return None
        strides.append(Stride(place, next_start - axis.start, count, scale))

    counted = [each for each in strides if each.count is not None]
    last_start = start_at({each.place: each.scale * max(each.count - 1, 0) for each in counted})
    if last_start is None or last_start != axis.start + sum(each.step * max(each.count - 1, 0) for each in counted):
        return None
    return sorted(strides, key=lambda each: (each.step, not each.is_fixed))


def _order(place: Any) -> str:
    return place if isinstance(place, str) else ""
