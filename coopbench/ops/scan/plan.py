"""The launches of a scan, along rows, columns or segments."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms import segments
from coopbench.ops.algorithms.column_grids import column_grid
from coopbench.ops.algorithms.segment_plan import plan_tiles
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import NO_INITIAL, Fold, Initial, folding_group, parse_fold, plan_initial
from coopbench.ops.reduce.column_kernel import reduce_columns
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import parse_operator

from .column_kernel import scan_columns
from .kernels import scan_tiles
from .segment_kernel import scan_segments
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD


def plan_scan(planner: Planner, call: Call, results: Sequence[View]) -> None:
    exclusive = call["exclusive"]
    fold = parse_fold(call)
    initial = plan_initial(planner, fold)
    (out,) = results
    if not out.size:
        return
    if fold.offsets:
        _plan_segments(planner, fold, fold.offsets, out, initial, exclusive=exclusive)
        return
    if isinstance(fold.axis, int):
        x, out = with_axis_last(fold.x, fold.axis), with_axis_last(out, fold.axis)
        x, out = planner.rows([x], [out], in_place=True)
    else:
        out = planner.output_rows(out, 0, in_place=True)
        x = planner.input_rows(fold.x, 0)
    plan = _plan_columns if is_columnar(x) else _plan_rows
    plan(planner, x, out, fold.op, fold.work, initial, exclusive=exclusive)


def _plan_rows(
    planner: Planner, x: View, out: View, op: Any, work: ItemType, initial: Initial, *, exclusive: bool
) -> None:
    count = row_count(x)
    width = x.shape[-1]
    long_workload = SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    group, size = folding_group(planner, x, work, WORKLOAD, long_workload, rows=[x, out])
    parts = ceil_div(width, group.tile)
    words_per_tile = state_words(parse_operator(op, work).most_bytes) if size == LONG else 0
    state = planner.plan.state((count, parts * words_per_tile))
    options = {"op": op, "work": work, "result": out.item, "initial_kind": initial.kind, "exclusive": exclusive}
    kernel = group.kernel(scan_tiles, dtype=x.item, size=size, **options)
    planner.launch(kernel, group.blocks(count, parts), x, out, state, NEW_STAMP, initial.argument)


def _plan_columns(
    planner: Planner, x: View, out: View, op: Any, work: ItemType, initial: Initial, *, exclusive: bool
) -> None:
    # Parts make the array be read twice, so they are only for columns that would leave most of the GPU idle.
    grid = column_grid(planner, [x, out], work, least_blocks=planner.multiprocessors // 2)
    options = {"dtype": x.item, "op": op, "work": work}
    totals = grid.for_each_part(planner, x, work, is_needed=bool(grid.parts > 1))
    if grid.parts > 1:
        grid.launch(planner, reduce_columns, [grid.words(x), grid.slots(totals), NO_INITIAL.argument], **options)
        _plan_columns(planner, totals, totals, op, work, initial, exclusive=False)
    arguments = grid.words(x), grid.words(out), grid.slots(totals), initial.argument
    grid.launch(
        planner, scan_columns, arguments, **options, result=out.item, initial_kind=initial.kind, exclusive=exclusive
    )


def _plan_segments(
    planner: Planner, fold: Fold, offsets: View, out: View, initial: Initial, *, exclusive: bool
) -> None:
    out = planner.output_vector(out, in_place=True)
    x = planner.input_vector(fold.x)
    tiles = plan_tiles(planner, x.size, offsets, segments.items_per_thread(x.item, fold.work))
    types = {"dtype": x.item, "work": fold.work, "result": out.item}
    meaning = {"op": fold.op, "initial_kind": initial.kind, "exclusive": exclusive}
    kernel = Kernel(
        scan_segments, segments.THREADS, {**types, **meaning, "count": tiles.items, "arch": planner.arch_name}
    )
    state = tiles.state(planner, fold.op, fold.work)
    planner.launch(kernel, tiles.blocks, x, tiles.bounds, tiles.firsts, out, state, NEW_STAMP, initial.argument)
