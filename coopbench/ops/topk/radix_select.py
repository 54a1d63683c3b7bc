"""The kernels that select more items than a block has room for.

Keys are compared as ordinals, of which the best is the least. A row's progress is a range of ordinals that holds its
k-th best. Each round counts the keys in that range by their next digit, and narrows the range to one digit's. Then one
pass keeps, in order, the keys below the range and as many of those within it as are still wanted.

An item past a row's length counts as the padding key. It comes after every real item, and so loses any tie.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_functions
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block, warp
from coopbench.primitives.block.ordinal import ordinal_type
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.machine.targets import OLDEST
from coopbench.primitives.wrappers.operators import parse_operator

THREADS, ITEMS = 256, 16
_DIGIT_BITS = 11
BINS = 1 << _DIGIT_BITS
_BINS_PER_THREAD = BINS // THREADS
KEEPING_THREADS = 384

# The columns of a row's progress, which start as zeros. The range is the ordinals that equal `LOW` in the top bits,
# which `SETTLED` marks. `BETTER` keys lie below it. `IS_DONE` once all the keys in the range are wanted.
PROGRESS_COLUMNS = 4
LOW, SETTLED, BETTER, IS_DONE = range(PROGRESS_COLUMNS)
#: How many keys lie below the range, and within it.
TALLY = parse_dtype(np.dtype([("better", "i8"), ("tied", "i8")], align=True))


class Keys(NamedTuple):
    """What the kernels know of the rows. They get the keys' bits."""

    item: ItemType
    largest: bool
    has_lengths: bool
    padding: float

    @property
    def fill(self) -> Any:
        return np.array(self.padding, self.item.numpy).view(self.item.unsigned.numpy)[()]


def rounds_for(key: ItemType) -> int:
    return math.ceil(8 * key.size / _DIGIT_BITS)


def keeping_tile(key: ItemType) -> int:
    """Large tiles leave few to look back over. An odd count keeps the threads' runs of items in different banks."""
    return KEEPING_THREADS * (15 if key.size == 8 else 31)


def state_words_per_tile() -> int:
    return state_words(parse_operator(_add, TALLY).most_bytes)


