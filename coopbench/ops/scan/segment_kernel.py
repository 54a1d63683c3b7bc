"""The kernel that scans the segments of a ragged array, in one pass."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.segments import SegmentTiles
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.primitives.items.dtypes import ItemType


def scan_segments(
    dtype: ItemType,
    work: ItemType,
    result: ItemType,
    op: Any,
    initial_kind: InitialKind,
    item_map: ItemMap | None,
    exclusive: bool,
    count: int,
    arch: str | None,
) -> Any:
    tiles = SegmentTiles(count, arch)
    locate = tiles.locator(dtype)
    find_heads = tiles.head_finder()
    lead, pick, load = tiles.loader(work, dtype, item_map)
    store = tiles.transfer("store", work, result)
    scan = tiles.scan(work, op, exclusive=exclusive)
    read_initial = initial_reader(initial_kind)
    item = work.numpy

    @cuda.jit
    def scan_tile(x: Any, bounds: Any, firsts: Any, out: Any, state: Any, stamp: int, initial: Any) -> None:
        tile = locate(lead(x), firsts)
        start, end, _, _ = tile
        heads = cuda.local.array(count, np.bool_)
        items = cuda.local.array(count, item)
        find_heads(bounds, lead(x).size, tile, heads)
        valid = load(pick(x, slice(start, end)), items, start)
        scan(items, heads, items, state, cuda.blockIdx.x, valid=valid, stamp=stamp, initial=read_initial(initial))
        store(out[start:end], items)

    return scan_tile
