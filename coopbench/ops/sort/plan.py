"""The launches of a sort: one for short rows, and three for each byte of a long row's keys."""

from collections.abc import Sequence

from coopbench.ops.common.keys import SortedRows, as_keys
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import LONG, size_for, widest_short_row
from coopbench.ops.scan.plan import plan_rows as plan_scan_of_rows
from coopbench.primitives.dtypes import INT32, INT64
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View

from .kernels import sort_tiles
from .radix_passes import DIGIT_BITS, DIGITS, count_digits, move_keys
from .tuning import INDEXED_WORKLOAD, LONG_WORKLOAD, WORKLOAD

#: Places in a row up to this wide are kept as int32.
WIDEST_NARROW_ROW = 2**31 - 1


def plan_sort(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x = call.inputs[0]
    descending, return_indices = call.options
    if x.size == 0:
        return
    last = len(x.shape) - 1
    # A long row of bytes takes one pass, which would overwrite keys that it has yet to read.
    in_place = x.item.size > 1 or bool(x.shape[-1] <= widest_short_row(1))
    to = SortedRows(as_keys(planner.output_rows(results[0], last, in_place=in_place)))
    if len(call.inputs) > 1:
        moved = _as_words(planner.output_rows(results[1], last))
        to = to._replace(values=_as_words(planner.input_rows(call.inputs[1], last)), moved=moved)
    if return_indices:
        to = to._replace(indices=planner.output_rows(results[-1], last))
    plan_rows(planner, planner.input_rows(as_keys(x), last), to, descending=descending)


def plan_rows(planner: Planner, x: View, to: SortedRows, *, descending: bool) -> None:
    width = x.shape[1]
    size = size_for(width, widest_short_row(x.item.size))
    if size == LONG:
        _plan_passes(planner, x, to, descending=descending)
    else:
        plan_tiles(planner, x, to, size, width, descending=descending)


def plan_tiles(planner: Planner, x: View, to: SortedRows, size: int, kept: Size, *, descending: bool) -> None:
    """Sort each part of `size` items, and keep its first `kept`."""
    count, width = x.shape
    parts = ceil_div(width, size)
    policy = planner.policy(INDEXED_WORKLOAD if to.is_indexed else WORKLOAD, x.item, size)
    group = RowGroup(policy).coalescing(x)
    options = {"is_split": bool(parts > 1), "descending": descending, **to.options}
    kernel = group.kernel(sort_tiles, dtype=x.item, size=size, **options)
    planner.launch(kernel, group.blocks(count, parts), x, *to.arguments, kept)


def _plan_passes(planner: Planner, x: View, to: SortedRows, *, descending: bool) -> None:
    key = x.item
    count, width = x.shape
    passes = key.size
    group = RowGroup(planner.policy(LONG_WORKLOAD, key, LONG))
    parts = ceil_div(width, group.tile)
    place = INT32 if width <= WIDEST_NARROW_ROW else INT64
    starts = planner.temporary(place, (count, DIGITS * parts))
    # The passes go back and forth between two buffers, and the last one writes to the caller's.
    final_keys = to.keys.seen_as(key.unsigned)
    key_buffers = [planner.temporary(key.unsigned, x.shape) if passes > 1 else final_keys, final_keys]
    index_buffers = [planner.temporary(place, x.shape) for _ in range(min(passes - 1, 2) if to.is_indexed else 0)]

    options = {"dtype": key, "descending": descending}
    source = x.seen_as(key.unsigned)
    origins = None
    for number in range(passes):
        if number == passes - 1:
            target = to._replace(keys=final_keys)
        else:
            target = SortedRows(key_buffers[number % 2], index_buffers[number % 2] if to.is_indexed else None)
        shift = DIGIT_BITS * number
        planner.launch(group.kernel(count_digits, **options), count * parts, source, starts, shift)
        plan_scan_of_rows(planner, starts, starts, "+", place, exclusive=True)
        mover = group.kernel(move_keys, **options, place=place, has_origins=origins is not None, **target.options)
        planner.launch(mover, count * parts, source, starts, origins or starts, *target.arguments, shift)
        source = target.keys
        origins = target.indices


def _as_words(view: View) -> View:
    """Values are only moved, so those of one width share a kernel."""
    return view.seen_as(view.item.unsigned) if view.item.is_real else view
