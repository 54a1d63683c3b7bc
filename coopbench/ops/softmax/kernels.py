"""The softmax of rows. A summary of some items is their largest, and the sum of their powers relative to that."""

import math
from typing import Any

import numpy as np

from coopbench.ops.algorithms.shares import WHOLE_ROW, Share, place_in, row_of, totals_of
from coopbench.ops.core.row_sizes import widened, widest_short_row
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.cluster import MAX_BLOCKS
from coopbench.primitives.tile import language as tile


def widest_whole_row(item: ItemType) -> int:
    """The row that a block's registers hold. It needs no shared memory, so that is more than other kernels take."""
    return 4 * widest_short_row(widened(item).size)


def widest_cluster_row(item: ItemType) -> int:
    return MAX_BLOCKS * widest_whole_row(item)


def summary_type(item: ItemType) -> ItemType:
    real = widened(item).numpy
    return parse_dtype(np.dtype([("top", real), ("total", real)], align=True))


def join_summaries(a: Any, b: Any) -> Any:
    if a.top == b.top:
        return a.top, a.total + b.total
    if a.top > b.top:
        return a.top, a.total + b.total * math.exp(b.top - a.top)
    return b.top, b.total + a.total * math.exp(a.top - b.top)


def _softmax(t: Any) -> Any:
    powers = np.exp(t - t.max())
    return powers * (1 / powers.sum())


def _summary(t: Any) -> Any:
    top = t.max(initial=-np.inf)
    # A part that is all minus infinity must add nothing to its row, and not NaN.
    return top, np.where(top == -np.inf, 0, np.exp(t - top).sum())


def whole_rows(work: ItemType, rows_ahead: int = 0, share: Share = WHOLE_ROW) -> Any:
    """A prefetch keeps the memory busy where few blocks fit a multiprocessor, or where they wait for each other."""
    locate, read, write = share.locator(), share.loader(0, work.numpy), share.storer()

    def softmax_row(sizes: Any, x: Any, out: Any) -> None:
        row, last = tile.program_id(), tile.num_programs() - 1
        if rows_ahead and row + rows_ahead <= last:
            tile.prefetch(row_of(x, place_in(sizes, min(row + rows_ahead, last))))
        at, _, part = locate(sizes, x)
        write(out, at, part, [_softmax(t) for t in read(x, at, part)])

    return softmax_row


def summarised_parts(work: ItemType, share: Share) -> Any:
    locate, read = share.locator(), share.loader(0, work.numpy)

    def summarise_part(sizes: Any, x: Any, summaries: Any) -> None:
        at, number, part = locate(sizes, x)
        for slot, summary in enumerate([_summary(t) for t in read(x, at, part)]):
            totals_of(summaries, at, slot)[number] = summary

    return summarise_part


def normalised_parts(work: ItemType, share: Share) -> Any:
    locate, read, write = share.locator(), share.loader(0, work.numpy), share.storer()
    slots = tuple(range(share.rows))

    def normalise_part(sizes: Any, x: Any, out: Any, summaries: Any) -> None:
        at, _, part = locate(sizes, x)
        own = [totals_of(summaries, at, slot)[0] for slot in slots]
        pairs = zip(read(x, at, part), own, strict=True)
        write(out, at, part, [np.exp(t - summary["top"]) * (1 / summary["total"]) for t, summary in pairs])

    return normalise_part
