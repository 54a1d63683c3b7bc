"""The launches of a scan, along rows, columns or segments."""

from collections.abc import Sequence

from coopbench.ops.algorithms.column_grids import column_grid
from coopbench.ops.algorithms.item_maps import passed
from coopbench.ops.algorithms.segment_plan import plan_tiles
from coopbench.ops.algorithms.tile_rows import launch_rows
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import backwards, is_columnar, row_count
from coopbench.ops.folds.fold import Fold, arrays_of, plan_fold
from coopbench.ops.folds.rows import held_type, initial_argument, long_rows_group, program_policy, suits_programs
from coopbench.ops.reduce.row_plan import launch_columns as launch_reduce_of_columns
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import parse_operator

from .column_kernel import scan_columns
from .kernels import scan_tiles, scanned_rows
from .segment_kernel import scan_segments
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD


def plan_scan(planner: Planner, call: Call, results: Sequence[View]) -> None:
    arrays, axis, offsets, exclusive = arrays_of(call), call["axis"], call["offsets"], call["exclusive"]
    (out,) = results
    fold = plan_fold(planner, call, out.item)
    if not out.size:
        return
    if offsets:
        rows = [*map(planner.input_vector, arrays), planner.output_vector(out, in_place=True)]
    elif axis is None:
        rows = [*(planner.input_rows(view, 0) for view in arrays), planner.output_rows(out, 0, in_place=True)]
    else:
        rows = planner.rows([with_axis_last(view, axis) for view in arrays], [with_axis_last(out, axis)], in_place=True)
    *arrays, out = map(backwards, rows) if call["reverse"] else rows

    if offsets:
        tiles = plan_tiles(planner, arrays, offsets, fold.work, is_mirrored=call["reverse"])
        arguments = out, tiles.state(planner, fold.op, fold.work), NEW_STAMP, fold.initial
        tiles.launch(planner, scan_segments, *arguments, result=out.item, exclusive=exclusive, **fold.options)
    else:
        plan = _plan_columns if is_columnar(arrays[0]) else _plan_rows
        plan(planner, arrays, out, fold, exclusive=exclusive)


def _plan_rows(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, *, exclusive: bool) -> None:
    x, source = arrays[0], fold.source(arrays)
    item, options = held_type(arrays, fold.work), {**fold.options, "exclusive": exclusive}
    if suits_programs(x, item):
        policy = program_policy(planner, WORKLOAD, item, [*arrays, out], commutes=False)
        launch_rows(planner, policy, scanned_rows, options, {"x": source, "out": out}, initial_argument(fold))
        return
    workload = SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    group = long_rows_group(planner, item, workload, rows=[*arrays, out])
    count, parts = row_count(x), ceil_div(x.shape[-1], group.tile)
    state = planner.plan.state((count, parts * state_words(parse_operator(fold.op, fold.work).most_bytes)))
    kernel = group.kernel(scan_tiles, dtype=x.item, result=out.item, **options)
    planner.launch(kernel, group.blocks(count, parts), passed(source), out, state, NEW_STAMP, fold.initial)


def _plan_columns(planner: Planner, arrays: Sequence[View], out: View, fold: Fold, *, exclusive: bool) -> None:
    # Parts make the array be read twice, so they are only for columns that would leave most of the GPU idle.
    least_blocks = planner.multiprocessors // 2
    grid = column_grid(planner, [*arrays, out], fold.work, least_blocks=least_blocks, item_map=fold.item_map)
    totals = grid.for_each_part(planner, out, fold.work, is_needed=bool(grid.parts > 1))
    if grid.parts > 1:
        launch_reduce_of_columns(planner, grid, arrays, totals, fold.of_parts())
        _plan_columns(planner, [totals], totals, fold.of_totals(), exclusive=False)
    arguments = passed(fold.source([*map(grid.words, arrays)])), grid.words(out), grid.slots(totals), fold.initial
    options = {"dtype": arrays[0].item, "result": out.item, "exclusive": exclusive}
    grid.launch(planner, scan_columns, arguments, **options, **fold.options)
