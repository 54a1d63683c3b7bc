"""How the kernels see a ragged array, and tiles that balance its items and its segments.

`bounds` are a checked copy of the call's offsets. Segment `s` ends at `bounds[s]`. So segment 0 has the items before
the first offset, the user's own count from 1, and one more has the items after the last offset.

For tiles, the items and the segments' ends are merged into one sequence, which is cut into equal pieces. A tile then
has few items if many segments end in it. This is the merge path of Merrill and Garland's sparse matrix product.
"""

import functools
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.thread.assertion import assertion

from .bools import converting_load
from .item_maps import Arrangement, ItemMap, Loader, mapping_loader, plain_loader

THREADS = 128
#: A thread has a bit of one word for each of its items. An odd count keeps threads' items in different banks.
MOST_ITEMS = 31
# This far ahead, items are on their way into the L2 cache while a block waits for its bounds and the earlier tiles.
_AHEAD_BYTES = 1 << 22
_NO_DELAYS = {"delay": "no_delay", "l2_write_latency_ns": 0}
_BOUNDS_PER_THREAD = 4
BOUNDS_PER_BLOCK = THREADS * _BOUNDS_PER_THREAD
_OUTSIDE = "offsets runs outside x. Keep it from 0 to the length of x."
_FALLING = (
    "offsets falls from one place to the next. Pass the segments' bounds in rising order, from 0 to at most the "
    "length of x. For their lengths, that is 0 and then the running sums."
)


def items_per_thread(*items: ItemType) -> int:
    return min(max(124 // max(item.size for item in items) - 1, 0) | 1, MOST_ITEMS)


@cuda.jit(device=True)
def segment_end(bounds: Any, segment: int, length: int) -> Any:
    """Of a segment from -1 on, in an array of that length."""
    if segment < 0:
        return 0
    return np.int64(bounds[np.uint64(segment)]) if segment < bounds.size else length


def bounds_of_offsets(dtype: ItemType, place: ItemType, is_mirrored: bool, arch: str | None) -> Any:
    """The kernel fails if the offsets are wrong, so no later one can be led out of bounds by them."""
    tiles = SegmentTiles(_BOUNDS_PER_THREAD, arch)
    load = tiles.wrapper("load", INT64, "striped", memory_dtype=dtype, cache_modifier="default")
    store = tiles.wrapper("store", INT64, "striped", memory_dtype=place, cache_modifier="default")
    check_range = assertion(_OUTSIDE, load.policy)
    check_order = assertion(_FALLING, load.policy)

    @cuda.jit
    def check_offsets(offsets: Any, length: int, bounds: Any) -> None:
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
        store(bounds[start:], own)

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


class SegmentTiles:
    """Makes the wrappers and device functions of a kernel that has a block for each tile."""

    def __init__(self, items: int, arch: str | None) -> None:
        self._items = items
        self._arch = arch

    def wrapper(self, factory: str, dtype: Any, algorithm: str | None = None, **options: Any) -> Any:
        plain = {"min_blocks_per_sm": 0, "arch": self._arch}
        return getattr(block, factory)(dtype, THREADS, self._items, *filter(None, [algorithm]), **plain, **options)

    def transfer(self, factory: str, dtype: ItemType, memory_dtype: ItemType) -> Any:
        algorithm = "warp_transpose" if self._items > 1 else "direct"
        return self.wrapper(factory, dtype, algorithm, memory_dtype=memory_dtype, cache_modifier="default")

    def loader(self, work: ItemType, dtype: ItemType, item_map: ItemMap | None) -> Loader:
        if item_map is None:
            return plain_loader(converting_load(functools.partial(self.transfer, "load"), work, dtype))
        return mapping_loader(item_map, work, lambda item: self.transfer("load", item, item), Arrangement(THREADS))

    def scan(self, work: ItemType, op: Any, *, exclusive: bool = False) -> Any:
        return self.wrapper("segmented_look_back_scan", work, "warp_scans", op=op, exclusive=exclusive, **_NO_DELAYS)

    def locator(self, dtype: ItemType) -> Any:
        """A device function that gives the range of this tile's items, and that of the segments which end in it."""
        tile = THREADS * self._items
        prefetch = self.wrapper("prefetch", dtype)
        ahead = _AHEAD_BYTES // dtype.size

        @cuda.jit(device=True, forceinline=True)
        def locate(x: Any, firsts: Any) -> tuple[Any, Any, Any, Any]:
            number = np.int64(cuda.blockIdx.x)
            first_segment = firsts[number]
            end_segment = firsts[number + 1]
            start = number * tile - first_segment
            end = min((number + 1) * tile - end_segment, x.size)
            prefetch(x[start + ahead : end + ahead])
            return start, end, first_segment, end_segment

        return locate

    def head_finder(self) -> Any:
        """A device function that sets `heads` for the thread's items. The whole block calls it."""
        count = self._items

        @cuda.jit(device=True, forceinline=True)
        def find_heads(bounds: Any, length: int, tile: Any, heads: Any) -> None:
            start, end, first_segment, end_segment = tile
            masks = cuda.shared.array(THREADS, np.uint32)
            rank = np.int64(cuda.threadIdx.x)
            masks[rank] = 0
            cuda.syncthreads()
            # A segment whose end lies in the tile before may have its successor's head in this one.
            segment = first_segment - 1 + rank
            while segment < end_segment:
                head = segment_end(bounds, segment, length)
                if start <= head < end:
                    offset = np.uint32(head - start)
                    owner = np.uint32(offset // np.uint32(count))
                    cuda.atomic.or_(masks, owner, np.uint32(1 << offset - owner * count))
                segment += THREADS
            cuda.syncthreads()
            mask = masks[rank]
            for i in range(count):
                heads[i] = np.uint32(mask & np.uint32(1 << i)) != 0

        return find_heads
