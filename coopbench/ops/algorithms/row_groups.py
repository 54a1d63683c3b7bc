"""How the row kernels divide their work.

A group is a block, or a logical warp of `lanes` threads, so that several short rows share a block. Each
group takes one row, or one part of a row that is longer than any tile.

Direct and vector accesses are for whole, aligned tiles. On other rows, those knobs stand for accesses that coalesce.
Nothing here may ask where the knobs came from, or the tuner would time one kernel and a call would launch another.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Kernel, suits_vectors
from coopbench.ops.core.row_sizes import TILE_BYTES
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block, warp
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .bools import converting_load

# This many lanes of four-byte items cover a sector of memory.
_SECTOR_LANES = 8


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
        self.tile: int = self.size * self.items

    def wrapper(self, factory: str, dtype: Any, **options: Any) -> Any:
        """The wrapper of that name from `cb.warp` or `cb.block`."""
        if self.lanes:
            return getattr(warp, factory)(dtype, policy=self.policy, threads_per_warp=self.lanes, **options)
        return getattr(block, factory)(dtype, policy=self.policy, **options)

    def load(self, dtype: ItemType, memory_dtype: Any, algorithm: str | None = None) -> Any:
        """Its load, which converts an array's items to `dtype`."""

        def make(dtype: ItemType, memory_dtype: ItemType) -> Any:
            return self.wrapper("load", dtype, memory_dtype=memory_dtype, algorithm=algorithm)

        return converting_load(make, dtype, parse_dtype(memory_dtype))

    def coalescing(self, *arrays: View) -> "RowGroup":
        """This group, or `transposing` unless these rows are whole, aligned tiles."""
        transposing = self.transposing(max(view.item.size for view in arrays))
        return transposing if transposing is not self and not suits_vectors(self.tile, *arrays) else self

    def transposing(self, item_bytes: int) -> "RowGroup":
        """This group, but with transposes in place of direct and vector accesses."""
        is_large = self.tile * item_bytes > TILE_BYTES * 5 // 4
        changes = {
            name: transpose
            for name, transpose in transposes(is_timesliced=is_large).items()
            if self.policy.knobs.get(name) in ("direct", "vectorize")
        }
        return self.with_knobs(changes) if changes else self

    def striping(self) -> "RowGroup":
        """This group, but with enough lanes that a striped access covers a sector."""
        if not 0 < self.lanes < _SECTOR_LANES or self.items < 4:
            return self
        return self.with_knobs({"lanes": 2 * self.lanes, ITEMS.name: ceil_div(self.items, 2)}).striping()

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

    def prefetcher(self, dtype: Any, part_width: int | None) -> Any:
        """A device function that asks for the part of an array that a block will load `ahead_kib` from now, or None.

        That keeps the memory busy while blocks wait for each other, or where only one fits a multiprocessor.
        """
        bytes_ahead = self.policy.knobs.get("ahead_kib", 0) * 1024
        blocks_ahead = int(ceil_div(bytes_ahead, self.tile * parse_dtype(dtype).size))
        prefetch = block.prefetch(dtype, policy=self.policy)
        locate = self.locator(part_width, blocks_ahead)
        step = part_width or 0

        @cuda.jit(device=True)
        def fetch_ahead(x: Any) -> None:
            row, part, _ = locate(x.shape[-1])
            if row < rows_in(x):
                prefetch(x[row_index(x, row)][part * step :])

        return fetch_ahead if blocks_ahead else None

    def blocks(self, rows: Size, parts: Size = 1) -> Size:
        return ceil_div(rows * parts, self.threads // self.size)

    def kernel(self, make: Callable[..., Any], **options: Any) -> Kernel:
        return Kernel(make, self.threads, {"policy": self.policy, **options})

    def with_knobs(self, changes: dict[str, Any]) -> "RowGroup":
        return RowGroup(replace(self.policy, knobs={**self.policy.knobs, **changes}))


def transposes(*, is_timesliced: bool = False) -> dict[str, str]:
    """The knobs that make the loads and stores of blocks and of warps go through shared memory."""
    of_blocks = "warp_transpose_timesliced" if is_timesliced else "warp_transpose"
    return {
        "load_algorithm": of_blocks,
        "store_algorithm": of_blocks,
        "warp_load_algorithm": "transpose",
        "warp_store_algorithm": "transpose",
    }
