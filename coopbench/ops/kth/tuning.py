"""The workload that tunes the search in rows that a group holds, and its reference."""

from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.algorithms.row_groups import group_knobs
from coopbench.ops.core.row_sizes import size_for, threads_for, widest_short_row
from coopbench.ops.sort.tuning import taken_in_order
from coopbench.ops.workloads.restrictions import coalescing
from coopbench.ops.workloads.rows import TunedWhole, first_guess, row_workload
from coopbench.ops.workloads.samples import Array, DType, for_each_row, random_rows, widened_array
from coopbench.primitives.items.dtypes import ItemType

from .kernels import bisect_rows


def widest_held_row(key: ItemType) -> int:
    return 2 * widest_short_row(max(key.size, 4))


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    """For the median."""
    x = random_rows(rng, dtype, size, items, has_patterns=True)
    return {"x": x, "keys": np.empty(len(x), dtype), "indices": np.empty(len(x), np.int64), "k": size // 2}


def _reference(x: Array, k: int) -> dict[str, Array]:
    def at_place(rows: Array) -> dict[str, Array]:
        taken = taken_in_order(rows, np.argsort(widened_array(rows), kind="stable")[:, k : k + 1])
        return {name: column[:, 0] for name, column in taken.items()}

    return for_each_row(x, at_place)


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    """Each step has a sum over the group, which many items for each thread make up for."""
    most_items = 16 if dtype.size == 8 or size <= 256 else 32
    shape = group_knobs(size, threads_for(size, most_items), 128)
    knobs = first_guess(size, reduce_algorithm="warp_reductions", scan_algorithm="warp_scans")
    # The widest rows' transposes would not fit the shared memory of the oldest GPUs.
    sliced = {"load_algorithm": "warp_transpose_timesliced"} if size > widest_short_row(dtype.size) else {}
    return knobs | shape | sliced


WORKLOAD = row_workload(
    "kth",
    bisect_rows,
    guess=_guess,
    dtypes=["float32"],
    sizes=(32, 256, 2048, 16_384),
    size_of=lambda dtype, width: size_for(width, width) if width <= widest_held_row(dtype) else None,
    inputs=_inputs,
    reference=_reference,
    restrictions=[coalescing],
    tuned_whole=TunedWhole(options=lambda size: {"k": (size or 0) // 2}),
    rtol=0,
)
