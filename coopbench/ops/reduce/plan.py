"""The launches of a reduction, over some axes or over segments."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms import segments
from coopbench.ops.algorithms.segment_plan import Tiles, plan_tiles
from coopbench.ops.core.axes import axis_numbers
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import memory_order, with_fewest_axes
from coopbench.ops.folds.fold import Initial, parse_fold, plan_initial
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.views import View

from .row_plan import plan_rows
from .segment_kernel import MakeLoad, plain_load, reduce_segments


def plan_reduce(planner: Planner, call: Call, results: Sequence[View]) -> None:
    keepdims = call["keepdims"]
    fold = parse_fold(call)
    initial = plan_initial(planner, fold)
    (out,) = results
    if not out.size:
        return
    if fold.offsets:
        out = planner.output_vector(out)
        x = planner.input_vector(fold.x)
        tiles = plan_tiles(planner, x.size, fold.offsets, segments.items_per_thread(x.item, fold.work))
        plan_segments(planner, x, tiles, out, fold.op, fold.work, initial, first_wanted=1)
        return
    folded = axis_numbers(fold.x, fold.axis)
    kept = [axis for axis in range(len(fold.x.shape)) if axis not in folded]
    x = fold.x.permuted([*kept, *folded])
    _plan_last_axes(planner, x, out.permuted(kept) if keepdims else out, fold.op, fold.work, initial)


def _plan_last_axes(planner: Planner, x: View, out: View, op: Any, work: ItemType, initial: Initial) -> None:
    """Fold the axes of `x` that `out` lacks. Those that no one stride walks are folded one after another."""
    kept = len(out.shape)
    batch = x.permuted(range(kept))
    # Only a named operator is known to commute.
    commutes = isinstance(op, str)
    if matrix := x.permuted(range(kept, len(x.shape))).as_matrix(0):
        x = batch.with_axis(matrix.shape[1], matrix.strides[1])
    elif x.size == 0:
        x = batch.with_axis(0)
    else:
        (x,) = with_fewest_axes([x], kept, len(x.shape), may_reorder=commutes)
    axes = range(len(x.shape))
    if len(axes) == kept + 1:
        plan_rows(planner, x, out, op, work, initial)
        return
    first = max(axes[kept:], key=lambda axis: x.shape[axis]) if commutes else axes[-1]
    others = [axis for axis in axes if axis != first]
    order = memory_order(x, others)
    totals = planner.temporary(work, x.permuted(order).shape)
    plan_rows(planner, x.permuted([*order, first]), totals, op, work)
    _plan_last_axes(planner, totals.permuted([order.index(axis) for axis in others]), out, op, work, initial)


def plan_segments(
    planner: Planner,
    x: View,
    tiles: Tiles,
    out: View,
    op: Any,
    work: ItemType,
    initial: Initial,
    *,
    first_wanted: int,
    make_load: MakeLoad = plain_load,
) -> None:
    meaning = {"dtype": x.item, "work": work, "op": op, "initial_kind": initial.kind, "make_load": make_load}
    kernel = Kernel(reduce_segments, segments.THREADS, {**meaning, "count": tiles.items, "arch": planner.arch_name})
    arrays = x, tiles.bounds, tiles.firsts, out
    planner.launch(
        kernel, tiles.blocks, *arrays, first_wanted, tiles.state(planner, op, work), NEW_STAMP, initial.argument
    )
