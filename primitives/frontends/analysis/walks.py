"""Tells how a kernel's loads and stores go through its arrays, and so what an untuned tile should be sized for."""

from collections.abc import Sequence
from typing import Any, Literal

from .findings import Access, Findings
from .values import Op, Source, Value, index_parts, slices_of, sources_of

#: With "rows", each block or warp takes whole rows of the first array, as one tile or in a loop.
#: With "tiles", each takes the tile at its own place in a long array.
Walk = Literal["rows", "tiles"]


def find_walk(findings: Findings) -> Walk | None:
    """None for any other kernel, and for one that may need more threads or a longer tile than its indices show."""
    transfers = [each for each in findings.accesses if each.call]
    calls = [each for each in findings.calls if each.traits.role in ("load", "store")]
    if not transfers or findings.has_shared_arrays or any(each.array.root.op is not Op.ARGUMENT for each in transfers):
        return None
    # What a sort gives depends on its tile, unless that holds a whole row.
    if any(each.traits.role == "sort" for each in findings.calls) and any(map(_start_sources, transfers)):
        return None
    if all(map(steps_by_tile, transfers)) and all(map(_moves_with_block, transfers)):
        return "tiles"
    has_one_group = len({each.traits.threads for each in calls}) == 1
    return "rows" if has_one_group and _takes_rows(findings, transfers) else None


def steps_by_tile(transfer: Access) -> bool:
    """Whether a transfer starts where a tile does, as in ``x[cuda.blockIdx.x * load.tile_size :]``."""
    cuts = slices_of(transfer.array)
    if not cuts or not transfer.call:
        return False
    start = cuts[-1].parts[0]
    tile = transfer.call.traits.tile_size
    if start.op is Op.LOOP:
        return bool(start.parts[0].parts[2].constant == tile)
    return start.op is Op.APPLY and tile in [part.constant for part in start.parts[1:] if type(part.constant) is int]


def _takes_rows(findings: Findings, transfers: Sequence[Access]) -> bool:
    used = [*(each.array for each in findings.accesses), *findings.lost_arrays]
    first = min(_position(array) for array in used if array.root.op is Op.ARGUMENT)
    of_first = [each for each in transfers if _position(each.array) == first]
    if not of_first or not all(_is_along_last_axis(each.array) for each in of_first):
        return False
    if not all(isinstance(source, Value) for each in transfers for source in _start_sources(each)):
        return False
    # If only another array is looped over, the first one's width says little about the work.
    if any(map(_start_sources, transfers)) and not any(map(_start_sources, of_first)):
        return False
    # A call's shapes tell what its tile must hold, but not in an array that is lost, or at places that are in memory.
    lost = {_position(array) for array in findings.lost_arrays} - {first}
    if any(_position(each.array) in lost for each in transfers):
        return False
    indices = (each.array.parts[1] for each in findings.accesses if not each.call and each.array.op is Op.INDEX)
    return not any({Source.MEMORY, "threadIdx.x"} <= part.sources for index in indices for part in index_parts(index))


def _position(array: Value) -> int:
    """That of the argument which it is a part of."""
    return int(array.root.parts[0])


def _start_sources(transfer: Access) -> frozenset[Any]:
    return sources_of(cut.parts[0] for cut in slices_of(transfer.array))


def _moves_with_block(transfer: Access) -> bool:
    return any(isinstance(source, str) for source in _start_sources(transfer))


def _is_along_last_axis(array: Value) -> bool:
    if array.op is not Op.INDEX:
        return array.op is Op.ARGUMENT
    whole, index = array.parts
    return all(part.op is not Op.SLICE for part in index_parts(index)[:-1]) and _is_along_last_axis(whole)
