"""The launches of a sort: one for short rows, and several for long ones or for segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.keyed import plan_keys
from coopbench.ops.algorithms.keys import WHOLE_ROWS, Lengths, SortedRows, as_keys, input_keys, with_lengths
from coopbench.ops.algorithms.row_functions import launch_function
from coopbench.ops.algorithms.segment_plan import plan_bounds
from coopbench.ops.algorithms.slabs import has_long_columns
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.workloads.alignment import has_few_rows
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View

from .column_plan import plan_long_columns, plan_short_columns
from .kernels import sorting
from .long_plan import plan_long_rows
from .segment_plan import plan_segments
from .tuning import INDEXED_WORKLOAD, SMALL_WORKLOAD, WORKLOAD, few_rows_size


def plan_sort(planner: Planner, call: Call, results: Sequence[View]) -> None:
    keys, along = plan_keys(planner, call), (call["axis"], call["offsets"])
    to = SortedRows(call["descending"], as_keys(results[0]), results[-1] if call["return_indices"] else None)
    if call["key"]:
        # The items are moved as values are. If there are values too, those take a sort of their own.
        to = to._replace(keys=None, values=_as_words(call["x"]), moved=_as_words(results[0]))
        plan_along(planner, keys, to, *along)
        if not call["values"]:
            return
        to = SortedRows(to.descending)
    if call["values"]:
        to = to._replace(values=_as_words(call["values"]), moved=_as_words(results[1]))
    plan_along(planner, keys, to, *along)


def plan_along(planner: Planner, x: View, to: SortedRows, axis: int, offsets: View | None) -> None:
    """The arrays are as the user gave them."""
    if x.size == 0:
        return
    x = with_axis_last(input_keys(planner, x), axis)
    is_short = offsets is None and bool(x.shape[-1] <= widest_short_row(x.item.size))
    to = SortedRows(to.descending, *(view and with_axis_last(view, axis) for view in to.views))
    # A long row of bytes takes one pass, which would overwrite keys that it has yet to read.
    in_place = to.keys is not None and (is_short or x.item.size > 1)
    x, to = _as_rows(planner, x, to, in_place=in_place)
    if offsets:
        plan_segments(planner, x, plan_bounds(planner, x.size, offsets), to)
    else:
        plan_rows(planner, x, to)


def _as_rows(planner: Planner, x: View, to: SortedRows, *, in_place: bool) -> tuple[View, SortedRows]:
    """`Planner.rows` for those of the arrays that the call has."""
    inputs = [view for view in (x, to.values) if view]
    results = [view for view in (to.keys, to.indices, to.moved) if view]
    arranged = iter(planner.rows(inputs, results, in_place=in_place))
    x = next(arranged)
    values = to.values and next(arranged)
    keys, indices, moved = (view and next(arranged) for view in (to.keys, to.indices, to.moved))
    return x, SortedRows(to.descending, keys, indices, values, moved)


def plan_rows(planner: Planner, x: View, to: SortedRows) -> None:
    if x.shape[-1] <= widest_short_row(x.item.size):
        plan_short_rows(planner, x, to)
    elif len(x.shape) > 2 or any(view and has_long_columns(planner, view) for view in (x, *to.views)):
        plan_long_columns(planner, x, to)
    else:
        plan_long_rows(planner, x, to)


def plan_short_rows(planner: Planner, x: View, to: SortedRows, lengths: Lengths = WHOLE_ROWS) -> None:
    """The results may have fewer columns than `x`, and then get each row's first items."""
    size = size_for(x.shape[-1], widest_short_row(x.item.size))
    if plan_short_columns(planner, x, to, lengths, size):
        return
    if has_few_short_rows(planner, x):
        policy = planner.policy(SMALL_WORKLOAD, x.item, few_rows_size(x.shape[-1]), rows=[x], are_few=True)
    else:
        workload = SMALL_WORKLOAD if _is_small(planner, x) else INDEXED_WORKLOAD if to.is_indexed else WORKLOAD
        policy = planner.policy(workload, x.item, size, rows=[x])
    function = with_lengths(sorting(policy, to.descending), lengths.padding)
    launch_function(planner, policy, function, [x, *to.views, *lengths.rows])


def has_few_short_rows(planner: Planner, x: View) -> bool:
    """Such rows often grow from call to call, so they get fewer sizes of kernel, each of which takes any alignment."""
    return _is_small(planner, x) and has_few_rows(x)


def _is_small(planner: Planner, x: View) -> bool:
    """A sort is bound by arithmetic, so one tile already keeps a multiprocessor busy."""
    return planner.is_small(x, tiles_per_multiprocessor=1)


def _as_words(view: View) -> View:
    """Values are only moved, so those of one width share a kernel."""
    return view.seen_as(view.item.unsigned) if view.item.is_real else view
