"""The launches of `kth`: one for rows that a group's registers hold, and top-k's radix passes for longer ones."""

from collections.abc import Sequence

from coopbench.ops.common.axes import with_axis_last
from coopbench.ops.common.keys import as_keys, key_rows
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import size_for
from coopbench.ops.common.rows import row_count
from coopbench.ops.topk import radix_plan, radix_select
from coopbench.primitives.dtypes import INT64
from coopbench.primitives.runtime.views import View
from coopbench.primitives.stamps import state_words

from .kernels import bisect_rows, find_in_range
from .tuning import WORKLOAD, widest_held_row


def plan_kth(planner: Planner, call: Call, results: Sequence[View]) -> None:
    (k,) = call.counts
    if not results[0].size:
        return
    x = with_axis_last(as_keys(call.inputs[0]), call.options)
    key = x.item
    width = x.shape[-1]
    is_held = bool(width <= widest_held_row(key))
    keys, indices = (result.with_axis() for result in results)
    bits = key.unsigned
    x, keys, indices = key_rows(planner, [x.seen_as(bits)], [keys.seen_as(bits), indices], as_matrices=not is_held)
    if is_held:
        group = RowGroup(planner.policy(WORKLOAD, key, size_for(width, widest_held_row(key)))).coalescing(x)
        planner.launch(group.kernel(bisect_rows, dtype=key), group.blocks(row_count(x)), x, keys, indices, k)
        return
    ranges = radix_plan.plan_ranges(planner, x.seen_as(key), k + 1, state_words(INT64.size), wants_last_alone=True)
    kernel = Kernel(find_in_range, radix_select.KEEPING_THREADS, {"key": key, "arch": planner.arch_name})
    planner.launch(kernel, x.shape[0] * ranges.tiles, x, ranges.progress, ranges.state, keys, indices, k, ranges.tiles)
