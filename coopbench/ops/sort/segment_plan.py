"""The launches that sort a ragged array. Short segments go to a kernel for their size, and long ones share the passes.

Only the GPU knows the segments' sizes, so each launch is made for as many as could be.
"""

from itertools import accumulate

from coopbench.ops.common.keys import SortedRows
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.primitives.dtypes import INT32, INT64
from coopbench.primitives.runtime.plan import Members
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from . import long_plan
from .segment_kernels import SEGMENTS_PER_THREAD, THREADS, TILE_COLUMNS, list_segments, list_tiles, sort_listed
from .tuning import INDEXED_WORKLOAD, WORKLOAD

#: Each is a launch, and a segment pays for the whole of its size.
SIZES = (16, 64, 256, 1024, 4096)
# A few times as many as run at once, so that the last to end leave little of the GPU idle.
_THREADS_PER_MULTIPROCESSOR = 8192


def plan_segments(planner: Planner, x: View, bounds: View, to: SortedRows, *, descending: bool) -> None:
    """The arrays have one row."""
    length = x.shape[1]
    segment_count = bounds.size + 1
    capacities = [minimum(segment_count, length // (shorter + 1)) for shorter in (0, *SIZES)]
    starts = [0, *accumulate(capacities)]
    lists = planner.temporary(INT32 if segment_count < 2**31 else INT64, (starts[-1],))
    # The last counts the long segments' tiles.
    (counts,) = planner.zeros((INT64, (len(capacities) + 1,)))
    blocks = ceil_div(segment_count, THREADS * SEGMENTS_PER_THREAD)
    kernel = Kernel(list_segments, THREADS, {"sizes": SIZES})
    planner.launch(kernel, blocks, bounds, length, lists, Members(tuple, tuple(starts[:-1])), counts)

    for number, capacity in enumerate(capacities):
        if capacity == 0:
            return
        listed = View.dense(lists.item, (capacity,), lists.slot, lists.offset + starts[number] * lists.item.size)
        if number == len(SIZES):
            _plan_long(planner, x, bounds, listed, counts, to, descending=descending)
            return
        policy = planner.policy(INDEXED_WORKLOAD if to.is_indexed else WORKLOAD, x.item, SIZES[number])
        group = RowGroup(policy).transposing(x.item.size)
        kernel = group.kernel(sort_listed, dtype=x.item, descending=descending, **to.options)
        blocks = minimum(group.blocks(capacity), _enough_blocks(planner, group.threads))
        planner.launch(kernel, blocks, x, bounds, listed, counts, number, *to.arguments(x))


def _plan_long(
    planner: Planner, x: View, bounds: View, listed: View, counts: View, to: SortedRows, *, descending: bool
) -> None:
    length = x.shape[1]
    group = long_plan.sweeping_group(planner, x)
    (tiles,) = planner.zeros((INT64, (length // group.tile + listed.size, TILE_COLUMNS)))
    blocks = minimum(listed.size, _enough_blocks(planner, THREADS))
    planner.launch(
        Kernel(list_tiles, THREADS, {"tile": group.tile}), blocks, bounds, length, listed, counts, len(SIZES), tiles
    )
    long_plan.plan_passes(planner, x, to, descending=descending, segments=long_plan.LongSegments(listed.size, tiles))


def _enough_blocks(planner: Planner, threads: int) -> Size:
    return planner.multiprocessors * _THREADS_PER_MULTIPROCESSOR // threads
