"""The workloads that tune the sorts of short rows and the whole sort of a long row, and their references."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import cuda
from numpy.random import Generator

from coopbench.ops.algorithms.row_groups import group_knobs, group_wrapper
from coopbench.ops.algorithms.tile_rows import widest_vector
from coopbench.ops.core.row_sizes import LONG, threads_for, widest_short_row
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.ops.workloads.restrictions import coalescing, suits_vectors
from coopbench.ops.workloads.rows import LANES, first_guess, fits, long_size, row_workload, size_within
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
from coopbench.primitives.tile.knobs import VECTOR
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.key_patterns import mix_in_patterns_by_stretch

from .digit_counts import DIGIT_BITS, sweeps_of
from .sweep_kernels import move_keys

# A merge of these counts has few bank conflicts, and wastes little on rows that are a power of two.
_ODD_COUNTS = (25, 29, 33, 41)
# No tile of a long row has fewer keys for each of its look-back words.
_KEYS_PER_WORD = 2
_WINDOWS = (2, 1, 4, 8)
_THREADS_FOR_WARPS = 64
# A few rows are rounded up to these sizes. The narrower they are, the more of a call's time is its launch.
_FEW_ROWS_SIZES = 8, 32, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192
# A thread loads this many consecutive items of a few rows as soon as its warp could transpose them.
_MOST_DIRECT_ITEMS = 8


def few_rows_size(width: Size) -> int:
    return next(size for size in _FEW_ROWS_SIZES if width <= size)


def _small_size(dtype: ItemType, width: int) -> int | None:
    """The size that a study's own call looks up."""
    size = size_within(width, widest_short_row(dtype.size))
    return few_rows_size(size) if size and FEW_ITEMS // size <= FEW_ROWS else size


def for_alignment(knobs: Knobs, rows: Sequence[View], is_ragged: bool = False, are_few: bool = False) -> Knobs:
    """A thread loads its items in vectors if the rows suit that, and otherwise its warp transposes them."""
    if are_few and knobs[ITEMS.name] <= _MOST_DIRECT_ITEMS:
        return {}
    is_direct = knobs.get("warp_load_algorithm" if knobs["lanes"] else "load_algorithm") in ("direct", "vectorize")
    if is_direct and not (is_ragged or are_few) and suits_vectors(knobs, rows):
        return {VECTOR.name: math.gcd(widest_vector(rows[0].item.size), knobs[ITEMS.name])}
    return coalescing(knobs, rows, is_ragged=True)


@cuda.jit
def never_launched() -> None:
    """For a workload that is timed as a whole call. Its function only builds wrappers, which declare the knobs."""


def _sort_wrappers(policy: Policy, dtype: DType, value_dtype: Any = None) -> Any:
    """Those that the tile kernel is lowered onto."""
    group_wrapper("load", dtype, policy)
    group_wrapper("sort", dtype, policy, algorithm=policy.knobs["method"], value_dtype=value_dtype, striped=True)
    group_wrapper("store", dtype, policy, algorithm="striped")
    return never_launched


def _argsort_wrappers(policy: Policy, dtype: DType) -> Any:
    return _sort_wrappers(policy, dtype, np.int16)


def _sorted(rows: Array, return_indices: bool = False) -> dict[str, Array]:
    if return_indices:
        return taken_in_order(rows, np.argsort(widened_array(rows), kind="stable"))
    return {"keys": np.sort(widened_array(rows)).astype(rows.dtype, copy=False)}


def taken_in_order(x: Array, indices: Array) -> dict[str, Array]:
    return {"keys": np.take_along_axis(x, indices, 1), "indices": indices}


def _small_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, min(items, FEW_ITEMS), has_patterns=has_patterns_in_few_rows(items))
    return _ARGSORT.with_outputs(x, size)


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    items = 32 if size > 512 and dtype.size <= 4 else 16
    return _network_of(size, items)


def _small_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """With few rows, more threads finish one sooner."""
    return _network_of(size, 8 if size > 1024 else 4)


def _small_rescaled(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """A call takes as long as one thread does, so each keeps about its count of items, and the group changes."""
    items = knobs[ITEMS.name]
    if knobs["method"] == "radix":
        # A radix sort takes any count of whole warps.
        group_size = max(round_up(math.ceil(size / items), 32), 64)
    else:
        group_size = threads_for(size, items)
    group_size = min(group_size, max(THREADS.searched))
    return {**knobs, **group_knobs(size, group_size, _THREADS_FOR_WARPS), MIN_BLOCKS.name: 0}


def _network_of(size: int, most_items: int) -> dict[str, Any]:
    shape = group_knobs(size, threads_for(size, most_items), _THREADS_FOR_WARPS)
    return first_guess(size, method="network", multiply_add=True, **shape)


def _pass_kernel(policy: Policy, dtype: DType) -> Any:
    return move_keys(policy, dtype)


def _long_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, min(size, items), min(size, items))
    mix_in_patterns_by_stretch(x[0])
    return _SORT.with_outputs(x, size)


