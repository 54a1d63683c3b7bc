"""The launches of a scan, along rows, columns or segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.chained_parts import chain_parts
from coopbench.ops.algorithms.segment_plan import plan_edges
from coopbench.ops.algorithms.segment_tiles import split_segments
from coopbench.ops.algorithms.tile_rows import WHOLE_ROWS, Split, launch_rows
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.rows import backwards, is_columnar
from coopbench.ops.folds.fold import Fold, arrays_of, plan_fold
from coopbench.ops.folds.rows import (
    any_size_policy,
    held_type,
    program_policy,
    suits_programs,
    tabled_type,
)
from coopbench.ops.reduce.row_plan import plan_parts
from coopbench.ops.workloads.columns import split_columns
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .kernels import scanned
from .tuning import COLUMN_WORKLOAD, LONG_WORKLOAD, SEGMENT_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD, large_struct_knobs


def plan_scan(planner: Planner, call: Call, results: Sequence[View]) -> None:
    arrays, axis, offsets, (out,) = arrays_of(call), call["axis"], call["offsets"], results
    fold = plan_fold(planner, call, out.item, is_exclusive=call["exclusive"])
    if not out.size:
        return
    if offsets or axis is None:
        rows = [*(planner.input_rows(view, 0) for view in arrays), planner.output_rows(out, 0, in_place=True)]
    else:
        rows = planner.rows([with_axis_last(view, axis) for view in arrays], [with_axis_last(out, axis)], in_place=True)
    *arrays, out = map(backwards, rows) if call["reverse"] else rows

    if offsets:
        policy = any_size_policy(planner, SEGMENT_WORKLOAD, [*arrays, out], fold.work)
        edges = plan_edges(planner, out.size, offsets, is_mirrored=call["reverse"])
        split = split_segments(planner, policy, out.size, edges, fold.combiner, has_map=bool(fold.item_map))
        _launch(planner, policy, arrays, out, fold, split)
    elif is_columnar(arrays[0]):
        _plan_columns(planner, arrays, out, fold)
    else:
        _plan_rows(planner, arrays, out, fold)


def _plan_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold) -> None:
    x, item = arrays[0], held_type(arrays, fold.work)
    if suits_programs(x, item):
        _launch(planner, program_policy(planner, WORKLOAD, item, [*arrays, out], commutes=False), arrays, out, fold)
        return
    if tabled := tabled_type(item):
        policy = planner.policy(SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD, tabled, LONG)
    else:
        policy = Policy(large_struct_knobs(item), arch=planner.arch_name)
    _launch(planner, policy, arrays, out, fold, chain_parts(planner, policy, x, fold.combiner))


def _plan_columns(planner: Planner, arrays: Sequence[View], out: View, fold: Fold) -> None:
    policy = any_size_policy(planner, COLUMN_WORKLOAD, [*arrays, out], fold.work)
    # Parts make the array be read twice, so they are only for columns that would leave most of the GPU idle.
    if split := split_columns(planner, policy, arrays[0], least_blocks=planner.multiprocessors // 2):
        totals = plan_parts(planner, policy, arrays, fold, split)
        _plan_columns(planner, [totals], totals, fold.of_totals())
        split = split._replace(links=split.links._replace(running=totals))
    _launch(planner, policy, arrays, out, fold, split or WHOLE_ROWS)


def _launch(
    planner: Planner, policy: Policy, arrays: Sequence[View], out: View, fold: Fold, split: Split = WHOLE_ROWS
) -> None:
    options, rows = {"combiner": fold.combiner, "item_map": fold.item_map}, {"x": fold.source(arrays), "out": out}
    launch_rows(planner, policy, scanned, options, rows, {"initial": fold.initial}, split)
