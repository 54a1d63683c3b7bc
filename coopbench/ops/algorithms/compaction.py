"""Single-pass compaction: how a block finds which items of its tile it keeps, and where they go.

Each thread has a mask, with a bit for each of up to 32 neighbouring items. A look-back scan of the masks' counts gives
the tile its place in the result. The block then lists the kept items' positions in shared memory, so that neighbouring
threads write neighbouring results.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core.counted import MOST_INT32
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives import block
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

#: The type of an item's position in its tile.
POSITION = np.uint16
# The list skips a bank's worth of positions after each pass over all 32 banks. The threads of a tile that keeps every
# item, or every other one, would otherwise all write to a few banks.
_POSITIONS_PER_BANK = np.uint32(2)
_POSITIONS_PER_PASS = np.uint32(64)
_ONE = np.uint32(1)


def list_length(tile: int) -> int:
    """Of the shared array of `POSITION` that a block lists its kept items in."""
    return tile + int(_POSITIONS_PER_BANK) * (tile // int(_POSITIONS_PER_PASS))


@cuda.jit(device=True)
def list_index(number: Any) -> Any:
    """Where the list has the position of the tile's kept item of this number, which is a uint32."""
    return np.uint32(number + np.uint32(number // _POSITIONS_PER_PASS) * _POSITIONS_PER_BANK)


@cuda.jit(device=True)
def tile_number() -> Any:
    """The block's index, in a way that tells the compiler that it is not negative. Slices then cost less."""
    return np.int64(np.uint32(cuda.blockIdx.x))


def kept_lister(policy: Policy, total: ItemType) -> Any:
    """A device function, `before, kept = list_kept(mask, positions, state, stamp)`, that ends with a barrier.

    It gives the counts of the items that the earlier tiles keep and that this one does. `total` can hold their sum.
    """
    count_before = block.look_back_scan(total, None, 1, exclusive=True, policy=policy)
    items_per_thread = np.uint32(policy.knobs[ITEMS.name])
    total_type = total.numpy

    @cuda.jit(device=True)
    def list_kept(mask: Any, positions: Any, state: Any, stamp: int) -> tuple[Any, Any]:
        tile_place = cuda.shared.array(1, total_type)
        place = cuda.local.array(1, total_type)
        place[0] = cuda.popc(mask)
        kept = count_before(place, place, state, tile_number(), stamp=stamp)
        if cuda.threadIdx.x == 0:
            tile_place[0] = place[0]
        cuda.syncthreads()

        before = tile_place[0]
        number = np.uint32(place[0] - before)
        first_position = np.uint32(np.uint32(cuda.threadIdx.x) * items_per_thread)
        while mask:
            positions[list_index(number)] = first_position + cuda.ffs(mask) - 1
            number = np.uint32(number + _ONE)
            mask = np.uint32(mask & (mask - _ONE))
        cuda.syncthreads()
        return np.int64(before), np.uint32(kept)

    return list_kept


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
