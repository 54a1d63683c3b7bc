"""How a call's rows restrict the loads of the kernels that hold a row to order it."""

import math
from collections.abc import Sequence

from coopbench.ops.algorithms.tile_rows import capacity
from coopbench.ops.core.row_sizes import TILE_BYTES
from coopbench.ops.core.rows import address_bits, is_dense, widest_vector
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile.knobs import VECTOR
from coopbench.results.policy import Knobs

# A thread loads this many consecutive items of a few rows as soon as its warp could transpose them.
_MOST_DIRECT_ITEMS = 8


def for_loads(knobs: Knobs, rows: Sequence[View], is_ragged: bool = False, are_few: bool = False) -> Knobs:
    """Direct loads are tuned on whole, aligned tiles, which they move in vectors. Other rows get transposes."""
    (x,), name = rows, "warp_load_algorithm" if knobs.get("lanes") else "load_algorithm"
    if knobs.get(name) not in ("direct", "vectorize") or (are_few and knobs[ITEMS.name] <= _MOST_DIRECT_ITEMS):
        return {}
    tile = capacity(knobs)
    if not (is_ragged or are_few) and (x.shape[-1] == tile) & is_dense(x) & (address_bits(x) % VECTOR_BYTES == 0):
        return {VECTOR.name: math.gcd(widest_vector(x.item.size), knobs[ITEMS.name])}
    return {name: transposes(is_timesliced=tile * x.item.size > TILE_BYTES * 5 // 4)[name]}


def transposes(*, is_timesliced: bool = False) -> dict[str, str]:
    """The knobs that make the loads and stores of blocks and of warps go through shared memory."""
    of_blocks = "warp_transpose_timesliced" if is_timesliced else "warp_transpose"
    return {
        "load_algorithm": of_blocks,
        "store_algorithm": of_blocks,
        "warp_load_algorithm": "transpose",
        "warp_store_algorithm": "transpose",
    }
