"""Sorts a tile as 32-bit words that hold a part of a key and then its index.

A radix sort is bound by shared memory, through which each pass moves the keys and any values. Words
move for less, and between rounds they fetch the next part of their key from a copy of the tile.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import last_key_bits, ordered_bits
from coopbench.ops.common.row_groups import RowGroup
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import STATIC_SHARED_BYTES, parse_arch

_BANKS = 32
_WORD_BITS = 32


def can_pack(group: RowGroup, key: ItemType, arch: str | None) -> bool:
    """Whether the groups' copies of their tiles fit beside any scratch that the tuner may have chosen."""
    copies_bytes = _slots_per_group(group) * (group.threads // group.size) * key.size
    room = parse_arch(arch).shared_bytes_per_block - STATIC_SHARED_BYTES if arch else STATIC_SHARED_BYTES
    return copies_bytes <= min(room, STATIC_SHARED_BYTES)


def packed_sorter(group: RowGroup, key: ItemType, radix_bits: int | None, *, descending: bool) -> Any:
    """A device function that loads a tile, leaves it sorted and striped, and gives its count of items.

    With no `radix_bits` it merges, and the whole key must fit in the word.
    """
    index_bits = (group.tile - 1).bit_length()
    index_mask = np.uint32(2**index_bits - 1)
    key_bits = 8 * key.size
    room_bits = _WORD_BITS - index_bits
    # Each round but the last sorts by a whole number of digits.
    round_bits = room_bits - room_bits % (radix_bits or 1)
    early_rounds = max(math.ceil((key_bits - room_bits) / round_bits), 0)
    has_early_rounds = early_rounds > 0
    if radix_bits:
        last_end = index_bits + key_bits - early_rounds * round_bits
        sort_early = group.wrapper("radix_sort", np.uint32, begin_bit=index_bits, end_bit=index_bits + round_bits)
        sort_last = group.wrapper("radix_sort", np.uint32, begin_bit=index_bits, end_bit=last_end, striped=True)
    else:
        sort_early = sort_last = group.wrapper("merge_sort", np.uint32, striped=True)
    bits = key.unsigned.numpy
    load = group.wrapper("load", bits)
    padding = last_key_bits(key, descending=descending)
    order = ordered_bits(key, descending=descending)
    count = group.items
    group_size = group.size
    groups = group.threads // group.size
    slots_per_group = _slots_per_group(group)
    slots = slots_per_group * groups

    @cuda.jit(device=True)
    def pack(item: Any, shift: int, origin: Any) -> Any:
        return np.uint32(np.uint64(order(item)) >> np.uint64(shift) << np.uint64(index_bits) | np.uint64(origin))

    @cuda.jit(device=True)
    def slot_of(origin: Any) -> Any:
        first = cuda.threadIdx.x // group_size * slots_per_group if groups > 1 else 0
        return np.uint32(first + origin + origin // _BANKS)

    @cuda.jit(device=True)
    def load_and_sort(tile: Any, keys: Any, words: Any, rank: int) -> Any:
        copy = cuda.shared.array(slots, bits)
        items = keys.view(bits)
        valid = load(tile.view(bits), items, padding)
        for i in range(count):
            origin = np.uint32(rank * count + i)
            word = pack(items[i], 0, origin)
            copy[slot_of(origin)] = items[i]
            words[i] = word
        # Each sort ends with a barrier, after which the whole copy can be read.
        if has_early_rounds:
            for sorted_bits in range(round_bits, early_rounds * round_bits + 1, round_bits):
                sort_early(words)
                for i in range(count):
                    origin = np.uint32(words[i] & index_mask)
                    words[i] = pack(copy[slot_of(origin)], sorted_bits, origin)
        sort_last(words)
        for i in range(count):
            words[i] &= index_mask
            items[i] = copy[slot_of(words[i])]
        return valid

    return load_and_sort


def _slots_per_group(group: RowGroup) -> int:
    """For a group's copy of its tile. The gaps keep its threads' runs of items in different banks."""
    return group.tile + group.tile // _BANKS + 1
