"""Merges pairs of sorted runs, which is how a row longer than a tile is sorted."""

from typing import Any

import numpy as np
from numba import cuda

from ..primitives.dtypes import ItemType
from .ordering import ordered_bits
from .plans import Kernel, Plan
from .views import View

_ITEMS, _MOST_THREADS = 8, 256


def merge_runs(item: ItemType, threads: int, descending: bool, indexed: bool) -> Any:
    order, tile, bits = ordered_bits(item, descending=descending), threads * _ITEMS, item.unsigned.numpy

    @cuda.jit(device=True)
    def from_left(left: Any, right: Any, count: int) -> int:
        """How many of the first `count` merged items are the left run's. On a tie it goes first."""
        low, high = max(count - right.size, 0), min(count, left.size)
        while low < high:
            middle = (low + high) >> 1
            if order(right[count - 1 - middle]) < order(left[middle]):
                high = middle
            else:
                low = middle + 1
        return low

    @cuda.jit
    def merge_tile(keys: Any, indices: Any, new_keys: Any, new_indices: Any, run: int) -> None:
        cuts = cuda.shared.array(2, np.int64)
        staged = cuda.shared.array(tile, bits)
        origins = cuda.shared.array(tile, np.int16)
        rank, parts = np.int64(cuda.threadIdx.x), (keys.shape[1] + tile - 1) // tile
        row = cuda.blockIdx.x // parts
        start = (cuda.blockIdx.x - row * parts) * tile
        base = start & -2 * run
        left, right = keys[row, base : base + run], keys[row, base + run : base + 2 * run]
        count = min(tile, keys.shape[1] - start)
        if rank < 2:
            cuts[rank] = from_left(left, right, start - base + rank * count)
        cuda.syncthreads()
        # This tile's items are `lefts` from the left run and the rest from the right. Each is at an offset in the row.
        lefts = cuts[1] - cuts[0]
        left_offset, right_offset = base + cuts[0], start + run - cuts[0] - lefts
        for at in range(rank, count, threads):
            staged[at] = keys[row, at + (left_offset if at < lefts else right_offset)]
        cuda.syncthreads()
        first = min(rank * _ITEMS, count)
        i = from_left(staged[:lefts], staged[lefts:count], first)
        j = lefts + first - i
        for at in range(first, min(first + _ITEMS, count)):
            if j < count and (i >= lefts or order(staged[j]) < order(staged[i])):
                origins[at], j = j, j + 1
            else:
                origins[at], i = i, i + 1
        cuda.syncthreads()
        for at in range(rank, count, threads):
            origin = np.int64(origins[at])
            new_keys[row, start + at] = staged[origin]
            if indexed:
                new_indices[row, start + at] = indices[row, origin + (left_offset if origin < lefts else right_offset)]

    return merge_tile


def plan_merge(plan: Plan, source: list[View], target: list[View], run: int, *, descending: bool) -> None:
    """Each list has keys, and perhaps their indices. `run` is a power of two."""
    item, (count, width) = source[0].item, source[0].shape
    threads = min(_MOST_THREADS, 2 * run // _ITEMS)
    options = {"item": item, "threads": threads, "descending": descending, "indexed": len(source) > 1}
    arrays = [view.seen_as(view.item.unsigned) for views in (source, target) for view in (views[0], views[-1])]
    plan.launch(Kernel(merge_runs, threads, options), count * -(-width // (threads * _ITEMS)), *arrays, run)
