"""The workload that tunes the search in rows that a group holds, and its reference."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.row_groups import group_knobs, group_wrapper
from coopbench.ops.core.row_sizes import threads_for, widest_short_row
from coopbench.ops.sort.tuning import taken_in_order
from coopbench.ops.workloads.restrictions import for_loads, transposes
from coopbench.ops.workloads.rows import DeclaredWorkload, describe_rows, fits, row_workload, size_within
from coopbench.ops.workloads.samples import Array, DType, RowTask, widened_array
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.tile.survey import LONGEST_HELD
from coopbench.results.policy import Policy


def widest_held_row(key: ItemType) -> int:
    return 2 * widest_short_row(max(key.size, 4))


def _at_place(rows: Array, k: int) -> dict[str, Array]:
    taken = taken_in_order(rows, np.argsort(widened_array(rows), kind="stable")[:, k : k + 1])
    return {name: column[:, 0] for name, column in taken.items()}


def _wrappers(policy: Policy, dtype: DType) -> None:
    """Those that the tile kernel is lowered onto."""
    group_wrapper("load", dtype, policy)
    group_wrapper("sum", np.int32, policy)
    group_wrapper("inclusive_sum", np.int32, policy)


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """Each step has a sum over the group, which many items for each thread make up for."""
    most_items = 16 if dtype.size == 8 or size <= 256 else 32
    shape = group_knobs(size, threads_for(size, most_items), 128)
    # The widest rows' transposes would not fit the shared memory of the oldest GPUs.
    loads = transposes(is_timesliced=size > widest_short_row(dtype.size))
    return {**shape, **loads, "reduce_algorithm": "warp_reductions", "scan_algorithm": "warp_scans"}


_MEDIANS = RowTask("kth", _at_place, lambda size: {"k": size // 2}, has_patterns=True)

WORKLOAD = row_workload(
    "kth",
    _wrappers,
    _MEDIANS,
    DeclaredWorkload,
    guess=_guess,
    dtypes=["float32"],
    sizes=(32, 256, 2048, 16_384),
    size_of=lambda dtype, width: size_within(width, widest_held_row(dtype)),
    describe=lambda x: describe_rows(x, f"k = {x.shape[1] // 2:,}"),
    restrictions=[for_loads],
    constraints=[fits, lambda tile_size: tile_size <= LONGEST_HELD],
    benchmarked=None,
    rtol=0,
)
