"""What `select` and `runs` share. Each has a block for each tile, which calls `block.look_back_select`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core.counted import MOST_INT32
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives import block
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.policy.knobs import THREADS, tile_size
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy


@cuda.jit(device=True)
def tile_number() -> Any:
    """The block's index, in a way that tells the compiler that it is not negative. Slices then cost less."""
    return np.int64(np.uint32(cuda.blockIdx.x))


def tile_prefetcher(policy: Policy, dtype: ItemType) -> Any:
    """A device function that asks for the tile of a 1-D array that a block will load `ahead_kib` from now."""
    tile = tile_size(policy.knobs)
    blocks_ahead = int(ceil_div(policy.knobs["ahead_kib"] * 1024, tile * dtype.size))
    prefetch = block.prefetch(dtype, policy=policy)

    @cuda.jit(device=True)
    def fetch_ahead(array: Any) -> None:
        if blocks_ahead:
            prefetch(array[(tile_number() + blocks_ahead) * tile :])

    return fetch_ahead


def launch_tiles(
    planner: Planner, make: Callable[..., Any], policy: Policy, length: Size, *arrays: View, **options: Any
) -> None:
    """A block for each tile. The kernel takes its look-back state and stamp after the arrays."""
    total = INT32 if length <= MOST_INT32 else INT64
    # An empty array still needs a block, to write the count.
    tiles = maximum(ceil_div(length, tile_size(policy.knobs)), 1)
    state = planner.plan.state((tiles * state_words(total.size),))
    kernel = Kernel(make, policy.knobs[THREADS.name], {"policy": policy, "total": total, **options})
    planner.launch(kernel, tiles, *arrays, state, NEW_STAMP)
