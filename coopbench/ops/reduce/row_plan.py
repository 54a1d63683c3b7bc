"""The launches that fold rows, or columns."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms.chained_parts import chain_parts
from coopbench.ops.algorithms.item_maps import mapped_type
from coopbench.ops.algorithms.shares import Combiner, Parts
from coopbench.ops.algorithms.tile_rows import WHOLE_ROWS, Split, capacity, for_each_part, into_parts, launch_rows
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold
from coopbench.ops.folds.rows import (
    FEW_LONG_ROWS,
    SIZES_OF_TOTALS,
    any_size_policy,
    held_type,
    program_policy,
    suits_programs,
    untabled_policy,
    widest_item,
)
from coopbench.ops.workloads.columns import split_columns
from coopbench.primitives.items.dtypes import BOOL, INT32, UINT8, ItemType
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .kernels import empty_rows, reduced
from .tuning import COLUMN_WORKLOAD, WORKLOAD, blocks_for_row

#: Up to this many bytes, an array's long rows get a block or a cluster each, if that keeps the GPU busy enough.
MOST_CLUSTERED_BYTES = 1 << 26
#: A block reads this much in the time that passing totals on through memory would take.
QUICK_BYTES = 1 << 17
# Any byte but zero is true, so "any" and "all" need not turn each byte into 0 or 1 first.
_ON_BYTES_OF_BOOLS = {"max": "|", "|": "|", "min": "min", "&": "min"}


def plan_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, *, has_totals: bool = False) -> None:
    """Fold along the arrays' last axis. `out` has their other axes. `has_totals` is for `plan_totals`."""
    *arrays, out = planner.rows(arrays, [out.with_axis()])
    x = arrays[0]
    width, commutes = x.shape[-1], fold.commutes
    # Items that are folded as wider integers take no more room or time to load, so their own policy suits them.
    is_widened = commutes and fold.work.is_integer and (fold.item_map or x.item.kind in "biu")
    item = widest_item(arrays) if is_widened else held_type(arrays, fold.work)
    if is_columnar(x):
        _plan_columns(planner, arrays, out, fold)
    elif width == 0:
        policy = untabled_policy(planner, fold.work, 1, [out], commutes=False)
        launch_rows(planner, policy, empty_rows, {"combiner": fold.combiner}, {"out": out}, {"initial": fold.initial})
    elif has_totals and (size := next((each for each in SIZES_OF_TOTALS if width <= each), None)):
        launch_reduce(planner, untabled_policy(planner, item, size, arrays, commutes), arrays, out, fold)
    elif suits_programs(x, item) or (commutes and _suits_clusters(planner, x)):
        launch_reduce(planner, program_policy(planner, WORKLOAD, item, arrays, commutes), arrays, out, fold)
    else:
        _plan_long_rows(planner, arrays, out, fold, item)


def plan_totals(planner: Planner, totals: View, out: View, fold: Fold) -> None:
    """Fold the totals of the parts of rows."""
    plan_rows(planner, [totals], out, fold.of_totals(), has_totals=True)


def _suits_clusters(planner: Planner, x: View) -> bool:
    """False if the rows are better spread over more blocks than a cluster has."""
    count, row_bytes = row_count(x), x.shape[-1] * x.item.size
    if count * row_bytes > MOST_CLUSTERED_BYTES:
        return False
    blocks = blocks_for_row(count, row_bytes) if planner.has_clusters else 1
    return bool((count * blocks >= planner.multiprocessors) | (row_bytes <= blocks * QUICK_BYTES))


def launch_reduce(
    planner: Planner, policy: Policy, arrays: Sequence[View], out: View, fold: Fold, split: Split = WHOLE_ROWS
) -> None:
    item = mapped_type(arrays[0].item, fold.item_map, fold.work)
    length = split.share.length if isinstance(split.share, Parts) else arrays[0].shape[-1]
    narrow = _total_type(fold.combiner.op, item, fold.work, length)
    options = {"combiner": fold.combiner, "item_map": fold.item_map, "place_of": fold.place_of, "narrow": narrow}
    others = {"out": out, "initial": fold.initial}
    launch_rows(planner, policy, reduced, options, {"x": fold.source(arrays)}, others, split)


def _total_type(op: Any, item: ItemType, work: ItemType, length: Size) -> ItemType | None:
    """A type that is quicker than `work`, and enough for the fold of so many items."""
    # Zeros and ones take fewer instructions as whole registers than as bytes.
    is_logical = work == BOOL and isinstance(op, str)
    is_narrow_sum = op == "+" and item.kind in "biu" and item.size <= 2 and work.is_integer and work.size > INT32.size
    return INT32 if (is_logical or is_narrow_sum) and length <= 1 << 31 - 8 * item.size else None


def _plan_long_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, item: ItemType) -> None:
    x, commutes = arrays[0], fold.commutes
    if x.item == fold.work == BOOL and commutes and fold.combiner.op in _ON_BYTES_OF_BOOLS and not fold.item_map:
        arrays, fold = [x.seen_as(UINT8)], fold._replace(combiner=Combiner(_ON_BYTES_OF_BOOLS[fold.combiner.op], UINT8))
    ranks = bool(fold.item_map and fold.item_map.best)
    policy = program_policy(planner, WORKLOAD, item, arrays, commutes, size=LONG, ranks=ranks)
    split = into_parts(policy, x)
    if commutes and (split.parts <= capacity(policy.knobs)) & (row_count(x) <= FEW_LONG_ROWS):
        launch_reduce(planner, policy, arrays, out, fold, chain_parts(planner, policy, x, fold.combiner))
    else:
        plan_totals(planner, plan_parts(planner, policy, arrays, fold, split), out.without_last_axis(), fold)


def _plan_columns(planner: Planner, arrays: Sequence[View], out: View, fold: Fold) -> None:
    """`out` has one item in each column."""
    policy = any_size_policy(planner, COLUMN_WORKLOAD, arrays, fold.work)
    if split := split_columns(planner, policy, arrays[0], least_blocks=planner.multiprocessors * 3 // 2):
        plan_totals(planner, plan_parts(planner, policy, arrays, fold, split), out.without_last_axis(), fold)
    else:
        launch_reduce(planner, policy, arrays, out, fold)


def plan_parts(planner: Planner, policy: Policy, arrays: Sequence[View], fold: Fold, split: Split) -> View:
    """The total of each part."""
    totals = for_each_part(planner, arrays[0], fold.work, split.parts)
    launch_reduce(planner, policy, arrays, totals, fold.of_parts(), split)
    return totals
