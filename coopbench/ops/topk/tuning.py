"""The workloads that tune the selection by warps, and by blocks in short rows, long ones, few and a huge one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import size_for, threads_for, widest_short_row
from coopbench.ops.sort.tuning import never_launched, taken_in_order
from coopbench.ops.workloads.rows import RowWorkload, describe_rows, row_workload, size_within
from coopbench.ops.workloads.samples import (
    Array,
    DType,
    RowTask,
    has_patterns_in_few_rows,
    random_rows,
    widened_array,
)
from coopbench.primitives import block
from coopbench.primitives.block.topk import MAX_K
from coopbench.primitives.items.dtypes import INT32, ItemType
from coopbench.primitives.machine.targets import OLDEST
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import Size, maximum
from coopbench.results.policy import Policy

from . import halving
from .restrictions import RESULTS_PER_THREAD, for_few_rows, for_many_rows, for_slabs

#: Short rows are tuned for this k, and their policy serves up to `MOST_SHORT_K`.
TUNED_K = 32
MOST_SHORT_K = 64
#: Narrower rows are sorted sooner.
NARROWEST = 192
_USUAL_SHORT_TILE = 2048
_LEAST_LONG_K = 128
# Vocabularies' sizes. The odd one makes rows begin at every alignment.
_MANY_ROWS_WIDTH = 50_257
# At this width, each block of the largest cluster has two tiles or more, as it has when more rows share the GPU.
_FEW_ROWS_WIDTH = 262_144
_FEW_ROWS = 8
_HUGE_WIDTH = 1 << 24
# A study of few rows has so few tiles for each block that all counts of spare candidates take the same time.
# Where a block has four tiles, this count is faster than 1,024 or 8,192.
_USUAL_SPARE = 4096
# Enough for a GPU of 256 multiprocessors.
_LEAST_HALVED_ROWS, _LEAST_HALVED_ITEMS = 256 * halving.LEAST_ROWS_PER_MULTIPROCESSOR, 1 << 22
_USUAL_HALVING = {THREADS.name: 64, "multiply_add": True}
# More than a selection needs beside its candidates.
_OTHER_SCRATCH_BYTES = 8192


def short_k_size(k: Size) -> int:
    """The k that a kernel for short rows is built for."""
    return TUNED_K if k <= TUNED_K else MOST_SHORT_K


def short_row_size(width: Size, widest: int, *, are_few: bool) -> int:
    """A few rows get one size to an octave, and one for all the widths that take several tiles."""
    width = maximum(width, NARROWEST)
    if not are_few:
        return size_for(width, widest)
    return 1 << int((width - 1).bit_length()) if width <= _USUAL_SHORT_TILE else widest


def long_k_size(k: Size) -> int:
    """The k that a kernel for long rows is built for, which is also its policy's size."""
    return 1 << int((maximum(k, _LEAST_LONG_K) - 1).bit_length())


def _best(rows: Array, k: int) -> dict[str, Array]:
    wide = widened_array(rows)
    # The inputs have no infinity, so it can stand for NaN.
    reversed_keys = np.where(np.isnan(wide), -np.inf, -wide) if wide.dtype.kind == "f" else ~wide
    if len(rows) != 1:
        return taken_in_order(rows, np.argsort(reversed_keys, kind="stable")[:, :k])
    # Sorting all of a huge row would take seconds.
    (keys,) = reversed_keys
    (candidates,) = np.nonzero(keys <= np.partition(keys, k - 1)[k - 1])
    return taken_in_order(rows, candidates[np.argsort(keys[candidates], kind="stable")][np.newaxis, :k])


def _inputs(rng: Generator, dtype: DType, width: int, items: int, k: int, has_patterns: bool = True) -> dict[str, Any]:
    return _BEST_K.with_outputs(random_rows(rng, dtype, width, items, has_patterns=has_patterns), k)


def _few_rows_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    return _inputs(rng, dtype, _FEW_ROWS_WIDTH, _FEW_ROWS * _FEW_ROWS_WIDTH, size, has_patterns_in_few_rows(items))


