"""The workload that tunes the selection of half of an array's items, and its reference."""

from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.workloads.compaction import compaction_workload, count_and_state
from coopbench.ops.workloads.rows import LOOK_BACK_GUESS
from coopbench.ops.workloads.samples import Array, DType
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS

from .kernels import select_tiles


def _inputs(rng: Generator, dtype: DType, items: int) -> dict[str, Any]:
    x = np.arange(items, dtype=np.uint32).astype(parse_dtype(dtype).unsigned.numpy)
    flags = rng.integers(0, 2, items, np.uint8)
    return {"x": x, "flags": flags, "out": np.empty_like(x), **count_and_state(x)}


def _reference(x: Array, flags: Array) -> dict[str, Array]:
    kept = x.compress(flags)
    return {"out": kept, "count": np.array([len(kept)])}


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    shape = {THREADS.name: 256, ITEMS.name: 32, MIN_BLOCKS.name: 6}
    return {**shape, "ahead_kib": 2048, "batch": 8, **LOOK_BACK_GUESS}


WORKLOAD = compaction_workload(
    "select",
    select_tiles,
    items_per_thread=(16, 32),
    few_items=8,
    bounds=(0, 2, 3, 4, 6, 8),
    knobs={"batch": (8, 4, 16)},
    guess=_guess,
    inputs=_inputs,
    reference=_reference,
    constraints=(),
    cub_tuning="select",
)
