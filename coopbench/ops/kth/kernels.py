"""The kernels that find the item at a place of the stable order. `x` and `keys` have the keys' bits."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.topk import radix_select
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.results.policy import Policy

# A thread counts in several sums, so that each addition need not wait for the one before.
_COUNTERS = 4


def bisect_rows(policy: Policy, dtype: Any) -> Any:
    """A group holds a row in registers."""
    group = RowGroup(policy)
    key = parse_dtype(dtype)
    bits = key.unsigned.numpy
    load = group.wrapper("load", bits)
    bisect_tile = tile_bisector(group, key)
    locate = group.locator(None)
    count = group.items

    @cuda.jit
    def find_in_row(x: Any, keys: Any, indices: Any, k: int) -> None:
        row, _, rank = locate(x.shape[-1])
        if row >= rows_in(x):
            return
        at = row_index(x, row)
        items = cuda.local.array(count, bits)
        width = load(x[at], items)
        bisect_tile(items, width, rank, k, x, at, keys, indices)

    return find_in_row


def tile_bisector(group: RowGroup, key: ItemType) -> Any:
    """A device function that writes the results for the row `at` of `x`, whose keys are the first `width` of `items`.

    Each step halves the range, and counts the keys up to its middle.
    """
    ordinal = radix_select.ordinal_type(key)
    least = group.wrapper("reduce", ordinal, op="min")
    greatest = group.wrapper("reduce", ordinal, op="max")
    add = group.with_knobs({ITEMS.name: _COUNTERS}).wrapper("sum", INT32)
    sum_before = group.wrapper("exclusive_sum", INT32)
    ordinal_of = block.ordinal(key, policy=least.policy)
    count = group.items
    last_ordinal = ordinal(np.iinfo(ordinal).max)
    one = ordinal(1)

    @cuda.jit(device=True, forceinline=True)
    def bisect_tile(items: Any, width: int, rank: int, k: int, x: Any, at: Any, keys: Any, indices: Any) -> None:
        ordinals = cuda.local.array(count, ordinal)
        first = np.int32(rank * count)
        for i in range(count):
            ordinals[i] = ordinal_of(items[i]) if i < np.int32(width - first) else last_ordinal

        low = least(ordinals)
        high = greatest(ordinals, valid=width)
        # The range has the places from `start` to `end`.
        start = np.int32(0)
        end = np.int32(width)
        counters = cuda.local.array(_COUNTERS, np.int32)
        while low < high and end - start > 1:
            middle = ordinal(low + (ordinal(high - low) >> one))
            for i in range(_COUNTERS):
                counters[i] = 0
            for i in range(count):
                if ordinals[i] <= middle:
                    counters[i % _COUNTERS] += 1
            up_to_middle = add(counters)
            if up_to_middle > k:
                high = middle
                end = up_to_middle
            else:
                low = ordinal(middle + one)
                start = up_to_middle

        within = np.uint64(0)
        for i in range(count):
            within |= np.uint64(low <= ordinals[i] <= high) << np.uint64(i)
        wanted = k - start - sum_before(cuda.popc(within))
        if 0 <= wanted < cuda.popc(within):
            column = first + set_bit(within, wanted)
            keys[at][0] = x[at][column]
            indices[at][0] = column

    return bisect_tile


def find_in_range(key: ItemType, arch: str | None) -> Any:
    """For long rows whose range the radix passes have narrowed down. There is a block for each tile."""
    load, count_before = radix_select.tile_wrappers(key, INT64, "+", 0, arch)
    tile = load.tile_size
    count = load.items_per_thread
    bits = key.unsigned.numpy
    ordinal = radix_select.ordinal_type(key)
    ordinal_of = block.ordinal(key, policy=load.policy)
    range_of = radix_select.range_reader(key)

    @cuda.jit
    def find_in_tile(x: Any, progress: Any, state: Any, keys: Any, indices: Any, k: int, parts: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        part = np.int64(cuda.blockIdx.x) - row * parts
        at = row_index(x, row)
        low, span = range_of(progress[row])
        items = cuda.local.array(count, bits)
        # Padding may be in the range, but it comes after the wanted item.
        load(x[at][part * tile :], items)
        within = np.uint32(0)
        for i in range(count):
            within = np.uint32(within | np.uint32(ordinal(ordinal_of(items[i]) ^ low) <= span) << i)
        before = cuda.local.array(1, np.int64)
        before[0] = cuda.popc(within)
        count_before(before, before, state[row], part)
        wanted = k - progress[row, radix_select.BETTER] - before[0]
        if 0 <= wanted < cuda.popc(within):
            column = part * tile + cuda.threadIdx.x * count + set_bit(np.uint64(within), wanted)
            keys[at][0] = x[at][column]
            indices[at][0] = column

    return find_in_tile


@cuda.jit(device=True)
def set_bit(mask: Any, number: int) -> Any:
    """The position of a mask's set bit of that number, from 0."""
    for _ in range(number):
        mask &= mask - np.uint64(1)
    # The simulator's `ffs` takes only 32 bits.
    return np.int64(cuda.popc(mask ^ mask - np.uint64(1))) - 1
