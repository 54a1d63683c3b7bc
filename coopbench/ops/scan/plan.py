"""The launch of a scan."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.common.folds import NO_INITIAL, Initial, folding_group, parse_fold, plan_initial
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Planner
from coopbench.ops.common.row_sizes import LONG
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.stamps import state_words

from .kernels import scan_tiles
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD


def plan_scan(planner: Planner, call: Call, results: Sequence[View]) -> None:
    options, exclusive = call.options
    fold = parse_fold(call.inputs[0], options)
    initial = plan_initial(planner, call.inputs, fold.work)
    (result,) = results
    if result.size:
        out = planner.output_rows(result, len(result.shape) - 1, in_place=True)
        x = planner.input_rows(fold.x, fold.split)
        plan_rows(planner, x, out, fold.op, fold.work, initial, exclusive=exclusive)


def plan_rows(
    planner: Planner, x: View, out: View, op: Any, work: ItemType, initial: Initial = NO_INITIAL, *, exclusive: bool
) -> None:
    count, width = x.shape
    group, size = folding_group(
        planner, x, work, WORKLOAD, SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    )
    group = group.coalescing(x, out)
    parts = ceil_div(width, group.tile)
    words_per_tile = state_words(parse_operator(op, work).most_bytes) if size == LONG else 0
    state = planner.plan.state((count, parts * words_per_tile))
    options = {"op": op, "work": work, "result": out.item, "initial_kind": initial.kind, "exclusive": exclusive}
    kernel = group.kernel(scan_tiles, dtype=x.item, size=size, **options)
    planner.launch(kernel, group.blocks(count, parts), x, out, state, NEW_STAMP, initial.argument)