def count_digits(keys: Keys, columns: int, arch: str | None) -> Any:
    """Adds to `counts[row, digit]`. A row's `parts` blocks take turns with its tiles.

    A block takes so many neighbouring `columns`, or one row. Their histograms are in dynamic shared memory.
    """
    options: dict[str, Any] = {"cache_modifier": "default", **_plain(arch)}
    if columns == 1:
        load = block.load(keys.item.unsigned, THREADS, ITEMS, "striped", **options)
    else:
        load = warp.load(keys.item.unsigned, THREADS, ITEMS, "direct", threads_per_warp=1, **options)
    bits, ordinal = keys.item.unsigned.numpy, ordinal_type(keys.item).numpy.type
    ordinal_of = block.ordinal(keys.item, descending=keys.largest, policy=load.policy)
    length_of, check_length = length_functions(keys.has_lengths, load.policy)
    key_bits, lines, fill = 8 * keys.item.size, THREADS // columns, keys.fill
    tile = lines * ITEMS

    @cuda.jit
    def count_part(x: Any, lengths: Any, progress: Any, counts: Any, parts: int, is_backwards: int) -> None:
        histograms = cuda.shared.array(0, np.int32)
        slabs = np.uint32(cuda.gridDim.x) // np.uint32(parts)
        part = np.int64(np.uint32(cuda.blockIdx.x) // slabs)
        column = np.int64(np.uint32(cuda.threadIdx.x) % columns)
        line = np.int64(np.uint32(cuda.threadIdx.x) // columns)
        row = np.int64(np.uint32(cuda.blockIdx.x) % slabs) * columns + column
        has_work = row < rows_in(x) and not progress[row, IS_DONE]
        for turn in range(BINS // lines):
            histograms[np.uint32(turn * THREADS + cuda.threadIdx.x)] = 0
        if not cuda.syncthreads_or(np.int32(has_work)):
            return

        if has_work:
            at = row_index(x, row)
            own = x[at][: length_of(x, lengths, at)]
            low, settled = ordinal(progress[row, LOW]), ordinal(progress[row, SETTLED])
            shift = ordinal(_next_shift(progress[row], key_bits))
            items = cuda.local.array(ITEMS, bits)
            last_start = (x.shape[-1] - 1) // tile * tile
            start = part * tile
            while start < x.shape[-1]:
                first = last_start - start if is_backwards else start
                if columns == 1:
                    load(own[first:], items, fill)
                else:
                    load(own[first + line :: lines], items, fill)
                for i in range(ITEMS):
                    offset = ordinal(ordinal_of(items[i]) ^ low)
                    if not ordinal(offset & settled):
                        cuda.atomic.add(histograms, np.uint32(np.int64(offset >> shift) * columns + column), 1)
                start += parts * tile
        cuda.syncthreads()

        for turn in range(BINS // lines):
            count = histograms[np.uint32(turn * THREADS + cuda.threadIdx.x)]
            if count:
                cuda.atomic.add(counts, (row, np.uint32(turn * lines + line)), count)
        if has_work:
            check_length(x, lengths, row_index(x, row))

    return count_part


def narrow_range(key: ItemType, wants_last_alone: bool, arch: str | None) -> Any:
    """A block for each row. It leaves the counts as zeros, for the next round.

    With `wants_last_alone`, only the k-th key is wanted, so a row is done once no other is in its range.
    """
    sum_before = block.exclusive_sum(INT64, THREADS, _BINS_PER_THREAD, "warp_scans", **_plain(arch))
    key_bits = 8 * key.size
    all_bits = np.uint64(2**key_bits - 1)

    @cuda.jit
    def narrow_row(progress: Any, counts: Any, k: int) -> None:
        row = cuda.blockIdx.x
        if progress[row, IS_DONE]:
            return
        wanted = k - progress[row, BETTER]
        shift = np.uint64(_next_shift(progress[row], key_bits))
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
                progress[row, LOW] += np.int64(np.uint64(first_digit + i) << shift)
                progress[row, SETTLED] = np.int64(all_bits >> shift << shift)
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


def keep_best(keys: Keys, is_columnar: bool, arch: str | None) -> Any:
    """A block for each tile. With `is_columnar`, neighbouring blocks share their columns' sectors in the L2 cache."""
    load, tally_before = tile_wrappers(keys.item, TALLY, _add, (0, 0), arch)
    tile, count = load.tile_size, load.items_per_thread
    bits, ordinal, tally = keys.item.unsigned.numpy, ordinal_type(keys.item).numpy.type, TALLY.numpy
    ordinal_of = block.ordinal(keys.item, descending=keys.largest, policy=load.policy)
    length_of, _ = length_functions(keys.has_lengths, load.policy)
    fill, one = keys.fill, np.uint32(1)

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
        low, settled = ordinal(progress[row, LOW]), ordinal(progress[row, SETTLED])
        wanted_ties = keys.shape[-1] - progress[row, BETTER]
        items = cuda.local.array(count, bits)
        load(x[at][part * tile : length], items, fill, storage=storage)

        # These have a bit for each of the thread's items.
        kept = np.uint32(0)
        tied = np.uint32(0)
        for i in range(count):
            kept = np.uint32(kept | np.uint32(ordinal_of(items[i]) < low) << i)
            tied = np.uint32(tied | np.uint32(ordinal(ordinal_of(items[i]) & settled) == low) << i)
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


@cuda.jit(device=True)
def _next_shift(progress: Any, key_bits: int) -> Any:
    """The count of bits below a row's next digit."""
    return max(key_bits - cuda.popc(np.uint64(progress[SETTLED])) - _DIGIT_BITS, 0)
