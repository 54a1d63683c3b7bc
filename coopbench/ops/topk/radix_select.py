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

from coopbench.ops.algorithms.keys import length_checker, length_reader, padding_bits
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.machine.targets import OLDEST
from coopbench.primitives.wrappers.operators import parse_operator

THREADS = 256
_DIGIT_BITS = 11
BINS = 1 << _DIGIT_BITS
_BINS_PER_THREAD = BINS // THREADS
_ITEMS = 16
TILE = THREADS * _ITEMS
KEEPING_THREADS = 384

# The columns of a row's progress, which start as zeros. The range is the ordinals whose top `_SETTLED_BITS` are those
# of `_LOW`, and `BETTER` keys lie below it. `IS_DONE` once all the keys in the range are wanted.
PROGRESS_COLUMNS = 4
_LOW, _SETTLED_BITS, BETTER, IS_DONE = range(PROGRESS_COLUMNS)
#: How many keys lie below the range, and within it.
TALLY = parse_dtype(np.dtype([("better", "i8"), ("tied", "i8")], align=True))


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
    ordinal = ordinal_type(key)
    ordinal_of = block.ordinal(key, descending=largest, policy=load.policy)
    range_of = range_reader(key)
    next_shift = shift_reader(key)
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, load.policy)
    fill = padding_bits(key, padding)

    @cuda.jit
    def count_part(x: Any, lengths: Any, progress: Any, counts: Any, parts: int, is_backwards: int) -> None:
        histogram = cuda.shared.array(BINS, np.int32)
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        if progress[row, IS_DONE]:
            return
        low, span = range_of(progress[row])
        shift = ordinal(next_shift(progress[row]))
        for turn in range(_BINS_PER_THREAD):
            histogram[np.uint32(turn * THREADS + cuda.threadIdx.x)] = 0
        cuda.syncthreads()

        items = cuda.local.array(_ITEMS, bits)
        at = row_index(x, row)
        length = length_of(x, lengths, at)
        last_start = (x.shape[-1] - 1) // TILE * TILE
        start = (np.int64(cuda.blockIdx.x) - row * parts) * TILE
        while start < x.shape[-1]:
            load(x[at][last_start - start if is_backwards else start : length], items, fill)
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
        if cuda.threadIdx.x == 0:
            check_length(x, lengths, at)

    return count_part


def narrow_range(key: ItemType, wants_last_alone: bool, arch: str | None) -> Any:
    """A block for each row. It leaves the counts as zeros, for the next round.

    With `wants_last_alone`, only the k-th key is wanted, so a row is done once no other is in its range.
    """
    sum_before = block.exclusive_sum(INT64, THREADS, _BINS_PER_THREAD, "warp_scans", **_plain(arch))
    next_shift = shift_reader(key)
    key_bits = 8 * key.size

    @cuda.jit
    def narrow_row(progress: Any, counts: Any, k: int) -> None:
        row = cuda.blockIdx.x
        if progress[row, IS_DONE]:
            return
        wanted = k - progress[row, BETTER]
        shift = next_shift(progress[row])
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
                progress[row, _LOW] += np.int64(np.uint64(first_digit + i) << np.uint64(shift))
                progress[row, _SETTLED_BITS] = key_bits - shift
                progress[row, BETTER] += before[i]
                wanted_in_range = 1 if wants_last_alone else wanted - before[i]
                progress[row, IS_DONE] = own_counts[i] == wanted_in_range

    return narrow_row


def tile_wrappers(key: ItemType, tally: ItemType, op: Any, zero: Any, arch: str | None) -> tuple[Any, Any]:
    """For the last pass: a load of the keys' bits, and an exclusive scan along the row of each thread's tally."""
    # Each block mostly waits, so several should share a multiprocessor. The oldest GPUs hold only two.
    bound: dict[str, Any] = {"min_blocks_per_sm": 2 if arch == OLDEST.name else 3, "arch": arch}
    count = keeping_tile(key) // KEEPING_THREADS
    load = block.load(key.unsigned, KEEPING_THREADS, count, "warp_transpose", cache_modifier="default", **bound)
    look_back: dict[str, Any] = {"delay": "no_delay", "l2_write_latency_ns": 0, **bound}
    scan = block.look_back_scan(
        tally, KEEPING_THREADS, 1, "warp_scans", op=op, exclusive=True, initial=zero, **look_back
    )
    return load, scan


