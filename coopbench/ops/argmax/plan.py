"""The fold that finds the place of the first best item. As in NumPy, a NaN is better than any number."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.shares import Combiner
from coopbench.ops.core.axes import axis_numbers
from coopbench.ops.core.functions import OwnFunction
from coopbench.ops.core.planner import Planner
from coopbench.ops.folds.fold import Fold
from coopbench.ops.reduce.plan import plan_along
from coopbench.primitives.items.dtypes import UINT64, ItemType, parse_dtype
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile import language as tile

RANKED = parse_dtype(np.dtype([("rank", "u8"), ("place", "i8")], align=True))
_LAST_PACKED_PLACE = np.uint64(2**32 - 1)


def plan_places(planner: Planner, call: Call, results: Sequence[View], *, largest: bool) -> None:
    x = call["x"]
    length = x.size if call["offsets"] else x.permuted(axis_numbers(x, call["axis"])).size
    is_packed = x.item.size <= 4 and bool(length <= int(_LAST_PACKED_PLACE))
    item_map = ItemMap(_ranker(x.item, largest, is_packed), (x.item,), best="max" if largest else "min")
    if is_packed:
        # A named operator may take the items in any order, which is quicker.
        fold = Fold(Combiner("max", UINT64), item_map=item_map, place_of=_packed_place)
    else:
        fold = Fold(Combiner(_better, RANKED), item_map=item_map, place_of=_place)
    plan_along(planner, call, [x], results[0], fold)


@functools.cache
def _ranker(item: ItemType, largest: bool, is_packed: bool) -> OwnFunction:
    """An item map. A rank is an unsigned number, which is the greater the better its item is."""

    def rank_of(value: Any) -> Any:
        if item.kind == "f" and not largest:
            # A NaN stays the best.
            return tile.ordinal(-value)
        return tile.ordinal(value, descending=not largest)

    def packed(value: Any, place: Any) -> Any:
        return np.uint64(rank_of(value)) << np.uint64(32) | np.uint64(~np.uint32(place))

    return OwnFunction(packed if is_packed else lambda value, place: (rank_of(value), place))


def _packed_place(total: Any) -> Any:
    return np.int64(_LAST_PACKED_PLACE - (total & _LAST_PACKED_PLACE))


def _better(first: Any, second: Any) -> Any:
    return (second.rank, second.place) if second.rank > first.rank else (first.rank, first.place)


def _place(total: Any) -> Any:
    return total["place"]
