"""How the kernels see a ragged array, and tiles that balance its items and its segments.

`bounds` are a checked copy of the call's offsets. Segment `s` ends at `bounds[s]`. So segment 0 has the items before
the first offset, the user's own count from 1, and one more has the items after the last offset. `edges` are the bounds
with 0 before them and the array's length after, so segment `s` starts at `edges[s]`.

For tiles, the items and the segments' ends are merged into one sequence, which is cut into equal pieces. A tile then
has few items if many segments end in it. This is the merge path of Merrill and Garland's sparse matrix product.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.thread.assertion import assertion

#: In a block that checks offsets, or cuts tiles.
THREADS = 128
_BOUNDS_PER_THREAD = 4
BOUNDS_PER_BLOCK = THREADS * _BOUNDS_PER_THREAD
_OUTSIDE = "offsets runs outside x. Keep it from 0 to the length of x."
_FALLING = (
    "offsets falls from one place to the next. Pass the segments' bounds in rising order, from 0 to at most the "
    "length of x. For their lengths, that is 0 and then the running sums."
)


@cuda.jit(device=True)
def segment_end(bounds: Any, segment: int, length: int) -> Any:
    """Of a segment from -1 on, in an array of that length."""
    if segment < 0:
        return 0
    return np.int64(bounds[np.uint64(segment)]) if segment < bounds.size else length


def edges_of_offsets(dtype: ItemType, place: ItemType, is_mirrored: bool, arch: str | None) -> Any:
    """The kernel fails if the offsets are wrong, so no later one can be led out of bounds by them."""
    plain: dict[str, Any] = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    load = block.load(INT64, THREADS, _BOUNDS_PER_THREAD, "striped", memory_dtype=dtype, **plain)
    store = block.store(INT64, THREADS, _BOUNDS_PER_THREAD, "striped", memory_dtype=place, **plain)
    check_range = assertion(_OUTSIDE, load.policy)
    check_order = assertion(_FALLING, load.policy)

    @cuda.jit
    def check_offsets(offsets: Any, length: int, edges: Any) -> None:
        start = np.int64(cuda.blockIdx.x) * BOUNDS_PER_BLOCK
        own = cuda.local.array(_BOUNDS_PER_THREAD, np.int64)
        following = cuda.local.array(_BOUNDS_PER_THREAD, np.int64)
        load(offsets[start:], own, length)
        load(offsets[start + 1 :], following, length)
        for i in range(_BOUNDS_PER_THREAD):
            check_range((0 <= own[i] <= length) & (0 <= following[i] <= length))
            check_order(own[i] <= following[i])
            if is_mirrored:
                own[i] = length - own[i]
        store(edges[start + 1 : -1], own)
        if cuda.grid(1) == 0:
            edges[0], edges[-1] = (length, np.int64(0)) if is_mirrored else (np.int64(0), length)

    return check_offsets


def cut_tiles(tile: int) -> Any:
    """`firsts[t]` gets how many segments end before tile `t`."""

    @cuda.jit
    def cut(bounds: Any, firsts: Any, length: int) -> None:
        number = np.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if number >= firsts.size:
            return
        place = number * tile
        low = max(place - length, 0)
        high = min(place, bounds.size + 1)
        while low < high:
            middle = low + high >> 1
            if segment_end(bounds, middle, length) + middle < place:
                low = middle + 1
            else:
                high = middle
        firsts[number] = min(low, bounds.size + 1)

    return cut
