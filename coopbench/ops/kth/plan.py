"""The launches of `kth`: one for rows that a group's registers hold, and top-k's radix passes for longer ones."""

from collections.abc import Sequence

from coopbench.ops.algorithms.keyed import plan_keys
from coopbench.ops.algorithms.keys import input_keys
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.slabs import column_group, has_long_columns, widest_slab
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.topk import radix_plan, radix_select
from coopbench.ops.topk.column_kernels import CHUNK_THREADS
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT64, UINT64, ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View

from .column_kernels import MASK_ITEMS, PICKING_THREADS, bisect_slabs, mark_range, pick_marked
from .kernels import bisect_rows, find_in_range
from .tuning import WORKLOAD, widest_held_row

#: For each thread that searches a column.
COLUMN_ITEMS_PER_THREAD = 32


def plan_kth(planner: Planner, call: Call, results: Sequence[View]) -> None:
    k = call["k"]
    if not results[0].size:
        return
    x = with_axis_last(input_keys(planner, plan_keys(planner, call)), call["axis"])
    key = x.item
    keys, indices = (result.with_axis() for result in results)
    x, keys, indices = planner.rows([x.seen_as(key.unsigned)], [keys.seen_as(key.unsigned), indices])
    width = x.shape[-1]
    if has_long_columns(planner, x):
        plan = _plan_short_columns if width <= widest_short_row(key.size) else _plan_long_columns
    else:
        plan = _plan_held_rows if width <= widest_held_row(key) else _plan_long_rows
    plan(planner, key, x, keys, indices, k)


def _plan_held_rows(planner: Planner, key: ItemType, x: View, keys: View, indices: View, k: Size) -> None:
    group = RowGroup(planner.policy(WORKLOAD, key, size_for(x.shape[-1], widest_held_row(key)), rows=[x]))
    planner.launch(group.kernel(bisect_rows, dtype=key), group.blocks(row_count(x)), x, keys, indices, k)


def _plan_long_rows(planner: Planner, key: ItemType, x: View, keys: View, indices: View, k: Size) -> None:
    ranges = radix_plan.plan_ranges(planner, x.seen_as(key), k + 1, state_words(INT64.size), wants_last_alone=True)
    kernel = planner.kernel(find_in_range, radix_select.KEEPING_THREADS, key=key)
    planner.launch(
        kernel, row_count(x) * ranges.tiles, x, ranges.progress, ranges.state, keys, indices, k, ranges.tiles
    )


def _plan_short_columns(planner: Planner, key: ItemType, x: View, keys: View, indices: View, k: Size) -> None:
    size = size_for(x.shape[-1], widest_short_row(key.size))
    # A warp holds a short column with half the items for each thread, and its slab is then half as large.
    items = COLUMN_ITEMS_PER_THREAD // 2 if key.size == 8 or size <= 512 else COLUMN_ITEMS_PER_THREAD
    group = column_group(planner, key, size, items, reduce_algorithm="warp_reductions", scan_algorithm="warp_scans")
    if found := widest_slab(planner, x, group, length=group.tile, run=group.items):
        group, slab = found
        slab.launch(planner, group, bisect_slabs, x, keys, indices, k, key=key)
    else:
        _plan_held_rows(planner, key, x, keys, indices, k)


def _plan_long_columns(planner: Planner, key: ItemType, x: View, keys: View, indices: View, k: Size) -> None:
    progress = radix_plan.plan_ranges(planner, x.seen_as(key), k + 1, 0, wants_last_alone=True).progress
    masks = planner.temporary(UINT64, (row_count(x), ceil_div(x.shape[-1], MASK_ITEMS)))
    kernel = planner.kernel(mark_range, CHUNK_THREADS, key=key)
    planner.launch(kernel, ceil_div(masks.size, CHUNK_THREADS), x, progress, masks)
    kernel = planner.kernel(pick_marked, PICKING_THREADS)
    planner.launch(kernel, row_count(x), x, progress, masks, keys, indices, k)
