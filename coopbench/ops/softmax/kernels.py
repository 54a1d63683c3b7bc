"""The softmax of rows. A summary of some items is their largest, and the sum of their powers relative to that."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.tile_rows import part_of_row, place_in, row_of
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


def exponential(item: ItemType) -> Any:
    """A device function. The quick one is off by up to 1e-5, which a half type cannot show."""
    return cuda.jit(device=True, fastmath={"afn"} if item != widened(item) else False)(lambda power: math.exp(power))


def join_summaries(a: Any, b: Any) -> Any:
    if a.top == b.top:
        return a.top, a.total + b.total
    if a.top > b.top:
        return a.top, a.total + b.total * math.exp(b.top - a.top)
    return b.top, b.total + a.total * math.exp(a.top - b.top)


def whole_rows(rows_ahead: int = 0) -> Any:
    """A prefetch keeps the memory busy where few blocks fit a multiprocessor, or where they wait for each other."""

    def softmax_row(batch: Any, x: Any, out: Any) -> None:
        row, last = tile.program_id(), tile.num_programs() - 1
        if rows_ahead and row + rows_ahead <= last:
            tile.prefetch(row_of(x, place_in(batch, min(row + rows_ahead, last))))
        at = place_in(batch, row)
        t = tile.load(row_of(x, at))
        powers = np.exp(t - t.max())
        tile.store(row_of(out, at), powers * (1 / powers.sum()))

    return softmax_row


def summarised_parts(length: int) -> Any:
    def summarise_part(batch: Any, x: Any, summaries: Any) -> None:
        row, part = part_of_row(x, length)
        t = tile.load(x[place_in(batch, row)][part])
        top = t.max(initial=-np.inf)
        # A part that is all minus infinity must add nothing to its row, and not NaN.
        summaries[tile.program_id()] = top, np.exp(t - np.maximum(top, np.finfo(t.dtype).min)).sum()

    return summarise_part


def normalised_parts(length: int) -> Any:
    def normalise_part(batch: Any, x: Any, out: Any, summaries: Any) -> None:
        row, part = part_of_row(x, length)
        at, summary = place_in(batch, row), summaries[row]
        tile.store(out[at][part], np.exp(tile.load(x[at][part]) - summary["top"]) * (1 / summary["total"]))

    return normalise_part
