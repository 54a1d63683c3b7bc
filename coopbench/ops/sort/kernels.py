"""The kernel that sorts short rows."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_checker, length_reader
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives.items.dtypes import INT64, parse_dtype
from coopbench.results.policy import Policy


def sort_tiles(
    policy: Policy,
    dtype: Any,
    descending: bool = False,
    writes_indices: bool = False,
    moves_values: bool = False,
    padding: float | None = None,
) -> Any:
    """Sorts each row, and writes as many of its first items as `keys` has room for.

    With `padding`, only the first `lengths[row]` items count. The others get that key and the index -1.
    """
    group = RowGroup(policy)
    sort_tile = tile_sorter(group, dtype, descending, writes_indices, moves_values, padding)
    length_of = length_reader(padding is not None)
    check_length = length_checker(padding is not None, policy)
    locate = group.locator(None)

    @cuda.jit
    def sort_row(x: Any, lengths: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        row, _, rank = locate(x.shape[-1])
        if row >= rows_in(x):
            return
        at = row_index(x, row)
        sort_tile(x[at][: length_of(x, lengths, at)], at, 0, x.shape[-1], rank, keys, indices, values, moved)
        if rank == 0:
            check_length(x, lengths, at)

    return sort_row


def tile_sorter(
    group: RowGroup,
    dtype: Any,
    descending: bool,
    writes_indices: bool,
    moves_values: bool,
    padding: float | None = None,
) -> Any:
    """A device function that sorts `src`, padded to `end - begin` items, into that range of the results' row `at`."""
    key = parse_dtype(dtype)
    is_indexed = writes_indices or moves_values
    options = {"value_dtype": np.int16 if is_indexed else None, "descending": descending, "striped": True}
    load = group.wrapper("load", key)
    sort = group.wrapper("sort", key, algorithm=group.knobs["method"], **options)
    store = group.wrapper("store", key, algorithm="striped")
    store_indices = group.wrapper("store", np.int16, memory_dtype=INT64, algorithm="striped")
    has_lengths = padding is not None
    fill = widened(key).numpy.type(padding or 0)
    count = group.items
    group_size = group.size
    item = key.numpy

    @cuda.jit(device=True, forceinline=True)
    def sort_tile(
        src: Any, at: Any, begin: int, end: int, rank: int, keys: Any, indices: Any, values: Any, moved: Any
    ) -> None:
        items = cuda.local.array(count, item)
        origins = cuda.local.array(count, np.int16)
        length = load(src, items, fill)
        if is_indexed:
            for i in range(count):
                origin = np.int32(rank * count + i)
                origins[i] = -1 if has_lengths and origin >= length else origin
            sort(items, origins, valid=end - begin)
        else:
            sort(items, valid=end - begin)
        store(keys[at][begin:end], items)
        if writes_indices:
            store_indices(indices[at][begin:end], origins)
        if moves_values:
            own_values = values[at][begin:end]
            own_moved = moved[at][begin:end]
            for i in range(count):
                place = np.uint32(i * group_size + rank)
                if place < own_moved.size:
                    own_moved[place] = own_values[np.uint16(origins[i])]

    return sort_tile


def argsort_tiles(policy: Policy, dtype: Any) -> Any:
    return sort_tiles(policy, dtype, writes_indices=True)
