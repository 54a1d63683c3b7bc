"""The softmax of a ragged array. A reduction summarises each segment, and then each item looks its own up."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.segments import segment_end, tile_locator, transfer
from coopbench.ops.core.row_sizes import widened
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT32, ItemType
from coopbench.results.policy import Policy


def as_summary(item: Any) -> Any:
    """An item map. As in a row, infinity makes every result NaN."""
    return item, np.where(item == np.inf, item - item, 1)


def apply_summaries(policy: Policy, dtype: ItemType) -> Any:
    work = widened(dtype)
    locate = tile_locator(policy, dtype)
    load, store = (transfer(factory, policy, work, dtype) for factory in (block.load, block.store))
    running_max = block.inclusive_scan(INT32, op="max", policy=policy)
    # The quick one is off by up to 1e-5, which a half type cannot show.
    exp = cuda.jit(device=True, fastmath={"afn"} if dtype != work else False)(lambda power: math.exp(power))
    real, threads, count, tile_items = work.numpy.type, load.threads_per_block, load.items_per_thread, load.tile_size

    @cuda.jit
    def apply_to_tile(x: Any, bounds: Any, firsts: Any, summaries: Any, out: Any) -> None:
        # Where a segment begins, this has its number, counted from the tile's first.
        marks = cuda.shared.array(tile_items, np.int32)
        start, end, first_segment, end_segment = locate(x, firsts)
        rank = np.int64(cuda.threadIdx.x)
        for i in range(count):
            marks[np.uint32(rank * count + i)] = 0
        cuda.syncthreads()
        for segment in range(first_segment + 1 + rank, end_segment + 1, threads):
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
