"""The kernels that scan rows."""

from typing import Any

from numba import cuda

from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.tile_rows import place_in, row_of
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.ops.folds.rows import initial_getter, operator_for_tiles, tile_loader
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.tile import language as tile
from coopbench.results.policy import Policy


def scanned_rows(
    op: Any,
    work: ItemType,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    exclusive: bool = False,
) -> Any:
    """A tile kernel, with a program for each row."""
    read, combine, dtype = row_reader(item_map, work), operator_for_tiles(op, work), work.numpy
    has_initial, get_initial = initial_kind is not InitialKind.ABSENT, initial_getter(initial_kind, work)

    def scan_row(batch: Any, x: Any, out: Any, initial: Any = None) -> None:
        at = place_in(batch, tile.program_id())
        start = get_initial(initial) if has_initial else None
        tile.store(row_of(out, at), tile.scan(read(x, at), combine, exclusive=exclusive, initial=start, dtype=dtype))

    return scan_row


def scan_tiles(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    exclusive: bool = False,
) -> Any:
    """A block for each tile of a long row, which looks back at those before."""
    group = RowGroup(policy)
    work = work or widened(parse_dtype(dtype))
    lead, pick, load = tile_loader(group, dtype, work, item_map)
    store = group.wrapper("store", work, memory_dtype=result or dtype)
    # Only these operators give the same bits however a fold is bracketed.
    is_exact = isinstance(op, str) and work.kind in "biu"
    scan = group.wrapper("look_back_scan", work, op=op, exclusive=exclusive, repeatable=not is_exact)
    count, length, item = group.items, group.tile, work.numpy
    locate = group.locator(length)
    read_initial = initial_reader(initial_kind)
    fetch_ahead = group.prefetcher(dtype, length)
    fetches_ahead = fetch_ahead is not None
    # The user's own operator must never see padding. A named one may, which saves a flag for each item.
    is_padding_harmless = isinstance(op, str)

    @cuda.jit
    def scan_part(x: Any, out: Any, state: Any, stamp: int, initial: Any) -> None:
        row, part, _ = locate(lead(x).shape[-1])
        if row >= rows_in(lead(x)):
            return
        if fetches_ahead:
            fetch_ahead(lead(x))
        at = row_index(lead(x), row)
        items = cuda.local.array(count, item)
        valid = load(pick(pick(x, at), slice(part * length, None)), items, 0, 1)
        if is_padding_harmless:
            scan(items, items, state[row], part, stamp=stamp, initial=read_initial(initial))
        else:
            scan(items, items, state[row], part, valid=valid, stamp=stamp, initial=read_initial(initial))
        store(out[at][part * length :], items)

    return scan_part
