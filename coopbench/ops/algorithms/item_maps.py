"""A function that is applied to each item as it is read. It is in the tile language, so it computes as NumPy does."""

import functools
from typing import Any, NamedTuple

import numpy as np

from coopbench.ops.core.functions import OwnFunction
from coopbench.primitives.items.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.graph.nodes import ItemFunction
from coopbench.primitives.tile.reading.item_functions import as_callable
from coopbench.primitives.tile.reading.kernel import read_item_function

from .shares import Share

_KEPT_FUNCTIONS = 256


class ItemMap(NamedTuple):
    """
    Attributes:
        function: The user's own, or the name of a ufunc.
        dtypes: Those of the arrays, of each of which it takes an item.
        best: For a function that ranks items, "max" or "min". It then also takes their index in their row.
    """

    function: OwnFunction | str
    dtypes: tuple[ItemType, ...]
    best: str | None = None

    @property
    def result(self) -> ItemType:
        """What NumPy would give. A kernel hands the function half types as float32, and rounds only its result."""
        return parse_dtype(_read(self, None).result.dtype)

    def giving(self, work: ItemType) -> ItemFunction:
        return _read(self, work)


@functools.lru_cache(_KEPT_FUNCTIONS)
def _read(item_map: ItemMap, result: ItemType | None) -> ItemFunction:
    function, items, best = item_map
    dtypes = [item.numpy for item in (*items, *[INT64] * bool(best))]
    callee = getattr(np, function) if isinstance(function, str) else function.function
    return read_item_function(callee, dtypes, result.numpy if result else None, widens_halves=result is not None)


def mapped_type(dtype: ItemType, item_map: ItemMap | None, work: ItemType) -> ItemType:
    """That of the items before they become `work`."""
    return dtype if item_map is None else work if work.is_struct else item_map.result


def row_reader(share: Share, item_map: ItemMap | None, work: ItemType) -> Any:
    """A function for a tile kernel, from `sizes`, `x` and `links` to the program's place and its tiles of `work`.

    With an item map, `x` is a tuple of arrays. One that ranks items may give a scalar in place of a tile: its total.
    """
    dtype = work.numpy
    function: Any = item_map and as_callable(item_map.giving(work))

    def read(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x, links)
        return place, [t.astype(dtype) for t in share.load(place, x)]

    def read_mapped(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x[0], links)
        of_arrays = [share.load(place, each, number) for number, each in enumerate(x)]
        return place, [function(*tiles) for tiles in zip(*of_arrays, strict=True)]

    def read_ranked(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x[0], links)
        tiles, start = share.load(place, x[0]), 0 if place.part.start is None else place.part.start
        if not share.holds_part_of_row:
            return place, [function(t, tile.arange(len(t)) + start) for t in tiles]
        # To find the best item and rank only that takes fewer instructions than to rank them all.
        return place, [function(extreme(t), find(t) + start) for t in tiles]

    if item_map and item_map.best:
        extreme, find = getattr(np, item_map.best), getattr(np, f"arg{item_map.best}")
        return read_ranked
    return read_mapped if item_map else read
