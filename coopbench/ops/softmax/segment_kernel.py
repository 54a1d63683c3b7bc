"""The softmax of a ragged array. A reduction summarises each segment, and then each item looks its own up."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.segments import THREADS, SegmentTiles, segment_end
from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.items.dtypes import INT32, ItemType

from .kernels import exponential


def as_summary(item: Any) -> Any:
    """An item map. As in a row, infinity makes every result NaN."""
    return item, np.where(item == np.inf, item - item, 1)


def apply_summaries(dtype: ItemType, count: int, arch: str | None) -> Any:
    tiles = SegmentTiles(count, arch)
    work = widened(dtype)
    real = work.numpy.type
    locate = tiles.locator(dtype)
    load = tiles.transfer("load", work, dtype)
    store = tiles.transfer("store", work, dtype)
    running_max = tiles.wrapper("inclusive_scan", INT32, "warp_scans", op="max")
    exp = exponential(dtype)
    tile_items = THREADS * count

    @cuda.jit
    def apply_to_tile(x: Any, bounds: Any, firsts: Any, summaries: Any, out: Any) -> None:
        # Where a segment begins, this has its number, counted from the tile's first.
        marks = cuda.shared.array(tile_items, np.int32)
        start, end, first_segment, end_segment = locate(x, firsts)
        rank = np.int64(cuda.threadIdx.x)
        for i in range(count):
            marks[np.uint32(rank * count + i)] = 0
        cuda.syncthreads()
        for segment in range(first_segment + 1 + rank, end_segment + 1, THREADS):
            head = segment_end(bounds, segment - 1, x.size)
            if head < min(end, segment_end(bounds, segment, x.size)):
                marks[np.uint32(head - start)] = segment - first_segment
        cuda.syncthreads()
        numbers = cuda.local.array(count, np.int32)
        for i in range(count):
            numbers[i] = marks[np.uint32(rank * count + i)]
        running_max(numbers, numbers)

        items = cuda.local.array(count, real)
        load(x[start:end], items)
        for i in range(count):
            own = np.uint64(first_segment + numbers[i])
            items[i] = exp(items[i] - summaries[own]["top"]) / summaries[own]["total"]
        store(out[start:end], items)

    return apply_to_tile
