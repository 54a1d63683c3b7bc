"""The kernel that moves the flagged items of each tile to their places in the result."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.compaction import tile_number, tile_prefetcher
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT32, UINT8, ItemType, parse_dtype
from coopbench.results.policy import Policy


def select_tiles(policy: Policy, dtype: Any, flag: ItemType = UINT8, total: ItemType = INT32) -> Any:
    """`x` and `out` hold unsigned words as wide as `dtype`, or else that is a struct of such words."""
    item = parse_dtype(dtype)
    moved = item if item.is_struct else item.unsigned
    select = block.look_back_select(moved, count_dtype=total, batch=policy.knobs["batch"], policy=policy)
    load_mask, fetch_ahead = block.load_mask(flag, policy=policy), tile_prefetcher(policy, flag)

    @cuda.jit
    def select_tile(x: Any, flags: Any, out: Any, count: Any, state: Any, stamp: int) -> None:
        before = cuda.local.array(1, np.int64)
        start = tile_number() * select.tile_size
        fetch_ahead(flags)
        kept = select(x[start:], load_mask(flags[start:]), out, state, tile_number(), stamp=stamp, before=before)
        if cuda.blockIdx.x == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
            count[0] = before[0] + kept

    return select_tile
