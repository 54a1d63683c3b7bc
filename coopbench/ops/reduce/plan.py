"""The launches of a reduction, over some axes or over segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.segment_plan import plan_edges
from coopbench.ops.algorithms.segment_tiles import split_segments
from coopbench.ops.core.axes import axis_numbers
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import memory_order, with_fewest_axes
from coopbench.ops.folds.fold import Fold, arrays_of, plan_fold
from coopbench.ops.folds.rows import any_size_policy
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View

from .row_plan import launch_reduce, plan_rows
from .tuning import SEGMENT_WORKLOAD


def plan_reduce(planner: Planner, call: Call, results: Sequence[View]) -> None:
    fold = plan_fold(planner, call, results[0].item)
    plan_along(planner, call, arrays_of(call), results[0], fold)


def plan_along(planner: Planner, call: Call, arrays: Sequence[View], out: View, fold: Fold) -> None:
    """Along the call's `axis` or `offsets`."""
    if not out.size:
        return
    if call["offsets"]:
        arrays, out = [planner.input_rows(view, 0) for view in arrays], planner.output_rows(out, 0)
        policy, length = any_size_policy(planner, SEGMENT_WORKLOAD, arrays, fold.work), arrays[0].size
        edges = plan_edges(planner, length, call["offsets"])
        split = split_segments(planner, policy, length, edges, fold.combiner, has_map=bool(fold.item_map))
        launch_reduce(planner, policy, arrays, out, fold, split)
        return
    folded = axis_numbers(arrays[0], call["axis"])
    kept = [axis for axis in range(len(arrays[0].shape)) if axis not in folded]
    arrays = [view.permuted([*kept, *folded]) for view in arrays]
    _plan_last_axes(planner, arrays, out.permuted(kept) if call["keepdims"] else out, fold)


def _plan_last_axes(planner: Planner, arrays: Sequence[View], out: View, fold: Fold) -> None:
    """Fold the axes that `out` lacks. Those that no one stride walks are folded one after another."""
    kept, count = len(out.shape), len(arrays[0].shape)
    matrices = [matrix for view in arrays if (matrix := view.permuted(range(kept, count)).as_matrix(0))]
    if len(matrices) == len(arrays):
        pairs = zip(arrays, matrices, strict=True)
        arrays = [view.permuted(range(kept)).with_axis(matrix.shape[1], matrix.strides[1]) for view, matrix in pairs]
    elif arrays[0].size == 0:
        arrays = [view.permuted(range(kept)).with_axis(0) for view in arrays]
    elif fold.place_of:
        # An item's place counts through all the axes in C order.
        arrays = [planner.input_vector(view) for view in arrays]
    else:
        arrays = with_fewest_axes(arrays, kept, count, may_reorder=fold.commutes)
    x = arrays[0]
    axes = range(len(x.shape))
    if len(axes) == kept + 1:
        plan_rows(planner, arrays, out, fold)
        return

    first = max(axes[kept:], key=lambda axis: x.shape[axis]) if fold.commutes else axes[-1]
    others = [axis for axis in axes if axis != first]
    order = memory_order(x, others)
    totals = planner.temporary(fold.work, x.permuted(order).shape)
    plan_rows(planner, [view.permuted([*order, first]) for view in arrays], totals, fold.of_parts())
    _plan_last_axes(planner, [totals.permuted([order.index(axis) for axis in others])], out, fold.of_totals())
