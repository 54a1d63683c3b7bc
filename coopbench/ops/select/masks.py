"""How a block turns its tile of flags into a mask for each thread, with a bit for each of its neighbouring items.

Each reader is a device function, `mask = read_mask(flags, packs, start, scratch)`, for the tile that begins at `start`.
`scratch` is aligned shared memory, with a byte for each of the tile's flags.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results.policy import Policy

#: Holds four flags of one byte each.
PACK = parse_dtype("uint32")
_FLAGS_PER_PACK = PACK.size
_LOW_BITS = np.uint64(0x7F7F7F7F)
_TOP_BITS = np.uint64(0x80808080)
# Multiplying by this brings the top bits of a pack's four bytes together, from bit `_GATHERED_AT` on.
_GATHER = np.uint64(1 << 21 | 1 << 14 | 1 << 7 | 1)
_GATHERED_AT = np.uint32(28)
# A thread has this many flags on their way at once, unless they are packed.
_FLAGS_PER_LOAD = 8


def packed_reader(policy: Policy) -> Any:
    """For flags of one byte that are contiguous and aligned. `packs` is the same memory, but for a partial pack."""
    items = policy.knobs[ITEMS.name]
    mask_of_packs = _pack_reader(policy)

    @cuda.jit(device=True)
    def read_mask(flags: Any, packs: Any, start: int, scratch: Any) -> Any:
        mask = mask_of_packs(packs[start // _FLAGS_PER_PACK :])
        first = start + cuda.threadIdx.x * items
        unpacked = len(packs) * _FLAGS_PER_PACK
        if first <= unpacked < first + items:
            for index in range(unpacked, len(flags)):
                if flags[np.uint64(index)]:
                    mask = np.uint32(mask | np.uint32(1 << (index - first)))
        return mask

    return read_mask


def staged_reader(policy: Policy, flag: ItemType) -> Any:
    """For any flags. A coalesced load turns each into a byte in shared memory, and `packs` is not used."""
    threads = policy.knobs[THREADS.name]
    tile = threads * policy.knobs[ITEMS.name]
    load = block.load(flag, None, _FLAGS_PER_LOAD, "striped", cache_modifier="default", policy=policy)
    mask_of_packs = _pack_reader(policy)
    flag_type = flag.numpy

    @cuda.jit(device=True)
    def read_mask(flags: Any, packs: Any, start: int, scratch: Any) -> Any:
        staged = scratch.view(np.uint8)
        loaded = cuda.local.array(_FLAGS_PER_LOAD, flag_type)
        for offset in range(0, tile, load.tile_size):
            load(flags[start + offset :], loaded)
            for i in range(_FLAGS_PER_LOAD):
                staged[np.uint32(offset + i * threads + cuda.threadIdx.x)] = loaded[i] != 0
        cuda.syncthreads()
        return mask_of_packs(scratch.view(np.uint32))

    return read_mask


def _pack_reader(policy: Policy) -> Any:
    """A device function from an array that begins with a tile's packs to this thread's mask."""
    count = policy.knobs[ITEMS.name] // _FLAGS_PER_PACK
    load = block.load(PACK, None, count, "vectorize", cache_modifier="default", policy=policy)

    @cuda.jit(device=True)
    def mask_of_packs(packs: Any) -> Any:
        own = cuda.local.array(count, np.uint32)
        load(packs, own)
        mask = np.uint32(0)
        for i in range(count):
            # The sum carries into the top bit of each byte that has any of its low bits set.
            is_set = (((own[i] & _LOW_BITS) + _LOW_BITS) | own[i]) & _TOP_BITS
            bits = np.uint32(is_set * _GATHER) >> _GATHERED_AT
            mask = np.uint32(mask | bits << np.uint32(i * _FLAGS_PER_PACK))
        return mask

    return mask_of_packs
