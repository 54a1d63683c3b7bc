"""The digits of a long sort, and the kernel that counts all of them before the first pass."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType
from coopbench.results.policy import Policy

from .segment_kernels import BEGIN, LENGTH, PART, SLOT

#: The usual width of a digit, which segments always have.
DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
# One block counts this many of a segment's tiles, so that fewer add to the same counts.
_TILES_AT_ONCE = 4
_SEGMENT_ITEMS_PER_THREAD = 16


def sweeps_of(key: ItemType, digit_bits: int) -> int:
    return -(-8 * key.size // digit_bits)


def digit_reader(key: ItemType, descending: bool, digit_bits: int, policy: Policy) -> Any:
    """A device function from a key's bits and a shift to its digit."""
    order = block.ordinal(key, descending=descending, policy=policy)
    word = np.uint64 if key.size == 8 else np.uint32
    mask = np.uint32((1 << digit_bits) - 1)

    @cuda.jit(device=True)
    def digit_of(bits: Any, shift: int) -> Any:
        return np.uint32(word(order(bits) >> word(shift)) & mask)

    return digit_of


def count_digits(dtype: ItemType, descending: bool, items_per_thread: int, digit_bits: int, arch: str | None) -> Any:
    """Adds to `counts[row, sweep, digit]`, and sets a bit of `varying[row]` for each sweep whose digits differ.

    A row's `parts` blocks take turns with its tiles. Each has a thread for each value of a digit.
    """
    count_stretch = _stretch_counter(dtype, descending, items_per_thread, arch, digit_bits)
    tile = items_per_thread << digit_bits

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
                    count_stretch(keys, start, end, DIGITS * _SEGMENT_ITEMS_PER_THREAD, counts, varying, entry[SLOT])
            first += cuda.gridDim.x * _TILES_AT_ONCE

    return count_tiles


def _stretch_counter(
    dtype: ItemType, descending: bool, items_per_thread: int, arch: str | None, digit_bits: int = DIGIT_BITS
) -> Any:
    """A device function for the whole block. It counts a tile of `keys` at each `step` from `start` to `end`."""
    bits = dtype.unsigned.numpy
    digits, sweeps = 1 << digit_bits, sweeps_of(dtype, digit_bits)
    knobs: dict[str, Any] = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    load = block.load(bits, digits, items_per_thread, "striped", **knobs)
    digit_of = digit_reader(dtype, descending, digit_bits, load.policy)
    tile = load.tile_size
    bins = sweeps * digits

    @cuda.jit(device=True, forceinline=True)
    def count_stretch(keys: Any, start: int, end: int, step: int, counts: Any, varying: Any, slot: int) -> None:
        histogram = cuda.shared.array(bins, np.int32)
        own_digit = np.uint32(cuda.threadIdx.x)
        first_key = keys[0]
        for sweep in range(sweeps):
            histogram[np.uint32(sweep * digits + own_digit)] = 0
        cuda.syncthreads()

        items = cuda.local.array(items_per_thread, bits)
        padded = np.int32(0)
        while start < end:
            padded = np.int32(tile - load(keys[start:end], items, first_key))
            for i in range(items_per_thread):
                for sweep in range(sweeps):
                    cuda.atomic.add(histogram, np.uint32(sweep * digits + digit_of(items[i], sweep * digit_bits)), 1)
            start += step
        cuda.syncthreads()

        varying_digits = 0
        for sweep in range(sweeps):
            is_first_keys = own_digit == digit_of(first_key, sweep * digit_bits)
            count = histogram[np.uint32(sweep * digits + own_digit)] - (padded if is_first_keys else 0)
            if count:
                cuda.atomic.add(counts, (slot, sweep, own_digit), count)
            if cuda.syncthreads_or(np.int32(count > 0 and not is_first_keys)):
                varying_digits |= 1 << sweep
        if own_digit == 0:
            cuda.atomic.or_(varying, slot, varying_digits)

    return count_stretch
