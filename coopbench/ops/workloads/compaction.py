"""What the workloads of `select` and `runs` have in common."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.ops.core.row_sizes import LONG
from coopbench.results.policy import Knobs

from .rows import RowWorkload, row_workload
from .samples import Array

_LOOK_BACK_PINS = {
    "threads_per_block": (128, 256, 384, 512),
    "scan_algorithm": "warp_scans",
    "delay": ("no_delay", "fixed_delay", "exponential_backon_jitter"),
    "delay_ns": (50, 350),
    "l2_write_latency_ns": (0, 450, 1000),
}
_AHEAD_KIB = (0, 1024, 2048, 4096, 8192)
_LEAST_TILE = 512


def compaction_workload(
    name: str,
    make: Callable[..., Any],
    items_per_thread: Sequence[int],
    few_items: int,
    bounds: Sequence[int],
    knobs: Mapping[str, Sequence[int]] | None = None,
    **settings: Any,
) -> RowWorkload:
    """One policy serves every length. `settings` are as for `row_workload`."""

    def for_small_arrays(knobs: Knobs, is_small: bool) -> Knobs:
        """A thread has only `few_items` in an array that is too small to fill the GPU, so that more blocks share it."""
        return {"items_per_thread": few_items, "ahead_kib": 0} if is_small else {}

    return row_workload(
        name,
        make,
        sizes=[LONG],
        size_of=lambda dtype, length: LONG,
        grid=lambda x, tile_size: math.ceil(len(x) / tile_size),
        pin={**_LOOK_BACK_PINS, "items_per_thread": items_per_thread, "min_blocks_per_sm": bounds},
        knobs={"ahead_kib": _AHEAD_KIB, **(knobs or {})},
        restrictions=[for_small_arrays],
        **settings,
    )


def count_and_state(x: Array) -> dict[str, Any]:
    """A compaction kernel's last arguments."""
    return {"count": np.empty(1, np.int64), "state": np.zeros(len(x) // _LEAST_TILE + 1, np.uint64), "stamp": 0}
