"""Finds where a launch would leave part of an array out, because the kernel's tile is too short for it."""

import operator
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from .evaluation import KnownLaunch, Number, Point, Window
from .findings import BufferFill, Findings
from .footprints import Footprint, Stride, footprints_of, tests_among
from .repairs import is_in_memory
from .values import BLOCK_INDICES, Guard, Op, Source, sources_of

#: A tile is held to this many items, where only data on the GPU tells a slice's length and its array is longer.
LONGEST_UNKNOWN_SLICE = 8192

# For a comparison and its outcome: which operand is the smaller, and whether the two may be equal.
_ORDERINGS = {
    (operator.lt, True): (0, False),
    (operator.le, True): (0, True),
    (operator.gt, True): (1, False),
    (operator.ge, True): (1, True),
    (operator.ge, False): (0, False),
    (operator.gt, False): (0, True),
    (operator.le, False): (1, False),
    (operator.lt, False): (1, True),
}


class Shortfall(NamedTuple):
    """A kernel covers `covered` items where there are `wanted`.

    Attributes:
        unit: What `covered` grows with. With "divisor", the kernel is right only for tiles that divide `wanted`.
        is_certain: False if `wanted` is only a bound on a length that is in memory.
        refusal: Set if the launch is wrong whatever the kernel is meant for. It is the error's message.
    """

    wanted: Number
    covered: Number
    unit: Literal["tile", "threads", "items", "divisor"]
    is_certain: bool = True
    refusal: str | None = None


def find_shortfalls(findings: Findings, launch: KnownLaunch) -> list[Shortfall]:
    origin = Point(launch)
    lost_windows = [each for each in map(origin.value, findings.lost_arrays) if isinstance(each, Window)]
    lost = {axis.name for window in lost_windows for axis in window.axes}
    footprints = _merged([each for access in findings.accesses for each in footprints_of(access, origin)])
    shortfalls: list[Shortfall] = []
    for footprint in footprints:
        footprint.others = [each for each in footprints if each is not footprint and each.name == footprint.name]
        if footprint.axis.name not in lost and not any(_carries_on(footprint, each) for each in footprint.others):
            shortfalls += _of_footprint(footprint, origin)
        shortfalls += _of_padding(footprint, findings)
    for fill in findings.buffer_fills:
        shortfalls += _of_buffer(fill, origin)
    return shortfalls


def _merged(footprints: Sequence[Footprint]) -> list[Footprint]:
    """Accesses that move alike, and of which one starts where another ends, count as one."""
    merged: list[Footprint] = []
    for footprint in sorted(footprints, key=lambda each: 0 if each.strides is None else each.axis.start):
        first = next((each for each in merged if _adjoins(each, footprint)), None)
        if first is None:
            merged.append(footprint)
        else:
            first.width = max(first.width, footprint.axis.start + footprint.width - first.axis.start)
            first.is_extended = True
    return merged


def _adjoins(first: Footprint, second: Footprint) -> bool:
    if first.name != second.name or first.strides is None or second.strides is None:
        return False
    if [each.step for each in first.strides] != [each.step for each in second.strides]:
        return False
    return bool(first.axis.start < second.axis.start <= first.axis.start + first.width)


def _carries_on(footprint: Footprint, other: Footprint) -> bool:
    """Whether another access takes over where this one stops, as a loop does after a first tile."""
    if other.strides is None:
        return not _is_segment(other)
    reach = footprint.reach
    if reach is None:
        return False
    # The accesses of a loop that was unrolled lie within one step of the first of them.
    if other.strides and footprint.strides and other.axis.start < footprint.axis.start:
        step = footprint.strides[-1].step
        return bool(step == other.strides[-1].step and footprint.axis.start - other.axis.start < step)
    return bool(footprint.axis.start < other.axis.start <= reach)


def _is_segment(footprint: Footprint) -> bool:
    """Whether it is a load that starts at an offset in memory, as ``x[offsets[i] :]`` does."""
    starts = footprint.axis.starts
    return bool(footprint.access.call and len(starts) == 1 and starts[0].op is Op.INDEX)


def _of_footprint(footprint: Footprint, origin: Point) -> Iterator[Shortfall]:
    axis, call = footprint.axis, footprint.access.call
    is_load = call is not None and not footprint.access.is_write
    if footprint.strides is None or not axis.is_exact:
        has_fixed_start = footprint.strides == [] and any(map(is_in_memory, axis.stops))
        if is_load and (has_fixed_start or _is_segment(footprint)):
            wanted = min(axis.stop - (axis.start or 0), LONGEST_UNKNOWN_SLICE * axis.step)
            if wanted > footprint.width:
                yield Shortfall(wanted, footprint.width, _unit(footprint, []), is_certain=False)
        return

    room = _room(footprint, origin)
    covered = footprint.width
    passed: list[Stride] = []
    for stride in footprint.strides:
        grows_with_knobs = call or any(each.is_of_threads for each in passed)
        if covered >= room:
            return
        if stride.step > covered and grows_with_knobs:
            # There is a gap between one repeat and the next.
            yield from _short_of(min(stride.step, room), footprint, passed, origin, is_gap=True)
            return
        if stride.count is None:
            return
        covered += stride.step * (stride.count - 1)
        passed.append(stride)
    if covered >= room or not (call or any(each.is_of_threads for each in passed)):
        return
    tiled = [each for each in passed if not each.is_fixed]
    if not tiled:
        yield from _short_of(room, footprint, passed, origin, is_gap=False)
    elif room - covered < tiled[0].step:
        # The grid or the loop leaves out a last partial tile. One that leaves out more does so on purpose.
        yield Shortfall(room, tiled[0].step, "divisor")


