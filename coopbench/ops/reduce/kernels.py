"""The tile kernels of a reduction."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap, row_reader
from coopbench.ops.algorithms.shares import WHOLE_ROW, Combiner, Share, totals_of
from coopbench.ops.folds.fold import read_initial
from coopbench.primitives.items.dtypes import ItemType


def reduced(
    combiner: Combiner,
    item_map: ItemMap | None = None,
    place_of: Any = None,
    narrow: ItemType | None = None,
    share: Share = WHOLE_ROW,
) -> Any:
    """`narrow` is a type that is enough for the fold of a program's own items."""
    read = row_reader(share, item_map, narrow or combiner.work)

    def reduce(sizes: Any, x: Any, out: Any, initial: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)

        def write(slot: int, index: Any, total: Any, start: Any = 0, is_empty: Any = False) -> None:
            result = np.where(is_empty, -1, place_of(total) - start) if place_of else total
            totals_of(out, place.at, slot)[index] = result.astype(out.dtype)

        share.reduce(place, tiles, combiner, read_initial(initial, combiner.work), write)

    return reduce


def empty_rows(combiner: Combiner, share: Share) -> Any:
    def fill(sizes: Any, out: Any, initial: Any, links: Any) -> None:
        value = combiner.identity if initial is None else read_initial(initial, combiner.work)
        share.store(share.locate(sizes, out, links), out, [np.full(out.shape[-1], value, combiner.work.numpy)])

    return fill
