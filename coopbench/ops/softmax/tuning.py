"""The workloads that tune the softmax in a block and in a cluster, and their reference."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import widened
from coopbench.ops.workloads.restrictions import enough_lanes, suits_vectors
from coopbench.ops.workloads.rows import LANES, first_guess, fits, row_workload, size_within
from coopbench.ops.workloads.samples import Array, DType, RowTask, widened_array
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs

from .cluster_kernel import softmax_in_clusters, widest_cluster_row
from .kernels import long_part_size, softmax_rows, widest_whole_row

# From this width on, so few blocks fit a multiprocessor that their loads leave gaps, which a prefetch can fill.
_LEAST_PREFETCHED = 8192
_MOST_BYTES_PER_THREAD = 256


def _normalised(rows: Array) -> dict[str, Array]:
    powers = np.exp(widened_array(rows))
    return {"out": (powers / powers.sum(axis=1, keepdims=True)).astype(rows.dtype)}


def _has_whole_blocks(lanes: int, size: int, dtype: DType) -> bool:
    """The size whose policy long rows borrow needs a block for each part."""
    return not lanes or size < long_part_size(parse_dtype(dtype))


def _prefetch_can_gain(ahead_kib: int, size: int) -> bool:
    return not ahead_kib or size >= _LEAST_PREFETCHED


def _striping(knobs: Knobs, rows: Sequence[View]) -> Knobs:
    """Striped accesses, unless the rows suit vectors."""
    lanes = enough_lanes(knobs)
    return {"vectors": False, **lanes} if (knobs["vectors"] or lanes) and not suits_vectors(knobs, rows) else {}


def _cluster_row_size(dtype: ItemType, width: int) -> int | None:
    return size_within(width, widest_cluster_row(dtype), widest_whole_row(dtype) + 1)


def _cluster_inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """An odd width, so that rows begin at every alignment."""
    return _SOFTMAX.inputs(rng, dtype, size - 1, items) | {"misalignment": 0}


def _fits_registers(tile_size: int, items_per_thread: int, dtype: DType) -> bool:
    item = parse_dtype(dtype)
    return tile_size <= widest_whole_row(item) and items_per_thread * widened(item).size <= _MOST_BYTES_PER_THREAD


def _cluster_holds_row(tile_size: int, blocks_per_cluster: int, size: int) -> bool:
    return size <= tile_size * blocks_per_cluster <= size * 1.25


def _cluster_guess(dtype: ItemType, size: int) -> dict[str, Any]:
    items = _MOST_BYTES_PER_THREAD // widened(dtype).size
    return _rescaled_cluster({ITEMS.name: items, CLUSTER.name: MAX_BLOCKS, "ahead_kib": 4096}, size, size)


def _rescaled_cluster(knobs: Knobs, tuned_size: int, size: int) -> dict[str, Any]:
    """Each thread keeps its items, since its fixed costs are high."""
    threads = round_up(math.ceil(size / knobs[ITEMS.name] / knobs[CLUSTER.name]), 32)
    return {**knobs, THREADS.name: threads, MIN_BLOCKS.name: 0}


_SOFTMAX = RowTask("softmax", _normalised)
_softmax_workload = partial(
    row_workload,
    task=_SOFTMAX,
    takes=lambda dtype: dtype.kind == "f",
    dtypes=["float16", "float32"],
    atol=1e-7,
)

WORKLOAD = _softmax_workload(
    "softmax",
    softmax_rows,
    guess=lambda dtype, size: first_guess(size, max(16, size // 1024)),
    sizes=(32, 128, 1024, 4096, 16384, 32768),
    size_of=lambda dtype, width: size_within(width, widest_whole_row(dtype)),
    knobs={"lanes": LANES, "vectors": [False, True], "ahead_kib": (0, 2048, 4096, 8192)},
    constraints=[fits, _has_whole_blocks, _prefetch_can_gain],
    restrictions=[_striping],
)
LONG_WORKLOAD = _softmax_workload(
    "long_softmax",
    softmax_in_clusters,
    guess=_cluster_guess,
    rescale=_rescaled_cluster,
    needs_clusters=True,
    sizes=(57_344, 131_072),
    size_of=_cluster_row_size,
    tuned_whole=None,
    inputs=_cluster_inputs,
    grid=lambda x, blocks_per_cluster: len(x) * blocks_per_cluster,
    knobs={"ahead_kib": (0, 2048, 4096, 8192)},
    pin={
        "threads_per_block": (*range(64, 513, 32), 1024),
        "items_per_thread": (32, 40, 48, 56, 64),
        "reduce_algorithm": "warp_reductions",
        "load_modifier": ("default", "cs"),
        "store_modifier": ("default", "cs"),
    },
    constraints=[_fits_registers, _cluster_holds_row],
)
