"""The kernels that narrow a very long row down to k chunks of it.

Chunks rank by their best keys, and the earlier of equals first. The row's best k items all lie in its best k chunks.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_checker, length_reader, ordered_bits, padding_bits
from coopbench.ops.core.rows import row_index
from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import ItemType

#: The items in a chunk.
SIZES = (64, 128, 256, 512)
RATING_THREADS = 256
#: A block that gathers has a warp for each of this many chunks.
GATHERED_CHUNKS = 32
GATHERING_THREADS = 32 * GATHERED_CHUNKS


def chunks_per_rating_block(chunk_items: int) -> int:
    return RATING_THREADS // _lanes_for(chunk_items)


def rate_chunks(
    key: ItemType, chunk_items: int, largest: bool, has_lengths: bool, padding: float, arch: str | None
) -> Any:
    """`ratings[row, chunk]` gets the ordinal of the chunk's best key, which is the least. `x` has the keys' bits."""
    lanes = _lanes_for(chunk_items)
    count = chunk_items // lanes
    chunks_per_block = chunks_per_rating_block(chunk_items)
    ordinal = key.unsigned.numpy.type if key.size >= 4 else np.uint32
    shape: dict[str, Any] = {"threads_per_warp": lanes, "min_blocks_per_sm": 0, "arch": arch}
    load = warp.load(key.unsigned, RATING_THREADS, count, "striped", cache_modifier="default", **shape)
    least = warp.reduce(ordinal, RATING_THREADS, 1, op="min", broadcast=False, **shape)
    bits = key.unsigned.numpy
    ordinal_of = ordered_bits(key, descending=largest)
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, load.policy)
    fill = padding_bits(key, padding)

    @cuda.jit
    def rate(x: Any, lengths: Any, ratings: Any, parts: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        chunk = (np.int64(cuda.blockIdx.x) - row * parts) * chunks_per_block + cuda.threadIdx.x // lanes
        items = cuda.local.array(count, bits)
        at = row_index(x, row)
        load(x[at][chunk * chunk_items : length_of(x, lengths, at)], items, fill)
        best = ordinal_of(items[0])
        for i in range(1, count):
            best = min(best, ordinal_of(items[i]))
        best = least(best)
        if cuda.threadIdx.x % lanes == 0 and chunk < ratings.shape[-1]:
            ratings[at][chunk] = best
            if chunk == 0:
                check_length(x, lengths, at)

    return rate


def gather_chunks(key: ItemType, chunk_items: int, has_lengths: bool, padding: float) -> Any:
    """Copies the `chosen` chunks to `survivors`, in the row's order, so that the earlier of equals is still first.

    `origins` gets each survivor's index, which is -1 for padding.
    """
    length_of = length_reader(has_lengths)
    fill = padding_bits(key, padding)

    @cuda.jit
    def gather(x: Any, lengths: Any, chosen: Any, survivors: Any, origins: Any, parts: int) -> None:
        places = cuda.shared.array(GATHERED_CHUNKS, np.int32)
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        first = (np.int64(cuda.blockIdx.x) - row * parts) * GATHERED_CHUNKS
        lane = cuda.threadIdx.x % 32
        own_warp = cuda.threadIdx.x // 32
        at = row_index(x, row)
        k = chosen.shape[-1]
        if own_warp == 0:
            places[lane] = 0
        cuda.syncthreads()

        # A chunk's place is the count of the chosen ones before it. Each warp counts among its share of them.
        chunk = chosen[at][min(first + lane, k - 1)]
        earlier = 0
        for number in range(own_warp, k, GATHERED_CHUNKS):
            if chosen[at][np.uint32(number)] < chunk:
                earlier += 1
        cuda.atomic.add(places, lane, earlier)
        cuda.syncthreads()

        if first + own_warp >= k:
            return
        length = length_of(x, lengths, at)
        start = chosen[at][first + own_warp] * chunk_items + lane
        to = np.int64(places[own_warp]) * chunk_items + lane
        for step in range(0, chunk_items, 32):
            column = start + step
            survivors[at][np.uint64(to + step)] = x[at][np.uint64(column)] if column < length else fill
            origins[at][np.uint64(to + step)] = column if column < length else -1

    return gather


def _lanes_for(chunk_items: int) -> int:
    return max(chunk_items // 16, 8)
