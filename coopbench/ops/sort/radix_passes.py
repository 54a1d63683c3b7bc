"""The kernels that sort rows which are longer than a tile, a byte at a time from the least significant.

In each pass the tiles count their digits, a scan of the counts gives each tile's place in each digit's
range, and the tiles move their keys there. Counts and places are laid out by digit, and within that by tile.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import ordered_bits
from coopbench.ops.common.row_groups import RowGroup
from coopbench.primitives import block, warp
from coopbench.primitives.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.knobs import MIN_BLOCKS
from coopbench.results.policy import Policy

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
WARP = 32
# For a policy that names none. With digits this wide, CUB's default needs more shared memory than some GPUs have.
_RANKING = {"rank_algorithm": "match", "inner_scan": "warp_scans", "bank_size": "four_byte", "parts": 1}


def count_digits(policy: Policy, dtype: ItemType, descending: bool) -> Any:
    group = RowGroup(policy)
    digit_of = _digit_reader(dtype, descending)
    bits = dtype.unsigned.numpy
    load = group.wrapper("load", bits, algorithm="striped", cache_modifier="default", min_blocks_per_sm=0)
    count = group.items
    threads = group.threads
    tile = group.tile
    locate = group.locator(tile)
    digits_per_thread = math.ceil(DIGITS / threads)

    @cuda.jit
    def count_part(x: Any, counts: Any, shift: int) -> None:
        histogram = cuda.shared.array(DIGITS, np.int32)
        row, part, rank = locate(x.shape[1])
        items = cuda.local.array(count, bits)
        valid = load(x[row, part * tile :], items)
        for turn in range(digits_per_thread):
            digit = np.uint32(turn * threads + rank)
            if digit < DIGITS:
                histogram[digit] = 0
        cuda.syncthreads()
        for i in range(count):
            cuda.atomic.add(histogram, digit_of(items[i], shift), 1)
        if rank == 0:
            # The load filled the rest of the tile with zeros, which must not count.
            cuda.atomic.add(histogram, digit_of(np.uint8(0), shift), valid - tile)
        cuda.syncthreads()
        for turn in range(digits_per_thread):
            digit = np.uint32(turn * threads + rank)
            if digit < DIGITS:
                counts[row, np.uint64(digit * (counts.shape[1] // DIGITS) + part)] = histogram[digit]

    return count_part


def move_keys(
    policy: Policy,
    dtype: Any,
    descending: bool = False,
    place: ItemType = INT32,
    has_origins: bool = False,
    writes_indices: bool = False,
    moves_values: bool = False,
) -> Any:
    """`place` is the type of a place in a row. `origins` are the keys' indices so far, and the first pass has none.

    Each warp loads and ranks its own run of the tile in striped order, which needs no transpose.
    """
    key = parse_dtype(dtype)
    is_indexed = writes_indices or moves_values
    # The knobs are tuned on keys alone, and indices need half as many registers again.
    bounds = {MIN_BLOCKS.name: 2} if is_indexed else {}
    policy = replace(policy, knobs={**_RANKING, **policy.knobs, **bounds})
    group = RowGroup(policy)
    digit_of = _digit_reader(key, descending)
    bits = key.unsigned.numpy
    index = place.numpy.type
    unsigned_index = place.unsigned.numpy.type
    rank_digits = group.wrapper("radix_rank", np.uint32, radix_bits=DIGIT_BITS, warp_striped=True)
    arrange = group.wrapper("exchange", bits, pattern="scatter_to_striped", warp_time_slicing=False)
    load = warp.load(bits, policy=policy, algorithm="striped")
    load_origins = warp.load(index, policy=load.policy)
    arrange_origins = block.exchange(index, policy=arrange.policy, pattern="scatter_to_striped")
    count = group.items
    threads = group.threads
    tile = group.tile
    locate = group.locator(tile)
    digits_per_thread = math.ceil(DIGITS / threads)

    @cuda.jit
    def move_part(
        x: Any, starts: Any, origins: Any, keys: Any, indices: Any, values: Any, moved: Any, shift: int
    ) -> None:
        # For each digit: the rank of its first key in the tile, and what turns such a rank into a place in the row.
        first_ranks = cuda.shared.array(DIGITS, np.int32)
        offsets = cuda.shared.array(DIGITS, index)
        row, part, rank = locate(x.shape[1])
        items = cuda.local.array(count, bits)
        ranks = cuda.local.array(count, np.uint32)
        run_start = part * tile + rank // WARP * WARP * count
        lane = np.int32(rank % WARP)
        valid = np.int32(min(x.shape[1] - part * tile, tile))
        valid_in_run = load(x[row, run_start:], items)
        digit_starts = cuda.local.array(digits_per_thread, index)
        for turn in range(digits_per_thread):
            digit = np.uint32(turn * threads + rank)
            if digit < DIGITS:
                digit_starts[turn] = starts[row, np.uint64(digit * (starts.shape[1] // DIGITS) + part)]
        for i in range(count):
            ranks[i] = digit_of(items[i], shift)
        if valid < tile:
            # Padding gets the last digit, and so ranks after every key.
            for i in range(count):
                ranks[i] = ranks[i] if np.int32(i * WARP + lane) < valid_in_run else np.uint32(DIGITS - 1)
        rank_digits(ranks, ranks, prefixes=first_ranks)
        # The rank's last barrier comes before these writes of `offsets`, and the exchange's first one after them.
        for turn in range(digits_per_thread):
            digit = np.uint32(turn * threads + rank)
            if digit < DIGITS:
                offsets[digit] = digit_starts[turn] - first_ranks[digit]
        arrange(items, items, ranks)
        sources = cuda.local.array(count, index)
        if has_origins:
            load_origins(origins[row, run_start:], sources)
        else:
            for i in range(count):
                sources[i] = run_start + i * WARP + lane
        if is_indexed:
            arrange_origins(sources, sources, ranks)

        def write(i: int) -> None:
            to = unsigned_index(offsets[digit_of(items[i], shift)] + i * threads + rank)
            keys[row, to] = items[i]
            if writes_indices:
                indices[row, to] = sources[i]
            if moves_values:
                moved[row, to] = values[row, unsigned_index(sources[i])]

        # A full tile has a loop of its own, since a test for each key would cost a branch and its row's address again.
        if valid == tile:
            for i in range(count):
                write(i)
        else:
            for i in range(count):
                if np.int32(i * threads + rank) < valid:
                    write(i)

    return move_part


def _digit_reader(key: ItemType, descending: bool) -> Any:
    """A device function from a key's bits and a shift to its digit."""
    order = ordered_bits(key, descending=descending)
    word = np.uint64 if key.size == 8 else np.uint32

    @cuda.jit(device=True)
    def digit_of(bits: Any, shift: int) -> Any:
        return np.uint32(word(order(bits) >> word(shift)) & np.uint32(DIGITS - 1))

    return digit_of
