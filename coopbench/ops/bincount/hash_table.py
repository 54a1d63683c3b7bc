"""The kernel for more bins than fit in shared memory.

Atomic adds to one address in global memory take turns, so skewed items would make a plain kernel crawl. Here a block
first gathers each tile's counts in a hash table in shared memory, and so adds to a bin at most once for each tile.
Before that, each thread counts how often its items repeat.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import ItemType

from .bins import bin_loader, bin_type

THREADS = 256
_ITEMS = 8
TILE = THREADS * _ITEMS
#: As many as an H100's shared memory holds.
BLOCKS_PER_MULTIPROCESSOR = 6

# The table has twice as many slots as a tile has items, so a search always ends, and soon.
_SLOT_BITS = TILE.bit_length()
_SLOTS = 1 << _SLOT_BITS
_LAST_SLOT = np.uint32(_SLOTS - 1)
_EMPTY = np.uint32(2**32 - 1)
# Fibonacci hashing: 2^32 over the golden ratio. The product's top bits are the first slot, and the next the step.
_SCRAMBLE = np.uint64(0x9E3779B1)
_SLOT_SHIFT = np.uint32(32 - _SLOT_BITS)
_STEP_SHIFT = np.uint32(32 - 2 * _SLOT_BITS)
_ONE = np.uint32(1)


def count_in_hash_tables(dtype: ItemType, arch: str | None) -> Any:
    """`x` is unsigned. The blocks add to `counts`, which must be zeros."""
    knobs = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    load_bins = bin_loader(dtype, threads_per_block=THREADS, items_per_thread=_ITEMS, **knobs)
    wide = bin_type(dtype)

    @cuda.jit
    def count_tiles(x: Any, counts: Any) -> None:
        keys = cuda.shared.array(_SLOTS, np.uint32)
        tallies = cuda.shared.array(_SLOTS, np.uint32)
        for turn in range(_SLOTS // THREADS):
            slot = np.uint64(turn * THREADS + cuda.threadIdx.x)
            keys[slot] = _EMPTY
            tallies[slot] = 0

        items = cuda.local.array(_ITEMS, wide)
        bins = wide(len(counts))
        latest = _EMPTY
        repeats = np.uint32(0)
        start = np.int64(cuda.blockIdx.x) * TILE
        while start < len(x):
            load_bins(x[start:], items)
            # The tile before is passed on while this one is on its way.
            _pass_on(keys, tallies, counts)
            cuda.syncthreads()
            for i in range(_ITEMS):
                key = np.uint32(items[i]) if items[i] < bins else _EMPTY
                if key != latest:
                    _insert(keys, tallies, latest, repeats)
                    latest = key
                    repeats = np.uint32(0)
                repeats = np.uint32(repeats + _ONE)
            start += np.int64(cuda.gridDim.x) * TILE
            if start >= len(x):
                _insert(keys, tallies, latest, repeats)
            cuda.syncthreads()
        _pass_on(keys, tallies, counts)

    return count_tiles


@cuda.jit(device=True)
def _insert(keys: Any, tallies: Any, key: Any, count: Any) -> None:
    if key == _EMPTY:
        return
    scrambled = np.uint32(key * _SCRAMBLE)
    slot = np.uint32(scrambled >> _SLOT_SHIFT)
    # An odd step reaches every slot.
    step = np.uint32(scrambled >> _STEP_SHIFT | _ONE)
    while True:
        found = cuda.atomic.cas(keys, slot, _EMPTY, key)
        if found in (_EMPTY, key):
            break
        slot = np.uint32(slot + step & _LAST_SLOT)
    cuda.atomic.add(tallies, slot, count)


@cuda.jit(device=True)
def _pass_on(keys: Any, tallies: Any, counts: Any) -> None:
    """Add this thread's slots to the result, and empty them."""
    for turn in range(_SLOTS // THREADS):
        slot = np.uint64(turn * THREADS + cuda.threadIdx.x)
        key = keys[slot]
        if key != _EMPTY:
            cuda.atomic.add(counts, key, tallies[slot])
            keys[slot] = _EMPTY
            tallies[slot] = 0