def _pass_guess(dtype: ItemType, size: int, *, is_small: bool = False) -> dict[str, Any]:
    """A tile a little over a power of two wastes little on rows of such widths, and its exchange needs no padding."""
    if is_small:
        return {THREADS.name: 256, ITEMS.name: 9, "rank_algorithm": "match", "window": 8, "counted_items": 4}
    shape = {THREADS.name: 256, ITEMS.name: 17 if dtype.size == 8 else 33, MIN_BLOCKS.name: 3}
    return {**shape, "rank_algorithm": "match_early_counts_atomic_or", "window": 2}


def _room_for_indices(knobs: Knobs, is_indexed: bool) -> Knobs:
    """The knobs are tuned on keys alone, and indices need half as many registers again."""
    return {MIN_BLOCKS.name: knobs[MIN_BLOCKS.name] * 2 // 3} if is_indexed else {}


def _plain_sweeps(knobs: Knobs, is_indexed: bool, needs_bytes: bool) -> Knobs:
    """Only keys alone can be stored aligned."""
    plain: dict[str, Any] = {"digit_bits": DIGIT_BITS} if needs_bytes else {}
    plain |= {"key_store": "direct"} if needs_bytes or is_indexed else {}
    return {name: value for name, value in plain.items() if name in knobs}


def _pass_tile_suits(tile_size: int, dtype: DType, digit_bits: int = DIGIT_BITS, key_store: str = "direct") -> bool:
    """Keys that are stored aligned cannot share their memory with the ranking."""
    most_bytes = 28_000 if key_store == "aligned" else 45_000
    return tile_size >= _KEYS_PER_WORD << digit_bits and tile_size * dtype.itemsize <= most_bytes


def _sweeps_can_gain(dtype: DType, digit_bits: int = DIGIT_BITS, key_store: str = "direct") -> bool:
    """A digit of another width than a byte must save a pass over the next narrower one."""
    key = parse_dtype(dtype)
    if digit_bits == DIGIT_BITS:
        return key_store == "direct" or key.size >= 4
    return key.size >= 4 and sweeps_of(key, digit_bits) < sweeps_of(key, digit_bits - 1)


_SORT = RowTask("sort", _sorted, has_patterns=True)
_ARGSORT = RowTask("argsort", _sorted, lambda size: {"return_indices": True}, has_patterns=True)
_short_rows_workload = partial(
    row_workload,
    knobs={"lanes": LANES, "method": ["radix", "merge", "network"]},
    pin={
        "items_per_thread": (*ITEMS.searched, *_ODD_COUNTS, 56),
        "load_modifier": ["default", "cs"],
        "store_modifier": ["default", "cs"],
    },
    # A warp's radix sort never beats its network.
    constraints=[fits, lambda method, lanes: method != "radix" or not lanes],
    restrictions=[for_alignment],
    rtol=0,
)
_long_rows_workload = partial(
    row_workload,
    make=_pass_kernel,
    task=_SORT,
    sizes=[LONG],
    size_of=long_size,
    stands_for=("ops.long_sort", "ops.small_long_sort"),
    rtol=0,
    constraints=[_pass_tile_suits, _sweeps_can_gain],
    restrictions=[_room_for_indices, _plain_sweeps],
    pin={
        "threads_per_block": (128, 192, 256, 384, 512),
        "items_per_thread": (5, 9, 11, 17, 22, 27, 33),
        "min_blocks_per_sm": (0, 2, 3, 4),
        "load_modifier": "default",
        "rank_algorithm": ("match", "match_early_counts_any", "match_early_counts_atomic_or"),
        "inner_scan": "warp_scans",
        "bank_size": "four_byte",
        "parts": (1, 2),
    },
)
_indexed_workload = partial(_short_rows_workload, task=_ARGSORT, stands_for=("ops.argsort", "ops.small_sort"))

WORKLOAD = _short_rows_workload("sort", _sort_wrappers, _SORT, guess=_guess, stands_for=["ops.small_sort"])
INDEXED_WORKLOAD = _indexed_workload("argsort", _argsort_wrappers, guess=_guess)
SMALL_WORKLOAD = _indexed_workload(
    "small_sort",
    _argsort_wrappers,
    guess=_small_guess,
    dtypes=["float32"],
    sizes=(128, 1024, 8192),
    inputs=_small_inputs,
    size_of=_small_size,
    rescale=_small_rescaled,
)
# `counted_items` is for the launch that counts the digits: the keys that a thread of it takes at a time.
LONG_WORKLOAD = _long_rows_workload(
    "long_sort",
    guess=_pass_guess,
    inputs=_long_inputs,
    knobs={
        "window": _WINDOWS,
        "counted_items": (16, 4, 8),
        "digit_bits": (DIGIT_BITS, 7, 10),
        "key_store": ("direct", "aligned"),
    },
)
SMALL_LONG_WORKLOAD = _long_rows_workload(
    "small_long_sort",
    guess=partial(_pass_guess, is_small=True),
    dtypes=["float32"],
    inputs=on_few_items(_long_inputs),
    knobs={"window": _WINDOWS, "counted_items": (4, 8, 16)},
)
