"""The kernel that sorts short rows."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import widened
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy

from .packed import can_pack, packed_sorter


def sort_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    is_split: bool = False,
    descending: bool = False,
    writes_indices: bool = False,
    moves_values: bool = False,
) -> Any:
    """Sorts each row, or each part of `size` items, and writes the first `kept` of them."""
    group = RowGroup(policy)
    key = parse_dtype(dtype)
    is_indexed = writes_indices or moves_values
    is_radix = policy.knobs["method"] == "radix" and not group.lanes
    index: np.dtype[Any]
    if policy.knobs["packed"] and can_pack(group, key, policy.arch):
        index = np.dtype(np.uint32)
        radix_bits = policy.knobs.get("radix_bits", 4) if is_radix else None
        load_and_sort = packed_sorter(group, key, radix_bits, descending=descending)
    else:
        index = np.dtype(np.int32 if key.size >= 4 else np.uint16)
        load_and_sort = _plain_sorter(group, key, index if is_indexed else None, is_radix, descending)
    store = group.wrapper("store", key, algorithm="striped")
    count = group.items
    group_size = group.size
    item = key.numpy
    locate = group.locator(size if is_split else None)

    @cuda.jit
    def sort_part(x: Any, keys: Any, indices: Any, values: Any, moved: Any, kept: int) -> None:
        row, part, rank = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        items = cuda.local.array(count, item)
        origins = cuda.local.array(count, index)
        read_start = part * size
        write_start = part * kept
        valid = load_and_sort(x[row, read_start : read_start + size], items, origins, rank)
        written = min(valid, kept)
        store(keys[row, write_start : write_start + written], items)
        for i in range(count if is_indexed else 0):
            place = i * group_size + rank
            if place < written:
                if writes_indices:
                    indices[row, np.uint64(write_start + place)] = read_start + np.int64(origins[i])
                if moves_values:
                    origin = np.uint64(read_start + np.int64(origins[i]))
                    moved[row, np.uint64(write_start + place)] = values[row, origin]

    return sort_part


def argsort_tiles(policy: Policy, dtype: Any, size: int) -> Any:
    return sort_tiles(policy, dtype, size, writes_indices=True)


def _plain_sorter(group: RowGroup, key: ItemType, index: Any, is_radix: bool, descending: bool) -> Any:
    """A device function that loads a tile, leaves it sorted and striped, and gives its count of items."""
    load = group.wrapper("load", key)
    factory = "radix_sort" if is_radix else "merge_sort"
    sort = group.wrapper(factory, key, value_dtype=index, descending=descending, striped=True)
    count = group.items
    is_indexed = index is not None
    # A radix sort orders NaNs by their bits, and would put a negative one first.
    replaces_nans = is_radix and key.kind == "f"
    real = widened(key).numpy.type

    @cuda.jit(device=True)
    def load_and_sort(tile: Any, items: Any, origins: Any, rank: int) -> Any:
        valid = load(tile, items)
        if replaces_nans:
            for i in range(count):
                if math.isnan(real(items[i])):
                    items[i] = real(math.nan)
        if is_indexed:
            for i in range(count):
                origins[i] = rank * count + i
            sort(items, origins, valid=valid)
        else:
            sort(items, valid=valid)
        return valid

    return load_and_sort
