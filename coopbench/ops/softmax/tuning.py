"""The workloads that tune the softmax in a block and in a cluster, and their reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import widest_vector
from coopbench.ops.workloads.alignment import for_alignment
from coopbench.ops.workloads.columns import column_workload
from coopbench.ops.workloads.rows import LANES, DeclaredWorkload, knobs_of, row_workload, size_within
from coopbench.ops.workloads.samples import Array, DType, RowTask, widened_array
from coopbench.ops.workloads.segments import segment_workload
from coopbench.ops.workloads.tiles import (
    MOST_SPREAD_ROWS,
    CacheModifiers,
    UnorderedTiles,
    is_sensible,
    tile_workload,
    uses_all_blocks,
)
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target, round_up
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.knobs import VECTOR
from coopbench.results.policy import Knobs

from .kernels import whole_rows, widest_cluster_row, widest_whole_row

# From this width on, so few blocks fit a multiprocessor that their loads leave gaps, which a prefetch can fill.
_LEAST_PREFETCHED = 8192
# A large GPU holds an array of up to this size in its registers at once, so a prefetch would only repeat its loads.
_MOST_HELD_BYTES = 1 << 24
_MOST_BYTES_PER_THREAD = 256


def _normalised(rows: Array) -> dict[str, Array]:
    powers = np.exp(widened_array(rows))
    return {"out": (powers / powers.sum(axis=1, keepdims=True)).astype(rows.dtype)}


def _with_prefetch(knobs: Knobs, dtype: ItemType, size: int, rows: int, target: Target | None) -> Knobs:
    return {"ahead_kib": _AHEAD_KIB[1] if rows > MOST_SPREAD_ROWS and size > _LEAST_PREFETCHED else 0}


def _for_small_arrays(knobs: Knobs, rows: Sequence[View]) -> Knobs:
    x, _ = rows
    return {"ahead_kib": 0} if knobs.get("ahead_kib") and x.size * x.item.size <= _MOST_HELD_BYTES else {}


def _prefetch_can_gain(ahead_kib: int, size: int) -> bool:
    return not ahead_kib or size >= _LEAST_PREFETCHED


def _cluster_row_size(dtype: ItemType, width: int) -> int | None:
    return size_within(width, widest_cluster_row(dtype), widest_whole_row(dtype) + 1)


def _cluster_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """An odd width, so that rows begin at every alignment."""
    return _SOFTMAX.inputs(rng, dtype, size - 1, items)


def _fits_registers(tile_size: int, items_per_thread: int, dtype: DType) -> bool:
    item = parse_dtype(dtype)
    return tile_size <= widest_whole_row(item) and items_per_thread * widened(item).size <= _MOST_BYTES_PER_THREAD


def _cluster_holds_row(tile_size: int, blocks_per_cluster: int, size: int) -> bool:
    return size <= tile_size * blocks_per_cluster <= size * 1.25


def _has_whole_vectors(vector_items: int, dtype: DType) -> bool:
    return vector_items == widest_vector(dtype.itemsize)


def _cluster_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    items = _MOST_BYTES_PER_THREAD // widened(dtype).size
    knobs = {ITEMS.name: items, VECTOR.name: widest_vector(dtype.size), CLUSTER.name: MAX_BLOCKS, "ahead_kib": 4096}
    return _rescaled_cluster(knobs, size, size)


def _rescaled_cluster(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """Each thread keeps its items, since its fixed costs are high."""
    threads = round_up(math.ceil(size / knobs[ITEMS.name] / knobs[CLUSTER.name]), 32)
    return {**knobs, THREADS.name: threads, MIN_BLOCKS.name: 0}


_SOFTMAX = RowTask("softmax", _normalised)
_AHEAD_KIB = 0, 2048, 4096, 8192
_SETTINGS: dict[str, Any] = {"takes": lambda dtype: dtype.kind == "f", "dtypes": ["float16", "float32"], "atol": 1e-7}
WORKLOAD = tile_workload(
    "softmax",
    _SOFTMAX,
    whole_rows,
    _with_prefetch,
    sizes=(32, 128, 1024, 4096, 16384, 32768),
    size_of=lambda dtype, width: size_within(width, widest_whole_row(dtype)),
    knobs={"lanes": LANES, "ahead_kib": _AHEAD_KIB},
    constraints=[is_sensible, uses_all_blocks, _prefetch_can_gain],
    restrictions=[_for_small_arrays, for_alignment],
    **_SETTINGS,
)
SEGMENT_WORKLOAD = segment_workload("segment_softmax", _SOFTMAX, **_SETTINGS)
COLUMN_WORKLOAD = column_workload("column_softmax", _SOFTMAX, {"threads_per_sm": 0}, **_SETTINGS)
LONG_WORKLOAD = row_workload(
    "long_softmax",
    knobs_of(UnorderedTiles.wrapper, CacheModifiers.wrapper),
    _SOFTMAX,
    DeclaredWorkload,
    guess=_cluster_guess,
    rescale=_rescaled_cluster,
    needs_clusters=True,
    sizes=(57_344, 131_072),
    size_of=_cluster_row_size,
    inputs=_cluster_inputs,
    knobs={"ahead_kib": _AHEAD_KIB},
    pin={
        "threads_per_block": (*range(64, 513, 32), 1024),
        "items_per_thread": (32, 40, 48, 56, 64),
        "reduce_algorithm": ("warp_reductions", "butterfly"),
        "load_modifier": ("default", "cs"),
        "store_modifier": ("default", "cs"),
    },
    constraints=[_fits_registers, _cluster_holds_row, _has_whole_vectors],
    restrictions=[_for_small_arrays, for_alignment],
    **_SETTINGS,
)
