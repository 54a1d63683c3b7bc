"""The launches of a softmax, along rows, columns or segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.column_grids import column_grid
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.segment_plan import plan_tiles
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG, size_for, widened
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold
from coopbench.ops.reduce.plan import plan_segments as plan_reduce_of_segments
from coopbench.ops.reduce.row_plan import plan_rows as plan_reduce_of_rows
from coopbench.primitives.policy.cluster import cluster_size
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import VECTOR_BYTES, View

from .cluster_kernel import softmax_in_clusters, widest_cluster_row
from .column_kernel import softmax_columns
from .kernels import Stage, join_summaries, long_part_size, softmax_rows, summary_type, widest_whole_row
from .segment_kernel import apply_summaries, load_as_summaries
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
    count = row_count(x)
    width = x.shape[-1]
    size = size_for(width, widest_whole_row(x.item))
    if size == LONG and planner.has_clusters and width <= widest_cluster_row(x.item):
        _plan_clusters(planner, x, out)
        return
    group = RowGroup(planner.policy(WORKLOAD, x.item, long_part_size(x.item) if size == LONG else size, rows=[x, out]))
    options = {"dtype": x.item, "vectors": group.knobs["vectors"]}
    summary = summary_type(x.item)
    if size != LONG:
        no_summaries = planner.temporary(summary, (0,))
        planner.launch(group.kernel(softmax_rows, **options), group.blocks(count), x, out, no_summaries)
        return
    parts = ceil_div(width, group.tile)
    of_parts = planner.temporary(summary, (count, parts))
    of_rows = planner.temporary(summary, (count,))
    summarise = group.kernel(softmax_rows, **options, stage=Stage.SUMMARISE)
    planner.launch(summarise, count * parts, x, out, of_parts.flattened())
    plan_reduce_of_rows(planner, of_parts, of_rows, Fold(join_summaries, summary))
    planner.launch(group.kernel(softmax_rows, **options, stage=Stage.APPLY), count * parts, x, out, of_rows)


def _plan_clusters(planner: Planner, x: View, out: View) -> None:
    group = RowGroup(planner.policy(LONG_WORKLOAD, x.item, size_for(x.shape[-1], widest_cluster_row(x.item))))
    has_vectors = (x.strides[-1] == x.item.size) & (x.misalignment == out.misalignment)
    has_vectors &= out.strides[-1] == x.item.size
    for x_pitch, out_pitch in zip(x.strides[:-1], out.strides, strict=False):
        has_vectors &= (x_pitch - out_pitch) % VECTOR_BYTES == 0
    kernel = group.kernel(softmax_in_clusters, dtype=x.item, has_vectors=bool(has_vectors))
    planner.launch(kernel, row_count(x) * cluster_size(group.knobs), x, out, x.misalignment)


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
        plan_reduce_of_rows(planner, of_parts, of_columns, Fold(join_summaries, summary))
        summaries = grid.slots(of_columns.with_axis())
        grid.launch(planner, softmax_columns, [*arrays, summaries], dtype=x.item, stage=Stage.APPLY)


def _plan_segments(planner: Planner, x: View, offsets: View, out: View) -> None:
    summary = summary_type(x.item)
    tiles = plan_tiles(planner, x, offsets, summary)
    summaries = planner.temporary(summary, (tiles.bounds.size + 1,))
    fold = Fold(join_summaries, summary)
    plan_reduce_of_segments(planner, tiles, summaries, fold, first_wanted=0, make_load=load_as_summaries)
    tiles.launch(planner, apply_summaries, summaries, out)
