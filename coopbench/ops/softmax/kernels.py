"""The tile kernels. A summary of some items is their largest, and the sum of their powers relative to that."""

import math
from typing import Any

import numpy as np

from coopbench.ops.algorithms.item_maps import row_reader
from coopbench.ops.algorithms.shares import WHOLE_ROW, Share, totals_of
from coopbench.ops.core.row_sizes import widened, widest_short_row
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.cluster import MAX_BLOCKS


def widest_whole_row(item: ItemType) -> int:
    """The row that a block's registers hold. It needs no shared memory, so that is more than other kernels take."""
    return 4 * widest_short_row(widened(item).size)


def widest_cluster_row(item: ItemType) -> int:
    return MAX_BLOCKS * widest_whole_row(item)


def summary_type(item: ItemType) -> ItemType:
    real = widened(item).numpy
    return parse_dtype(np.dtype([("top", real), ("total", real)], align=True))


def as_summary(item: Any) -> Any:
    """An item map. As in a row, infinity makes every result NaN."""
    return item, np.where(item == np.inf, item - item, 1)


def join_summaries(a: Any, b: Any) -> Any:
    if a.top == b.top:
        return a.top, a.total + b.total
    scale = math.exp(-abs(a.top - b.top))
    if a.top > b.top:
        return a.top, a.total + b.total * scale
    return b.top, b.total + a.total * scale


def _softmax(t: Any) -> Any:
    powers = np.exp(t - t.max())
    return powers * (1 / powers.sum())


def _summary(t: Any) -> Any:
    top = t.max(initial=-np.inf)
    # A part that is all minus infinity must add nothing to its row, and not NaN.
    return top, np.where(top == -np.inf, 0, np.exp(t - top).sum())


def whole_rows(work: ItemType, share: Share = WHOLE_ROW) -> Any:
    read = row_reader(share, None, work)

    def softmax(sizes: Any, x: Any, out: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        share.store(place, out, [_softmax(t) for t in tiles])

    return softmax


def summarised_parts(work: ItemType, share: Share) -> Any:
    read = row_reader(share, None, work)

    def summarise(sizes: Any, x: Any, summaries: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        for slot, summary in enumerate([_summary(t) for t in tiles]):
            totals_of(summaries, place.at, slot)[place.number] = summary

    return summarise


def normalised_parts(work: ItemType, share: Share) -> Any:
    read = row_reader(share, None, work)

    def normalise(sizes: Any, x: Any, out: Any, summaries: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        pairs = zip(tiles, share.spread(place, tiles, summaries), strict=True)
        share.store(place, out, [np.exp(t - summary["top"]) * (1 / summary["total"]) for t, summary in pairs])

    return normalise
