"""The launches of a sort: one for short rows, and several for long ones or for segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.keys import SortedRows, as_words, key_map, plan_keys, with_lengths
from coopbench.ops.algorithms.row_functions import RowFunction, launch_function
from coopbench.ops.algorithms.segment_plan import plan_bounds
from coopbench.ops.algorithms.slabs import has_long_columns, launch_on_slabs
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.workloads.alignment import has_few_rows
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .column_plan import plan_long_columns, slab_shape
from .kernels import sorting
from .long_plan import plan_long_rows
from .segment_plan import plan_segments
from .tuning import INDEXED_WORKLOAD, SMALL_WORKLOAD, WORKLOAD, few_rows_size


def plan_sort(planner: Planner, call: Call, results: Sequence[View]) -> None:
    keys = plan_keys(planner, call["x"], key_map(call))
    to = SortedRows(call["descending"], indices=results[-1] if call["return_indices"] else None)
    if call["key"]:
        # The items are moved as values are. If there are values too, those take a sort of their own.
        plan_along(planner, call, keys, to._replace(values=as_words(call["x"]), moved=as_words(results[0])))
        if not call["values"]:
            return
        to = SortedRows(to.descending)
    else:
        to = to._replace(keys=results[0].seen_as(keys.item))
    if call["values"]:
        to = to._replace(values=as_words(call["values"]), moved=as_words(results[1]))
    plan_along(planner, call, keys, to)


def plan_along(planner: Planner, call: Call, x: View, to: SortedRows) -> None:
    """Along the call's axis or its segments. The arrays are as the user gave them."""
    if x.size == 0:
        return
    x, views = with_axis_last(x, call["axis"]), [view and with_axis_last(view, call["axis"]) for view in to.views]
    is_short = not call["offsets"] and bool(x.shape[-1] <= widest_short_row(x.item.size))
    # A long row of bytes takes one pass, which would overwrite keys that it has yet to read.
    in_place = to.keys is not None and (is_short or x.item.size > 1)
    x, to = _as_rows(planner, x, SortedRows(to.descending, *views), in_place=in_place)
    if call["offsets"]:
        plan_segments(planner, x, plan_bounds(planner, x.size, call["offsets"]), to)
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


def plan_short_rows(
    planner: Planner, x: View, to: SortedRows, lengths: Sequence[View] = (), padding: float = 0
) -> None:
    """The results may be shorter than the rows, and then get their first items. The rest is as for `with_lengths`."""

    def function_for(policy: Policy) -> RowFunction:
        function = sorting(policy, to.descending)
        return with_lengths(function, padding) if lengths else function

    size = size_for(x.shape[-1], widest_short_row(x.item.size))
    if any(view and has_long_columns(planner, view) for view in (x, to.keys, to.indices, to.moved)):
        policy, room = slab_shape(planner, x.item, size, is_indexed=to.is_indexed)
        if launch_on_slabs(planner, policy, function_for(policy), room, x, to, *lengths):
            return
    if has_few_short_rows(planner, x):
        policy = planner.policy(SMALL_WORKLOAD, x.item, few_rows_size(x.shape[-1]), rows=[x], are_few=True)
    else:
        workload = SMALL_WORKLOAD if _is_small(planner, x) else INDEXED_WORKLOAD if to.is_indexed else WORKLOAD
        policy = planner.policy(workload, x.item, size, rows=[x])
    launch_function(planner, policy, function_for(policy), [x, *to.views, *lengths])


def has_few_short_rows(planner: Planner, x: View) -> bool:
    """Such rows often grow from call to call, so they get fewer sizes of kernel, each of which takes any alignment."""
    return _is_small(planner, x) and has_few_rows(x)


def _is_small(planner: Planner, x: View) -> bool:
    """A sort is bound by arithmetic, so one tile already keeps a multiprocessor busy."""
    return planner.is_small(x, tiles_per_multiprocessor=1)
