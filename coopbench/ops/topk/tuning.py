"""The workloads that tune the selection by warps, and by blocks in short rows, long ones, few and a huge one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import size_for, threads_for, widest_short_row
from coopbench.ops.sort.tuning import taken_in_order
from coopbench.ops.workloads.rows import DeclaredWorkload, RowWorkload, describe_rows, row_workload, size_within
from coopbench.ops.workloads.samples import Array, DType, RowTask, has_patterns_in_few_rows, random_rows, widened_array
from coopbench.primitives import block
from coopbench.primitives.block.topk import MAX_K
from coopbench.primitives.items.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.machine.targets import OLDEST
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import Size, maximum
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Policy

from . import halving
from .restrictions import NARROWEST, RESULTS_PER_THREAD, for_few_rows, for_many_rows

#: Short rows are tuned for this k, and their policy serves up to `MOST_SHORT_K`.
TUNED_K, MOST_SHORT_K = 32, 64
_USUAL_SHORT_TILE = 2048
_LEAST_LONG_K = 128
# A vocabulary's size. It is odd, so rows begin at every alignment.
_MANY_ROWS_WIDTH = 50_257
# At this width, each block of the largest cluster has two tiles or more, as it has when more rows share the GPU.
_FEW_ROWS, _FEW_ROWS_WIDTH = 8, 262_144
_HUGE_WIDTH = 1 << 24
# A study of few rows has so few tiles for each block that all counts of spare candidates take the same time.
# Where a block has four tiles, this count is faster than 1,024 or 8,192.
_USUAL_SPARE = 4096
# More than a selection needs beside its candidates.
_OTHER_SCRATCH_BYTES = 8192
_WIDEST_FOR_4_LANES, _WIDEST_FOR_8_LANES, _WIDEST_FOR_SHORT_CHUNKS = 320, 1280, 16_384
# A study of halving has rows enough for a GPU of this many multiprocessors, and at least that many items.
_MOST_MULTIPROCESSORS, _LEAST_HALVED_ITEMS = 256, 1 << 22


def short_row_size(width: Size, widest: int, *, are_few: bool) -> int:
    """A few rows get one size to an octave, and one for all the widths that take several tiles."""
    if not are_few:
        return size_for(maximum(width, NARROWEST), widest)
    return power_of_two(maximum(width, NARROWEST)) if width <= _USUAL_SHORT_TILE else widest


def long_k_size(k: Size) -> int:
    """The k that a kernel for long rows is built for, which is also its policy's size."""
    return power_of_two(maximum(k, _LEAST_LONG_K))


def block_topk(policy: Policy, key: Any, most_k: int, **options: Any) -> Any:
    """The wrapper that the tile kernel is lowered onto."""
    return block.topk(key, k=most_k, spare_candidates=policy.knobs["spare"], policy=policy, **options)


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


def _task(k_for: Callable[[int], int]) -> RowTask:
    """`k_for` takes a study's size."""
    return RowTask("topk", _best, lambda size: {"k": k_for(size)}, has_patterns=True)


def _inputs(rng: Generator, dtype: DType, width: int, items: int, k: int, has_patterns: bool = True) -> dict[str, Any]:
    return _BEST_K.with_outputs(random_rows(rng, dtype, width, items, has_patterns=has_patterns), k)


def _most_items(dtype: ItemType) -> int:
    """A thread's items take 32 registers."""
    return 16 if dtype.size == 8 else 32


def _short_guess(dtype: ItemType, size: int) -> dict[str, int]:
    threads = max(threads_for(size, _most_items(dtype)), 32)
    return {THREADS.name: threads, ITEMS.name: math.ceil(size / threads), "spare": 256}


def _long_guess(dtype: ItemType, size: int) -> dict[str, int]:
    shape = {THREADS.name: 512 if size == MAX_K else 256, ITEMS.name: _most_items(dtype), MIN_BLOCKS.name: 2}
    return {**shape, "spare": 1024 if size <= 256 else 4096}


def _cluster_guess(dtype: ItemType, size: int) -> dict[str, int]:
    return {THREADS.name: 512, ITEMS.name: _most_items(dtype), CLUSTER.name: MAX_BLOCKS, "spare": _USUAL_SPARE}


