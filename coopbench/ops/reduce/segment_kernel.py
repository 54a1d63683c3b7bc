"""The kernel that folds the segments of a ragged array. It scans them, and keeps each one's last running value."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.segments import segment_end, tile_scanner
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.folds.fold import InitialKind
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Policy

from .kernels import result_writer

_MOST_SHARED_BYTES = 1 << 15


def reduce_segments(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    place_of: Any = None,
) -> Any:
    """`out` gets the results of the segments from `first_wanted` on."""
    dtype = parse_dtype(dtype)
    work = work or widened(dtype)
    lead, scan_tile = tile_scanner(policy, dtype, work, op, item_map)
    write_totals = _total_writer(policy, op, work, initial_kind, place_of)
    count, item = policy.knobs[ITEMS.name], work.numpy

    @cuda.jit
    def reduce_tile(
        x: Any, bounds: Any, firsts: Any, out: Any, first_wanted: int, state: Any, stamp: int, initial: Any
    ) -> None:
        items = cuda.local.array(count, item)
        tile = scan_tile(x, bounds, firsts, items, state, stamp, None)
        write_totals(items, bounds, lead(x).size, tile, out, first_wanted, initial)

    return reduce_tile


def _total_writer(policy: Policy, op: Any, work: ItemType, initial_kind: InitialKind, place_of: Any) -> Any:
    """A device function for the whole block, which writes the results of the segments that end in its tile.

    The running values go through shared memory, to a thread for each segment. Those of large structs take turns.
    """
    threads, count = policy.knobs[THREADS.name], policy.knobs[ITEMS.name]
    write_result = result_writer(policy, op, work, initial_kind, place_of)
    write_empty = _empty_writer(policy, op, work, initial_kind, place_of)
    gives_places = place_of is not None
    item = work.numpy
    turns = power_of_two(math.ceil(threads * count * work.size / _MOST_SHARED_BYTES))
    threads_per_turn = threads // turns
    items_per_turn = threads_per_turn * count

    @cuda.jit(device=True, forceinline=True)
    def write_totals(
        items: Any, bounds: Any, length: int, tile: Any, out: Any, first_wanted: int, initial: Any
    ) -> None:
        running = cuda.shared.array(items_per_turn, item)
        tile_start, tile_end, first_segment, end_segment = tile
        for turn in range(turns):
            if turn:
                cuda.syncthreads()
            rank = np.int64(cuda.threadIdx.x) - turn * threads_per_turn
            if turns == 1 or 0 <= rank < threads_per_turn:
                for i in range(count):
                    running[np.uint32(rank * count + i)] = items[i]
            cuda.syncthreads()

            start = tile_start + turn * items_per_turn
            end = min(start + items_per_turn, tile_end)
            # A segment whose end lies in the next tile may have its last item in this one.
            segment = max(first_segment, first_wanted) + cuda.threadIdx.x
            while segment <= end_segment and segment - first_wanted < out.size:
                own_end = segment_end(bounds, segment, length)
                own_start = segment_end(bounds, segment - 1, length)
                place = np.uint64(segment - first_wanted)
                if own_end == own_start:
                    if segment < end_segment:
                        write_empty(out, place, initial)
                elif start < own_end <= end:
                    write_result(out, place, running[np.uint32(own_end - 1 - start)], initial)
                    if gives_places:
                        out[place] -= own_start
                segment += threads

    return write_totals


def _empty_writer(policy: Policy, op: Any, work: ItemType, initial_kind: InitialKind, place_of: Any) -> Any:
    """A device function that writes the initial value, or else the identity, or else zeros. A place is -1."""
    has_value = isinstance(op, str) or initial_kind is not InitialKind.ABSENT or place_of is not None
    write = result_writer(policy, op, work, initial_kind, place_of, is_empty=has_value)
    item = work.numpy
    item_bytes = work.size

    @cuda.jit(device=True)
    def write_empty(out: Any, index: int, initial: Any) -> None:
        zero = cuda.local.array(1, item)
        for byte in range(item_bytes):
            zero.view(np.uint8)[byte] = 0
        write(out, index, zero[0], initial)

    return write_empty
