"""The workload that tunes the count of bins that fit in shared memory, and its reference."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.workloads.rows import describe_rows, row_workload
from coopbench.ops.workloads.samples import Array, DType
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import find_target
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS

from .histogram import copies_for, count_in_histograms, shared_bytes

_BINS = 256
# An H100's, for a process that tunes on other machines' GPUs.
_USUAL_MULTIPROCESSORS = 132


def _inputs(rng: Generator, dtype: DType, items: int) -> dict[str, Any]:
    x = rng.integers(0, _BINS, items, np.uint8).astype(parse_dtype(dtype).unsigned.numpy)
    return {"x": x, "counts": np.zeros(_BINS, np.int64), "copies": copies_for(_BINS)}


def _reference(x: Array, counts: Array) -> dict[str, Array]:
    return {"counts": counts + np.bincount(x.astype(np.uint8), minlength=_BINS)}


def _blocks(x: Array, tile_size: int, min_blocks_per_sm: int) -> int:
    target = find_target(None)
    multiprocessors = (target and target.multiprocessors) or _USUAL_MULTIPROCESSORS
    return min(math.ceil(len(x) / tile_size), multiprocessors * min_blocks_per_sm)


def _guess(dtype: ItemType, size: int) -> dict[str, int]:
    """A large histogram leaves room for one block on a multiprocessor, so that block must keep the memory busy."""
    return {THREADS.name: 1024, ITEMS.name: min(64 // dtype.size, 32), MIN_BLOCKS.name: 1}


WORKLOAD = row_workload(
    "bincount",
    count_in_histograms,
    guess=_guess,
    dtypes=["uint8", "int32", "int64"],
    takes=lambda dtype: dtype.is_integer,
    sizes=[LONG],
    size_of=lambda dtype, length: LONG,
    inputs=_inputs,
    reference=_reference,
    describe=lambda x, counts: describe_rows(x, f"{len(counts):,} bins"),
    cub_tuning="histogram",
    grid=_blocks,
    shared_bytes=lambda: shared_bytes(_BINS),
    knobs={},
    constraints=(),
    pin={THREADS.name: (512, 1024), ITEMS.name: (4, 8, 16, 32), MIN_BLOCKS.name: (1, 2, 3, 4)},
)
