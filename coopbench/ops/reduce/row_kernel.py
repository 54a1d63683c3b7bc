"""The tile kernels that fold whole rows. `out` has one item in each."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.tile_rows import place_in
from coopbench.ops.folds.fold import InitialKind
from coopbench.ops.folds.rows import initial_getter, operator_for_tiles
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile import operators


def reduced_rows(
    op: Any,
    work: ItemType,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    place_of: Any = None,
    narrow: ItemType | None = None,
) -> Any:
    """`narrow` is a type that is enough for the fold of a row's own items."""
    narrow = narrow or work
    read = row_reader(item_map, narrow)
    combine, ufunc = operator_for_tiles(op, work), operators.named_ufunc(op)
    of_items, dtype = narrow.numpy, work.numpy
    has_initial, get_initial = initial_kind is not InitialKind.ABSENT, initial_getter(initial_kind, work)

    def reduce_row(batch: Any, x: Any, out: Any, initial: Any = None) -> None:
        at = place_in(batch, tile.program_id())
        total = tile.reduce(read(x, at), combine, dtype=of_items).astype(dtype)
        if has_initial and not ufunc:
            # Only a wrapper can call the user's own operator.
            tile.store(out[at], tile.scan(np.full(1, total), combine, initial=get_initial(initial)))
        else:
            total = ufunc(get_initial(initial), total) if has_initial else total
            out[at][0] = (place_of(total) if place_of else total).astype(out.dtype)

    return reduce_row


def empty_rows(op: Any, work: ItemType, initial_kind: InitialKind) -> Any:
    dtype = work.numpy
    has_initial, get_initial = initial_kind is not InitialKind.ABSENT, initial_getter(initial_kind, work)
    identity = None if has_initial else operators.identity(op, dtype)

    def fill_row(batch: Any, out: Any, initial: Any = None) -> None:
        value = get_initial(initial) if has_initial else identity
        tile.store(out[place_in(batch, tile.program_id())], np.full(out.shape[-1], value, dtype))

    return fill_row
