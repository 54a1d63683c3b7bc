"""The launches of `kth`: one for rows that threads hold in registers, and top-k's radix passes for longer ones."""

from collections.abc import Sequence

from coopbench.ops.algorithms.keys import SortedRows, as_words, key_map, plan_keys
from coopbench.ops.algorithms.row_functions import RowFunction, launch_function, launch_on_parts, plain_policy
from coopbench.ops.algorithms.slabs import Room, column_policy, has_long_columns, launch_on_slabs
from coopbench.ops.algorithms.tile_rows import capacity
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.topk.radix_plan import plan_ranges
from coopbench.ops.topk.radix_select import KEEPING_THREADS
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT32, INT64, UINT8
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .kernels import PART, column_picker, find_in_range, part_counter, row_bisector
from .tuning import WORKLOAD, widest_held_row

_ITEMS_PER_THREAD = 16
_MOST_PARTS_OF_WARP = 1024


def plan_kth(planner: Planner, call: Call, results: Sequence[View]) -> None:
    if not results[0].size:
        return
    keys, count = plan_keys(planner, call["x"], key_map(call)), call["k"] + 1
    inputs = [with_axis_last(view, call["axis"]) for view in (keys, as_words(call["x"] if call["key"] else keys))]
    x, values, moved, indices = planner.rows(inputs, [as_words(results[0]).with_axis(), results[1].with_axis()])
    to, width = SortedRows(False, None, indices, values, moved), x.shape[-1]
    is_columnar = has_long_columns(planner, x)
    if is_columnar and width > widest_short_row(x.item.size):
        _plan_long_columns(planner, x, to, count)
    elif width > widest_held_row(x.item):
        _plan_long_rows(planner, x, to, count)
    elif not (is_columnar and _plan_short_columns(planner, x, to, count)):
        policy = planner.policy(WORKLOAD, x.item, size_for(width, widest_held_row(x.item)), rows=[x])
        launch_function(planner, policy, _bisecting(policy), [x, *to.views], count)


def _bisecting(policy: Policy) -> RowFunction:
    return RowFunction(row_bisector, {"longest": capacity(policy.knobs)})


def _plan_short_columns(planner: Planner, x: View, to: SortedRows, count: Size) -> bool:
    size = size_for(x.shape[-1], widest_short_row(x.item.size))
    # A warp holds a short column with half the items for each thread, and its slab is then half as large.
    items = _ITEMS_PER_THREAD if x.item.size == 8 or size <= 512 else 2 * _ITEMS_PER_THREAD
    min_blocks = 4 if x.item.size <= 4 and size <= 512 else 2
    policy = column_policy(planner, x.item, size, items, min_blocks, reduce_algorithm="warp_reductions")
    return launch_on_slabs(planner, policy, _bisecting(policy), Room(1, INT32), x, to, count)


def _plan_long_rows(planner: Planner, x: View, to: SortedRows, count: Size) -> None:
    progress, state, tiles = plan_ranges(planner, x, count, state_words(INT64.size), wants_last_alone=True)
    kernel, bits = planner.kernel(find_in_range, KEEPING_THREADS, key=x.item), x.seen_as(x.item.unsigned)
    planner.launch(kernel, row_count(x) * tiles, bits, progress, state, *to.arguments(x)[1:], count, tiles)


def _plan_long_columns(planner: Planner, x: View, to: SortedRows, count: Size) -> None:
    *batch, width = x.shape
    found = plan_ranges(planner, x, count, 0, wants_last_alone=True).progress
    progress = View.dense(found.item, (*batch, found.shape[1]), found.slot, found.offset)
    counts = planner.temporary(UINT8, (*batch, ceil_div(width, PART)))
    rows = x, progress, counts
    policy = plain_policy(planner, 1, _ITEMS_PER_THREAD)
    launch_on_parts(planner, policy, RowFunction(part_counter, {}), rows, counts.shape[-1])
    policy = plain_policy(planner, WARP if counts.shape[-1] <= _MOST_PARTS_OF_WARP else 0, _ITEMS_PER_THREAD)
    launch_function(planner, policy, RowFunction(column_picker, {}), [*rows, *to.views[1:]], count)
