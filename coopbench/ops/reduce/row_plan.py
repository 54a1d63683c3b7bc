"""The launches that fold rows, or columns."""

from collections.abc import Sequence

from coopbench.ops.algorithms.item_maps import mapped_type, passed
from coopbench.ops.algorithms.tile_rows import WHOLE_ROWS, Split, for_each_part, launch_rows
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold
from coopbench.ops.folds.rows import (
    any_size_policy,
    held_type,
    initial_argument,
    long_rows_group,
    program_policy,
    suits_programs,
    untabled_policy,
    widest_item,
)
from coopbench.ops.workloads.columns import split_columns
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .kernels import reduce_parts, reduce_tiles, tile_total_type
from .row_kernel import empty_rows, reduced
from .tuning import COLUMN_WORKLOAD, WORKLOAD, blocks_for_row

#: Up to this many long rows are folded in one launch. A block waits in each, which can cost more than a second launch.
FEW_LONG_ROWS = 1024
#: Up to this many bytes, an array's long rows get a block or a cluster each, if that keeps the GPU busy enough.
MOST_CLUSTERED_BYTES = 1 << 26
#: A block reads this much in the time that passing totals on through memory would take.
QUICK_BYTES = 1 << 17
#: The totals of a row's parts go to a warp if they are no more than the first, and to a block if the second.
SIZES_OF_TOTALS = 256, 1 << 16


def plan_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, *, has_totals: bool = False) -> None:
    """Fold along the arrays' last axis. `out` has their other axes. `has_totals` is for `plan_totals`."""
    *arrays, out = planner.rows(arrays, [out.with_axis()])
    x = arrays[0]
    width, commutes = x.shape[-1], isinstance(fold.op, str)
    # Items that are folded as wider integers take no more room or time to load, so their own policy suits them.
    is_widened = commutes and fold.work.is_integer and (fold.item_map or x.item.kind in "biu")
    item = widest_item(arrays) if is_widened else held_type(arrays, fold.work)
    if is_columnar(x):
        _plan_columns(planner, arrays, out, fold)
    elif width == 0:
        policy = untabled_policy(planner, fold.work, 1, [out], commutes=False)
        launch_rows(planner, policy, empty_rows, {"combiner": fold.combiner}, {"out": out}, initial_argument(fold))
    elif has_totals and (size := next((each for each in SIZES_OF_TOTALS if width <= each), None)):
        _launch_programs(planner, untabled_policy(planner, item, size, arrays, commutes), arrays, out, fold)
    elif suits_programs(x, item) or (commutes and _suits_clusters(planner, x)):
        _launch_programs(planner, program_policy(planner, WORKLOAD, item, arrays, commutes), arrays, out, fold)
    else:
        _plan_long_rows(planner, arrays, out.without_last_axis(), fold, item)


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


def _launch_programs(
    planner: Planner, policy: Policy, arrays: Sequence[View], out: View, fold: Fold, split: Split = WHOLE_ROWS
) -> None:
    item = mapped_type(arrays[0].item, fold.item_map, fold.work)
    narrow = tile_total_type(fold.op, item, fold.work)
    is_enough = narrow != fold.work and bool(arrays[0].shape[-1] <= 1 << 31 - 8 * item.size)
    options = {"combiner": fold.combiner, "item_map": fold.item_map, "place_of": fold.place_of}
    options["narrow"] = narrow if is_enough else None
    others = {"out": out, **initial_argument(fold)}
    launch_rows(planner, policy, reduced, options, {"x": fold.source(arrays)}, others, split)


def _plan_long_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, item: ItemType) -> None:
    x, source = arrays[0], passed(fold.source(arrays))
    count, commutes = row_count(x), isinstance(fold.op, str)
    group = long_rows_group(planner, item, WORKLOAD, rows=arrays, commutes=commutes)
    options = {"dtype": x.item, "is_striped": group.knobs.get("is_striped", False)}
    parts = ceil_div(x.shape[-1], group.tile)
    if commutes and (parts <= group.tile) & (count <= FEW_LONG_ROWS):
        state = planner.plan.state((count, state_words(fold.work.size), parts))
        kernel = group.kernel(reduce_parts, **options, **fold.options)
        planner.launch(kernel, count * parts, source, state, out, NEW_STAMP, fold.initial)
        return
    totals = planner.temporary(fold.work, (*out.shape, parts))
    kernel = group.kernel(reduce_tiles, **options, op=fold.op, work=fold.work, item_map=fold.item_map)
    planner.launch(kernel, group.blocks(count, parts), source, planner.input_rows(totals, len(out.shape)))
    plan_totals(planner, totals, out, fold)


def _plan_columns(planner: Planner, arrays: Sequence[View], out: View, fold: Fold) -> None:
    """`out` has one item in each column."""
    policy = any_size_policy(planner, COLUMN_WORKLOAD, arrays, fold.work)
    if split := split_columns(planner, policy, arrays[0], least_blocks=planner.multiprocessors * 3 // 2):
        plan_totals(planner, plan_parts(planner, policy, arrays, fold, split), out.without_last_axis(), fold)
    else:
        _launch_programs(planner, policy, arrays, out, fold)


def plan_parts(planner: Planner, policy: Policy, arrays: Sequence[View], fold: Fold, split: Split) -> View:
    """The total of each part."""
    totals = for_each_part(planner, arrays[0], fold.work, split.parts)
    _launch_programs(planner, policy, arrays, totals, fold.of_parts(), split)
    return totals
