"""Top-k's kernels for columns. Neighbouring threads read neighbouring columns, and `x` has the keys' bits."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_checker, length_reader, padding_bits
from coopbench.ops.algorithms.slabs import Slab, slab_loader, slab_storer
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import INT32, ItemType
from coopbench.results.policy import Policy

from . import radix_select
from .kernels import row_selector

#: In the kernels that have a thread for each chunk of each column.
CHUNK_THREADS = 128
COUNTING_THREADS = 256
#: A thread loads this many of its column's items at once.
RUN = 16


def result_bytes(key: ItemType, most_k: int) -> int:
    """A column's best keys, and then their indices, take its place in the slab."""
    return most_k * (key.size + INT32.size)


def select_in_slabs(
    policy: Policy, slab: Slab, key: ItemType, most_k: int, largest: bool, is_sorted: bool, padding: float | None
) -> Any:
    """`select_best` for short columns, which the block takes in turn. Its scratch comes before the slab."""
    topk = row_selector(policy, key, most_k, largest=largest, is_sorted=is_sorted)
    load_keys = slab_loader(slab, key.unsigned)
    store_keys = slab_storer(slab, key.unsigned)
    store_indices = slab_storer(slab, INT32)
    has_lengths = padding is not None
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, topk.policy)
    missing_key = padding_bits(key, padding or 0)
    item = key.numpy
    bits = key.unsigned.numpy
    threads = slab.threads
    columns = slab.columns
    start = slab.start
    key_pitch = slab.pitch // key.size
    index_pitch = slab.pitch // INT32.size
    indices_start = start + most_k * key.size

    @cuda.jit
    def select_in_slab(x: Any, lengths: Any, keys: Any, indices: Any) -> None:
        memory = cuda.shared.array(0, np.uint64).view(np.uint8)
        staged_bits = memory[start:].view(bits)
        staged_keys = memory[start:].view(item)
        staged_indices = memory[indices_start:].view(np.int32)
        first_row = np.int64(cuda.blockIdx.x) * columns
        k = keys.shape[-1]
        load_keys(x, first_row, staged_bits)

        for column in range(min(columns, rows_in(x) - first_row)):
            length = length_of(x, lengths, row_index(x, first_row + column))
            own_keys = staged_keys[column * key_pitch :]
            own_indices = staged_indices[column * index_pitch :]
            # The top-k has read all of the column before it writes any result.
            count = topk(own_keys[:length], own_keys[:k], own_indices[:k], storage=memory[:start])
            if has_lengths:
                for place in range(count + cuda.threadIdx.x, k, threads):
                    staged_bits[column * key_pitch + place] = missing_key
                    own_indices[place] = -1
            cuda.syncthreads()

        store_keys(keys, first_row, staged_bits)
        store_indices(indices, first_row, staged_indices)
        if cuda.threadIdx.x < min(columns, rows_in(x) - first_row):
            check_length(x, lengths, row_index(x, first_row + cuda.threadIdx.x))

    return select_in_slab


def run_loader(key: ItemType, threads: int, arch: str | None) -> Any:
    """A load of `RUN` keys' bits that each thread makes on its own."""
    plain: dict[str, Any] = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    return warp.load(key.unsigned, threads, RUN, "direct", threads_per_warp=1, **plain)


@cuda.jit(device=True)
def locate_chunk(x: Any) -> tuple[Any, Any]:
    """This thread's row of `x`, and its chunk of that row, which may lie past the end."""
    number = np.int64(cuda.blockIdx.x) * CHUNK_THREADS + cuda.threadIdx.x
    chunk = np.int64(np.uint64(number) // np.uint64(rows_in(x)))
    return number - chunk * rows_in(x), chunk


def rate_column_chunks(
    key: ItemType, chunk_items: int, largest: bool, has_lengths: bool, padding: float, arch: str | None
) -> Any:
    """`chunks.rate_chunks` with a thread for each chunk."""
    load = run_loader(key, CHUNK_THREADS, arch)
    bits = key.unsigned.numpy
    ordinal_of = block.ordinal(key, descending=largest, policy=load.policy)
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, load.policy)
    fill = padding_bits(key, padding)

    @cuda.jit
    def rate_chunk(x: Any, lengths: Any, ratings: Any) -> None:
        row, chunk = locate_chunk(x)
        if chunk >= ratings.shape[-1]:
            return
        at = row_index(x, row)
        own = x[at][chunk * chunk_items : length_of(x, lengths, at)]
        items = cuda.local.array(RUN, bits)
        best = ordinal_of(fill)
        for start in range(0, min(chunk_items, own.size), RUN):
            load(own[start:], items, fill)
            for i in range(RUN):
                best = min(best, ordinal_of(items[i]))
        ratings[at][chunk] = best
        if chunk == 0:
            check_length(x, lengths, at)

    return rate_chunk


def count_column_digits(
    key: ItemType, columns: int, largest: bool, has_lengths: bool, padding: float, arch: str | None
) -> Any:
    """`radix_select.count_digits` for several `columns` to a block, with a histogram each in dynamic shared memory."""
    load = run_loader(key, COUNTING_THREADS, arch)
    bits = key.unsigned.numpy
    ordinal = radix_select.ordinal_type(key)
    ordinal_of = block.ordinal(key, descending=largest, policy=load.policy)
    range_of = radix_select.range_reader(key)
    next_shift = radix_select.shift_reader(key)
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, load.policy)
    fill = padding_bits(key, padding)
    lines = COUNTING_THREADS // columns
    tile = lines * RUN
    bins = radix_select.BINS
    is_done = radix_select.IS_DONE

    @cuda.jit
    def count_part(x: Any, lengths: Any, progress: Any, counts: Any, parts: int, is_backwards: int) -> None:
        histograms = cuda.shared.array(0, np.int32)
        slabs = np.uint32(cuda.gridDim.x) // np.uint32(parts)
        part = np.int64(np.uint32(cuda.blockIdx.x) // slabs)
        column = np.int64(np.uint32(cuda.threadIdx.x) % columns)
        line = np.int64(np.uint32(cuda.threadIdx.x) // columns)
        row = np.int64(np.uint32(cuda.blockIdx.x) % slabs) * columns + column
        has_work = row < rows_in(x) and not progress[row, is_done]
        if not cuda.syncthreads_or(np.int32(has_work)):
            return
        for digit in range(line, bins, lines):
            histograms[np.uint32(digit * columns + column)] = 0
        cuda.syncthreads()

        if has_work:
            at = row_index(x, row)
            own = x[at][: length_of(x, lengths, at)]
            low, span = range_of(progress[row])
            shift = ordinal(next_shift(progress[row]))
            items = cuda.local.array(RUN, bits)
            last_start = (x.shape[-1] - 1) // tile * tile
            start = part * tile
            while start < x.shape[-1]:
                load(own[(last_start - start if is_backwards else start) + line :: lines], items, fill)
                for i in range(RUN):
                    offset = ordinal(ordinal_of(items[i]) ^ low)
                    if offset <= span:
                        cuda.atomic.add(histograms, np.uint32(np.int64(offset >> shift) * columns + column), 1)
                start += parts * tile
        cuda.syncthreads()

        for digit in range(line, bins, lines):
            count = histograms[np.uint32(digit * columns + column)]
            if count:
                cuda.atomic.add(counts, (row, digit), count)
        if has_work and line == 0:
            check_length(x, lengths, row_index(x, row))

    return count_part
