"""The workloads that tune the sorts of short rows and the whole sort of a long row, and their references."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.algorithms.row_groups import group_knobs, group_wrapper
from coopbench.ops.core.row_sizes import LONG, threads_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.ops.workloads.restrictions import for_loads, transposes
from coopbench.ops.workloads.rows import LANES, DeclaredWorkload, fits, long_size, row_workload, size_within
from coopbench.ops.workloads.samples import (
    FEW_ITEMS,
    Array,
    DType,
    RowTask,
    has_patterns_in_few_rows,
    on_few_items,
    random_rows,
    widened_array,
)
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.key_patterns import mix_in_patterns_by_stretch

from .digit_counts import DIGIT_BITS, sweeps_of
from .kernels import ORIGIN
from .onesweep import move_keys

# A few rows are rounded up to these sizes. The narrower they are, the more of a call's time is its launch.
_FEW_ROWS_SIZES = 8, 32, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192
# No tile of a long row has fewer keys for each of its look-back words.
_KEYS_PER_WORD = 2
_THREADS_FOR_WARPS = 64
_SPREAD_LANES = 8
#: Up to this many rows leave a GPU idle even with `_SPREAD_LANES` each.
MOST_TINY_ROWS = 4096


def few_rows_size(width: Size) -> int:
    return next(size for size in _FEW_ROWS_SIZES if width <= size)


def taken_in_order(x: Array, indices: Array) -> dict[str, Array]:
    return {"keys": np.take_along_axis(x, indices, 1), "indices": indices}


def _sorted(rows: Array, return_indices: bool = False) -> dict[str, Array]:
    if return_indices:
        return taken_in_order(rows, np.argsort(widened_array(rows), kind="stable"))
    return {"keys": np.sort(widened_array(rows)).astype(rows.dtype, copy=False)}


_SORT = RowTask("sort", _sorted, has_patterns=True)
_ARGSORT = RowTask("argsort", _sorted, lambda size: {"return_indices": True}, has_patterns=True)


def _sort_wrappers(policy: Policy, dtype: DType, value_dtype: Any = None) -> None:
    """Those that the tile kernel is lowered onto."""
    group_wrapper("load", dtype, policy)
    group_wrapper("sort", dtype, policy, algorithm=policy.knobs["method"], value_dtype=value_dtype, striped=True)
    group_wrapper("store", dtype, policy, algorithm="striped")


def _network_of(size: int, most_items: int) -> dict[str, Any]:
    shape = group_knobs(size, threads_for(size, most_items), _THREADS_FOR_WARPS)
    return {**shape, **transposes(), "method": "network", "multiply_add": True}


def _small_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, min(items, FEW_ITEMS), has_patterns=has_patterns_in_few_rows(items))
    return _ARGSORT.with_outputs(x, size)


def _small_size(dtype: ItemType, width: int) -> int | None:
    """The size that a study's own call looks up."""
    size = size_within(width, widest_short_row(dtype.size))
    return few_rows_size(size) if size and FEW_ITEMS // size <= FEW_ROWS else size


def _small_rescaled(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """A call takes as long as one thread does, so each keeps about its count of items, and the group changes."""
    items = knobs[ITEMS.name]
    # A radix sort takes any count of whole warps.
    threads = max(round_up(math.ceil(size / items), 32), 64) if knobs["method"] == "radix" else threads_for(size, items)
    return {**knobs, **group_knobs(size, min(threads, max(THREADS.searched)), _THREADS_FOR_WARPS), MIN_BLOCKS.name: 0}


def _for_tiny_rows(knobs: Knobs, rows: Sequence[View]) -> Knobs:
    """Each exchange among lanes takes a step for every row in their warp, so a warp should have few rows."""
    lanes = knobs["lanes"]
    if 1 < lanes < _SPREAD_LANES and row_count(rows[0]) <= MOST_TINY_ROWS:
        return {"lanes": _SPREAD_LANES, ITEMS.name: math.ceil(knobs[ITEMS.name] * lanes / _SPREAD_LANES)}
    return {}


_short_rows = partial(
    row_workload,
    kind=DeclaredWorkload,
    knobs={"lanes": LANES, "method": ["radix", "merge", "network"]},
    pin={
        # A merge of the odd counts has few bank conflicts, and wastes little on rows that are a power of two.
        ITEMS.name: (*ITEMS.searched, 25, 29, 33, 41, 56),
        "load_modifier": ["default", "cs"],
        "store_modifier": ["default", "cs"],
    },
    # A warp's radix sort never beats its network.
    constraints=[fits, lambda method, lanes: method != "radix" or not lanes],
    restrictions=[for_loads],
    guess=lambda dtype, size: _network_of(size, 32 if size > 512 and dtype.size <= 4 else 16),
    rtol=0,
)
_indexed_rows = partial(
    _short_rows,
    make=lambda policy, dtype: _sort_wrappers(policy, dtype, ORIGIN),
    task=_ARGSORT,
    stands_for=("ops.argsort", "ops.small_sort"),
)
WORKLOAD = _short_rows(
    "sort", lambda policy, dtype: _sort_wrappers(policy, dtype), _SORT, stands_for=["ops.small_sort"]
)
INDEXED_WORKLOAD = _indexed_rows("argsort")
SMALL_WORKLOAD = _indexed_rows(
    "small_sort",
    # With few rows, more threads finish one sooner.
    guess=lambda dtype, size: _network_of(size, 8 if size > 1024 else 4),
    dtypes=["float32"],
    sizes=(128, 1024, 8192),
    inputs=_small_inputs,
    size_of=_small_size,
    rescale=_small_rescaled,
    restrictions=[_for_tiny_rows, for_loads],
)


def _long_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, min(size, items), min(size, items))
    mix_in_patterns_by_stretch(x[0])
    return _SORT.with_outputs(x, size)


