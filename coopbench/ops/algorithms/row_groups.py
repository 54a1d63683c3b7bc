"""How the row kernels divide their work.

A group is a block, or a logical warp of `lanes` threads, so that several short rows share a block. Each
group takes one row, or one part of a row that is longer than any tile.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Kernel
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.results.policy import Knobs, Policy

from .bools import converting_load


class RowGroup:
    """The group that a policy describes.

    Attributes:
        threads: In the whole block.
        size: The threads in the group.
        items: For each thread.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.knobs = policy.knobs
        self.lanes: int = policy.knobs.get("lanes", 0)
        self.threads: int = policy.knobs[THREADS.name]
        self.items: int = policy.knobs[ITEMS.name]
        self.size: int = self.lanes or self.threads
        self.tile: int = group_tile(policy.knobs)

    def wrapper(self, factory: str, dtype: Any, **options: Any) -> Any:
        """The wrapper of that name from `cb.warp` or `cb.block`."""
        return group_wrapper(factory, dtype, self.policy, **options)

    def load(self, dtype: ItemType, memory_dtype: Any, algorithm: str | None = None) -> Any:
        """The group's load, which converts an array's items to `dtype`."""

        def make(dtype: ItemType, memory_dtype: ItemType) -> Any:
            return self.wrapper("load", dtype, memory_dtype=memory_dtype, algorithm=algorithm)

        return converting_load(make, dtype, parse_dtype(memory_dtype))

    def locator(self, part_width: int | None, blocks_ahead: int = 0) -> Any:
        """A device function from a row's width to this thread's row, part of that row, and rank in its group.

        With no `part_width`, a row is one part. With `blocks_ahead`, it is for that many blocks later.
        """
        group_size = self.size
        groups_per_block = self.threads // self.size
        is_split = part_width is not None
        step = part_width or 1

        @cuda.jit(device=True)
        def locate(width: int) -> tuple[Any, Any, Any]:
            group = np.int64(cuda.blockIdx.x) + blocks_ahead
            rank = np.int64(cuda.threadIdx.x)
            if groups_per_block > 1:
                group = group * groups_per_block + rank // group_size
                rank = rank % group_size
            if not is_split:
                return group, np.int64(0), rank
            parts = (width + step - 1) // step
            # A 64-bit division would cost more than a small tile's work.
            row = np.int64(np.uint32(group) // np.uint32(parts))
            return row, group - row * parts, rank

        return locate

    def prefetcher(self, dtype: Any, part_width: int) -> Any:
        """A device function that asks for the part of an array that a block will load `ahead_kib` from now, or None.

        That keeps the memory busy while blocks wait for each other.
        """
        bytes_ahead = self.policy.knobs.get("ahead_kib", 0) * 1024
        blocks_ahead = int(ceil_div(bytes_ahead, self.tile * parse_dtype(dtype).size))
        prefetch = block.prefetch(dtype, policy=self.policy)
        locate = self.locator(part_width, blocks_ahead)

        @cuda.jit(device=True)
        def fetch_ahead(x: Any) -> None:
            row, part, _ = locate(x.shape[-1])
            if row < rows_in(x):
                prefetch(x[row_index(x, row)][part * part_width :])

        return fetch_ahead if blocks_ahead else None

    def blocks(self, rows: Size, parts: Size = 1) -> Size:
        return ceil_div(rows * parts, self.threads // self.size)

    def kernel(self, make: Callable[..., Any], **options: Any) -> Kernel:
        return Kernel(make, self.threads, {"policy": self.policy, **options})

    def with_knobs(self, changes: dict[str, Any]) -> "RowGroup":
        return RowGroup(replace(self.policy, knobs={**self.policy.knobs, **changes}))


def group_wrapper(factory: str, dtype: Any, policy: Policy, **options: Any) -> Any:
    """The wrapper of that name from `cb.warp` if the policy has lanes, and otherwise from `cb.block`."""
    if lanes := policy.knobs.get("lanes"):
        return getattr(warp, factory)(dtype, policy=policy, threads_per_warp=lanes, **options)
    return getattr(block, factory)(dtype, policy=policy, **options)


def group_tile(knobs: Knobs) -> int:
    return int((knobs.get("lanes") or knobs[THREADS.name]) * knobs[ITEMS.name])


def group_knobs(width: int, group_size: int, threads_for_warps: int) -> dict[str, int]:
    """The knobs that give each row to `group_size` threads. Warps share a block of `threads_for_warps`."""
    is_warp = group_size <= 32
    return {
        "lanes": group_size if is_warp else 0,
        THREADS.name: threads_for_warps if is_warp else group_size,
        ITEMS.name: math.ceil(width / group_size),
    }
