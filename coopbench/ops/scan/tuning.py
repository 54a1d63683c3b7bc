"""The workloads that tune the scan of short rows and of long ones, and their reference."""

import math
from functools import partial
from typing import Any

from coopbench.ops.algorithms.shares import Combiner
from coopbench.ops.core.row_sizes import LONG, power_of_two_up_to, widest_short_row
from coopbench.ops.core.rows import widest_vector
from coopbench.ops.workloads.columns import column_workload
from coopbench.ops.workloads.restrictions import transposes
from coopbench.ops.workloads.rows import (
    LOOK_BACK_GUESS,
    DeclaredWorkload,
    knobs_of,
    long_size,
    row_workload,
    size_within,
)
from coopbench.ops.workloads.samples import Array, DType, RowTask, on_few_items, widened_array
from coopbench.ops.workloads.segments import segment_workload
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, WIDEST_FINE_SIZE, ScannedTiles, tile_workload
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import BLOCK_OF_WARPS, USUAL_BLOCK, WARP
from coopbench.primitives.tile.knobs import STORE_ALGORITHM
from coopbench.primitives.tile.survey import LONGEST_HELD
from coopbench.results.policy import Knobs

from .kernels import scanned

# What a thread has of a row.
_USUAL_VECTORS, _MOST_VECTORS, _MOST_HELD_ITEMS = 2, 4, 32
_HOLDING_TEAMS = WARP, 64, 128, 256, 384
_STRUCT_BYTES_PER_THREAD = 128
_TRANSPOSES = ("warp_transpose", "warp_transpose_timesliced")


def _running_sums(rows: Array, axis: int) -> dict[str, Array]:
    wide = widened_array(rows)
    return {"out": wide.cumsum(axis, wide.dtype).astype(rows.dtype)}


def _fits_long(threads_per_block: int, items_per_thread: int, dtype: DType) -> bool:
    """Large tiles leave fewer blocks waiting for each other."""
    most_items = 320 // max(dtype.itemsize, 4)
    tile = threads_per_block * items_per_thread
    longest = min(45_000 // dtype.itemsize, LONGEST_HELD)
    return most_items // 4 <= items_per_thread <= most_items and 1024 <= tile <= longest


def _transposing(threads: int, items: int) -> dict[str, Any]:
    return {THREADS.name: threads, ITEMS.name: items, **transposes(), **LOOK_BACK_GUESS}


def large_struct_knobs(item: ItemType) -> Knobs:
    """For long rows of the items that no table serves."""
    tile = widest_short_row(item.size)
    threads = power_of_two_up_to(tile // max(_STRUCT_BYTES_PER_THREAD // item.size, 1))
    return _transposing(min(threads, USUAL_BLOCK), tile // min(threads, USUAL_BLOCK))


def _for_many_rows(knobs: Knobs, dtype: ItemType, size: int, rows: int, target: Target | None) -> Knobs:
    """The threads hold their row if they can, since a last pass that is nearly empty takes as long as a full one."""
    changes: dict[str, Any] = {"scan_algorithm": "warp_scans"}
    vector = widest_vector(dtype.size)
    vectors = math.ceil(size / vector)
    if not target or rows <= MOST_SPREAD_ROWS or (knobs["lanes"] and vectors <= WARP * _USUAL_VECTORS):
        return changes

    most_vectors = min(_MOST_VECTORS, _MOST_HELD_ITEMS // vector)
    holders = [threads for threads in _HOLDING_TEAMS if vectors <= threads * most_vectors]
    threads = holders[0] if holders else USUAL_BLOCK
    own_vectors = math.ceil(vectors / threads) if holders else max(knobs[ITEMS.name] // vector, _USUAL_VECTORS)
    changes |= {"lanes": WARP if threads == WARP else 0, THREADS.name: BLOCK_OF_WARPS if threads == WARP else threads}
    # A thread's own vector fills half of a sector. Stored as it is by many threads, it costs a fifth of the speed.
    return changes | {ITEMS.name: own_vectors * vector, STORE_ALGORITHM.name: "staged"}


_RUNNING_SUMS = RowTask("scan", _running_sums, lambda size: {"axis": -1}, has_exact_sums=True)
_long_rows_workload = partial(
    row_workload,
    make=knobs_of(block.load, block.look_back_scan, block.store),
    task=_RUNNING_SUMS,
    kind=DeclaredWorkload,
    sizes=[LONG],
    size_of=long_size,
)
_LONG_PINS = {
    "load_algorithm": _TRANSPOSES,
    "store_algorithm": _TRANSPOSES,
    "load_modifier": ("default", "cs"),
    "store_modifier": ("default", "cs"),
    "scan_algorithm": ("raking_memoize", "warp_scans"),
    "delay": ("no_delay", "fixed_delay", "exponential_backoff", "exponential_backon_jitter"),
    "delay_ns": (50, 350, 1400),
    "l2_write_latency_ns": (0, 450, 1000),
}

WORKLOAD = tile_workload(
    "scan",
    _RUNNING_SUMS,
    lambda work: scanned(Combiner("+", work)),
    _for_many_rows,
    ScannedTiles,
    size_of=lambda dtype, width: size_within(width, WIDEST_FINE_SIZE),
)
SEGMENT_WORKLOAD = segment_workload("segment_scan", _RUNNING_SUMS)
COLUMN_WORKLOAD = column_workload("column_scan", _RUNNING_SUMS)
LONG_WORKLOAD = _long_rows_workload(
    "long_scan",
    guess=lambda dtype, size: _transposing(128, 39) | {"ahead_kib": 4096},
    stands_for=["ops.small_long_scan"],
    knobs={"ahead_kib": (0, 2048, 4096, 8192, 12288)},
    constraints=_fits_long,
    pin={"threads_per_block": (64, 128, 192, 256), "min_blocks_per_sm": (0, 4, 6), **_LONG_PINS},
)
SMALL_LONG_WORKLOAD = _long_rows_workload(
    "small_long_scan",
    guess=lambda dtype, size: _transposing(256, 15),
    dtypes=["float32"],
    inputs=on_few_items(_RUNNING_SUMS.inputs),
    knobs={},
    constraints=lambda tile_size, dtype: tile_size * dtype.itemsize <= 45_000,
    pin={"threads_per_block": (128, 256, 512), "items_per_thread": (7, 11, 15), "min_blocks_per_sm": 0, **_LONG_PINS},
)
