"""The workload that tunes the search in rows that a group holds, and its reference."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.row_groups import group_knobs
from coopbench.ops.core.row_sizes import threads_for, widest_short_row
from coopbench.ops.sort.tuning import taken_in_order
from coopbench.ops.workloads.restrictions import coalescing
from coopbench.ops.workloads.rows import describe_rows, first_guess, row_workload, size_within
from coopbench.ops.workloads.samples import Array, RowTask, widened_array
from coopbench.primitives.items.dtypes import ItemType

from .kernels import bisect_rows


def widest_held_row(key: ItemType) -> int:
    return 2 * widest_short_row(max(key.size, 4))


def _at_place(rows: Array, k: int) -> dict[str, Array]:
    taken = taken_in_order(rows, np.argsort(widened_array(rows), kind="stable")[:, k : k + 1])
    return {name: column[:, 0] for name, column in taken.items()}


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """Each step has a sum over the group, which many items for each thread make up for."""
    most_items = 16 if dtype.size == 8 or size <= 256 else 32
    shape = group_knobs(size, threads_for(size, most_items), 128)
    knobs = first_guess(size, reduce_algorithm="warp_reductions", scan_algorithm="warp_scans")
    # The widest rows' transposes would not fit the shared memory of the oldest GPUs.
    sliced = {"load_algorithm": "warp_transpose_timesliced"} if size > widest_short_row(dtype.size) else {}
    return knobs | shape | sliced


_MEDIANS = RowTask("kth", _at_place, lambda size: {"k": size // 2}, has_patterns=True)

WORKLOAD = row_workload(
    "kth",
    bisect_rows,
    _MEDIANS,
    guess=_guess,
    dtypes=["float32"],
    sizes=(32, 256, 2048, 16_384),
    size_of=lambda dtype, width: size_within(width, widest_held_row(dtype)),
    inputs=lambda rng, dtype, size, items: _MEDIANS.inputs(rng, dtype, size, items) | {"k": size // 2},
    describe=lambda x, k: describe_rows(x, f"k = {k:,}"),
    restrictions=[coalescing],
    benchmarked=None,
    rtol=0,
)
