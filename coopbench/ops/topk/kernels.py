"""A top-k's kernels in the tile language.

A very long row is first narrowed down to k chunks. Chunks rank by their best keys, and the earlier of equals first. The
row's best k items all lie in its best k chunks.
"""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.keys import check_length, held_as, valid_part
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.reading.item_functions import as_callable

#: The results that a program of `first_taker` or `item_gatherer` writes.
RESULTS_PER_PART = 32


def row_selector(most_k: int, largest: bool) -> Any:
    def select_in_row(x: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        """It writes either `indices` or `moved`, which must be of their type."""
        out = keys, moved if indices is None else indices
        _, found = tile.topk(tile.load(x, x.dtype), min(len(keys), most_k), largest=largest, out=out)
        if moved is not None:
            tile.store(moved, values[found])

    return select_in_row


def chunk_rater(chunk_items: int, item_map: ItemMap | None, padding: float, largest: bool) -> Any:
    keys_of = _chunk_reader(chunk_items, item_map)

    def rate_chunk(x: Any, lengths: Any, ratings: Any, chunk: Any) -> None:
        """A chunk's rating is the ordinal of its best key, which is the least. A minimum of keys would prefer a NaN."""
        keys = keys_of(x, lengths, chunk)
        if largest:
            ratings[chunk] = tile.ordinal(keys.max(initial=padding), descending=True)
        else:
            ratings[chunk] = tile.ordinal(keys).min(initial=np.iinfo(ratings.dtype).max)
        check_length(x, lengths)

    return rate_chunk


def chunk_gatherer(chunk_items: int, item_map: ItemMap | None, padding: float) -> Any:
    keys_of = _chunk_reader(chunk_items, item_map)

    def gather_chunk(x: Any, lengths: Any, chosen: Any, survivors: Any, origins: Any, number: Any) -> None:
        """The chosen chunks keep the row's order, so that the earlier of equals is still first."""
        chunk = max(chosen[number], 0)
        keys = keys_of(x, lengths, chunk)
        start = max((tile.load(chosen) < chunk).sum(dtype=np.int32) * chunk_items, 0)
        part, places = slice(start, start + chunk_items), tile.arange(chunk_items)
        _store_padded(survivors[part], keys, padding)
        tile.store(origins[part], np.where(places < len(keys), chunk * chunk_items + places, -1))

    return gather_chunk


def _chunk_reader(chunk_items: int, item_map: ItemMap | None) -> Any:
    key_of: Any = item_map and as_callable(item_map.giving(held_as(item_map.result)))

    def keys_of(x: Any, lengths: Any, chunk: Any) -> Any:
        start = chunk * chunk_items
        items = tile.load(valid_part(x, lengths)[start : start + chunk_items], x.dtype)
        return items if key_of is None else key_of(items)

    return keys_of


def first_taker(padding: Any) -> Any:
    def take_firsts(items: Any, indices: Any, ends: Any, in_order: Any, origins: Any, number: Any) -> None:
        """From a sorted ragged array, the first items of the segment between the two `ends`."""
        segment, part = slice(max(ends[0], 0), max(ends[1], 0)), _part(number)
        _store_padded(items[part], tile.load(in_order[segment][part][: len(items[part])], items.dtype), padding)
        _store_padded(indices[part], tile.load(origins[segment][part][: len(items[part])]), -1)

    return take_firsts


def _store_padded(out: Any, t: Any, padding: Any) -> None:
    tile.store(out[: len(t)], t)
    out[len(t) :] = padding


def item_gatherer(padding: Any) -> Any:
    def gather_items(items: Any, indices: Any, x: Any, number: Any) -> None:
        found = tile.load(indices[_part(number)])
        tile.store(items[_part(number)], np.where(found < 0, padding, x[np.maximum(found, 0)]))

    return gather_items


def _part(number: Any) -> slice:
    return slice(number * RESULTS_PER_PART, number * RESULTS_PER_PART + RESULTS_PER_PART)
