"""The tile kernels that fold rows or their parts. `out` has an item for each."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.shares import WHOLE_ROW, Share, place_in, totals_of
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
    share: Share = WHOLE_ROW,
) -> Any:
    """`narrow` is a type that is enough for the fold of a row's own items."""
    narrow = narrow or work
    locate, read = share.locator(), row_reader(share, item_map, narrow)
    combine, ufunc = operator_for_tiles(op, work), operators.named_ufunc(op)
    of_items, dtype = narrow.numpy, work.numpy
    has_initial, get_initial = initial_kind is not InitialKind.ABSENT, initial_getter(initial_kind, work)

    def reduce_row(sizes: Any, x: Any, out: Any, initial: Any = None) -> None:
        at, number, part = locate(sizes, x if item_map is None else x[0])
        # The folds all come before the first write, so that they share one pass.
        totals = [tile.reduce(t, combine, dtype=of_items).astype(dtype) for t in read(x, at, part)]
        for slot, total in enumerate(totals):
            own = totals_of(out, at, slot)
            if has_initial and not ufunc:
                # Only a wrapper can call the user's own operator.
                tile.store(own, tile.scan(np.full(1, total), combine, initial=get_initial(initial)))
            else:
                result = ufunc(get_initial(initial), total) if has_initial else total
                own[number] = (place_of(result) if place_of else result).astype(out.dtype)

    return reduce_row


def empty_rows(op: Any, work: ItemType, initial_kind: InitialKind, share: Share) -> Any:
    dtype = work.numpy
    has_initial, get_initial = initial_kind is not InitialKind.ABSENT, initial_getter(initial_kind, work)
    identity = None if has_initial else operators.identity(op, dtype)

    def fill_row(sizes: Any, out: Any, initial: Any = None) -> None:
        value = get_initial(initial) if has_initial else identity
        tile.store(out[place_in(sizes, tile.program_id())], np.full(out.shape[-1], value, dtype))

    return fill_row
