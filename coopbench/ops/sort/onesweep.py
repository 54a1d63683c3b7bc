"""One pass of the sort of long rows, which goes a digit at a time from the least significant.

A pass reads and writes each key once. Each tile ranks its keys, and learns where each digit's go by looking back at
the tiles before it. This is the Onesweep of Adinets and Merrill. A digit that is the same in all of a row's keys
needs no pass, and that row's blocks end at once.

CUDA does not promise to start blocks in order, so an earlier tile may have no block yet. A thread that has waited
long enough therefore counts that tile's keys itself. This is the decoupled fallback of Smith, Levien and Owens. Handing
out the tiles by an atomic ticket would also do, but that delays every tile's load.

A look-back word has a status in its top two bits. The rest is a tile's count of one digit, and later the place where
the next tile's keys with that digit begin. The words start as zeros. Each pass moves the statuses on by two, so
what the last pass left reads as missing.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.thread.relaxed import relaxed_load, relaxed_store
from coopbench.results.policy import Policy

from .digit_counts import DIGIT_BITS, digit_reader
from .tile_writers import STATUS_BITS, aligned_writer, largest_place, tile_writer

#: How often a thread reads earlier tiles' words before it stops waiting for them. That takes some milliseconds.
MOST_POLLS = 8192
# For a policy that names none. With digits this wide, CUB's default needs more shared memory than some GPUs have.
_RANKING = {"rank_algorithm": "match", "inner_scan": "warp_scans", "bank_size": "four_byte", "parts": 1, "window": 2}
_SWEEPING = {"digit_bits": DIGIT_BITS, "key_store": "direct"}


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

    The passes go back and forth between `spare_keys` and `keys`, so that the last one writes `keys`. The keys'
    original indices go between the two matrices of `origins` likewise.

    Each warp loads and ranks its own run of the tile in striped order, which needs no transpose.
    """
    key = parse_dtype(dtype)
    is_indexed = writes_indices or moves_values
    knobs = {**_RANKING, **_SWEEPING, **policy.knobs}
    policy = replace(policy, knobs=knobs)
    group = RowGroup(policy)
    digit_bits, is_aligned = knobs["digit_bits"], knobs["key_store"] == "aligned"
    digits = 1 << digit_bits
    digit_of = digit_reader(key, descending, digit_bits, policy)
    bits = key.unsigned.numpy
    index = place.numpy.type
    rank_digits = group.wrapper("radix_rank", np.uint32, radix_bits=digit_bits, warp_striped=True)
    arrange = group.wrapper("exchange", bits, pattern="scatter_to_striped", warp_time_slicing=False)
    load = warp.load(bits, policy=policy, algorithm="striped")
    load_origins = warp.load(index, policy=load.policy)
    arrange_origins = block.exchange(index, policy=arrange.policy, pattern="scatter_to_striped")
    write_for_next = tile_writer(group, digit_of, place, writes_indices=is_indexed)
    write_last = tile_writer(
        group, digit_of, place, writes_indices=writes_indices, moves_values=moves_values, is_last=True
    )
    write_runs = aligned_writer(group, digit_of, key, place)
    publish_counts, find_offsets = _look_back(policy, place, digit_of)
    count = group.items
    tile = group.tile

    @cuda.jit(device=True, forceinline=True)
    def move_tile(
        x: Any,
        spare_keys: Any,
        origins: Any,
        keys: Any,
        indices: Any,
        values: Any,
        moved: Any,
        row: int,
        begin: int,
        end: int,
        part: int,
        slot: int,
        first_word: int,
        counts: Any,
        varying: Any,
        words: Any,
        sweep: int,
    ) -> None:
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

        if is_aligned:
            if side:
                write_runs(ranked, offsets, shift, valid, begin, spare_keys[row])
            else:
                write_runs(ranked, offsets, shift, valid, begin, keys[row])
        elif not later_passes:
            write_last(items, sources, offsets, shift, valid, row, begin, keys[row], indices, values, moved)
        elif side:
            write_for_next(
                items, sources, offsets, shift, valid, row, begin, spare_keys[row], origins[1], values, moved
            )
        else:
            write_for_next(items, sources, offsets, shift, valid, row, begin, keys[row], origins[0], values, moved)

    return move_tile