def _pass_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """A tile a little over a power of two wastes little on rows of such widths, and its exchange needs no padding."""
    shape = {THREADS.name: 256, ITEMS.name: 17 if dtype.size == 8 else 33, MIN_BLOCKS.name: 3}
    return {**shape, "rank_algorithm": "match_early_counts_atomic_or", "window": 2}


def _for_passes(knobs: Knobs, is_indexed: bool, needs_bytes: bool) -> Knobs:
    """The knobs are tuned on keys alone. Indices need half as many registers again, and cannot be stored aligned."""
    changes: dict[str, Any] = {"digit_bits": DIGIT_BITS, "key_store": "direct"} if needs_bytes else {}
    if is_indexed:
        changes |= {MIN_BLOCKS.name: knobs[MIN_BLOCKS.name] * 2 // 3, "key_store": "direct"}
    return {name: value for name, value in changes.items() if name in knobs}


def _pass_suits(tile_size: int, dtype: DType, digit_bits: int = DIGIT_BITS, key_store: str = "direct") -> bool:
    """Keys that are stored aligned cannot share their memory with the ranking."""
    key, most_bytes = parse_dtype(dtype), 28_000 if key_store == "aligned" else 45_000
    if tile_size < _KEYS_PER_WORD << digit_bits or tile_size * key.size > most_bytes:
        return False
    if digit_bits == DIGIT_BITS:
        return key_store == "direct" or key.size >= 4
    # A digit of another width than a byte must save a pass over the next narrower one.
    return key.size >= 4 and sweeps_of(key, digit_bits) < sweeps_of(key, digit_bits - 1)


_long_rows = partial(
    row_workload,
    make=lambda policy, dtype: move_keys(policy, dtype),
    task=_SORT,
    kind=DeclaredWorkload,
    sizes=[LONG],
    size_of=long_size,
    stands_for=("ops.long_sort", "ops.small_long_sort"),
    constraints=[_pass_suits],
    restrictions=[_for_passes],
    pin={
        THREADS.name: (128, 192, 256, 384, 512),
        ITEMS.name: (5, 9, 11, 17, 22, 27, 33),
        MIN_BLOCKS.name: (0, 2, 3, 4),
        "load_modifier": "default",
        "rank_algorithm": ("match", "match_early_counts_any", "match_early_counts_atomic_or"),
        "inner_scan": "warp_scans",
        "bank_size": "four_byte",
        "parts": (1, 2),
    },
    rtol=0,
)
# `counted_items` is for the launch that counts the digits: the keys that a thread of it takes at a time.
_PASS_KNOBS = {"window": (2, 1, 4, 8), "counted_items": (16, 4, 8)}
LONG_WORKLOAD = _long_rows(
    "long_sort",
    guess=_pass_guess,
    inputs=_long_inputs,
    knobs={**_PASS_KNOBS, "digit_bits": (DIGIT_BITS, 7, 10), "key_store": ("direct", "aligned")},
)
SMALL_LONG_WORKLOAD = _long_rows(
    "small_long_sort",
    guess=lambda dtype, size: {THREADS.name: 256, ITEMS.name: 9, "rank_algorithm": "match", "window": 8},
    dtypes=["float32"],
    inputs=on_few_items(_long_inputs),
    knobs={**_PASS_KNOBS, "counted_items": (4, 8, 16)},
)
