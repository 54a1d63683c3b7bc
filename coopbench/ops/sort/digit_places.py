"""How a tile of the long sort learns where each digit's keys go, by looking back at the tiles before it.

`block.look_back_scan` passes on one total for each block, and all of a warp waits for that. Here each thread follows a
digit of its own, in a word for each tile.

CUDA does not promise to start blocks in order, so an earlier tile may have no block yet. A thread that has waited
long enough therefore counts that tile's keys itself. This is the decoupled fallback of Smith, Levien and Owens. Handing
out the tiles by an atomic ticket would also do, but that delays every tile's load.

A look-back word has a status in its top two bits. The rest is a tile's count of one digit, and later the place where
the next tile's keys with that digit begin. The words start as zeros. Each pass moves the statuses on by two, so
what the last pass left reads as missing.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.thread.relaxed import relaxed_load, relaxed_store
from coopbench.results.policy import Policy

#: How often a thread reads earlier tiles' words before it stops waiting for them. That takes some milliseconds.
MOST_POLLS = 8192
#: The top bits of a word, which a place in a row cannot use.
STATUS_BITS = 2


def largest_place(place: ItemType) -> int:
    """All the bits of a word but its status."""
    return (1 << 8 * place.size - STATUS_BITS) - 1


def look_back(policy: Policy, place: ItemType, digit_of: Any) -> tuple[Any, Any]:
    """The two halves of a tile's look-back, as device functions for the whole block. Other work goes between them.

    When the second returns, `offsets[digit]` plus a key's rank in the tile is its place in the row.
    Its `fallback` has the keys that the pass reads, the shift of their digit, and the whole row's count of each digit.
    """
    tile = tile_size(policy.knobs)
    digits = 1 << policy.knobs["digit_bits"]
    digits_per_thread = math.ceil(digits / policy.knobs[THREADS.name])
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
