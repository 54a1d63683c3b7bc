"""The kernels that select more items than a block has room for.

Keys are compared as ordinals, of which the best is the least. A row's progress is a range of ordinals that holds its
k-th best. Each round counts the keys in that range by their next digit, and narrows the range to one digit's. Then one
pass keeps, in order, the keys below the range and as many of those within it as are still wanted.

An item past a row's length counts as the padding key. It comes after every real item, and so loses any tie.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import length_reader, ordered_bits
from coopbench.primitives import block
from coopbench.primitives.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.stamps import state_words

THREADS = 256
_DIGIT_BITS = 11
BINS = 1 << _DIGIT_BITS
_BINS_PER_THREAD = BINS // THREADS
_ITEMS = 16
TILE = THREADS * _ITEMS
KEEPING_THREADS = 384

#: A row's progress starts as zeros. The range is the ordinals whose top `settled_bits` are those of `low`.
PROGRESS = parse_dtype(np.dtype([("low", "u8"), ("settled_bits", "i8"), ("better", "i8"), ("is_done", "i8")]))
#: How many keys lie below the range, and within it.
TALLY = parse_dtype(np.dtype([("better", "i8"), ("tied", "i8")]))


def rounds_for(key: ItemType) -> int:
    return math.ceil(8 * key.size / _DIGIT_BITS)


def keeping_tile(key: ItemType) -> int:
    """Large tiles leave few to look back over. An odd count keeps the threads' runs of items in different banks."""
    return KEEPING_THREADS * (15 if key.size == 8 else 31)


def state_words_per_tile() -> int:
    return state_words(parse_operator(_add, TALLY).most_bytes)


def count_digits(key: ItemType, largest: bool, has_lengths: bool, padding: float, arch: str | None) -> Any:
    """Adds to `counts[row, digit]`. A row's `parts` blocks take turns with its tiles."""
    load = block.load(key.unsigned, THREADS, _ITEMS, "striped", **_plain(arch), cache_modifier="default")
    bits = key.unsigned.numpy
    key_bits = 8 * key.size
    ordinal = _ordinal_type(key)
    ordinal_of = ordered_bits(key, descending=largest)
    range_of = _range_reader(key)
    length_of = length_reader(has_lengths)
    fill = _bits_of(key, padding)

    @cuda.jit
    def count_part(x: Any, lengths: Any, progress: Any, counts: Any, parts: int) -> None:
        histogram = cuda.shared.array(BINS, np.int32)
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        if progress[row]["is_done"]:
            return
        low, span = range_of(progress[row])
        shift = ordinal(max(key_bits - progress[row]["settled_bits"] - _DIGIT_BITS, 0))
        for turn in range(_BINS_PER_THREAD):
            histogram[np.uint32(turn * THREADS + cuda.threadIdx.x)] = 0
        cuda.syncthreads()

        items = cuda.local.array(_ITEMS, bits)
        length = length_of(x, lengths, row)
        start = (np.int64(cuda.blockIdx.x) - row * parts) * TILE
        while start < x.shape[1]:
            load(x[row, start:length], items, fill)
            for i in range(_ITEMS):
                offset = ordinal(ordinal_of(items[i]) ^ low)
                if offset <= span:
                    cuda.atomic.add(histogram, np.uint32(offset >> shift), 1)
            start += parts * TILE
        cuda.syncthreads()

        for turn in range(_BINS_PER_THREAD):
            digit = np.uint32(turn * THREADS + cuda.threadIdx.x)
            if histogram[digit]:
                cuda.atomic.add(counts, (row, digit), histogram[digit])

    return count_part


def narrow_range(key: ItemType, arch: str | None) -> Any:
    """A block for each row. It leaves the counts as zeros, for the next round."""
    sum_before = block.exclusive_sum(INT64, THREADS, _BINS_PER_THREAD, "warp_scans", **_plain(arch))
    key_bits = 8 * key.size

    @cuda.jit
    def narrow_row(progress: Any, counts: Any, k: int) -> None:
        row = cuda.blockIdx.x
        if progress[row]["is_done"]:
            return
        wanted = k - progress[row]["better"]
        shift = max(key_bits - progress[row]["settled_bits"] - _DIGIT_BITS, 0)
        own_counts = cuda.local.array(_BINS_PER_THREAD, np.int64)
        before = cuda.local.array(_BINS_PER_THREAD, np.int64)
        first_digit = cuda.threadIdx.x * _BINS_PER_THREAD
        for i in range(_BINS_PER_THREAD):
            own_counts[i] = counts[row, first_digit + i]
        for i in range(_BINS_PER_THREAD):
            counts[row, first_digit + i] = 0
        # The scan's barrier parts every thread's reads of the progress from one thread's writes.
        sum_before(own_counts, before)
        for i in range(_BINS_PER_THREAD):
            if before[i] < wanted <= before[i] + own_counts[i]:
                progress[row]["low"] += np.uint64(first_digit + i) << np.uint64(shift)
                progress[row]["settled_bits"] = key_bits - shift
                progress[row]["better"] += before[i]
                progress[row]["is_done"] = before[i] + own_counts[i] == wanted

    return narrow_row


