"""The workload that tunes the search for runs, and its reference."""

from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.workloads.compaction import compaction_workload, count_and_state
from coopbench.ops.workloads.rows import LOOK_BACK_GUESS
from coopbench.ops.workloads.samples import Array, DType
from coopbench.primitives.block.look_back_select import list_bytes
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import STATIC_SHARED_BYTES
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS

from .kernels import find_runs

_MEAN_RUN_LENGTH = 16
# Every dtype holds this many whole numbers exactly.
_DISTINCT_KEYS = 128
# More than the look-back's scratch and the item before a tile take.
_OTHER_SHARED_BYTES = 768


def _inputs(rng: Generator, dtype: DType, items: int) -> dict[str, Any]:
    is_head = rng.integers(0, _MEAN_RUN_LENGTH, items, np.uint8) == 0
    keys = (is_head.cumsum(dtype=np.uint8) % _DISTINCT_KEYS).astype(dtype)
    x = keys.view(parse_dtype(dtype).unsigned.numpy)
    return {"x": x, "values": np.empty_like(x), "offsets": np.empty(items + 1, np.int64), **count_and_state(x)}


def _reference(x: Array) -> dict[str, Array]:
    heads = np.flatnonzero(np.append(True, x[1:] != x[:-1]))
    return {"values": x[heads], "offsets": np.append(heads, len(x)), "count": np.array([len(heads)])}


def _fits_shared_memory(tile_size: int, dtype: DType) -> bool:
    needed = tile_size * dtype.itemsize + list_bytes(tile_size)
    return needed + _OTHER_SHARED_BYTES <= STATIC_SHARED_BYTES


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    shape = {THREADS.name: 256, ITEMS.name: 17 if dtype.size == 8 else 31, MIN_BLOCKS.name: 0}
    return {**shape, "ahead_kib": 4096, **LOOK_BACK_GUESS}


WORKLOAD = compaction_workload(
    "runs",
    find_runs,
    # An odd count keeps the threads' items in different banks.
    items_per_thread=(11, 15, 17, 19, 23, 27, 31),
    few_items=7,
    # Shared memory leaves room for five large blocks. Told to fit fewer, the compiler takes registers that cost one.
    bounds=(0, 5, 6, 8),
    guess=_guess,
    inputs=_inputs,
    reference=_reference,
    constraints=_fits_shared_memory,
    cub_tuning="run_length_encode",
)
