"""The launch that scans rows."""

from typing import Any

from coopbench.ops.common.folds import Initial, folding_group
from coopbench.ops.common.planner import Planner
from coopbench.ops.common.row_sizes import LONG
from coopbench.ops.common.rows import row_count
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.stamps import state_words

from .kernels import scan_tiles
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD


def plan_rows(
    planner: Planner,
    x: View,
    out: View,
    op: Any,
    work: ItemType,
    initial: Initial,
    *,
    exclusive: bool = False,
    as_long: bool = False,
) -> None:
    """With `as_long`, short rows take the kernel of long ones, which serves every width."""
    count = row_count(x)
    width = x.shape[-1]
    long_workload = SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    group, size = folding_group(planner, x.first_columns(LONG) if as_long else x, work, WORKLOAD, long_workload)
    group = group.coalescing(x, out)
    parts = ceil_div(width, group.tile)
    words_per_tile = state_words(parse_operator(op, work).most_bytes) if size == LONG else 0
    state = planner.plan.state((count, parts * words_per_tile))
    options = {"op": op, "work": work, "result": out.item, "initial_kind": initial.kind, "exclusive": exclusive}
    kernel = group.kernel(scan_tiles, dtype=x.item, size=size, **options)
    planner.launch(kernel, group.blocks(count, parts), x, out, state, NEW_STAMP, initial.argument)
