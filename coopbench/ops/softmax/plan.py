"""The launches of a softmax."""

from collections.abc import Sequence

from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Planner, suits_vectors
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import LONG, size_for
from coopbench.ops.reduce.plan import plan_rows as plan_reduce_of_rows
from coopbench.primitives.cluster import cluster_size
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import VECTOR_BYTES, View

from .cluster_kernel import softmax_in_clusters, widest_cluster_row
from .kernels import Stage, join_summaries, long_part_size, softmax_rows, summary_type, widest_whole_row
from .tuning import LONG_WORKLOAD, WORKLOAD


def plan_softmax(planner: Planner, call: Call, results: Sequence[View]) -> None:
    (x,) = call.inputs
    if x.size == 0:
        return
    last = len(x.shape) - 1
    out = planner.output_rows(results[0], last, in_place=True)
    x = planner.input_rows(x, last)
    count, width = x.shape
    size = size_for(width, widest_whole_row(x.item))
    if size == LONG and planner.has_clusters and width <= widest_cluster_row(x.item):
        _plan_clusters(planner, x, out)
        return
    policy = planner.policy(WORKLOAD, x.item, long_part_size(x.item) if size == LONG else size)
    group = RowGroup(policy)
    vectors = policy.knobs["vectors"]
    # Asking only where the answer changes the kernel lets more shapes share a plan.
    if (vectors or group.striping() is not group) and not suits_vectors(group.tile, x, out):
        group = group.striping()
        vectors = False
    options = {"dtype": x.item, "vectors": vectors}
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
    plan_reduce_of_rows(planner, of_parts, of_rows, join_summaries, summary)
    planner.launch(group.kernel(softmax_rows, **options, stage=Stage.APPLY), count * parts, x, out, of_rows)


def _plan_clusters(planner: Planner, x: View, out: View) -> None:
    count, width = x.shape
    group = RowGroup(planner.policy(LONG_WORKLOAD, x.item, size_for(width, widest_cluster_row(x.item))))
    (x_pitch, x_stride), (out_pitch, out_stride) = x.strides, out.strides
    has_no_gaps = (x_stride == x.item.size) & (out_stride == x.item.size)
    is_aligned_alike = (x.misalignment == out.misalignment) & ((x_pitch - out_pitch) % VECTOR_BYTES == 0)
    kernel = group.kernel(softmax_in_clusters, dtype=x.item, has_vectors=bool(has_no_gaps & is_aligned_alike))
    planner.launch(kernel, count * cluster_size(group.knobs), x, out, x.misalignment)
