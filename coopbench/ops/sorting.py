"""`cb.ops.sort`. Keys travel with narrow indices, by which anything else is fetched at the end."""

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import BOOL, INT64, UINT8, ItemType, parse_dtype
from coopbench.primitives.knobs import ITEMS, parse_flag
from coopbench.results.policy import Policy

from . import rows
from .calling import call
from .distributing import plan_passes
from .ordering import Sorted
from .packing import can_pack, packed_sorter
from .plans import Plan
from .rows import Group, widened
from .views import View


def sort(
    x: Any,
    *,
    values: Any = None,
    descending: bool = False,
    return_indices: bool = False,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Sort each row along the last axis, stably. NaN counts as the largest key, and the two zeros as equal.

    Returns:
        The sorted keys; then ``values``, which has their shape, in their order; then their int64 indices.
        With more than one result it is a tuple, and so is ``out``.
    """
    options = parse_flag("descending", descending), parse_flag("return_indices", return_indices)
    if values is None:
        return call(_plan_keys, options, (x,), out, stream)
    return call(_plan, options, (x, values), out, stream)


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
    group, key, is_indexed = Group(policy), parse_dtype(dtype), writes_indices or moves_values
    is_radix = policy.knobs["method"] == "radix" and not group.lanes
    if policy.knobs["packed"] and can_pack(group, key, policy.arch):
        index: rows.DType = np.dtype(np.uint32)
        sorter = packed_sorter(
            group, key, policy.knobs.get("radix_bits", 4) if is_radix else None, descending=descending
        )
    else:
        index = np.dtype(np.int32 if key.size >= 4 else np.uint16)
        sorter = _plain_sorter(group, key, index if is_indexed else None, is_radix=is_radix, descending=descending)
    store = group.wrapper("store", key, algorithm="striped")
    count, stride, item, locate = group.items, group.size, key.numpy, group.locator(size if is_split else None)

    @cuda.jit
    def sort_part(x: Any, keys: Any, indices: Any, values: Any, moved: Any, kept: int) -> None:
        row, part, rank = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        items, origins = cuda.local.array(count, item), cuda.local.array(count, index)
        start, end = part * size, part * kept
        written = min(sorter(x[row, start : start + size], items, origins, rank), kept)
        store(keys[row, end : end + written], items)
        for i in range(count if is_indexed else 0):
            at = i * stride + rank
            if at < written:
                if writes_indices:
                    indices[row, np.uint64(end + at)] = start + np.int64(origins[i])
                if moves_values:
                    moved[row, np.uint64(end + at)] = values[row, np.uint64(start + np.int64(origins[i]))]

    return sort_part


def _plain_sorter(group: Group, key: ItemType, index: Any, *, is_radix: bool, descending: bool) -> Any:
    """A device function that loads a tile, leaves it sorted and striped, and gives its count of items."""
    load, count, is_indexed = group.wrapper("load", key), group.items, index is not None
    options = {"value_dtype": index, "descending": descending, "striped": True}
    arrange = group.wrapper("radix_sort" if is_radix else "merge_sort", key, **options)
    # A radix sort orders NaNs by their bits, and would put a negative one first.
    mends_nans, real = is_radix and key.kind == "f", widened(key).numpy.type

    @cuda.jit(device=True)
    def sort_plainly(tile: Any, items: Any, origins: Any, rank: int) -> Any:
        valid = load(tile, items)
        if mends_nans:
            for i in range(count):
                if math.isnan(real(items[i])):
                    items[i] = real(math.nan)
        if is_indexed:
            for i in range(count):
                origins[i] = rank * count + i
            arrange(items, origins, valid=valid)
        else:
            arrange(items, valid=valid)
        return valid

    return sort_plainly


def argsort_tiles(policy: Policy, dtype: Any, size: int) -> Any:
    return sort_tiles(policy, dtype, size, writes_indices=True)


def plan_tiles(plan: Plan, x: View, to: Sorted, size: int, kept: int, *, descending: bool) -> None:
    """Sort each part of `size` items, and keep its first `kept`."""
    count, parts = x.shape[0], -(-x.shape[1] // size)
    group = Group(plan.policy(INDEXED_WORKLOAD if to.indices or to.moved else WORKLOAD, x.item, size))
    group = group.coalescing(plan, x)
    kernel = group.kernel(sort_tiles, dtype=x.item, size=size, is_split=parts > 1, descending=descending, **to.options)
    plan.launch(kernel, group.blocks(count, parts), x, *to.arguments, kept)


def plan_rows(plan: Plan, x: View, to: Sorted, *, descending: bool) -> None:
    width, most = x.shape[1], rows.longest(x.item.size)
    if width <= most:
        plan_tiles(plan, x, to, rows.size_for(width, most), width, descending=descending)
    else:
        plan_passes(plan, x, to, descending=descending)


def as_keys(view: View, operation: str) -> View:
    if not view.shape or not (view.item.is_real or view.item == BOOL):
        raise ValueError(f"{operation} needs integers or floats, with an axis; got {view.item} of shape {view.shape}.")
    return view.seen_as(UINT8) if view.item == BOOL else view


def _plan_keys(plan: Plan, x: View, descending: bool, return_indices: bool) -> None:
    _plan(plan, x, None, descending, return_indices)


def _plan(plan: Plan, x: View, values: View | None, descending: bool, return_indices: bool) -> None:
    keys, last = as_keys(x, "sort"), len(x.shape) - 1
    if values and values.shape != x.shape:
        raise ValueError(f"values has shape {values.shape}, and the keys have {x.shape}. They must be the same.")
    # A long row of bytes takes one pass, which would overwrite keys that it has yet to read.
    in_place = x.item.size > 1 or x.shape[-1] <= rows.longest(1)
    sorted_keys = as_keys(plan.output(x.shape, x.item, last, in_place=in_place), "sort")
    moved = values and _as_words(plan.output(x.shape, values.item, last))
    indices = plan.output(x.shape, INT64, last) if return_indices else None
    if x.size:
        to = Sorted(sorted_keys, indices, values and _as_words(plan.matrix(values, last)), moved)
        plan_rows(plan, plan.matrix(keys, last), to, descending=descending)


def _as_words(view: View) -> View:
    """Values are only moved, so those of one width share a kernel."""
    return view.seen_as(view.item.unsigned) if view.item.is_real else view


def inputs(rng: Any, dtype: rows.DType, size: int, items: int, kept: int | None = None) -> dict[str, Any]:
    x = rows.random_rows(rng, dtype, size, items, small=False)
    shape, spare = (len(x), min(kept or size, size)), np.zeros((1, 1), np.int64)
    results = {"keys": np.empty(shape, dtype), "indices": np.empty(shape, np.int64)}
    return {"x": x, **results, "values": spare, "moved": spare, "kept": shape[1]}


def _key_inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    return inputs(rng, dtype, size, items) | {"indices": np.zeros((1, 1), np.int64)}


def reference(x: Any) -> dict[str, Any]:
    return rows.for_each_row(x, lambda x: {"keys": np.sort(rows.widened_array(x)).astype(x.dtype, copy=False)})


def indexed_reference(x: Any) -> dict[str, Any]:
    return rows.for_each_row(x, lambda x: picked(x, np.argsort(rows.widened_array(x), kind="stable")))


def picked(x: Any, order: Any) -> dict[str, Any]:
    return {"keys": np.take_along_axis(x, order, 1), "indices": order}


def _guess(dtype: ItemType, size: int, *, indexed: bool = False) -> dict[str, Any]:
    if size > 512:
        return rows.first_guess(size, 32, method="radix", radix_bits=5, packed=indexed or dtype.size > 4)
    lanes = min(1 << (size // 9).bit_length(), 32)
    # An odd count keeps the threads' runs of items in different banks.
    shape = {"lanes": lanes, "threads_per_block": 128, "items_per_thread": -(-size // lanes) | (size > 32)}
    return rows.first_guess(size, method="merge", packed=indexed and dtype.size <= 2, **shape)


def _is_a_sort(method: str, lanes: int, packed: bool, dtype: rows.DType) -> bool:
    """Warps only merge, and a merge needs whole keys."""
    return not lanes if method == "radix" else not packed or dtype.itemsize <= 2


# A merge of these counts has few bank conflicts, and wastes little on rows that are a power of two.
_ODD_COUNTS = (25, 29, 33, 41)
_DECLARATION: dict[str, Any] = {
    "knobs": {"lanes": rows.LANES, "method": ["radix", "merge"], "packed": [False, True]},
    "pin": {
        "items_per_thread": (*ITEMS.searched, *_ODD_COUNTS),
        "load_modifier": ["default", "cs"],
        "store_modifier": ["default", "cs"],
    },
    "rtol": 0,
}
WORKLOAD = rows.workload(
    "sort",
    sort_tiles,
    _guess,
    inputs=_key_inputs,
    reference=reference,
    # Keys that are words already would only gain an index.
    constraints=[rows.fits, _is_a_sort, lambda packed, dtype: not packed or dtype.itemsize != 4],
    **_DECLARATION,
)
INDEXED_WORKLOAD = rows.workload(
    "argsort",
    argsort_tiles,
    functools.partial(_guess, indexed=True),
    inputs=inputs,
    reference=indexed_reference,
    constraints=[rows.fits, _is_a_sort],
    **_DECLARATION,
)
