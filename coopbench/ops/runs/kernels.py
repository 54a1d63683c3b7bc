"""The kernel that writes the value and the index of each run's first item, which is its head."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.compaction import tile_number, tile_prefetcher
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import BOOL, INT32, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.results.policy import Policy


def find_runs(policy: Policy, dtype: Any, fills_offsets: bool = False, total: ItemType = INT32) -> Any:
    """`x` and `values` hold the keys' bits. With `fills_offsets`, the offsets after the last run's are `len(x)`."""
    key = parse_dtype(dtype)
    threads = policy.knobs[THREADS.name]
    tile = tile_size(policy.knobs)
    select = block.look_back_select(key.unsigned, count_dtype=total, batch=4, policy=policy)
    stage = _stager(policy, key.unsigned)
    find_heads = _head_finder(policy, key)
    fetch_ahead = tile_prefetcher(policy, key.unsigned)
    bits = key.unsigned.numpy
    staged_length = tile + 1

    @cuda.jit
    def find_in_tile(x: Any, values: Any, offsets: Any, count: Any, state: Any, stamp: int) -> None:
        staged = cuda.shared.array(staged_length, bits)
        before = cuda.local.array(1, np.int64)
        start = tile_number() * tile
        fetch_ahead(x)
        valid = stage(x, start, staged)
        keys, mask = staged[1 : 1 + np.uint32(valid)], find_heads(staged)
        heads = select(keys, mask, values, state, tile_number(), stamp=stamp, indices=offsets, before=before)

        if fills_offsets:
            # Each item that is not a head leaves one offset spare. The tiles fill those from the end backwards.
            spare_before = start - before[0]
            spare = valid - np.int64(heads)
            first_spare = len(offsets) - spare_before - spare
            for index in range(cuda.threadIdx.x, spare, threads):
                offsets[np.uint64(first_spare + index)] = len(x)
        if cuda.blockIdx.x == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
            offsets[before[0] + heads] = len(x)
            count[0] = before[0] + heads

    return find_in_tile


def _stager(policy: Policy, bits: ItemType) -> Any:
    """A device function that puts the item before a tile, and then the tile, in shared memory.

    It gives the count of the tile's valid items, and ends with a barrier.
    """
    load = block.load(bits, None, None, "striped", cache_modifier="default", policy=policy)
    threads = policy.knobs[THREADS.name]
    bits_type = bits.numpy.type

    @cuda.jit(device=True)
    def stage(x: Any, start: int, staged: Any) -> Any:
        previous = x[np.uint64(start - 1)] if start else bits_type(0)
        items = cuda.local.array(load.items_per_thread, bits_type)
        valid = load(x[start:], items)
        for i in range(load.items_per_thread):
            staged[np.uint64(1 + i * threads + cuda.threadIdx.x)] = items[i]
        if cuda.threadIdx.x == 0:
            staged[0] = previous
        cuda.syncthreads()
        return valid

    return stage


def _head_finder(policy: Policy, key: ItemType) -> Any:
    """A device function from a staged tile to a mask of the heads among this thread's items."""
    items = policy.knobs[ITEMS.name]
    if key.kind == "f":
        # Two floats are equal if they tie in a sort.
        comparable = block.ordinal(key, policy=policy)
    else:
        comparable = cuda.jit(device=True)((lambda bits: bits != 0) if key == BOOL else (lambda bits: bits))

    @cuda.jit(device=True)
    def find_heads(staged: Any) -> Any:
        first = np.int64(cuda.threadIdx.x) * items
        mask = np.uint32(1 if cuda.blockIdx.x == 0 and cuda.threadIdx.x == 0 else 0)
        previous = comparable(staged[np.uint64(first)])
        for i in range(items):
            current = comparable(staged[np.uint64(first + i + 1)])
            mask = np.uint32(mask | np.uint32(current != previous) << i)
            previous = current
        return mask

    return find_heads
