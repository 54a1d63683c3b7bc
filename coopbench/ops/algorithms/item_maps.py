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
        takes_place: Whether it also takes the items' index in their row.
    """

    function: OwnFunction | str
    dtypes: tuple[ItemType, ...]
    takes_place: bool = False

    @property
    def result(self) -> ItemType:
        """What NumPy would give. A kernel hands the function half types as float32, and rounds only its result."""
        return parse_dtype(_read(self, None).result.dtype)

    def giving(self, work: ItemType) -> ItemFunction:
        return _read(self, work)


@functools.lru_cache(_KEPT_FUNCTIONS)
def _read(item_map: ItemMap, result: ItemType | None) -> ItemFunction:
    function, items, takes_place = item_map
    dtypes = [item.numpy for item in (*items, *[INT64] * takes_place)]
    callee = getattr(np, function) if isinstance(function, str) else function.function
    return read_item_function(callee, dtypes, result.numpy if result else None, widens_halves=result is not None)


def mapped_type(dtype: ItemType, item_map: ItemMap | None, work: ItemType) -> ItemType:
    """That of the items before they become `work`."""
    return dtype if item_map is None else work if work.is_struct else item_map.result


def row_reader(share: Share, item_map: ItemMap | None, work: ItemType) -> Any:
    """A function for a tile kernel, from `sizes`, `x` and `links` to the program's place and its tiles of `work`.

    With an item map, `x` is a tuple of arrays.
    """
    dtype = work.numpy
    function: Any = item_map and as_callable(item_map.giving(work))

    def read(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x, links)
        return place, [t.astype(dtype) for t in share.load(place, x)]

    def read_mapped(sizes: Any, x: Any, links: Any) -> Any:
        place = share.locate(sizes, x[0], links)
        of_arrays = [share.load(place, each, number) for number, each in enumerate(x)]
        if item_map and item_map.takes_place:
            indices = tile.arange(len(of_arrays[0][0])) + (0 if place.part.start is None else place.part.start)
            return place, [function(*tiles, indices) for tiles in zip(*of_arrays, strict=True)]
        return place, [function(*tiles) for tiles in zip(*of_arrays, strict=True)]

    return read_mapped if item_map else read
