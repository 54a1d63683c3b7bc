"""The launches of a softmax, along rows, columns or segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.column_grids import column_grid
from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.segment_plan import plan_tiles
from coopbench.ops.algorithms.tile_rows import capacity, launch_rows, part_policy
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.functions import OwnFunction
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold
from coopbench.ops.reduce.plan import plan_segments as plan_reduce_of_segments
from coopbench.ops.reduce.row_plan import plan_totals
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, tile_size_of
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View

from .column_kernel import Stage, softmax_columns
from .kernels import (
    join_summaries,
    normalised_parts,
    summarised_parts,
    summary_type,
    whole_rows,
    widest_cluster_row,
    widest_whole_row,
)
from .segment_kernel import apply_summaries, as_summary
from .tuning import LONG_WORKLOAD, WORKLOAD


def plan_softmax(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x, axis, offsets = call["x"], call["axis"], call["offsets"]
    if x.size == 0:
        return
    x, out = planner.rows([with_axis_last(x, axis)], [with_axis_last(results[0], axis)], in_place=True)
    if offsets:
        _plan_segments(planner, x.flattened(), offsets, out.flattened())
    elif is_columnar(x):
        _plan_columns(planner, x, out)
    else:
        _plan_rows(planner, x, out)


def _plan_rows(planner: Planner, x: View, out: View) -> None:
    width = x.shape[-1]
    if width > (widest_cluster_row if planner.has_clusters else widest_whole_row)(x.item):
        _plan_parts(planner, x, out)
        return
    workload = WORKLOAD if width <= widest_whole_row(x.item) else LONG_WORKLOAD
    size = tile_size_of(x, widest_cluster_row(x.item))
    are_few = workload is WORKLOAD and bool(row_count(x) <= MOST_SPREAD_ROWS)
    policy = planner.policy(workload, x.item, size, goes_by_rows=are_few, rows=[x, out], commutes=True)
    rows_ahead = ceil_div(policy.knobs.get("ahead_kib", 0) * 1024, capacity(policy.knobs) * x.item.size)
    launch_rows(planner, policy, whole_rows, {"rows_ahead": rows_ahead}, {"x": x, "out": out})


def _plan_parts(planner: Planner, x: View, out: View) -> None:
    policy = part_policy(planner, [x, out])
    options = {"length": capacity(policy.knobs)}
    summary = summary_type(x.item)
    of_parts = planner.temporary(summary, (row_count(x), ceil_div(x.shape[-1], options["length"])))
    of_rows = planner.temporary(summary, (row_count(x),))
    launch_rows(
        planner, policy, summarised_parts, options, {"x": x}, {"summaries": of_parts.flattened()}, in_parts=True
    )
    plan_totals(planner, of_parts, of_rows, Fold(join_summaries, summary))
    launch_rows(planner, policy, normalised_parts, options, {"x": x, "out": out}, {"summaries": of_rows}, in_parts=True)


def _plan_columns(planner: Planner, x: View, out: View) -> None:
    least_blocks = planner.multiprocessors
    grid = column_grid(planner, [x, out], widened(x.item), least_blocks=least_blocks, prefers_one_turn=True)
    summary = summary_type(x.item)
    arrays = grid.words(x), grid.words(out)
    is_cut = bool(grid.parts > 1)
    of_parts = grid.for_each_part(planner, x, summary, is_needed=is_cut)
    stage = Stage.SUMMARISE if is_cut else Stage.WHOLE
    grid.launch(planner, softmax_columns, [*arrays, grid.slots(of_parts)], dtype=x.item, stage=stage)
    if is_cut:
        of_columns = planner.temporary(summary, x.shape[:-1])
        plan_totals(planner, of_parts, of_columns, Fold(join_summaries, summary))
        summaries = grid.slots(of_columns.with_axis())
        grid.launch(planner, softmax_columns, [*arrays, summaries], dtype=x.item, stage=Stage.APPLY)


def _plan_segments(planner: Planner, x: View, offsets: View, out: View) -> None:
    summary = summary_type(x.item)
    tiles = plan_tiles(planner, [x], offsets, summary)
    summaries = planner.temporary(summary, (tiles.bounds.size + 1,))
    fold = Fold(join_summaries, summary, item_map=ItemMap(OwnFunction(as_summary), (x.item,)))
    plan_reduce_of_segments(planner, tiles, summaries, fold, first_wanted=0)
    tiles.launch(planner, apply_summaries, summaries, out)