def _room(footprint: Footprint, origin: Point) -> Number:
    """The greatest length of its slice, which for ``x[row, : row + 1]`` is that in the last block."""
    axis = footprint.axis
    room = axis.stop - axis.start
    if footprint.access.call and not footprint.strides and sources_of(axis.stops) & {*BLOCK_INDICES}:
        counts = {name: origin.count(name) for name in BLOCK_INDICES}
        last = origin.moved({name: count - 1 for name, count in counts.items() if count is not None})
        room = max(room, last.value(footprint.access.array).axes[0].stop - axis.start)
    return room


def _short_of(
    wanted: Number, footprint: Footprint, passed: Sequence[Stride], origin: Point, *, is_gap: bool
) -> Iterator[Shortfall]:
    covered = footprint.extent(passed)
    if not footprint.access.call:
        # The kernel's own test of an index, as in `if i < n`, tells how many items it is after.
        last = origin.moved({each.place: each.scale * (each.count - 1) for each in passed})
        slacks = [slack for guard in footprint.access.guards if (slack := _slack(guard, last)) is not None]
        wanted = min([wanted, *(covered + slack for slack in slacks)])
    if wanted > covered:
        is_refused = not passed and _is_meant_to_hold_all(footprint, is_gap=is_gap)
        refusal = _refusal(footprint, wanted) if is_refused else None
        yield Shortfall(wanted, covered, _unit(footprint, passed), refusal=refusal)


def _slack(guard: Guard, point: Point) -> Number | None:
    """By how much an index could grow and still pass this test. None for a test of anything else."""
    condition = guard.condition
    if condition.shared_by > 1 or condition.op is not Op.APPLY:
        return None
    if (ordering := _ORDERINGS.get((condition.parts[0], guard.outcome))) is None:
        return -1 if point.holds(guard) is False else None
    smaller, may_be_equal = ordering
    index, bound = condition.parts[1 + smaller], condition.parts[2 - smaller]
    low, high = point.number(index), point.number(bound)
    if index.shared_by > 1 or low is None or high is None:
        return None
    return high - low if may_be_equal else high - low - 1


def _unit(footprint: Footprint, passed: Sequence[Stride]) -> Literal["tile", "threads", "items"]:
    has_threads = any(each.is_of_threads for each in passed)
    if call := footprint.access.call:
        return "items" if call.traits.is_warp and not has_threads else "tile"
    return "tile" if any(each.is_fixed and not each.is_of_threads for each in passed) else "threads"


def _is_meant_to_hold_all(footprint: Footprint, *, is_gap: bool) -> bool:
    """Whether leaving the rest of the slice out must be a mistake. It may be no mistake to cut a slice short."""
    axis, call = footprint.axis, footprint.access.call
    reach = axis.start + footprint.width
    if not call or footprint.is_extended or any(each.reach is None or each.reach > reach for each in footprint.others):
        return False
    is_from_start = not axis.starts
    moves_with_block = any(isinstance(each, str) for each in sources_of(axis.stops))
    if call.traits.is_tile_given:
        return not footprint.access.is_write and (is_from_start or moves_with_block)
    return is_from_start or is_gap or bool(axis.stops)


def _refusal(footprint: Footprint, wanted: Number) -> str:
    call = footprint.access.call
    assert call
    traits = call.traits
    name, _ = footprint.axis.name
    length = (wanted + footprint.axis.step - 1) // footprint.axis.step
    verb = "writes" if footprint.access.is_write else "reads"
    return (
        f"{call.wrapper} at {call.site} is given {length:,} items of {name}, but its tile holds {traits.tile_size:,} "
        f"and nothing {verb} the rest. Give its factory tile_size={length} or more, or loop over the tiles, as in "
        f"for start in range(0, length, {traits.role}.tile_size). If the first tile is all that you want, end the "
        f"slice there, as in {name}[..., :{traits.role}.tile_size]."
    )


def _of_padding(footprint: Footprint, findings: Findings) -> Iterator[Shortfall]:
    """A kernel that adds its padding up is right only where there is none."""
    axis, call = footprint.axis, footprint.access.call
    if call and call.loaded_tile in findings.accumulated_tiles and (length := axis.length) is not None:
        tile = call.traits.tile_size
        if Source.VARIABLE not in sources_of(axis.stops) and length % tile:
            yield Shortfall(length, tile, "divisor")


def _of_buffer(fill: BufferFill, origin: Point) -> Iterator[Shortfall]:
    """A row that a kernel keeps in an array as long as its tile must fit there."""
    length, stop = fill.length.constant, origin.number(fill.loop.parts[0].parts[1])
    if any(fill.loop in guard.condition.sources or origin.holds(guard) is False for guard in tests_among(fill.guards)):
        return
    if type(length) is int and stop is not None and 0 < length < stop:
        yield Shortfall(stop, length, "tile")
