"""The kernel that moves the flagged items of each tile to their places in the result."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.compaction import (
    POSITION,
    kept_lister,
    list_index,
    list_length,
    tile_number,
    tile_prefetcher,
)
from coopbench.primitives.items.dtypes import INT32, UINT8, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import THREADS, tile_size
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.results.policy import Policy

from .masks import packed_reader, staged_reader


def select_tiles(
    policy: Policy,
    dtype: Any,
    words_per_item: int = 1,
    flag: ItemType = UINT8,
    is_packed: bool = True,
    total: ItemType = INT32,
) -> Any:
    """`x` and `out` hold unsigned words as wide as `dtype`. If an item has several, they have a row for each item."""
    tile = tile_size(policy.knobs)
    list_kept = kept_lister(policy, total)
    read_mask = packed_reader(policy) if is_packed else staged_reader(policy, flag)
    fetch_ahead = tile_prefetcher(policy, flag)
    gather = _gatherer(policy, parse_dtype(dtype).unsigned, words_per_item)
    listed = list_length(tile)

    @cuda.jit
    def select_tile(x: Any, flags: Any, packs: Any, out: Any, count: Any, state: Any, stamp: int) -> None:
        positions = cuda.shared.array(listed, POSITION, alignment=VECTOR_BYTES)
        start = tile_number() * tile
        fetch_ahead(flags)
        # The scan's barriers part this use of the list's memory from the next.
        mask = read_mask(flags, packs, start, positions)
        before, kept = list_kept(mask, positions, state, stamp)
        gather(x[start:], positions, kept, out[before:])
        if cuda.blockIdx.x == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
            count[0] = before + kept

    return select_tile


def _gatherer(policy: Policy, word: ItemType, words_per_item: int) -> Any:
    """A device function that copies the `kept` items at the listed positions of `source` to the start of `target`.

    Each thread starts a batch of loads before it waits for any.
    """
    threads = policy.knobs[THREADS.name]
    batch = policy.knobs["batch"]
    word_type = word.numpy
    width = np.uint32(words_per_item)
    locate = cuda.jit(device=True)((lambda item, word: item) if width == 1 else (lambda item, word: (item, word)))

    @cuda.jit(device=True)
    def gather(source: Any, positions: Any, kept: Any, target: Any) -> None:
        held = cuda.local.array(batch, word_type)
        words = np.uint32(kept * width)
        last = np.uint32(words - np.int64(1))
        first = np.uint32(cuda.threadIdx.x)
        while first < words:
            for i in range(batch):
                # Loading the last word again takes fewer instructions than skipping the load.
                number = min(np.uint32(first + i * threads), last)
                position = positions[list_index(np.uint32(number // width))]
                held[i] = source[locate(position, number % width)]
            for i in range(batch):
                if np.uint32(first + i * threads) < words:
                    place = np.uint64(first + i * threads)
                    target[locate(place // width, place % width)] = held[i]
            first = np.uint32(first + batch * threads)

    return gather
