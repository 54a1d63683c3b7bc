"""The launches of a top-k: a selection or a sort of each tile, in as many rounds as a row needs."""

from collections.abc import Sequence

from coopbench.ops.common.keys import SortedRows, as_keys
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import LONG, size_for, widest_short_row
from coopbench.ops.sort import plan as sort_plan
from coopbench.primitives.dtypes import INT64
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from .kernels import MOST_SELECTED, TUNED_K, can_select, select_tiles
from .tuning import WORKLOAD


def plan_topk(planner: Planner, call: Call, results: Sequence[View]) -> None:
    (x,) = call.inputs
    (k,) = call.counts
    keys, indices = results
    if keys.size:
        last = len(x.shape) - 1
        to = SortedRows(as_keys(planner.output_rows(keys, last)), planner.output_rows(indices, last))
        _plan_rows(planner, planner.input_rows(as_keys(x), last), to, k, largest=call.options)


def _plan_rows(planner: Planner, x: View, to: SortedRows, k: Size, *, largest: bool) -> None:
    count, width = x.shape
    widest = widest_short_row(x.item.size)
    size = size_for(width, widest)
    if size != LONG:
        _plan_tiles(planner, x, to, size, k, largest)
    elif k <= widest // 4:
        # Each part's best go on to another round, in order, with their indices in the first round's row as values.
        shape = count, width // widest * k + minimum(width % widest, k)
        keys = planner.temporary(x.item, shape)
        indices = planner.temporary(INT64, shape)
        survivors = SortedRows(keys, values=to.values, moved=indices) if to.values else SortedRows(keys, indices)
        _plan_tiles(planner, x, survivors, widest, k, largest)
        _plan_rows(planner, keys, SortedRows(to.keys, values=indices, moved=to.indices or to.moved), k, largest=largest)
    else:
        assert to.indices, "a later round has a small k"
        keys = planner.temporary(x.item, x.shape)
        indices = planner.temporary(INT64, x.shape)
        sort_plan.plan_rows(planner, x, SortedRows(keys, indices), descending=largest)
        planner.copy(keys.first_columns(k), to.keys)
        planner.copy(indices.first_columns(k), to.indices)


def _plan_tiles(planner: Planner, x: View, to: SortedRows, size: int, k: Size, largest: bool) -> None:
    if not can_select(x.item, size) or k > MOST_SELECTED:
        sort_plan.plan_tiles(planner, x, to, size, k, descending=largest)
        return
    count, width = x.shape
    parts = ceil_div(width, size)
    group = RowGroup(planner.policy(WORKLOAD, x.item, size))
    most_k = TUNED_K if k <= TUNED_K else MOST_SELECTED
    options = {"is_split": bool(parts > 1), "largest": largest, "most_k": most_k, **to.options}
    kernel = group.kernel(select_tiles, dtype=x.item, size=size, **options)
    bits = x.item.unsigned
    planner.launch(kernel, count * parts, x.seen_as(bits), *to._replace(keys=to.keys.seen_as(bits)).arguments, k)
