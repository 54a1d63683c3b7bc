"""The kernel that scans short rows, or the tiles of long ones."""

from typing import Any

from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.row_sizes import LONG, widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy


def scan_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial_kind: InitialKind = InitialKind.ABSENT,
    exclusive: bool = False,
) -> Any:
    group = RowGroup(policy)
    work = work or widened(parse_dtype(dtype))
    is_split = size == LONG
    load = group.load(work, dtype)
    store = group.wrapper("store", work, memory_dtype=result or dtype)
    if is_split:
        # Only these operators give the same bits however a fold is bracketed.
        is_exact = isinstance(op, str) and work.kind in "biu"
        scan = group.wrapper("look_back_scan", work, op=op, exclusive=exclusive, repeatable=not is_exact)
    else:
        scan = group.wrapper("exclusive_scan" if exclusive else "inclusive_scan", work, op=op)
    count = group.items
    tile = group.tile
    item = work.numpy
    locate = group.locator(tile if is_split else None)
    read_initial = initial_reader(initial_kind)
    fetch_ahead = group.prefetcher(dtype, tile)
    fetches_ahead = fetch_ahead is not None
    # The user's own operator must never see padding. A named one may, which saves a flag for each item.
    is_padding_harmless = isinstance(op, str)

    @cuda.jit
    def scan_part(x: Any, out: Any, state: Any, stamp: int, initial: Any) -> None:
        row, part, _ = locate(x.shape[-1])
        if row >= rows_in(x):
            return
        if fetches_ahead:
            fetch_ahead(x)
        at = row_index(x, row)
        items = cuda.local.array(count, item)
        valid = load(x[at][part * tile :], items)
        start = read_initial(initial)
        if is_split:
            if is_padding_harmless:
                scan(items, items, state[row], part, stamp=stamp, initial=start)
            else:
                scan(items, items, state[row], part, valid=valid, stamp=stamp, initial=start)
        elif is_padding_harmless:
            scan(items, items, initial=start)
        else:
            scan(items, items, valid=valid, initial=start)
        store(out[at][part * tile :], items)

    return scan_part
