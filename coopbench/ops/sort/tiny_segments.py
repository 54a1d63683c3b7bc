"""The kernel that sorts a ragged array's tiny segments, each in one thread's registers. See algorithms/segments.py.

A block takes the segments that begin in its tile. Their items go through shared memory, so that the accesses coalesce.
It also writes the items of longer segments that lie among them, as they are, so it must run before those are sorted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.segments import segment_end
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import INT32, ItemType

THREADS = 64
LONGEST = 32
_ITEMS = 33
#: The last segment that begins in a tile must still fit the block's items.
TILE = THREADS * _ITEMS - LONGEST
# A warp takes the least of these networks that holds its segments.
_NETWORK_SIZES = (8, 14, 20, 26, LONGEST)
# An item's move has the place in its segment that it came from, and above that the place that it went to.
_PLACE_BITS = 8


def sort_tiny(dtype: ItemType, descending: bool, writes_indices: bool, moves_values: bool, arch: str | None) -> Any:
    """The arrays have one row."""
    plain: dict[str, Any] = {"min_blocks_per_sm": 0, "arch": arch}
    load = block.load(dtype, THREADS, _ITEMS, "striped", cache_modifier="default", **plain)
    store = block.store(dtype, THREADS, _ITEMS, "striped", cache_modifier="default", **plain)
    longest_in_warp = warp.reduce(INT32, THREADS, 1, op="max", **plain)
    is_indexed = writes_indices or moves_values
    sort_staged = _staged_sorter(dtype, _NETWORK_SIZES, descending, is_indexed, plain)
    item = dtype.numpy
    staged_items = THREADS * _ITEMS
    move_count = staged_items if is_indexed else 1

    @cuda.jit(device=True)
    def tiny_range(bounds: Any, segment: int, last_segment: int, length: int) -> tuple[Any, Any]:
        """Its begin and its size, which is 0 unless it is tiny and the block's."""
        begin = segment_end(bounds, segment - 1, length)
        size = segment_end(bounds, segment, length) - begin
        return begin, np.int32(size if size <= LONGEST and segment <= last_segment else 0)

    @cuda.jit
    def sort_in_tile(x: Any, bounds: Any, firsts: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        staged = cuda.shared.array(staged_items, item)
        moves = cuda.shared.array(move_count, np.uint16)
        length = x.shape[1]
        rank = np.int64(cuda.threadIdx.x)
        first_segment = firsts[cuda.blockIdx.x] + 1 if cuda.blockIdx.x else 0
        last_segment = firsts[cuda.blockIdx.x + 1]
        start = segment_end(bounds, first_segment - 1, length)
        end = min(segment_end(bounds, last_segment, length), start + staged_items)
        has_tiny = False
        segment = first_segment + rank
        while segment <= last_segment and not has_tiny:
            has_tiny = tiny_range(bounds, segment, last_segment, length)[1] > 0
            segment += THREADS
        if not cuda.syncthreads_or(np.int32(has_tiny)):
            return

        items = cuda.local.array(_ITEMS, item)
        load(x[0, start:end], items)
        for i in range(_ITEMS):
            staged[np.uint32(i * THREADS + rank)] = items[i]
            if is_indexed:
                moves[np.uint32(i * THREADS + rank)] = 0
        cuda.syncthreads()

        segment = first_segment + rank
        while segment - rank <= last_segment:
            begin, size = tiny_range(bounds, segment, last_segment, length)
            offset = np.uint32(begin - start if size else 0)
            longest = longest_in_warp(size)
            if longest > 1:
                sort_staged(staged, moves, offset, size, longest)
            segment += THREADS
        cuda.syncthreads()

        for i in range(_ITEMS):
            items[i] = staged[np.uint32(i * THREADS + rank)]
        store(keys[0, start:end], items)
        if is_indexed:
            for to in range(start + rank, end, THREADS):
                move = np.int64(moves[np.uint32(to - start)])
                origin = move & (1 << _PLACE_BITS) - 1
                if writes_indices:
                    indices[0, np.uint64(to)] = origin
                if moves_values:
                    moved[0, np.uint64(to)] = values[0, np.uint64(to - (move >> _PLACE_BITS) + origin)]

    return sort_in_tile


def _staged_sorter(
    dtype: ItemType, sizes: Sequence[int], descending: bool, is_indexed: bool, plain: dict[str, Any]
) -> Any:
    """A device function with which one thread sorts `size` items of `staged`, in a network that holds `longest`."""
    *smaller_sizes, count = sizes
    sort_fewer: Any = _staged_sorter(dtype, smaller_sizes, descending, is_indexed, plain) if smaller_sizes else None
    fewer = max(smaller_sizes, default=0)
    value_dtype = np.int16 if is_indexed else None
    options = {"value_dtype": value_dtype, "descending": descending, "multiply_add": True, **plain}
    sort = warp.sort(dtype, THREADS, count, "network", threads_per_warp=1, **options)
    item = dtype.numpy

    @cuda.jit(device=True, forceinline=True)
    def sort_staged(staged: Any, moves: Any, offset: Any, size: Any, longest: Any) -> None:
        if fewer:  # noqa: SIM102 (the compiler drops only a branch that tests a constant alone)
            if longest <= fewer:
                sort_fewer(staged, moves, offset, size, longest)
                return
        items = cuda.local.array(count, item)
        origins = cuda.local.array(count, np.int16)
        for i in range(count):
            # A stray NaN in a spare slot would slow the sort down.
            items[i] = 0
            if np.int32(i) < size:
                items[i] = staged[np.uint64(offset + i)]
            origins[i] = i
        if is_indexed:
            sort(items, origins, valid=size)
        else:
            sort(items, valid=size)
        for i in range(count):
            if np.int32(i) < size:
                staged[np.uint64(offset + i)] = items[i]
                if is_indexed:
                    moves[np.uint64(offset + i)] = origins[i] + (i << _PLACE_BITS)

    return sort_staged