def keep_best(
    key: ItemType, largest: bool, has_lengths: bool, padding: float, is_columnar: bool, arch: str | None
) -> Any:
    """A block for each tile. With `is_columnar`, neighbouring blocks share their columns' sectors in the L2 cache."""
    load, tally_before = tile_wrappers(key, TALLY, _add, (0, 0), arch)
    tile = load.tile_size
    count = load.items_per_thread
    bits = key.unsigned.numpy
    tally = TALLY.numpy
    ordinal = ordinal_type(key)
    ordinal_of = block.ordinal(key, descending=largest, policy=load.policy)
    range_of = range_reader(key)
    length_of = length_reader(has_lengths)
    fill = padding_bits(key, padding)

    one = np.uint32(1)

    @cuda.jit
    def keep_part(x: Any, lengths: Any, progress: Any, state: Any, keys: Any, indices: Any, parts: int) -> None:
        # The load's scratch later holds the offsets of the keys that the tile keeps.
        storage = cuda.shared.array(load.storage_bytes, np.uint8)
        offsets = storage.view(np.uint16)
        bounds = cuda.shared.array(2, np.int64)
        rank = cuda.threadIdx.x
        if is_columnar:
            part = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(rows_in(x)))
            row = np.int64(cuda.blockIdx.x) - part * rows_in(x)
        else:
            row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
            part = np.int64(cuda.blockIdx.x) - row * parts
        at = row_index(x, row)
        length = length_of(x, lengths, at)
        low, span = range_of(progress[row])
        wanted_ties = keys.shape[-1] - progress[row, BETTER]
        items = cuda.local.array(count, bits)
        load(x[at][part * tile : length], items, fill, storage=storage)

        # These have a bit for each of the thread's items.
        kept = np.uint32(0)
        tied = np.uint32(0)
        for i in range(count):
            kept = np.uint32(kept | np.uint32(ordinal_of(items[i]) < low) << i)
            tied = np.uint32(tied | np.uint32(ordinal(ordinal_of(items[i]) ^ low) <= span) << i)
        before = cuda.local.array(1, tally)
        before[0]["better"] = cuda.popc(kept)
        before[0]["tied"] = cuda.popc(tied)
        tally_before(before, before, state[row], part)
        place = before[0]["better"] + min(before[0]["tied"], wanted_ties)
        for _ in range(min(wanted_ties - before[0]["tied"], cuda.popc(tied))):
            later_ties = np.uint32(tied & tied - one)
            kept = np.uint32(kept | tied ^ later_ties)
            tied = later_ties

        # The kept keys go through shared memory, so that their writes coalesce.
        if rank == 0:
            bounds[0] = place
        if rank == KEEPING_THREADS - 1:
            bounds[1] = place + cuda.popc(kept)
        cuda.syncthreads()
        slot = np.uint32(place - bounds[0])
        while kept:
            offsets[slot] = rank * count + cuda.ffs(kept) - 1
            slot = np.uint32(slot + one)
            kept = np.uint32(kept & kept - one)
        cuda.syncthreads()
        for number in range(rank, bounds[1] - bounds[0], KEEPING_THREADS):
            to = np.uint64(bounds[0] + number)
            column = part * tile + np.int64(offsets[np.uint32(number)])
            keys[at][to] = x[at][np.uint64(column)] if column < length else fill
            indices[at][to] = column if column < length else -1

    return keep_part


def _add(a: Any, b: Any) -> Any:
    return a.better + b.better, a.tied + b.tied


def _plain(arch: str | None) -> dict[str, Any]:
    """Keeps out a table's launch bound, which is for a lighter kernel."""
    return {"min_blocks_per_sm": 0, "arch": arch}


def ordinal_type(key: ItemType) -> Any:
    return np.uint64 if key.size == 8 else np.uint32


def shift_reader(key: ItemType) -> Any:
    """A device function from a row's progress to the count of bits below its next digit."""
    key_bits = 8 * key.size

    @cuda.jit(device=True)
    def next_shift(progress: Any) -> Any:
        return max(key_bits - progress[_SETTLED_BITS] - _DIGIT_BITS, 0)

    return next_shift


def range_reader(key: ItemType) -> Any:
    """A device function from a row's progress to the least ordinal in its range, and how far the greatest is beyond."""
    ordinal = ordinal_type(key)
    key_bits = 8 * key.size
    all_bits = np.uint64(2**key_bits - 1)

    @cuda.jit(device=True)
    def range_of(progress: Any) -> tuple[Any, Any]:
        settled_bits = progress[_SETTLED_BITS]
        span = all_bits >> np.uint64(settled_bits) if settled_bits < key_bits else np.uint64(0)
        return ordinal(progress[_LOW]), ordinal(span)

    return range_of
