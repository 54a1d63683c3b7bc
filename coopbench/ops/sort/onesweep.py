"""One pass of the sort of long rows or segments, which goes a digit at a time from the least significant.

A pass reads and writes each key once. Each tile ranks its keys, and learns where each digit's go by looking back at
the tiles before it. This is the Onesweep of Adinets and Merrill. A digit that is the same in all of a row's keys
needs no pass, and that row's blocks end at once.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, tile_size
from coopbench.primitives.policy.rules import WARP
from coopbench.results.policy import Policy

from .digit_counts import DIGIT_BITS, DIGITS, digit_reader
from .digit_places import look_back
from .segment_kernels import BEGIN, LENGTH, PART, SLOT
from .tile_writers import aligned_writer, tile_writer

# For a policy that names none. With digits this wide, CUB's default needs more shared memory than some GPUs have.
_RANKING = {"rank_algorithm": "match", "inner_scan": "warp_scans", "bank_size": "four_byte", "parts": 1, "window": 2}
_SWEEPING = {"digit_bits": DIGIT_BITS, "key_store": "direct"}


class Arrays(NamedTuple):
    """Those of all the passes. The arrays of keys have their bits.

    The passes go back and forth between `spare_keys` and `keys`, so that the last one writes `keys`. The keys' original
    indices go between the two matrices of `origins` likewise. `counts` and `varying` are as `count_digits` leaves them,
    and `words` are for the look-back.
    """

    x: Any
    spare_keys: Any
    origins: Any
    keys: Any
    indices: Any
    values: Any
    moved: Any
    counts: Any
    varying: Any
    words: Any


def move_keys(policy: Policy, dtype: Any, **options: Any) -> Any:
    """There is a block for each tile of each row. `options` are those of `tile_mover`."""
    move_tile, tile = tile_mover(policy, dtype, **options), tile_size(policy.knobs)

    @cuda.jit
    def move_part(arrays: Any, sweep: int) -> None:
        width = arrays.x.shape[1]
        parts = (width + tile - 1) // tile
        # A 64-bit division would cost more than a small tile's work.
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        move_tile(arrays, row, 0, width, np.int64(cuda.blockIdx.x) - row * parts, row, 0, sweep)

    return move_part


def move_segment_keys(policy: Policy, dtype: Any, **options: Any) -> Any:
    """The arrays have one row, whose long segments have the first `tile_total[0]` of `tiles`.

    The blocks take those in order, so a tile only waits for blocks that are running. `tickets[sweep]` counts them.
    """
    move_tile = tile_mover(policy, dtype, **options)

    @cuda.jit
    def move_parts(arrays: Any, tiles: Any, tile_total: Any, tickets: Any, sweep: int) -> None:
        taken = cuda.shared.array(1, np.int64)
        while tile_total[0]:
            if cuda.threadIdx.x == 0:
                taken[0] = cuda.atomic.add(tickets, sweep, 1)
            cuda.syncthreads()
            number = taken[0]
            if number >= tile_total[0]:
                return
            entry = tiles[np.uint64(number)]
            slot, part, begin = np.uint64(entry[SLOT]), entry[PART], entry[BEGIN]
            move_tile(arrays, 0, begin, begin + entry[LENGTH], part, slot, (number - part) * DIGITS, sweep)
            cuda.syncthreads()

    return move_parts


def tile_mover(
    policy: Policy,
    dtype: Any,
    descending: bool = False,
    place: ItemType = INT32,
    is_in_place: bool = False,
    writes_indices: bool = False,
    moves_values: bool = False,
) -> Any:
    """A device function that moves the keys of one tile, which is a part of the range from `begin` to `end` of a row.

    The range has its `counts` and `varying` at `slot`, and its look-back words from `first_word` on.
    `place` is the type of a place in a row. With `is_in_place`, `keys` is `x`.

    Each warp loads and ranks its own run of the tile in striped order, which needs no transpose.
    """
    key, is_indexed = parse_dtype(dtype), writes_indices or moves_values
    knobs = {**_RANKING, **_SWEEPING, **policy.knobs}
    policy = replace(policy, knobs=knobs)
    digit_bits, is_aligned = knobs["digit_bits"], knobs["key_store"] == "aligned"
    digits, count, tile = 1 << digit_bits, knobs[ITEMS.name], tile_size(knobs)
    bits, index = key.unsigned.numpy, place.numpy.type
    digit_of = digit_reader(key, descending, digit_bits, policy)
    rank_digits = block.radix_rank(np.uint32, policy=policy, radix_bits=digit_bits, warp_striped=True)
    arrange = block.exchange(bits, policy=policy, pattern="scatter_to_striped", warp_time_slicing=False)
    arrange_origins = block.exchange(index, policy=arrange.policy, pattern="scatter_to_striped")
    load = warp.load(bits, policy=policy, algorithm="striped")
    load_origins = warp.load(index, policy=load.policy)
    write_for_next = tile_writer(policy, digit_of, place, is_indexed, False, is_last=False)
    write_last = tile_writer(policy, digit_of, place, writes_indices, moves_values, is_last=True)
    write_runs = aligned_writer(policy, digit_of, key, place)
    publish_counts, find_offsets = look_back(policy, place, digit_of)

    @cuda.jit(device=True, forceinline=True)
    def move_tile(
        arrays: Any, row: int, begin: int, end: int, part: int, slot: int, first_word: int, sweep: int
    ) -> None:
        x, spare_keys, origins, keys, indices, _, _, counts, varying, words = arrays
        rank = np.int64(cuda.threadIdx.x)
        # A bit for each pass that runs. There must be one, and in place the first must not write `keys`.
        passes = max(varying[slot], 1)
        if is_in_place and cuda.popc(passes) & 1:
            passes |= passes + 1
        if not passes >> sweep & 1:
            return
        earlier_passes = cuda.popc(passes & (1 << sweep) - 1)
        later_passes = cuda.popc(passes >> sweep + 1)
        side = later_passes & 1
        shift = sweep * digit_bits

        # For each digit: the rank of its first key in the tile, and what turns such a rank into a place in the row.
        first_ranks = cuda.shared.array(digits, np.int32)
        offsets = cuda.shared.array(digits, index)
        items = cuda.local.array(count, bits)
        ranks = cuda.local.array(count, np.uint32)
        run_start = part * tile + rank // WARP * WARP * count
        lane = np.int32(rank % WARP)
        valid = np.int32(min(end - begin - part * tile, tile))
        # If one variable held either array, the compiler would no longer know that it is in global memory.
        if earlier_passes == 0:
            valid_in_run = load(x[row, begin + run_start : end], items)
        elif side:
            valid_in_run = load(keys[row, begin + run_start : end], items)
        else:
            valid_in_run = load(spare_keys[row, begin + run_start : end], items)
        for i in range(count):
            ranks[i] = digit_of(items[i], shift)
        if valid < tile:
            # Padding gets the last digit, and so ranks after every key.
            for i in range(count):
                ranks[i] = ranks[i] if np.int32(i * WARP + lane) < valid_in_run else np.uint32(digits - 1)
        rank_digits(ranks, ranks, prefixes=first_ranks)
        publish_counts(words[row, first_word:], part, earlier_passes, first_ranks, counts[slot, sweep], offsets)
        if is_aligned:
            ranked = cuda.shared.array(tile, bits)
            for i in range(count):
                ranked[ranks[i]] = items[i]
        else:
            arrange(items, items, ranks)
        sources = cuda.local.array(count, index)
        if is_indexed:
            if earlier_passes:
                load_origins(origins[1 - side, row, begin + run_start : end], sources)
            else:
                for i in range(count):
                    sources[i] = run_start + i * WARP + lane
            arrange_origins(sources, sources, ranks)
        source = x if earlier_passes == 0 else keys if side else spare_keys
        fallback = source[row, begin:], shift, counts[slot, sweep]
        find_offsets(words[row, first_word:], part, earlier_passes, first_ranks, offsets, fallback)

        places = offsets, shift, valid, begin
        if is_aligned:
            if side:
                write_runs(ranked, *places, spare_keys[row])
            else:
                write_runs(ranked, *places, keys[row])
        elif not later_passes:
            write_last(items, sources, places, row, keys[row], indices, arrays)
        elif side:
            write_for_next(items, sources, places, row, spare_keys[row], origins[1], arrays)
        else:
            write_for_next(items, sources, places, row, keys[row], origins[0], arrays)

    return move_tile
