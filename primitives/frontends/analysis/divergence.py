"""Refuses a launch whose arguments show that the threads of a group would not all make the same call of a wrapper."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from .evaluation import KnownLaunch, Point, Window
from .findings import WrapperCall
from .values import BLOCK_INDICES, Op, Value

_REMEDY = (
    "Let every thread reach the call, with no return or branch before it that only some take. Give the spare threads "
    "a value that changes nothing, or pass the count of the others as valid=."
)


def check_divergence(calls: Iterable[WrapperCall], launch: KnownLaunch) -> None:
    """Only the ends of the grid and of each loop are looked at. The kernel itself checks the rest as it runs."""
    for call in calls:
        group = "warp" if call.traits.is_warp else "block"
        if call.may_diverge and _has_split_group(call, launch):
            raise RuntimeError(
                f"with these arguments, not every thread of a {group} calls {call.wrapper} at {call.site}, so its "
                f"result would be garbage. {_REMEDY}"
            )
        if (array := call.unshared_array) and _differs_in_group(call, array, launch):
            raise ValueError(
                f"the threads of a {group} give {call.wrapper} at {call.site} different slices, but it takes the "
                f"{group}'s whole tile. Start the slice where that tile does, as in "
                f"x[tile * {call.traits.role}.tile_size :], and each thread gets its own part."
            )


def _differs_in_group(call: WrapperCall, array: Value, launch: KnownLaunch) -> bool:
    ranks = 0, call.traits.threads - 1
    first, last = (Point(launch, _thread_at(rank, launch.block)).value(array) for rank in ranks)
    if not (isinstance(first, Window) and isinstance(last, Window)):
        return False
    pairs = zip((*first.axes, *first.picked), (*last.axes, *last.picked), strict=True)
    return any(one.start is not None and other.start is not None and one.start != other.start for one, other in pairs)


def _has_split_group(call: WrapperCall, launch: KnownLaunch) -> bool:
    """Tries each group of the last block, and then of the first."""
    first_ranks = range(0, math.prod(launch.block), call.traits.threads)
    return any(_is_split(call, launch, rank, is_last) for is_last in (True, False) for rank in first_ranks)


def _is_split(call: WrapperCall, launch: KnownLaunch, first_rank: int, is_last_block: bool) -> bool:
    """Whether a group's first and last thread part ways, in the last iteration of each loop around the call."""
    first = Point(launch, _thread_at(first_rank, launch.block))
    if is_last_block:
        first = first.moved({name: _last(first, name) for name in BLOCK_INDICES})
    for guard in call.guards:
        if guard.condition.op is Op.HAS_NEXT and guard.outcome:
            loop = guard.condition.parts[0]
            first = first.moved({loop: _last(first, loop) or 0})
    last = first.moved(_thread_at(first_rank + call.traits.threads - 1, launch.block))
    arrivals = [_arrives(call, point) for point in (first, last)]
    return True in arrivals and False in arrivals


def _arrives(call: WrapperCall, point: Point) -> bool | None:
    """A condition that the whole group shares is taken to hold, unless it is known not to."""
    arrives: bool | None = True
    for guard in call.guards:
        if guard.condition.op is Op.HAS_NEXT and not guard.outcome:
            continue
        holds = point.holds(guard)
        if holds is False:
            return False
        if holds is None and guard.condition.shared_by < call.traits.threads:
            arrives = None
    return arrives


def _last(point: Point, place: Any) -> Any:
    count = point.count(place)
    return None if count is None else max(count - 1, 0)


def _thread_at(rank: int, block: Sequence[int]) -> dict[str, int]:
    x, y, _ = block
    return {"threadIdx.x": rank % x, "threadIdx.y": rank // x % y, "threadIdx.z": rank // (x * y)}
