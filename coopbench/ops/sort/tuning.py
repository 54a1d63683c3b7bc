"""The workloads that tune the sorts of short rows and one pass of a long row, and their references."""

import functools
import math
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.common.keys import ordered_zero
from coopbench.ops.common.row_sizes import LONG, widest_short_row
from coopbench.ops.common.row_tuning import LANES, WholeCall, first_guess, fits, row_workload
from coopbench.ops.common.samples import Array, DType, for_each_row, random_rows, widened_array
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.knobs import ITEMS
from coopbench.primitives.targets import round_up

from .kernels import argsort_tiles, sort_tiles
from .radix_passes import DIGITS, WARP, move_keys

# For the parameters that a kernel does not touch.
_UNUSED = np.zeros((1, 1), np.int64)
# A merge of these counts has few bank conflicts, and wastes little on rows that are a power of two.
_ODD_COUNTS = (25, 29, 33, 41)


def reference(x: Array) -> dict[str, Array]:
    return for_each_row(x, lambda rows: {"keys": np.sort(widened_array(rows)).astype(rows.dtype, copy=False)})


def indexed_reference(x: Array) -> dict[str, Array]:
    return for_each_row(x, lambda rows: taken_in_order(rows, np.argsort(widened_array(rows), kind="stable")))


def taken_in_order(x: Array, indices: Array) -> dict[str, Array]:
    return {"keys": np.take_along_axis(x, indices, 1), "indices": indices}


def indexed_inputs(rng: Generator, dtype: DType, size: int, items: int, kept: int | None = None) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, items, has_exact_sums=False)
    shape = len(x), min(kept or size, size)
    results = {"keys": np.empty(shape, dtype), "indices": np.empty(shape, np.int64)}
    return {"x": x, **results, "values": _UNUSED, "moved": _UNUSED, "kept": shape[1]}


def _key_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    return indexed_inputs(rng, dtype, size, items) | {"indices": _UNUSED}


def _guess(dtype: ItemType, size: int, *, is_indexed: bool) -> dict[str, Any]:
    if size > 512:
        return first_guess(size, 32, method="radix", radix_bits=5, packed=is_indexed or dtype.size > 4)
    lanes = min(1 << (size // 9).bit_length(), 32)
    items = math.ceil(size / lanes)
    if size > 32:
        # An odd count keeps the threads' runs of items in different banks.
        items |= 1
    shape = {"lanes": lanes, "threads_per_block": 128, "items_per_thread": items}
    return first_guess(size, method="merge", packed=is_indexed and dtype.size <= 2, **shape)


def _method_suits(method: str, lanes: int, packed: bool, dtype: DType) -> bool:
    """Warps only merge, and a merge needs whole keys."""
    return not lanes if method == "radix" else not packed or dtype.itemsize <= 2


def _packing_gains(packed: bool, dtype: DType) -> bool:
    """Keys alone that are words already would only gain an index."""
    return not packed or dtype.itemsize != 4


def _pass_tile(key_bytes: int) -> int:
    """A little over a power of two: rows of such widths waste little, and CUB's exchange needs no padding."""
    return round_up(widest_short_row(key_bytes) * 33 // 32, 2 * WARP)


def _pass_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """One pass, by the lowest byte. Any bits will do for keys whose sign is clear and that are not NaN."""
    bits = parse_dtype(dtype).unsigned.numpy
    tile = _pass_tile(dtype.itemsize)
    x = rng.integers(0, 1 << max(8 * bits.itemsize - 2, 7), (1, min(size, items)), bits)
    digits = _lowest_digits(x, dtype)
    by_tile = [np.bincount(digits[start : start + tile], minlength=DIGITS) for start in range(0, x.size, tile)]
    counts = np.array(by_tile).T.ravel()
    starts = (counts.cumsum() - counts).astype(np.int32)[None]
    unused = {"origins": starts[:, :1], "indices": _UNUSED, "values": _UNUSED, "moved": _UNUSED}
    return {"x": x, "starts": starts, "keys": np.empty_like(x), "shift": 0, **unused}


def _pass_reference(x: Array, dtype: DType) -> dict[str, Array]:
    return {"keys": x[:, np.argsort(_lowest_digits(x, dtype), kind="stable")]}


def _lowest_digits(x: Array, dtype: DType) -> Array:
    digits: Array = x[0].astype(np.uint8) + np.uint8(ordered_zero(parse_dtype(dtype)) % DIGITS)
    return digits


def _pass_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    knobs = {"threads_per_block": 384, "min_blocks_per_sm": 2, "rank_algorithm": "match_early_counts_any"}
    return first_guess(size, max(_pass_tile(dtype.size) // 384, 1), **knobs)


_SORT_OF_KEYS = WholeCall("sort", lambda sort, x, out: sort(x, out=out), reference)
_SHORT_ROWS: dict[str, Any] = {
    "knobs": {"lanes": LANES, "method": ["radix", "merge"], "packed": [False, True]},
    "pin": {
        "items_per_thread": (*ITEMS.searched, *_ODD_COUNTS),
        "load_modifier": ["default", "cs"],
        "store_modifier": ["default", "cs"],
    },
    "rtol": 0,
}

WORKLOAD = row_workload(
    "sort",
    sort_tiles,
    guess=functools.partial(_guess, is_indexed=False),
    inputs=_key_inputs,
    reference=reference,
    whole_call=_SORT_OF_KEYS,
    constraints=[fits, _method_suits, _packing_gains],
    **_SHORT_ROWS,
)
INDEXED_WORKLOAD = row_workload(
    "argsort",
    argsort_tiles,
    guess=functools.partial(_guess, is_indexed=True),
    inputs=indexed_inputs,
    reference=indexed_reference,
    whole_call=WholeCall("argsort", lambda sort, x, out: sort(x, return_indices=True, out=out), indexed_reference),
    constraints=[fits, _method_suits],
    **_SHORT_ROWS,
)
LONG_WORKLOAD = row_workload(
    "long_sort",
    move_keys,
    guess=_pass_guess,
    sizes=[LONG],
    inputs=_pass_inputs,
    reference=_pass_reference,
    whole_call=_SORT_OF_KEYS,
    knobs={},
    constraints=lambda tile_size, dtype: tile_size == _pass_tile(dtype.itemsize),
    pin={
        "threads_per_block": (128, 192, 256, 384),
        "items_per_thread": (1, 11, 22, 33),
        "min_blocks_per_sm": (0, 2, 3, 4),
        "load_modifier": "default",
        "rank_algorithm": ("match", "match_early_counts_any", "match_early_counts_atomic_or"),
        "inner_scan": "warp_scans",
        "bank_size": "four_byte",
        "parts": (1, 2),
    },
)
