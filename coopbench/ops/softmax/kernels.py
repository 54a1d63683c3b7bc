"""The softmax's kernel. A summary of some items is their largest, and the sum of their powers relative to that."""

import math
from enum import Enum
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.row_sizes import widened, widest_short_row
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy


class Stage(Enum):
    #: A group holds a whole row, and does it all.
    WHOLE = "whole"
    #: Each part of a long row writes its summary.
    SUMMARISE = "summarise"
    #: Each part of a long row writes its results, from the row's summary.
    APPLY = "apply"


def widest_whole_row(item: ItemType) -> int:
    """The row that a block's registers hold. It needs no shared memory, so that is more than other kernels take."""
    return 4 * widest_short_row(widened(item).size)


def long_part_size(item: ItemType) -> int:
    """The size whose policy the parts of long rows borrow."""
    return widest_whole_row(item) // 8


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


def softmax_rows(policy: Policy, dtype: Any, vectors: bool, stage: Stage = Stage.WHOLE) -> Any:
    group = RowGroup(policy)
    work = widened(parse_dtype(dtype))
    real = work.numpy.type
    # The order of a row's items does not matter, so they need no transposing.
    algorithm = "vectorize" if vectors else "striped"
    load = group.wrapper("load", work, memory_dtype=dtype, algorithm=algorithm)
    store = group.wrapper("store", work, memory_dtype=dtype, algorithm=algorithm)
    largest = group.wrapper("reduce", work, op="max")
    add = group.wrapper("sum", work)
    count = group.items
    tile = group.tile
    summarises = stage is Stage.SUMMARISE
    applies = stage is Stage.APPLY
    part_width = None if stage is Stage.WHOLE else tile
    locate = group.locator(part_width)
    fetch_ahead = group.prefetcher(dtype, part_width)
    fetches_ahead = fetch_ahead is not None

    @cuda.jit
    def softmax_part(x: Any, out: Any, summaries: Any) -> None:
        row, part, rank = locate(x.shape[-1])
        if row >= rows_in(x):
            return
        if fetches_ahead:
            fetch_ahead(x)
        at = row_index(x, row)
        items = cuda.local.array(count, real)
        load(x[at][part * tile :], items, real(-math.inf))
        top = real(summaries[row]["top"] if applies else largest(items))
        # A part that is all minus infinity must add nothing to its row, and not NaN.
        shift = real(0) if summarises and top == -math.inf else top
        for i in range(count):
            items[i] = math.exp(items[i] - shift)
        total = real(summaries[row]["total"] if applies else add(items))
        if summarises:
            if rank == 0:
                summaries[cuda.blockIdx.x]["top"] = top
                summaries[cuda.blockIdx.x]["total"] = total
            return
        scale = real(1) / total
        for i in range(count):
            items[i] *= scale
        store(out[at][part * tile :], items)

    return softmax_part
