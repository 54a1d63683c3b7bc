"""The kernels that find the item at a place of the stable order. `count` is that place plus one."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core.rows import row_index
from coopbench.ops.topk import radix_select
from coopbench.ops.topk.radix_select import BETTER, LOW, SETTLED
from coopbench.primitives import block
from coopbench.primitives.block.ordinal import ordinal_type
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.tile import language as tile

#: A thread counts the keys in this much of a long column.
PART = 64


def row_bisector(longest: int) -> Any:
    def bisect_row(x: Any, keys: Any, indices: Any, values: Any, moved: Any, count: Any) -> None:
        """Each step halves the range of ordinals, and counts the keys up to its middle."""
        own = tile.ordinal(tile.load(x[:longest], x.dtype))
        # The steps need no mask for a tile that is full.
        ordinals = np.pad(own, (0, longest - len(own)), constant_values=np.iinfo(own.dtype).max)
        low, high = ordinals.min(), own.max()
        # The range has the places from `start` to `end`.
        start, end, wanted = np.int32(0), np.int32(len(own)), np.int32(count)
        while low < high and end - start > 1:
            middle = low + (high - low >> 1)
            up_to_middle = (ordinals <= middle).sum(dtype=np.int32)
            if up_to_middle >= wanted:
                high, end = middle, up_to_middle
            else:
                low, start = middle + 1, up_to_middle
        _write_item(_place_of(ordinals - low <= high - low, wanted - start), indices, values, moved)

    return bisect_row


def _place_of(mask: Any, count: Any) -> Any:
    """Where the mask is true for the `count`-th time."""
    return (mask.cumsum(dtype=np.int32) < count).sum(dtype=np.int32)


def _write_item(index: Any, indices: Any, values: Any, moved: Any) -> None:
    indices[0] = index
    if moved is not None:
        moved[0] = values[max(index, 0)]


def part_counter() -> Any:
    def count_in_range(x: Any, progress: Any, counts: Any, part: Any) -> None:
        counts[part] = _are_in_range(x, progress, part).sum(dtype=np.int32)

    return count_in_range


def column_picker() -> Any:
    def pick_in_column(x: Any, progress: Any, counts: Any, indices: Any, values: Any, moved: Any, count: Any) -> None:
        wanted = count - progress[BETTER]
        ends = tile.load(counts).cumsum(dtype=np.int64)
        part, before = max((ends < wanted).sum(), 0), np.where(ends < wanted, ends, 0).max()
        _write_item(part * PART + _place_of(_are_in_range(x, progress, part), wanted - before), indices, values, moved)

    return pick_in_column


def _are_in_range(x: Any, progress: Any, part: Any) -> Any:
    ordinals = tile.ordinal(tile.load(x[part * PART : part * PART + PART], x.dtype))
    return ordinals & progress[SETTLED].astype(ordinals.dtype) == progress[LOW].astype(ordinals.dtype)


def find_in_range(key: ItemType, arch: str | None) -> Any:
    """The last pass of a radix select over long rows. There is a block for each tile, and `x` has the keys' bits."""
    load, count_before = radix_select.tile_wrappers(key, INT64, "+", 0, arch)
    tile_size, slots = load.tile_size, load.items_per_thread
    bits, ordinal = key.unsigned.numpy, ordinal_type(key).numpy.type
    ordinal_of = block.ordinal(key, policy=load.policy)

    @cuda.jit
    def find_in_tile(
        x: Any, progress: Any, state: Any, indices: Any, values: Any, moved: Any, count: int, parts: int
    ) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(parts))
        part = np.int64(cuda.blockIdx.x) - row * parts
        at = row_index(x, row)
        low, settled = ordinal(progress[row, LOW]), ordinal(progress[row, SETTLED])
        items = cuda.local.array(slots, bits)
        # Padding may be in the range, but it comes after the wanted item.
        load(x[at][part * tile_size :], items)
        within = np.uint32(0)
        for i in range(slots):
            within = np.uint32(within | np.uint32(ordinal(ordinal_of(items[i]) & settled) == low) << i)
        before = cuda.local.array(1, np.int64)
        before[0] = cuda.popc(within)
        count_before(before, before, state[row], part)
        wanted = count - progress[row, BETTER] - before[0]
        if 0 < wanted <= cuda.popc(within):
            for _ in range(wanted - 1):
                within = np.uint32(within & within - np.uint32(1))
            index = part * tile_size + cuda.threadIdx.x * slots + cuda.ffs(within) - 1
            indices[at][0] = index
            moved[at][0] = values[at][index]

    return find_in_tile