def keep_best(key: ItemType, largest: bool, has_lengths: bool, padding: float, arch: str | None) -> Any:
    """A block for each tile."""
    tile = keeping_tile(key)
    count = tile // KEEPING_THREADS
    load = block.load(key.unsigned, KEEPING_THREADS, count, "warp_transpose", **_plain(arch), cache_modifier="default")
    look_back: dict[str, Any] = {"delay": "no_delay", "l2_write_latency_ns": 0, **_plain(arch)}
    tally_before = block.look_back_scan(
        TALLY, KEEPING_THREADS, 1, "warp_scans", op=_add, exclusive=True, initial=(0, 0), **look_back
    )
    select = block.select(np.uint16, KEEPING_THREADS, count, "warp_scans", striped=True, **_plain(arch))
    bits = key.unsigned.numpy
    tally = TALLY.numpy
    ordinal = _ordinal_type(key)
    ordinal_of = ordered_bits(key, descending=largest)
    range_of = _range_reader(key)
    length_of = length_reader(has_lengths)
    fill = _bits_of(key, padding)

    @cuda.jit
    def keep_part(x: Any, lengths: Any, progress: Any, state: Any, keys: Any, indices: Any, parts: int) -> None:
        first_place = cuda.shared.array(1, np.int64)
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        part = np.int64(cuda.blockIdx.x) - row * parts
        length = length_of(x, lengths, row)
        items = cuda.local.array(count, bits)
        load(x[row, part * tile : length], items, fill)
        low, span = range_of(progress[row])
        wanted_ties = keys.shape[1] - progress[row]["better"]

        better = np.int32(0)
        tied = np.int32(0)
        for i in range(count):
            better = np.int32(better + (ordinal_of(items[i]) < low))
            tied = np.int32(tied + (ordinal(ordinal_of(items[i]) ^ low) <= span))
        before = cuda.local.array(1, tally)
        before[0]["better"] = better
        before[0]["tied"] = tied
        tally_before(before, before, state[row], part)
        if cuda.threadIdx.x == 0:
            first_place[0] = before[0]["better"] + min(before[0]["tied"], wanted_ties)

        offsets = cuda.local.array(count, np.uint16)
        is_kept = cuda.local.array(count, np.uint8)
        room_for_ties = np.int32(min(max(wanted_ties - before[0]["tied"], 0), count))
        for i in range(count):
            is_tied = ordinal(ordinal_of(items[i]) ^ low) <= span
            is_kept[i] = (ordinal_of(items[i]) < low) | (is_tied & (room_for_ties > 0))
            room_for_ties = np.int32(room_for_ties - is_tied)
            offsets[i] = cuda.threadIdx.x * count + i
        kept = select(offsets, is_kept, offsets)

        for i in range(count):
            if i * KEEPING_THREADS >= kept:
                break
            if i * KEEPING_THREADS + cuda.threadIdx.x < kept:
                place = np.uint64(first_place[0] + i * KEEPING_THREADS + cuda.threadIdx.x)
                column = part * tile + offsets[i]
                keys[row, place] = x[row, np.uint64(column)] if column < length else fill
                indices[row, place] = column if column < length else -1

    return keep_part


def _add(a: Any, b: Any) -> Any:
    return a.better + b.better, a.tied + b.tied


def _plain(arch: str | None) -> dict[str, Any]:
    """Keeps out a table's launch bound, which is for a lighter kernel."""
    return {"min_blocks_per_sm": 0, "arch": arch}


def _ordinal_type(key: ItemType) -> Any:
    return np.uint64 if key.size == 8 else np.uint32


def _bits_of(key: ItemType, number: float) -> Any:
    return np.array(number, key.numpy).view(key.unsigned.numpy)[()]


def _range_reader(key: ItemType) -> Any:
    """A device function from a row's progress to the least ordinal in its range, and how far the greatest is beyond."""
    ordinal = _ordinal_type(key)
    key_bits = 8 * key.size
    all_bits = np.uint64(2**key_bits - 1)

    @cuda.jit(device=True)
    def range_of(progress: Any) -> tuple[Any, Any]:
        settled_bits = progress["settled_bits"]
        span = all_bits >> np.uint64(settled_bits) if settled_bits < key_bits else np.uint64(0)
        return ordinal(progress["low"]), ordinal(span)

    return range_of