def _look_back(policy: Policy, place: ItemType, digit_of: Any) -> tuple[Any, Any]:
    """The two halves of a tile's look-back, as device functions for the whole block. Other work goes between them.

    When the second returns, `offsets[digit]` plus a key's rank in the tile is its place in the row.
    Its `fallback` has the keys that the pass reads, the shift of their digit, and the whole row's count of each digit.
    """
    group = RowGroup(policy)
    tile = group.tile
    digits = 1 << policy.knobs["digit_bits"]
    digits_per_thread = math.ceil(digits / group.threads)
    #: How many earlier tiles' words a thread asks for at once.
    window = policy.knobs["window"]
    word = place.unsigned.numpy.type
    index = place.numpy.type
    load_word = relaxed_load(place.unsigned, policy)
    store_word = relaxed_store(place.unsigned, policy)
    # The scan has a shape of its own, and must not loosen the kernel's launch bound.
    scan_policy = Policy({**policy.knobs, ITEMS.name: digits_per_thread}, arch=policy.arch)
    sum_before = block.exclusive_sum(place, algorithm="warp_scans", policy=scan_policy)
    value_bits = word(8 * place.size - STATUS_BITS)
    value_mask = word(largest_place(place))
    status_mask = (1 << STATUS_BITS) - 1
    # A word's status, counted from its pass's first.
    has_count = 0
    has_place = 1

    @cuda.jit(device=True)
    def tag(earlier_passes: int, status: int) -> Any:
        """A word's top bits. `loaded ^ tag` is the value of a word with this status, and above `value_mask` if not."""
        return word(word(2 * earlier_passes + 1 + status & status_mask) << value_bits)

    @cuda.jit(device=True)
    def count_of(first_ranks: Any, digit: Any) -> Any:
        """Padding counts too, but only a row's last tile has any, and no tile looks back at that."""
        end = first_ranks[np.uint32(digit + 1)] if digit < digits - 1 else tile
        return word(end - first_ranks[digit])

    @cuda.jit(device=True)
    def publish_counts(words: Any, part: int, earlier_passes: int, first_ranks: Any, counts: Any, offsets: Any) -> None:
        """A row's first tile has none before it, and leaves in `offsets` where each digit begins in the row."""
        first_digit = cuda.threadIdx.x * digits_per_thread
        starts = cuda.local.array(digits_per_thread, index)
        if part == 0:
            for turn in range(digits_per_thread):
                starts[turn] = counts[np.uint32(first_digit + turn)] if first_digit + turn < digits else 0
            sum_before(starts, starts)
        for turn in range(digits_per_thread):
            digit = np.uint32(first_digit + turn)
            if digit < digits:
                count = count_of(first_ranks, digit)
                if part == 0:
                    offsets[digit] = starts[turn] - first_ranks[digit]
                    store_word(words, digit, tag(earlier_passes, has_place) | word(word(starts[turn]) + count))
                else:
                    store_word(words, part * digits + digit, tag(earlier_passes, has_count) | count)

    @cuda.jit(device=True)
    def place_after(words: Any, part: Any, earlier_passes: int, digit: Any, fallback: Any) -> Any:
        """Where a digit's keys end, in the tiles up to this one. It waits for none of them."""
        keys, shift, counts = fallback
        end = word(0)
        while part >= 0:
            loaded = load_word(words, np.int64(part) * digits + digit)
            known_end = word(loaded ^ tag(earlier_passes, has_place))
            if known_end <= value_mask:
                return word(end + known_end)
            known_count = word(loaded ^ tag(earlier_passes, has_count))
            if known_count <= value_mask:
                end = word(end + known_count)
            else:
                for key in keys[part * tile : (part + 1) * tile]:
                    end = word(end + word(digit_of(key, shift) == digit))
            part = np.int32(part - 1)
        for count in counts[:digit]:
            end = word(end + word(count))
        return end

    @cuda.jit(device=True)
    def find_start(words: Any, part: int, earlier_passes: int, digit: Any) -> Any:
        """Adds up earlier tiles' counts, back to the first tile that knows its place. It also tells if it got there."""
        loaded = cuda.local.array(window, word)
        start = word(0)
        next_part = np.int32(part - 1)
        polls_left = np.int32(MOST_POLLS)
        count_tag = tag(earlier_passes, has_count)
        while True:
            for i in range(window):
                loaded[i] = load_word(words, np.int64(max(np.int32(next_part - i), np.int32(0))) * digits + digit)
            polls_left = np.int32(polls_left - 1)
            for i in range(window):
                count = word(loaded[i] ^ count_tag)
                if count > value_mask:
                    break
                start = word(start + count)
                next_part = np.int32(next_part - 1)
            # This takes the last word that was looked at, and tests it for a place instead of a count.
            known_end = word(count ^ count_tag ^ tag(earlier_passes, has_place))
            is_found = known_end <= value_mask
            if is_found | (polls_left == 0):
                return word(start + known_end), is_found

    @cuda.jit(device=True)
    def find_offsets(words: Any, part: int, earlier_passes: int, first_ranks: Any, offsets: Any, fallback: Any) -> None:
        def publish_place(digit: Any, start: Any, count: Any) -> None:
            end = word(start + count)
            store_word(words, part * digits + digit, tag(earlier_passes, has_place) | end & value_mask)
            offsets[digit] = index(start) - first_ranks[digit]

        has_given_up = False
        for turn in range(digits_per_thread):
            digit = np.uint32(cuda.threadIdx.x * digits_per_thread + turn)
            if digit < digits and part > 0:
                # Later tiles wait for this tile's place, so its count is read before the look-back.
                count = count_of(first_ranks, digit)
                start, is_found = find_start(words, part, earlier_passes, digit)
                if is_found:
                    publish_place(digit, start, count)
                else:
                    has_given_up = True
        # Each later tile waits for the loop above, so the rare path is kept out of it.
        if cuda.syncthreads_or(np.int32(has_given_up)):
            digit = np.uint32(cuda.threadIdx.x)
            while digit < digits:
                start = place_after(words, np.int32(part - 1), earlier_passes, digit, fallback)
                publish_place(digit, start, count_of(first_ranks, digit))
                digit = np.uint32(digit + cuda.blockDim.x)
            cuda.syncthreads()

    return publish_counts, find_offsets
