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
from coopbench.primitives.policy.knobs import ITEMS, tile_size
from coopbench.primitives.thread.assertion import assertion
from coopbench.results.policy import Policy

from .bools import converting_load
from .item_maps import Arrangement, ItemMap, mapping_loader, plain_loader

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


def bounds_of_offsets(dtype: ItemType, place: ItemType, is_mirrored: bool, arch: str | None) -> Any:
    """The kernel fails if the offsets are wrong, so no later one can be led out of bounds by them."""
    plain: dict[str, Any] = {"cache_modifier": "default", "min_blocks_per_sm": 0, "arch": arch}
    load = block.load(INT64, THREADS, _BOUNDS_PER_THREAD, "striped", memory_dtype=dtype, **plain)
    store = block.store(INT64, THREADS, _BOUNDS_PER_THREAD, "striped", memory_dtype=place, **plain)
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


def transfer(factory: Any, policy: Policy, dtype: ItemType, memory_dtype: ItemType) -> Any:
    """A block's load or store of its tile."""
    algorithm = "warp_transpose" if policy.knobs[ITEMS.name] > 1 else "direct"
    return factory(dtype, None, None, algorithm, memory_dtype=memory_dtype, cache_modifier="default", policy=policy)


def tile_locator(policy: Policy, dtype: ItemType) -> Any:
    """A device function that gives the range of this block's items, and that of the segments which end in its tile.

    It asks for later items, which are then on their way while a block waits for its bounds and the earlier tiles.
    """
    tile, prefetch = tile_size(policy.knobs), block.prefetch(dtype, policy=policy)
    ahead = policy.knobs["ahead_kib"] * 1024 // dtype.size

    @cuda.jit(device=True, forceinline=True)
    def locate(x: Any, firsts: Any) -> tuple[Any, Any, Any, Any]:
        number = np.int64(cuda.blockIdx.x)
        first_segment = firsts[number]
        end_segment = firsts[number + 1]
        start = number * tile - first_segment
        end = min((number + 1) * tile - end_segment, x.size)
        if ahead:
            prefetch(x[start + ahead : end + ahead])
        return start, end, first_segment, end_segment

    return locate


def tile_scanner(
    policy: Policy, dtype: ItemType, work: ItemType, op: Any, item_map: ItemMap | None, *, exclusive: bool = False
) -> tuple[Any, Any]:
    """A loader's `lead`, and a device function that fills `items` with the running results of the block's tile.

    That gives what `tile_locator`'s function does.
    """
    locate, find_heads, count = tile_locator(policy, dtype), _head_finder(policy), policy.knobs[ITEMS.name]
    make_load = functools.partial(transfer, block.load, policy)
    if item_map:
        threads = policy.knobs["threads_per_block"]
        lead, pick, load = mapping_loader(item_map, work, lambda item: make_load(item, item), Arrangement(threads))
    else:
        lead, pick, load = plain_loader(converting_load(make_load, work, dtype))
    scan = block.segmented_look_back_scan(work, op=op, exclusive=exclusive, policy=policy)

    @cuda.jit(device=True, inline="always")
    def scan_tile(x: Any, bounds: Any, firsts: Any, items: Any, state: Any, stamp: int, initial: Any) -> Any:
        tile = locate(lead(x), firsts)
        start, end, _, _ = tile
        heads = cuda.local.array(count, np.bool_)
        find_heads(bounds, lead(x).size, tile, heads)
        valid = load(pick(x, slice(start, end)), items, start)
        scan(items, heads, items, state, cuda.blockIdx.x, valid=valid, stamp=stamp, initial=initial)
        return tile

    return lead, scan_tile


def _head_finder(policy: Policy) -> Any:
    """A device function that sets `heads` for the thread's items. The whole block calls it."""
    threads, count = policy.knobs["threads_per_block"], policy.knobs[ITEMS.name]

    @cuda.jit(device=True, forceinline=True)
    def find_heads(bounds: Any, length: int, tile: Any, heads: Any) -> None:
        start, end, first_segment, end_segment = tile
        masks = cuda.shared.array(threads, np.uint32)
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
            segment += threads
        cuda.syncthreads()
        mask = masks[rank]
        for i in range(count):
            heads[i] = np.uint32(mask & np.uint32(1 << i)) != 0

    return find_heads
