"""How a call's rows restrict the knobs of the row kernels. Each restriction gives the knobs that must change.

Direct and vector accesses are for whole, aligned tiles. On other rows, those knobs stand for accesses that coalesce.
"""

from collections.abc import Sequence

from coopbench.ops.algorithms.row_groups import group_tile
from coopbench.ops.core.row_sizes import TILE_BYTES
from coopbench.primitives.runtime.symbols import Size, where
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.policy import Knobs

# In a row of this many tiles, a partial one at the end costs little.
_MANY_TILES = 8


def suits_vectors(knobs: Knobs, rows: Sequence[View]) -> bool:
    """Whether nearly all the tiles of these arrays are whole and aligned. CUB moves any other one item at a time."""
    tile = group_tile(knobs)
    suits: Size = True
    for view in rows:
        address_bits = view.misalignment
        for count, pitch in zip(view.shape[:-1], view.strides, strict=False):
            address_bits |= where(count > 1, pitch, 0)
        width = view.shape[-1]
        has_whole_tiles = (width % tile == 0) | (width >= _MANY_TILES * tile)
        suits &= (address_bits % VECTOR_BYTES == 0) & (view.strides[-1] == view.item.size) & has_whole_tiles
    return bool(suits)


def coalescing(knobs: Knobs, rows: Sequence[View], is_ragged: bool = False) -> Knobs:
    """Transposes in place of direct and vector accesses, unless the rows suit those. Segments never do."""
    is_large = group_tile(knobs) * max(view.item.size for view in rows) > TILE_BYTES * 5 // 4
    changes = {
        name: transpose
        for name, transpose in transposes(is_timesliced=is_large).items()
        if knobs.get(name) in ("direct", "vectorize")
    }
    return changes if changes and (is_ragged or not suits_vectors(knobs, rows)) else {}


def transposes(*, is_timesliced: bool = False) -> dict[str, str]:
    """The knobs that make the loads and stores of blocks and of warps go through shared memory."""
    of_blocks = "warp_transpose_timesliced" if is_timesliced else "warp_transpose"
    return {
        "load_algorithm": of_blocks,
        "store_algorithm": of_blocks,
        "warp_load_algorithm": "transpose",
        "warp_store_algorithm": "transpose",
    }
