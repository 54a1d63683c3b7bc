"""The launches of a sort: one for short rows. Long rows have their digits counted, and then a pass for each byte."""

from collections.abc import Sequence

from coopbench.ops.common.keys import Lengths, SortedRows, as_keys, lengths_argument, lengths_option
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import LONG, size_for, widest_short_row
from coopbench.primitives.dtypes import INT32, INT64, ItemType
from coopbench.primitives.runtime.symbols import ceil_div, minimum
from coopbench.primitives.runtime.views import View

from .digit_counts import DIGITS, count_digits
from .digit_counts import THREADS as COUNTING_THREADS
from .kernels import sort_tiles
from .onesweep import STATUS_BITS, move_keys
from .tuning import INDEXED_WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD, SMALL_WORKLOAD, WORKLOAD

#: Places in a row up to this wide fit a 32-bit look-back word.
WIDEST_NARROW_ROW = 2 ** (32 - STATUS_BITS) - 1
# Each block adds its counts to the row's, so there are only enough to keep the GPU busy to the end.
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 16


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
    if x.shape[1] <= widest_short_row(x.item.size):
        plan_short_rows(planner, x, to, descending=descending)
    else:
        _plan_long_rows(planner, x, to, descending=descending)


def plan_short_rows(
    planner: Planner, x: View, to: SortedRows, lengths: Lengths | None = None, *, descending: bool
) -> None:
    """The results may have fewer columns than `x`, and then get each row's first items."""
    count, width = x.shape
    # A sort is bound by arithmetic, so one tile already keeps a multiprocessor busy.
    is_small = planner.is_small(x, tiles_per_multiprocessor=1)
    workload = SMALL_WORKLOAD if is_small else INDEXED_WORKLOAD if to.is_indexed else WORKLOAD
    size = size_for(width, widest_short_row(x.item.size))
    group = RowGroup(planner.policy(workload, x.item, size)).coalescing(x)
    kernel = group.kernel(sort_tiles, dtype=x.item, descending=descending, **to.options, **lengths_option(lengths))
    planner.launch(kernel, group.blocks(count), x, lengths_argument(lengths), *to.arguments)


def _plan_long_rows(planner: Planner, x: View, to: SortedRows, *, descending: bool) -> None:
    key = x.item
    bits = key.unsigned
    count, width = x.shape
    group = RowGroup(planner.policy(SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD, key, LONG))
    parts = ceil_div(width, group.tile)
    place = INT32 if width <= WIDEST_NARROW_ROW else INT64
    counts, varying, words = planner.zeros(
        (place, (count, key.size, DIGITS)), (INT32, (count,)), (place.unsigned, (count, parts * DIGITS))
    )
    x = x.seen_as(bits)
    _plan_counts(planner, x, counts, varying, key, descending=descending)

    has_several_passes = key.size > 1
    spare_keys = planner.temporary(bits, x.shape if has_several_passes else (0, 0))
    origins = planner.temporary(place, (2, *x.shape) if has_several_passes and to.is_indexed else (2, 0, 0))
    to = to._replace(keys=to.keys.seen_as(bits))
    options = {"descending": descending, "place": place, "is_in_place": planner.is_input(to.keys), **to.options}
    kernel = group.kernel(move_keys, dtype=key, **options)
    for byte in range(key.size):
        planner.launch(kernel, count * parts, x, spare_keys, origins, *to.arguments, counts, varying, words, byte)


def _plan_counts(planner: Planner, x: View, counts: View, varying: View, key: ItemType, *, descending: bool) -> None:
    count, width = x.shape
    items_per_thread = 4 if planner.is_small(x) else 16
    tiles = ceil_div(width, COUNTING_THREADS * items_per_thread)
    parts = minimum(tiles, ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count))
    options = {"dtype": key, "descending": descending, "items_per_thread": items_per_thread, "arch": planner.arch_name}
    planner.launch(Kernel(count_digits, COUNTING_THREADS, options), count * parts, x, counts, varying, parts)


def _as_words(view: View) -> View:
    """Values are only moved, so those of one width share a kernel."""
    return view.seen_as(view.item.unsigned) if view.item.is_real else view