def _fits_registers(threads_per_block: int, items_per_thread: int, dtype: DType) -> bool:
    words = items_per_thread * max(dtype.itemsize // 4, 1)
    return words <= 64 and threads_per_block * words <= 32_768


def _suits_few_rows(tile_size: int, spare: int, size: int, dtype: DType) -> bool:
    """With one tile for each block, a study would not see what the knobs cost from one tile to the next.

    Fewer spare candidates are only for a `k` that leaves some GPUs no room for the usual count.
    """
    usual_bytes = (size + _USUAL_SPARE) * (dtype.itemsize + INT32.size) + _OTHER_SCRATCH_BYTES
    keeps_spare = spare == _USUAL_SPARE or usual_bytes > OLDEST.shared_bytes_per_block
    return keeps_spare and 2 * tile_size * MAX_BLOCKS <= _FEW_ROWS_WIDTH


_BEST_FEW, _BEST_K = _task(lambda size: TUNED_K), _task(lambda size: size)
_SPARE = {"spare": (1024, 256, 2048, 4096, 8192)}
_LONG_CONSTRAINTS = _fits_registers, lambda threads_per_block, size: size <= RESULTS_PER_THREAD * threads_per_block
_workload = partial(
    row_workload,
    kind=DeclaredWorkload,
    benchmarked=_BEST_FEW,
    describe=lambda x, keys: describe_rows(x, f"k = {keys.shape[1]:,}"),
    rtol=0,
)
_by_k = partial(
    _workload,
    task=_BEST_K,
    rescale=None,
    size_of=lambda dtype, k: long_k_size(k) if k <= MAX_K else None,
    pin={THREADS.name: (128, 256, 512, 1024), ITEMS.name: (8, 16, 32)},
    knobs=_SPARE,
    constraints=_LONG_CONSTRAINTS,
)
_in_clusters = partial(
    _by_k,
    make=lambda policy, dtype, size: block_topk(policy, dtype, size, blocks_per_cluster="auto"),
    guess=_cluster_guess,
    dtypes=["float16", "float32"],
    sizes=(128, 2048),
    restrictions=[for_few_rows],
)
WORKLOAD = _workload(
    "topk",
    lambda policy, dtype: block_topk(policy, dtype, TUNED_K),
    _BEST_FEW,
    guess=_short_guess,
    dtypes=["float16", "float32", "int32"],
    sizes=(512, 2048, 8192),
    size_of=lambda dtype, width: size_within(width, widest_short_row(dtype.size), NARROWEST),
    knobs={"spare": (256, 128, 512, 1024)},
    pin={THREADS.name: (32, 64, 96, 128, 192, 256, 512), ITEMS.name: (4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64)},
    constraints=[_fits_registers, lambda tile_size, size: size / 4 <= tile_size <= size * 1.5],
    # A candidate lacks the knob `halves`, and so keeps its study's many rows from going by halving.
    stands_for=["ops.halving_topk"],
)
LONG_WORKLOAD = _by_k(
    "long_topk",
    lambda policy, dtype, size: block_topk(policy, dtype, size),
    guess=_long_guess,
    dtypes=["float16", "float32", "int64"],
    sizes=(128, 2048, 4096),
    inputs=lambda rng, dtype, size, items: _inputs(rng, dtype, _MANY_ROWS_WIDTH, items, size),
    restrictions=[for_many_rows],
    stands_for=["ops.few_rows_topk"],
)
FEW_ROWS_WORKLOAD = _in_clusters(
    "few_rows_topk",
    inputs=lambda rng, dtype, size, items: _inputs(
        rng, dtype, _FEW_ROWS_WIDTH, _FEW_ROWS * _FEW_ROWS_WIDTH, size, has_patterns_in_few_rows(items)
    ),
    knobs={"spare": (_USUAL_SPARE, 2048, 1024, 256)},
    constraints=[*_LONG_CONSTRAINTS, _suits_few_rows],
)
# A huge row's four launches rate the row's chunks, select the best of those, gather them, and select among their items.
CHUNKED_WORKLOAD = _in_clusters(
    "chunked_topk",
    inputs=lambda rng, dtype, size: _inputs(rng, dtype, _HUGE_WIDTH, _HUGE_WIDTH, size),
    knobs={**_SPARE, "chunk_doublings": (0, -1, 1)},
)


def _by_halving(
    name: str, k_for: Callable[[int], int], widths: tuple[int, int], lanes: tuple[int, ...], **settings: Any
) -> RowWorkload:
    """The call's k decides the items for each thread. Even the check has enough rows for it to go by halving."""
    task, (narrowest, widest) = _task(k_for), widths

    def inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
        rows = _MOST_MULTIPROCESSORS * int(halving.least_rows(parse_dtype(dtype), size, k_for(size)))
        return task.inputs(rng, dtype, size, max(items, _LEAST_HALVED_ITEMS, rows * size))

    return _workload(
        name,
        lambda policy, dtype: halving.select_by_halving(policy, dtype),
        task,
        dtypes=["float16", "float32"],
        takes=halving.takes,
        benchmarked=_task(lambda size: k_for(narrowest)),
        size_of=lambda dtype, width: size_within(width, widest, narrowest),
        inputs=inputs,
        knobs={"halves": (True, False), "chunk_doublings": (0, -1, 1), "lanes": lanes},
        pin={THREADS.name: (64, 128), ITEMS.name: (4,), MIN_BLOCKS.name: (0,)},
        constraints=[],
        restrictions=[halving.for_rows],
        rescale=None,
        is_like_study=lambda query: True,
        **settings,
    )


def _halving_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """Wider rows get more lanes and shorter chunks, whose loads then touch fewer lines of the cache."""
    lanes = 4 if size <= _WIDEST_FOR_4_LANES else 8 if size <= _WIDEST_FOR_8_LANES else 16
    has_short_chunks = lanes > 4 if dtype.size == 4 else lanes > 8 and size <= _WIDEST_FOR_SHORT_CHUNKS
    # A block selects 4-byte keys at nearly the memory's speed, once a row fills its tile.
    halves = dtype.size < 4 or size < _USUAL_SHORT_TILE
    return {**_HALVING, "halves": halves, "lanes": lanes, "chunk_doublings": -1 if has_short_chunks else 0}


_HALVING = {THREADS.name: 64, "multiply_add": True}
HALVING_WORKLOAD = _by_halving(
    "halving_topk",
    lambda size: halving.TUNED_K,
    (halving.TUNED_K, halving.WIDEST_FOR_SMALL_K),
    lanes=(4, 2, 8, 16),
    sizes=(64, 512, 2048, 8192),
    guess=_halving_guess,
)
LARGE_HALVING_WORKLOAD = _by_halving(
    "large_halving_topk",
    lambda size: min(max(size // 8, 2 * halving.MOST_SMALL_K), halving.MOST_K),
    (8 * halving.MOST_SMALL_K, halving.WIDEST_FOR_LARGE_K),
    lanes=(4,),
    sizes=(4096,),
    guess=lambda dtype, size: _HALVING,
)
WORKLOADS = WORKLOAD, LONG_WORKLOAD, FEW_ROWS_WORKLOAD, CHUNKED_WORKLOAD, HALVING_WORKLOAD, LARGE_HALVING_WORKLOAD
