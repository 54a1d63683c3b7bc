"""Sorts a tile as 32-bit words that hold a part of a key and then its index.

A radix sort is bound by shared memory, through which each pass moves the keys and any values. Words
move for less, and between rounds they fetch the next part of their key from a copy of the tile.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import STATIC_SHARED_BYTES, parse_arch

from .ordering import last_bits, ordered_bits
from .rows import Group

_BANKS = 32


def _slots(group: Group) -> int:
    """For a group's copy of its tile. The gaps keep its threads' runs of items in different banks."""
    return int(group.tile + group.tile // _BANKS + 1)


def can_pack(group: Group, key: ItemType, arch: str | None) -> bool:
    """Whether the copies fit beside any scratch that the tuner may have chosen."""
    copies = _slots(group) * (group.threads // group.size) * key.size
    room = parse_arch(arch).shared_bytes_per_block - STATIC_SHARED_BYTES if arch else STATIC_SHARED_BYTES
    return bool(copies <= min(room, STATIC_SHARED_BYTES))


def packed_sorter(group: Group, key: ItemType, radix_bits: int | None, *, descending: bool) -> Any:
    """A device function that loads a tile, leaves it sorted and striped, and gives its count of items.

    With no `radix_bits` it merges, and the whole key must fit in the word.
    """
    index_bits, key_bits = (group.tile - 1).bit_length(), 8 * key.size
    room = 32 - index_bits
    step = room - room % (radix_bits or 1)
    early_rounds = max(-(-(key_bits - room) // step), 0)
    if radix_bits:
        end = index_bits + key_bits - early_rounds * step
        sort_early = group.wrapper("radix_sort", np.uint32, begin_bit=index_bits, end_bit=index_bits + step)
        sort_last = group.wrapper("radix_sort", np.uint32, begin_bit=index_bits, end_bit=end, striped=True)
    else:
        sort_early = sort_last = group.wrapper("merge_sort", np.uint32, striped=True)
    bits, padding = key.unsigned.numpy, last_bits(key, descending=descending)
    load, order = group.wrapper("load", bits), ordered_bits(key, descending=descending)
    count, size, slots, groups = group.items, group.size, _slots(group), group.threads // group.size
    room_for_all, index_mask, has_early_rounds = slots * groups, np.uint32(2**index_bits - 1), early_rounds > 0

    @cuda.jit(device=True)
    def word(item: Any, shift: int, origin: Any) -> Any:
        return np.uint32(np.uint64(order(item)) >> np.uint64(shift) << np.uint64(index_bits) | np.uint64(origin))

    @cuda.jit(device=True)
    def slot(origin: Any) -> Any:
        first = cuda.threadIdx.x // size * slots if groups > 1 else 0
        return np.uint32(first + origin + origin // _BANKS)

    @cuda.jit(device=True)
    def sort_packed(tile: Any, keys: Any, words: Any, rank: int) -> Any:
        copy, items = cuda.shared.array(room_for_all, bits), keys.view(bits)
        valid = load(tile.view(bits), items, padding)
        for i in range(count):
            origin = np.uint32(rank * count + i)
            copy[slot(origin)], words[i] = items[i], word(items[i], 0, origin)
        # Each sort ends with a barrier, after which the whole copy can be read.
        if has_early_rounds:
            for done in range(step, early_rounds * step + 1, step):
                sort_early(words)
                for i in range(count):
                    origin = np.uint32(words[i] & index_mask)
                    words[i] = word(copy[slot(origin)], done, origin)
        sort_last(words)
        for i in range(count):
            words[i] &= index_mask
            items[i] = copy[slot(words[i])]
        return valid

    return sort_packed
