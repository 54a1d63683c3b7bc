"""The kernel for more bins than fit in shared memory.

Atomic adds to one address in global memory take turns, so skewed items would make a plain kernel crawl. Here a block
first gathers each tile's counts in a hash table in shared memory, and then passes them on to the result. Common keys
stay in the table for many tiles. Before a key goes into the table, its thread counts how often it repeats.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.items.dtypes import ItemType

from .bins import bin_loader, bin_type

THREADS = 256
_ITEMS = 8
TILE = THREADS * _ITEMS
#: As many as an H100's shared memory holds.
BLOCKS_PER_MULTIPROCESSOR = 6

# The table has twice as many slots as a tile has items. Even with the keys that stay, a search soon finds an empty one.
_SLOT_BITS = TILE.bit_length()
_SLOTS = 1 << _SLOT_BITS
_SLOTS_PER_THREAD = _SLOTS // THREADS
_MOST_STAYING_PER_THREAD = _SLOTS_PER_THREAD // 4
# A key with this tally counts as common.
_COMMON_TALLY = 3
# All keys leave the table this often, to make room for those that have become common since.
_TILES_PER_EMPTYING = 32
_LAST_SLOT = np.uint32(_SLOTS - 1)
_EMPTY = np.uint32(2**32 - 1)
# Fibonacci hashing: 2^32 over the golden ratio. The product's top bits are the first slot, and the next the step.
_SCRAMBLE = np.uint64(0x9E3779B1)
_SLOT_SHIFT = np.uint32(32 - _SLOT_BITS)
_STEP_SHIFT = np.uint32(32 - 2 * _SLOT_BITS)
# The bins of one cache line begin at neighbouring slots, so that the adds which pass them on coalesce.
_BINS_PER_LINE = np.uint32(16)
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
        for turn in range(_SLOTS_PER_THREAD):
            slot = np.uint64(turn * THREADS + cuda.threadIdx.x)
            keys[slot] = _EMPTY
            tallies[slot] = 0

        items = cuda.local.array(_ITEMS, wide)
        bins = wide(len(counts))
        latest = _EMPTY
        repeats = np.uint32(0)
        tiles_done = 0
        start = np.int64(cuda.blockIdx.x) * TILE
        while start < len(x):
            load_bins(x[start:], items)
            # The tile before is passed on while this one is on its way.
            _pass_on(keys, tallies, counts, _MOST_STAYING_PER_THREAD if tiles_done % _TILES_PER_EMPTYING else 0)
            cuda.syncthreads()
            for i in range(_ITEMS):
                key = np.uint32(items[i]) if items[i] < bins else _EMPTY
                if key != latest:
                    _insert(keys, tallies, latest, repeats)
                    latest = key
                    repeats = np.uint32(0)
                repeats = np.uint32(repeats + _ONE)
            tiles_done += 1
            start += np.int64(cuda.gridDim.x) * TILE
            if start >= len(x):
                _insert(keys, tallies, latest, repeats)
            cuda.syncthreads()
        _pass_on(keys, tallies, counts, 0)

    return count_tiles


@cuda.jit(device=True)
def _insert(keys: Any, tallies: Any, key: Any, count: Any) -> None:
    """A key that has stayed may lie beyond a slot that is empty now. It then gets a second slot, which does no harm."""
    if key == _EMPTY:
        return
    scrambled = np.uint32(key // _BINS_PER_LINE * _SCRAMBLE)
    slot = np.uint32(((scrambled >> _SLOT_SHIFT) + key % _BINS_PER_LINE) & _LAST_SLOT)
    # An odd step reaches every slot.
    step = np.uint32(scrambled >> _STEP_SHIFT | _ONE)
    found = cuda.atomic.cas(keys, slot, _EMPTY, key)
    while found != _EMPTY and found != key:
        slot = np.uint32((slot + step) & _LAST_SLOT)
        found = cuda.atomic.cas(keys, slot, _EMPTY, key)
    cuda.atomic.add(tallies, slot, count)


@cuda.jit(device=True)
def _pass_on(keys: Any, tallies: Any, counts: Any, most_staying: int) -> None:
    """Add this thread's slots to the result and empty them, but for up to `most_staying` that have common keys."""
    room = np.int32(most_staying)
    for turn in range(_SLOTS_PER_THREAD):
        slot = np.uint64(turn * THREADS + cuda.threadIdx.x)
        key = keys[slot]
        if key == _EMPTY:
            continue
        if room and tallies[slot] >= _COMMON_TALLY:
            room = np.int32(room - 1)
        else:
            cuda.atomic.add(counts, key, tallies[slot])
            keys[slot] = _EMPTY
            tallies[slot] = 0
