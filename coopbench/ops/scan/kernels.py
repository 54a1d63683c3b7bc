"""The kernels that scan rows, columns and segments."""

from typing import Any

from numba import cuda

from coopbench.ops.algorithms import segments
from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.shares import WHOLE_ROW, Combiner, Share
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.ops.folds.rows import read_initial
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy


def scanned(combiner: Combiner, item_map: ItemMap | None = None, share: Share = WHOLE_ROW) -> Any:
    read = row_reader(share, item_map, combiner.work)

    def scan(sizes: Any, x: Any, out: Any, initial: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        first = read_initial(initial, combiner.work)
        share.scan(place, tiles, combiner, first, lambda running: share.store(place, out, running))

    return scan


def scan_segments(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    exclusive: bool = False,
) -> Any:
    """A block for each tile of a ragged array, which looks back at those before."""
    dtype = parse_dtype(dtype)
    work = work or widened(dtype)
    _, scan_tile = segments.tile_scanner(policy, dtype, work, op, item_map, exclusive=exclusive)
    store = segments.transfer(block.store, policy, work, result or dtype)
    get_initial, count, item = initial_reader(initial_kind), store.items_per_thread, work.numpy

    @cuda.jit
    def scan_in_tile(x: Any, bounds: Any, firsts: Any, out: Any, state: Any, stamp: int, initial: Any) -> None:
        items = cuda.local.array(count, item)
        start, end, _, _ = scan_tile(x, bounds, firsts, items, state, stamp, get_initial(initial))
        store(out[start:end], items)

    return scan_in_tile
