"""The digits of a long sort, and the kernel that counts all of them before the first pass."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import ordered_bits
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType

from .segment_kernels import BEGIN, LENGTH, PART, SLOT

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
#: A thread for each digit.
THREADS = DIGITS
# One block counts this many of a segment's tiles, so that fewer add to the same counts.
_TILES_AT_ONCE = 4
_SEGMENT_ITEMS_PER_THREAD = 16


def digit_reader(key: ItemType, descending: bool) -> Any:
    """A device function from a key's bits and a shift to its digit."""
    order = ordered_bits(key, descending=descending)
    word = np.uint64 if key.size == 8 else np.uint32

    @cuda.jit(device=True)
    def digit_of(bits: Any, shift: int) -> Any:
        return np.uint32(word(order(bits) >> word(shift)) & np.uint32(DIGITS - 1))

    return digit_of


def count_digits(dtype: ItemType, descending: bool, items_per_thread: int, arch: str | None) -> Any:
    """Adds to `counts[row, byte, digit]`, and sets a bit of `varying[row]` for each byte that differs among the keys.

    A row's `parts` blocks take turns with its tiles.
    """
    count_stretch = _stretch_counter(dtype, descending, items_per_thread, arch)
    tile = THREADS * items_per_thread

    @cuda.jit
    def count_part(x: Any, counts: Any, varying: Any, parts: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        part = np.int64(cuda.blockIdx.x) - row * parts
        count_stretch(x[row], part * tile, x.shape[1], parts * tile, counts, varying, row)

    return count_part


def count_segment_digits(dtype: ItemType, descending: bool, segment_tile: int, arch: str | None) -> Any:
    """Counts the digits in long segments' slots, whose `tiles` have that many items, and clears the tiles' words."""
    count_stretch = _stretch_counter(dtype, descending, _SEGMENT_ITEMS_PER_THREAD, arch)

    @cuda.jit
    def count_tiles(x: Any, tiles: Any, tile_total: Any, counts: Any, varying: Any, words: Any) -> None:
        first = np.int64(cuda.blockIdx.x) * _TILES_AT_ONCE
        while first < tile_total[0]:
            for number in range(first, min(first + _TILES_AT_ONCE, tile_total[0])):
                words[0, number * DIGITS + cuda.threadIdx.x] = 0
                entry = tiles[number]
                if entry[PART] % _TILES_AT_ONCE == 0:
                    keys = x[0, entry[BEGIN] : entry[BEGIN] + entry[LENGTH]]
                    start = entry[PART] * segment_tile
                    end = min(start + _TILES_AT_ONCE * segment_tile, keys.size)
                    count_stretch(keys, start, end, THREADS * _SEGMENT_ITEMS_PER_THREAD, counts, varying, entry[SLOT])
            first += cuda.gridDim.x * _TILES_AT_ONCE

    return count_tiles


def _stretch_counter(dtype: ItemType, descending: bool, items_per_thread: int, arch: str | None) -> Any:
    """A device function for the whole block. It counts a tile of `keys` at each `step` from `start` to `end`."""
    digit_of = digit_reader(dtype, descending)
    bits = dtype.unsigned.numpy
    knobs: dict[str, Any] = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    load = block.load(bits, THREADS, items_per_thread, "striped", **knobs)
    tile = load.tile_size
    key_bytes = dtype.size
    bins = key_bytes * DIGITS

    @cuda.jit(device=True, forceinline=True)
    def count_stretch(keys: Any, start: int, end: int, step: int, counts: Any, varying: Any, slot: int) -> None:
        histogram = cuda.shared.array(bins, np.int32)
        own_digit = np.uint32(cuda.threadIdx.x)
        first_key = keys[0]
        for byte in range(key_bytes):
            histogram[np.uint32(byte * DIGITS + own_digit)] = 0
        cuda.syncthreads()

        items = cuda.local.array(items_per_thread, bits)
        padded = np.int32(0)
        while start < end:
            padded = np.int32(tile - load(keys[start:end], items, first_key))
            for i in range(items_per_thread):
                for byte in range(key_bytes):
                    cuda.atomic.add(histogram, np.uint32(byte * DIGITS + digit_of(items[i], byte * DIGIT_BITS)), 1)
            start += step
        cuda.syncthreads()

        varying_bytes = 0
        for byte in range(key_bytes):
            is_first_keys = own_digit == digit_of(first_key, byte * DIGIT_BITS)
            count = histogram[np.uint32(byte * DIGITS + own_digit)] - (padded if is_first_keys else 0)
            if count:
                cuda.atomic.add(counts, (slot, byte, own_digit), count)
            if cuda.syncthreads_or(np.int32(count > 0 and not is_first_keys)):
                varying_bytes |= 1 << byte
        if own_digit == 0:
            cuda.atomic.or_(varying, slot, varying_bytes)

    return count_stretch
