"""The kernel that sorts short rows."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import length_reader
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import widened
from coopbench.primitives.dtypes import INT64, parse_dtype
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
    key = parse_dtype(dtype)
    is_indexed = writes_indices or moves_values
    options = {"value_dtype": np.int16 if is_indexed else None, "descending": descending, "striped": True}
    load = group.wrapper("load", key)
    sort = group.wrapper("sort", key, algorithm=policy.knobs["method"], **options)
    store = group.wrapper("store", key, algorithm="striped")
    store_indices = group.wrapper("store", np.int16, memory_dtype=INT64, algorithm="striped")
    has_lengths = padding is not None
    length_of = length_reader(has_lengths)
    fill = widened(key).numpy.type(padding or 0)
    count = group.items
    group_size = group.size
    item = key.numpy
    locate = group.locator(None)

    @cuda.jit
    def sort_row(x: Any, lengths: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        row, _, rank = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        items = cuda.local.array(count, item)
        origins = cuda.local.array(count, np.int16)
        length = load(x[row, : length_of(x, lengths, row)], items, fill)
        if is_indexed:
            for i in range(count):
                origin = np.int32(rank * count + i)
                origins[i] = -1 if has_lengths and origin >= length else origin
            sort(items, origins, valid=x.shape[1])
        else:
            sort(items, valid=x.shape[1])
        store(keys[row], items)
        if writes_indices:
            store_indices(indices[row], origins)
        for i in range(count if moves_values else 0):
            place = np.uint32(i * group_size + rank)
            if place < moved.shape[1]:
                moved[row, place] = values[row, np.uint16(origins[i])]

    return sort_row


def argsort_tiles(policy: Policy, dtype: Any) -> Any:
    return sort_tiles(policy, dtype, writes_indices=True)
