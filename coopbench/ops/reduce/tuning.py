"""The workload that tunes the reduction, and its reference."""

import math
from typing import Any

from numpy.random import Generator

from coopbench.ops.algorithms.shares import Combiner
from coopbench.ops.core.row_sizes import LONG, size_for, widest_short_row
from coopbench.ops.core.rows import widest_vector
from coopbench.ops.workloads.alignment import for_alignment
from coopbench.ops.workloads.columns import column_workload
from coopbench.ops.workloads.rows import WIDTHS, fits
from coopbench.ops.workloads.samples import Array, DType, RowTask, widened_array
from coopbench.ops.workloads.segments import segment_workload
from coopbench.ops.workloads.tiles import (
    MOST_SPREAD_ROWS,
    WIDEST_FINE_SIZE,
    is_sensible,
    tile_workload,
    uses_all_blocks,
)
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import LARGE_BLOCK, USUAL_BLOCK, WARP
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile.knobs import LOAD_MODIFIER
from coopbench.results.policy import Knobs

from .kernels import reduced

#: A cluster has at most a block for this much of a row.
LEAST_BLOCK_BYTES = 1 << 15
# Rows get clusters until they have about four blocks for each multiprocessor of a large GPU.
_MOST_CLUSTERED_BLOCKS = 512
_BYTES_PER_THREAD = 64
_MOST_RANKED_ITEMS = 32
_THREADS_OF_VECTOR_ROWS = 192
# A shorter row could go to one cluster. It is prime, so its last tile is partial.
_LEAST_LONG_ITEMS = 2_000_003


def _sums(rows: Array, axis: int) -> dict[str, Array]:
    return {"out": widened_array(rows).sum(axis).astype(rows.dtype)}


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    return _SUMS.inputs(rng, dtype, size, max(items, _LEAST_LONG_ITEMS) if size == LONG else items)


def blocks_for_row(rows: Size, row_bytes: Size) -> int:
    """The cluster that folds one of a few long rows."""
    blocks = MAX_BLOCKS
    while blocks > 1 and (rows * blocks > _MOST_CLUSTERED_BLOCKS) | (row_bytes < blocks * LEAST_BLOCK_BYTES):
        blocks //= 2
    return blocks


def _for_extreme_rows(knobs: Knobs, dtype: ItemType, size: int, rows: int, target: Target | None) -> Knobs:
    if rows > MOST_SPREAD_ROWS and size * dtype.size <= VECTOR_BYTES:
        # Each thread has only one load under way, so a block that ends must soon be replaced.
        threads = _THREADS_OF_VECTOR_ROWS if size * dtype.size == VECTOR_BYTES else knobs[THREADS.name]
        return {THREADS.name: threads, LOAD_MODIFIER.name: "cs"}
    if not target or rows > MOST_SPREAD_ROWS or size <= widest_short_row(dtype.size):
        return {}
    # A call on a few long rows takes as long as one block needs for its share, so the shares are small.
    blocks = blocks_for_row(rows, size * dtype.size) if target.arch.has_clusters else 1
    threads = LARGE_BLOCK if rows * blocks <= _MOST_CLUSTERED_BLOCKS // 4 else USUAL_BLOCK
    return {THREADS.name: threads, CLUSTER.name: blocks, ITEMS.name: _BYTES_PER_THREAD // dtype.size}


def _for_ranking(knobs: Knobs, ranks: bool = False) -> Knobs:
    """An argmax takes as long to rank items as to read them, so each thread takes more to bear its fixed costs."""
    threads, items = knobs[THREADS.name], 2 * knobs[ITEMS.name]
    suits = ranks and threads >= USUAL_BLOCK and threads % (2 * WARP) == 0 and items <= _MOST_RANKED_ITEMS
    return {THREADS.name: threads // 2, ITEMS.name: items} if suits else {}


def _suits_size(threads_per_block: int, items_per_thread: int, lanes: int, size: int, dtype: DType) -> bool:
    return (fits if size == LONG else is_sensible)(threads_per_block, items_per_thread, lanes, size, dtype)


def _suits_parts(items_per_thread: int, vector_items: int, blocks_per_cluster: int, size: int, dtype: DType) -> bool:
    """The parts of long rows have a block each, and the widest vectors that fit a thread's items."""
    is_widest = vector_items == math.gcd(items_per_thread, widest_vector(dtype.itemsize))
    return size != LONG or (is_widest and blocks_per_cluster == 1)


_SUMS = RowTask("reduce", _sums, lambda size: {"axis": -1}, has_exact_sums=True)
WORKLOAD = tile_workload(
    "reduce",
    _SUMS,
    lambda work: reduced(Combiner("+", work)),
    _for_extreme_rows,
    long_guess={"lanes": 0, THREADS.name: 512, ITEMS.name: 16},
    sizes=(*WIDTHS, LONG),
    size_of=lambda dtype, width: size_for(width, WIDEST_FINE_SIZE),
    inputs=_inputs,
    constraints=[_suits_size, uses_all_blocks, _suits_parts],
    restrictions=[_for_ranking, for_alignment],
)
SEGMENT_WORKLOAD = segment_workload("segment_reduce", _SUMS)
COLUMN_WORKLOAD = column_workload("column_reduce", _SUMS)
