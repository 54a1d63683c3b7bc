"""The workloads of the kernels on segments, whose tiles hold items and segments' ends alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import TILE_BYTES, power_of_two_up_to
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.knobs import LOAD_ALGORITHM, STORE_ALGORITHM
from coopbench.results.policy import Knobs

from .rows import LOOK_BACK_GUESS, RowWorkload, knobs_of
from .samples import Array, DType, RowTask, random_rows
from .tiles import any_size_workload

#: A thread has a bit of one word for each of its items. An odd count keeps threads' items in different banks.
MOST_ITEMS = 31
_BYTES_PER_THREAD = 124
_USUAL_SHAPE = {THREADS.name: 128, ITEMS.name: MOST_ITEMS, MIN_BLOCKS.name: 0}
_USUAL = {**_USUAL_SHAPE, **LOOK_BACK_GUESS, "delay_ns": 350, "ahead_kib": 4096}
_PINS = {
    THREADS.name: (64, 128, 256),
    ITEMS.name: (11, 15, 23, MOST_ITEMS),
    MIN_BLOCKS.name: (0, 4, 6, 8),
    "scan_algorithm": ("warp_scans", "raking_memoize"),
    "delay": ("no_delay", "fixed_delay"),
    "delay_ns": (50, 350),
    "l2_write_latency_ns": (0, 450),
}
# The tuner's segments have each length up to this, over and over.
_LONGEST = 200


def for_wide_items(knobs: Knobs, rows: Sequence[View], work: ItemType) -> Knobs:
    """A tile starts at any item, so it is transposed. A reduction also keeps all of it in shared memory."""
    widest_bytes = max(work.size, *(view.item.size for view in rows))
    items = min(max(_BYTES_PER_THREAD // widest_bytes - 1, 0) | 1, knobs[ITEMS.name], MOST_ITEMS)
    threads = min(knobs[THREADS.name], power_of_two_up_to(TILE_BYTES // (items * widest_bytes)))
    transposes = dict.fromkeys((LOAD_ALGORITHM.name, STORE_ALGORITHM.name), "warp_transpose")
    return {THREADS.name: threads, ITEMS.name: items, **transposes}


class SegmentTask(RowTask):
    """The same call on the segments of a ragged array. `in_numpy` still takes rows."""

    def inputs(self, rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
        lengths = rng.permutation(np.arange(1, _LONGEST + 1))
        (period,) = random_rows(rng, dtype, lengths.sum(), lengths.sum(), has_exact_sums=self.has_exact_sums)
        repeats = max(items // len(period), 1)
        x, offsets = np.tile(period, repeats), np.append(0, np.tile(lengths, repeats).cumsum())
        outputs = {name: np.empty_like(each) for name, each in self.reference(x, offsets).items()}
        return {"x": x, "offsets": offsets, **outputs}

    def reference(self, x: Array, offsets: Array) -> dict[str, Array]:  # type: ignore[override]
        bounds = offsets[: _LONGEST + 1]
        results = [self.in_numpy(segment[None])["out"].ravel() for segment in np.split(x[: bounds[-1]], bounds[1:-1])]
        return {"out": np.tile(np.concatenate(results), len(x) // bounds[-1])}


def segment_workload(name: str, task: RowTask, **settings: Any) -> RowWorkload:
    """`task` is that of the workload for rows."""
    of_segments = SegmentTask(task.work, task.on_rows, has_exact_sums=task.has_exact_sums)
    space = {"knobs": {"ahead_kib": (4096, 0, 2048, 8192)}, "pin": _PINS, "restrictions": [for_wide_items]}
    return any_size_workload(name, knobs_of(block.segmented_look_back_scan), of_segments, _USUAL, **space, **settings)
