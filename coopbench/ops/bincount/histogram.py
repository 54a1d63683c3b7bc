"""The kernel for bins that fit in shared memory. Each block keeps a histogram there, and adds it to the result once.

A small histogram is kept in up to 32 interleaved copies, one for each lane of a warp. A warp's atomic adds then fall
in different banks, whatever the items are. Items that are out of range go to a spare bin, which saves a branch.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.items.dtypes import BOOL, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.runtime.symbols import Size, maximum, minimum
from coopbench.results.policy import Policy

from .bins import bin_loader, bin_type

_COUNTER_BYTES = 4
_BANKS = 32
# The copies have about this many counters at most, since each block must clear them and add them up.
_MOST_COPIED_COUNTERS = 8192


def copies_for(bins: Size) -> Size:
    """A power of two."""
    fitting = minimum(maximum(_MOST_COPIED_COUNTERS // bins, 1), _BANKS)
    return 1 << (fitting.bit_length() - 1)


def shared_bytes(bins: Size) -> Size:
    return (bins + 1) * copies_for(bins) * _COUNTER_BYTES


def count_in_histograms(policy: Policy, dtype: Any) -> Any:
    """`x` is unsigned. The blocks add to `counts`, which must be zeros. A block that is alone overwrites it instead."""
    item = parse_dtype(dtype).unsigned
    # Any byte but zero is true. So of bools only the zeros are counted, and the rest are the trues.
    is_bool = parse_dtype(dtype) == BOOL
    load_bins = bin_loader(item, policy=policy)
    wide = bin_type(item)
    threads = policy.knobs[THREADS.name]
    items_per_thread = policy.knobs[ITEMS.name]
    tile = tile_size(policy.knobs)
    # Narrow items come from memory sooner than they can be added one by one.
    merges_equals = item.size <= 2

    @cuda.jit(device=True, forceinline=True)
    def are_equal(items: Any) -> bool:
        # Three items are nearly always enough to tell that they are not.
        if (items[0] != items[1]) | (items[0] != items[items_per_thread - 1]):
            return False
        differences = wide(0)
        for i in range(2, items_per_thread - 1):
            differences = wide(differences | items[i] ^ items[0])
        return bool(differences == 0)

    @cuda.jit(device=True)
    def write(counts: Any, number: Any, total: int) -> None:
        if cuda.gridDim.x == 1:
            counts[number] = total
        elif total:
            cuda.atomic.add(counts, number, total)

    @cuda.jit
    def count_tiles(x: Any, counts: Any, copies: int) -> None:
        counters = cuda.shared.array(0, np.uint32)
        bins = wide(min(len(counts), 1) if is_bool else len(counts))
        index = np.uint32(cuda.threadIdx.x)
        while index < (len(counts) + 1) * copies:
            counters[index] = 0
            index = np.uint32(index + threads)
        cuda.syncthreads()

        items = cuda.local.array(items_per_thread, wide)
        own_copy = np.uint32(cuda.threadIdx.x & (copies - 1))

        def add(item: Any, count: int) -> None:
            cuda.atomic.add(counters, np.uint32(min(item, bins) * np.uint32(copies) + own_copy), count)

        start = np.int64(cuda.blockIdx.x) * tile
        while start < len(x):
            load_bins(x[start:], items)
            if merges_equals and are_equal(items):
                add(items[0], items_per_thread)
            else:
                for i in range(items_per_thread):
                    add(items[i], 1)
            start += np.int64(cuda.gridDim.x) * tile
        cuda.syncthreads()

        number = np.uint32(cuda.threadIdx.x)
        while number < bins:
            total = np.int64(0)
            for turn in range(copies):
                # Each lane begins with another copy, and so with another bank.
                total += counters[np.uint32(number * copies + (own_copy ^ turn))]
            write(counts, number, total)
            if is_bool and len(counts) > 1:
                write(counts, np.uint32(1), (len(x) if cuda.blockIdx.x == 0 else 0) - total)
            number = np.uint32(number + threads)

    return count_tiles
