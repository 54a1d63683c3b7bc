"""The launches of a softmax, along rows, columns or segments."""

import functools
from collections.abc import Sequence

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.segment_plan import plan_edges
from coopbench.ops.algorithms.segment_tiles import split_segments
from coopbench.ops.algorithms.shares import Combiner
from coopbench.ops.algorithms.tile_rows import Split, for_each_part, into_parts, launch_rows, part_policy
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.functions import OwnFunction
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold
from coopbench.ops.folds.rows import any_size_policy
from coopbench.ops.reduce.row_plan import launch_reduce, plan_totals
from coopbench.ops.workloads.columns import split_columns
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, tile_size_of
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .kernels import (
    as_summary,
    join_summaries,
    normalised_parts,
    summarised_parts,
    summary_type,
    whole_rows,
    widest_cluster_row,
    widest_whole_row,
)
from .tuning import COLUMN_WORKLOAD, LONG_WORKLOAD, SEGMENT_WORKLOAD, WORKLOAD


def plan_softmax(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x, axis, offsets = call["x"], call["axis"], call["offsets"]
    if x.size == 0:
        return
    x, out = planner.rows([with_axis_last(x, axis)], [with_axis_last(results[0], axis)], in_place=True)
    if offsets:
        _plan_segments(planner, x, offsets, out)
    elif is_columnar(x):
        _plan_columns(planner, x, out)
    else:
        _plan_rows(planner, x, out)


def _plan_rows(planner: Planner, x: View, out: View) -> None:
    width = x.shape[-1]
    if width > (widest_cluster_row if planner.has_clusters else widest_whole_row)(x.item):
        policy = part_policy(planner, [x, out])
        _plan_parts(planner, policy, x, out, into_parts(policy, x))
        return
    workload = WORKLOAD if width <= widest_whole_row(x.item) else LONG_WORKLOAD
    size = tile_size_of(x, widest_cluster_row(x.item))
    are_few = workload is WORKLOAD and bool(row_count(x) <= MOST_SPREAD_ROWS)
    policy = planner.policy(workload, x.item, size, goes_by_rows=are_few, rows=[x, out], commutes=True)
    launch_rows(planner, policy, whole_rows, {"work": widened(x.item)}, {"x": x, "out": out})


def _plan_columns(planner: Planner, x: View, out: View) -> None:
    policy = any_size_policy(planner, COLUMN_WORKLOAD, [x, out], widened(x.item))
    if split := split_columns(planner, policy, x, least_blocks=planner.multiprocessors):
        _plan_parts(planner, policy, x, out, split)
    else:
        launch_rows(planner, policy, whole_rows, {"work": widened(x.item)}, {"x": x, "out": out})


def _plan_parts(planner: Planner, policy: Policy, x: View, out: View, split: Split) -> None:
    summary = summary_type(x.item)
    of_parts, of_rows = for_each_part(planner, x, summary, split.parts), planner.temporary(summary, x.shape[:-1])
    launch = functools.partial(launch_rows, planner, policy, options={"work": widened(x.item)}, split=split)
    launch(summarised_parts, rows={"x": x}, others={"summaries": of_parts})
    plan_totals(planner, of_parts, of_rows, Fold(Combiner(join_summaries, summary)))
    launch(normalised_parts, rows={"x": x, "out": out}, others={"summaries": of_rows.with_axis()})


def _plan_segments(planner: Planner, x: View, offsets: View, out: View) -> None:
    """A reduction summarises each segment, and then each item looks its own up."""
    joining = Combiner(join_summaries, summary_type(x.item))
    policy, edges = any_size_policy(planner, SEGMENT_WORKLOAD, [x], joining.work), plan_edges(planner, x.size, offsets)
    split = split_segments(planner, policy, x.size, edges, joining, has_map=True, skipped=0)
    summaries = planner.temporary(joining.work, (1, edges.size - 1))
    fold = Fold(joining, item_map=ItemMap(OwnFunction(as_summary), (x.item,)))
    launch_reduce(planner, policy, [x], summaries, fold, split)
    rows = {"x": x, "out": out}
    launch_rows(planner, policy, normalised_parts, {"work": widened(x.item)}, rows, {"summaries": summaries}, split)
