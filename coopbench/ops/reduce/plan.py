"""The launches of a reduction, over some axes or over segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.segment_plan import Tiles, plan_tiles
from coopbench.ops.core.axes import axis_numbers
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import memory_order, with_fewest_axes
from coopbench.ops.folds.fold import Fold, plan_fold
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.views import View

from .row_plan import plan_rows
from .segment_kernel import MakeLoad, plain_load, reduce_segments


def plan_reduce(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x, offsets = call["x"], call["offsets"]
    (out,) = results
    fold = plan_fold(planner, call, out.item)
    if not out.size:
        return
    if offsets:
        out = planner.output_vector(out)
        tiles = plan_tiles(planner, planner.input_vector(x), offsets, fold.work)
        plan_segments(planner, tiles, out, fold, first_wanted=1)
        return
    folded = axis_numbers(x, call["axis"])
    kept = [axis for axis in range(len(x.shape)) if axis not in folded]
    _plan_last_axes(planner, x.permuted([*kept, *folded]), out.permuted(kept) if call["keepdims"] else out, fold)


def _plan_last_axes(planner: Planner, x: View, out: View, fold: Fold) -> None:
    """Fold the axes of `x` that `out` lacks. Those that no one stride walks are folded one after another."""
    kept = len(out.shape)
    batch = x.permuted(range(kept))
    # Only a named operator is known to commute.
    commutes = isinstance(fold.op, str)
    if matrix := x.permuted(range(kept, len(x.shape))).as_matrix(0):
        x = batch.with_axis(matrix.shape[1], matrix.strides[1])
    elif x.size == 0:
        x = batch.with_axis(0)
    else:
        (x,) = with_fewest_axes([x], kept, len(x.shape), may_reorder=commutes)
    axes = range(len(x.shape))
    if len(axes) == kept + 1:
        plan_rows(planner, x, out, fold)
        return
    first = max(axes[kept:], key=lambda axis: x.shape[axis]) if commutes else axes[-1]
    others = [axis for axis in axes if axis != first]
    order = memory_order(x, others)
    totals = planner.temporary(fold.work, x.permuted(order).shape)
    plan_rows(planner, x.permuted([*order, first]), totals, fold.without_initial())
    _plan_last_axes(planner, totals.permuted([order.index(axis) for axis in others]), out, fold)


def plan_segments(
    planner: Planner, tiles: Tiles, out: View, fold: Fold, *, first_wanted: int, make_load: MakeLoad = plain_load
) -> None:
    arguments = out, first_wanted, tiles.state(planner, fold.op, fold.work), NEW_STAMP, fold.initial
    tiles.launch(planner, reduce_segments, *arguments, **fold.options, make_load=make_load)