def _halving_inputs(task: RowTask, rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """Even the check has enough rows for the call to go by halving."""
    items = max(items, _LEAST_HALVED_ITEMS, _LEAST_HALVED_ROWS * size)
    return task.with_outputs(random_rows(rng, dtype, size, items, has_patterns=True), size)


def block_topk(policy: Policy, key: Any, most_k: int, *, is_sorted: bool = True, is_clustered: bool = False) -> Any:
    """The wrapper that the tile kernel is lowered onto."""
    knobs: dict[str, Any] = {"spare_candidates": policy.knobs["spare"], "policy": policy}
    return block.topk(key, k=most_k, sorted=is_sorted, blocks_per_cluster="auto" if is_clustered else None, **knobs)


def _in_many_rows(policy: Policy, dtype: DType) -> Any:
    return halving.select_by_halving(policy, dtype)


def _in_short_rows(policy: Policy, dtype: DType) -> Any:
    block_topk(policy, dtype, TUNED_K)
    return never_launched


def _in_long_rows(policy: Policy, dtype: DType, size: int) -> Any:
    block_topk(policy, dtype, size)
    return never_launched


def _in_few_rows(policy: Policy, dtype: DType, size: int) -> Any:
    block_topk(policy, dtype, size, is_clustered=True)
    return never_launched


def _most_items(dtype: ItemType) -> int:
    """A thread's items take 32 registers."""
    return 16 if dtype.size == 8 else 32


def _short_guess(dtype: ItemType, size: int) -> dict[str, int]:
    threads = max(threads_for(size, _most_items(dtype)), 32)
    return {THREADS.name: threads, ITEMS.name: math.ceil(size / threads), "spare": 256}


def _long_guess(dtype: ItemType, size: int) -> dict[str, int]:
    threads = 512 if size == MAX_K else 256
    spare = 1024 if size <= 256 else 4096
    return {THREADS.name: threads, ITEMS.name: _most_items(dtype), MIN_BLOCKS.name: 2, "spare": spare}


def _few_rows_guess(dtype: ItemType, size: int) -> dict[str, int]:
    return {THREADS.name: 512, ITEMS.name: _most_items(dtype), CLUSTER.name: MAX_BLOCKS, "spare": _USUAL_SPARE}


def _halving_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """A block selects 4-byte keys at nearly the memory's speed from a width of 2,048 on.

    Halving reads its best chunks a second time, so it can match that only once they are a small part of the row.
    """
    return {**_USUAL_HALVING, "halves": dtype.size < 4 or not 2048 <= size <= 5120}


def _fits_registers(threads_per_block: int, items_per_thread: int, dtype: DType) -> bool:
    words = items_per_thread * max(dtype.itemsize // 4, 1)
    return words <= 64 and threads_per_block * words <= 32_768


def _suits_short_row(tile_size: int, size: int) -> bool:
    return size / 4 <= tile_size <= size * 1.5


def _sorts_few_results_each(threads_per_block: int, size: int) -> bool:
    return size <= RESULTS_PER_THREAD * threads_per_block


def _gives_each_block_two_tiles(tile_size: int) -> bool:
    """With one tile, a study would not see what the knobs cost from one tile to the next."""
    return 2 * tile_size * MAX_BLOCKS <= _FEW_ROWS_WIDTH


def _keeps_usual_spare(spare: int, size: int, dtype: DType) -> bool:
    """Fewer spare candidates are only for a `k` that leaves some GPUs no room for the usual count."""
    candidate_bytes = (size + _USUAL_SPARE) * (dtype.itemsize + INT32.size)
    return spare == _USUAL_SPARE or candidate_bytes > OLDEST.shared_bytes_per_block - _OTHER_SCRATCH_BYTES


_BEST_FEW = RowTask("topk", _best, lambda size: {"k": TUNED_K})
_BEST_K = RowTask("topk", _best, lambda size: {"k": size})
_topk_workload = partial(
    row_workload,
    benchmarked=_BEST_FEW,
    describe=lambda x, keys: describe_rows(x, f"k = {keys.shape[1]:,}"),
    grid=lambda x, blocks_per_cluster=1: len(x) * blocks_per_cluster,
    rtol=0,
)
_SPARE = {"spare": (1024, 256, 2048, 4096, 8192)}
_LONG_CONSTRAINTS = (_fits_registers, _sorts_few_results_each)
_workload_by_k = partial(
    _topk_workload,
    task=_BEST_K,
    rescale=lambda knobs, tuned_size, size: knobs,
    size_of=lambda dtype, k: long_k_size(k) if k <= MAX_K else None,
    pin={THREADS.name: (128, 256, 512, 1024), ITEMS.name: (8, 16, 32)},
)
_clustered_workload = partial(
    _workload_by_k,
    guess=_few_rows_guess,
    dtypes=["float16", "float32"],
    sizes=(128, 2048),
    restrictions=[for_few_rows, for_slabs],
)


def _halving_workload(
    name: str, k_for: Callable[[int], int], narrowest: int, widest: int, **settings: Any
) -> RowWorkload:
    """`k_for` gives the k that a width is tuned with. The call's k decides the items for each thread."""
    task = RowTask("topk", _best, lambda size: {"k": k_for(size)})
    return _topk_workload(
        name,
        _in_many_rows,
        task,
        dtypes=["float16", "float32"],
        takes=halving.takes,
        benchmarked=RowTask("topk", _best, lambda size: {"k": k_for(narrowest)}),
        size_of=lambda dtype, width: size_within(width, widest, narrowest),
        inputs=partial(_halving_inputs, task),
        pin={THREADS.name: (64, 128), ITEMS.name: (4,), MIN_BLOCKS.name: (0,)},
        constraints=[],
        restrictions=[halving.for_rows],
        rescale=lambda knobs, tuned_size, size: knobs,
        **settings,
    )


_HALVING_KNOBS = {"halves": (True, False), "chunk_doublings": (0, -1, 1)}
HALVING_WORKLOAD = _halving_workload(
    "halving_topk",
    lambda size: halving.TUNED_K,
    halving.TUNED_K,
    halving.WIDEST_FOR_SMALL_K,
    guess=_halving_guess,
    sizes=(64, 512, 2048, 8192),
    knobs={**_HALVING_KNOBS, "lanes": (4, 2, 8, 16)},
)
LARGE_HALVING_WORKLOAD = _halving_workload(
    "large_halving_topk",
    lambda size: min(max(size // 8, 2 * halving.MOST_SMALL_K), halving.MOST_K),
    8 * halving.MOST_SMALL_K,
    halving.WIDEST_FOR_LARGE_K,
    guess=lambda dtype, size: _USUAL_HALVING,
    sizes=(4096,),
    knobs={**_HALVING_KNOBS, "lanes": (4,)},
)
WORKLOAD = _topk_workload(
    "topk",
    _in_short_rows,
    _BEST_FEW,
    guess=_short_guess,
    dtypes=["float16", "float32", "int32"],
    sizes=(512, 2048, 8192),
    size_of=lambda dtype, width: size_within(width, widest_short_row(dtype.size), NARROWEST),
    inputs=lambda rng, dtype, size, items: _inputs(rng, dtype, size, items, TUNED_K),
    knobs={"spare": (256, 128, 512, 1024)},
    pin={THREADS.name: (32, 64, 96, 128, 192, 256, 512), ITEMS.name: (4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64)},
    constraints=[_fits_registers, _suits_short_row],
    restrictions=[for_slabs],
    stands_for=["ops.halving_topk"],
)
LONG_WORKLOAD = _workload_by_k(
    "long_topk",
    _in_long_rows,
    guess=_long_guess,
    dtypes=["float16", "float32", "int64"],
    sizes=(128, 2048, 4096),
    inputs=lambda rng, dtype, size, items: _inputs(rng, dtype, _MANY_ROWS_WIDTH, items, size),
    knobs=_SPARE,
    constraints=_LONG_CONSTRAINTS,
    restrictions=[for_many_rows, for_slabs],
    stands_for=["ops.few_rows_topk"],
)
FEW_ROWS_WORKLOAD = _clustered_workload(
    "few_rows_topk",
    _in_few_rows,
    inputs=_few_rows_inputs,
    knobs={"spare": (_USUAL_SPARE, 2048, 1024, 256)},
    constraints=[*_LONG_CONSTRAINTS, _gives_each_block_two_tiles, _keeps_usual_spare],
)
# A huge row's four launches rate the row's chunks, select the best of those, gather them, and select among their items.
CHUNKED_WORKLOAD = _clustered_workload(
    "chunked_topk",
    _in_few_rows,
    inputs=lambda rng, dtype, size: _inputs(rng, dtype, _HUGE_WIDTH, _HUGE_WIDTH, size),
    knobs={**_SPARE, "chunk_doublings": (0, -1, 1)},
    constraints=_LONG_CONSTRAINTS,
)
WORKLOADS = WORKLOAD, LONG_WORKLOAD, FEW_ROWS_WORKLOAD, CHUNKED_WORKLOAD, HALVING_WORKLOAD, LARGE_HALVING_WORKLOAD
