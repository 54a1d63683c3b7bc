"""The kernels that narrow a very long row down to k chunks of it.

Chunks rank by their best keys, and the earlier of equals first. The row's best k items all lie in its best k chunks.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.item_maps import Arrangement, ItemMap, Loader, mapping_loader, plain_loader
from coopbench.ops.algorithms.keys import length_checker, length_reader, padding_bits
from coopbench.ops.core.rows import row_index
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import ItemType

#: The items in a chunk.
SIZES = (64, 128, 256, 512)
RATING_THREADS = 256
#: A block that gathers has a warp for each of this many chunks.
GATHERED_CHUNKS = 32
GATHERING_THREADS = 32 * GATHERED_CHUNKS


def chunks_per_rating_block(chunk_items: int) -> int:
    return RATING_THREADS // _lanes_for(chunk_items)


def _key_loader(
    key: ItemType, item_map: ItemMap | None, padding: float, threads: int, count: int, shape: Mapping[str, Any]
) -> tuple[Loader, ItemType]:
    """With the type that it gives. Without an `item_map`, `x` has the keys' bits."""

    def load_of(item: ItemType) -> Any:
        return warp.load(item, threads, count, "striped", cache_modifier="default", **shape)

    if item_map is None:
        return plain_loader(load_of(key.unsigned), padding_bits(key, padding)), key.unsigned
    return mapping_loader(item_map, key, load_of, Arrangement(shape["threads_per_warp"], is_striped=True), padding), key


def rate_chunks(
    key: ItemType,
    chunk_items: int,
    largest: bool,
    has_lengths: bool,
    padding: float,
    item_map: ItemMap | None,
    arch: str | None,
) -> Any:
    """`ratings[row, chunk]` gets the ordinal of the chunk's best key, which is the least."""
    lanes = _lanes_for(chunk_items)
    count = chunk_items // lanes
    chunks_per_block = chunks_per_rating_block(chunk_items)
    ordinal = key.unsigned.numpy.type if key.size >= 4 else np.uint32
    shape: dict[str, Any] = {"threads_per_warp": lanes, "min_blocks_per_sm": 0, "arch": arch}
    (lead, pick, load), loaded = _key_loader(key, item_map, padding, RATING_THREADS, count, shape)
    least = warp.reduce(ordinal, RATING_THREADS, 1, op="min", broadcast=False, **shape)
    held, bits = loaded.numpy, key.unsigned.numpy
    ordinal_of = block.ordinal(key, descending=largest, policy=least.policy)
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, least.policy)

    @cuda.jit
    def rate(x: Any, lengths: Any, ratings: Any, parts: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        chunk = (np.int64(cuda.blockIdx.x) - row * parts) * chunks_per_block + cuda.threadIdx.x // lanes
        keys = cuda.local.array(count, held)
        at = row_index(lead(x), row)
        load(pick(pick(x, at), slice(chunk * chunk_items, length_of(lead(x), lengths, at))), keys, 0)
        items = keys.view(bits)
        best = ordinal_of(items[0])
        for i in range(1, count):
            best = min(best, ordinal_of(items[i]))
        best = least(best)
        if cuda.threadIdx.x % lanes == 0 and chunk < ratings.shape[-1]:
            ratings[at][chunk] = best
            if chunk == 0:
                check_length(lead(x), lengths, at)

    return rate


def gather_chunks(
    key: ItemType, chunk_items: int, has_lengths: bool, padding: float, item_map: ItemMap | None, arch: str | None
) -> Any:
    """Copies the `chosen` chunks to `survivors`, in the row's order, so that the earlier of equals is still first.

    `origins` gets each survivor's index, which is -1 for padding.
    """
    length_of = length_reader(has_lengths)
    count, shape = chunk_items // 32, {"threads_per_warp": 32, "min_blocks_per_sm": 0, "arch": arch}
    (lead, pick, load), loaded = _key_loader(key, item_map, padding, GATHERING_THREADS, count, shape)
    held, bits = loaded.numpy, key.unsigned.numpy

    @cuda.jit
    def gather(x: Any, lengths: Any, chosen: Any, survivors: Any, origins: Any, parts: int) -> None:
        places = cuda.shared.array(GATHERED_CHUNKS, np.int32)
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        first = (np.int64(cuda.blockIdx.x) - row * parts) * GATHERED_CHUNKS
        lane = cuda.threadIdx.x % 32
        own_warp = cuda.threadIdx.x // 32
        at = row_index(lead(x), row)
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
        length = length_of(lead(x), lengths, at)
        start = chosen[at][first + own_warp] * chunk_items
        keys = cuda.local.array(count, held)
        load(pick(pick(x, at), slice(start, length)), keys, 0)
        items = keys.view(bits)
        to = np.int64(places[own_warp]) * chunk_items + lane
        for i in range(count):
            column = start + i * 32 + lane
            survivors[at][np.uint64(to + i * 32)] = items[i]
            origins[at][np.uint64(to + i * 32)] = column if column < length else -1

    return gather


def _lanes_for(chunk_items: int) -> int:
    return max(chunk_items // 16, 8)
