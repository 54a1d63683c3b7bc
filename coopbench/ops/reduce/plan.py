"""The launches of a reduction."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.common.folds import NO_INITIAL, Initial, folding_group, parse_fold, plan_initial
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.primitives.cluster import CLUSTER, MAX_BLOCKS, cluster_size
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.stamps import state_words
from coopbench.results.policy import Policy

from .cluster_kernel import reduce_in_clusters
from .kernels import reduce_parts, reduce_tiles
from .tuning import WORKLOAD

#: Up to this many long rows are folded in one launch. A block waits in each, which can cost more than a second launch.
FEW_ROWS = 1024
#: Up to this many bytes, an array's long rows get a block or a cluster each, if that keeps the GPU busy enough.
MOST_CLUSTERED_BYTES = 1 << 26
# A block reads this much in the time that passing totals on through memory would take.
_QUICK_BYTES = 1 << 17
_CLUSTER_THREADS = 512
_CLUSTER_BYTES_PER_THREAD = 64


def plan_reduce(planner: Planner, call: Call, results: Sequence[View]) -> None:
    fold = parse_fold(call.inputs[0], call.options)
    initial = plan_initial(planner, call.inputs, fold.work)
    if results[0].size:
        out = planner.output_rows(results[0], fold.split)
        x = planner.input_rows(fold.x, fold.split)
        plan_rows(planner, x, out.flattened(), fold.op, fold.work, initial)


def plan_rows(planner: Planner, x: View, out: View, op: Any, work: ItemType, initial: Initial = NO_INITIAL) -> None:
    """Fold the rows of a matrix into a 1-D array."""
    count, width = x.shape
    is_named = isinstance(op, str)
    group, size = folding_group(planner, x, work, WORKLOAD, WORKLOAD)
    is_striped = is_named and group.needs_coalescing(x)
    group = group.coalescing(x).striping() if is_striped else group.coalescing(x)
    options = {"dtype": x.item, "op": op, "work": work, "is_striped": is_striped}
    parts = ceil_div(width, group.tile)
    if parts <= 1:
        kernel = group.kernel(reduce_tiles, **options, size=size, initial_kind=initial.kind, is_empty=not width)
        planner.launch(kernel, group.blocks(count), x, out, initial.argument)
    elif is_named and (clusters := _cluster_group(planner, x, work)):
        kernel = clusters.kernel(reduce_in_clusters, dtype=x.item, op=op, work=work, initial_kind=initial.kind)
        planner.launch(kernel, count * cluster_size(clusters.knobs), x, out, initial.argument, x.misalignment)
    elif is_named and (parts <= group.tile) & (count <= FEW_ROWS):
        state = planner.plan.state((count, state_words(work.size), parts))
        kernel = group.kernel(reduce_parts, **options, initial_kind=initial.kind)
        planner.launch(kernel, count * parts, x, state, out, NEW_STAMP, initial.argument)
    else:
        totals = planner.temporary(work, (count, parts))
        kernel = group.kernel(reduce_tiles, **options, size=size)
        planner.launch(kernel, group.blocks(count, parts), x, totals.flattened(), NO_INITIAL.argument)
        plan_rows(planner, totals, out, op, work, initial)


def _cluster_group(planner: Planner, x: View, work: ItemType) -> RowGroup | None:
    """None if the rows are better spread over more blocks than a cluster has."""
    count, width = x.shape
    row_bytes = width * x.item.size
    if count * row_bytes > MOST_CLUSTERED_BYTES:
        return None
    items = _CLUSTER_BYTES_PER_THREAD // max(work.size, 4)
    blocks = MAX_BLOCKS if planner.has_clusters else 1
    while blocks > 1 and (count * blocks > 4 * planner.multiprocessors) | (width < blocks * _CLUSTER_THREADS * items):
        blocks //= 2
    if (count * blocks < planner.multiprocessors) & (row_bytes > blocks * _QUICK_BYTES):
        return None
    knobs = {
        THREADS.name: _CLUSTER_THREADS,
        ITEMS.name: items,
        MIN_BLOCKS.name: 0,
        CLUSTER.name: blocks,
        "load_algorithm": "vector_striped" if x.item.is_real and x.strides[1] == x.item.size else "striped",
        "load_modifier": "default",
        "reduce_algorithm": "warp_reductions",
    }
    return RowGroup(Policy(knobs, arch=planner.arch_name))
