"""The launches that sort a ragged array. Segments go to a kernel for their size, and long ones share the radix passes.

Only the GPU knows the segments' sizes, so each kernel is launched, with blocks that take turns with whatever there is.
"""

from collections.abc import Sequence
from itertools import accumulate

from coopbench.ops.algorithms.keys import SortedRows
from coopbench.ops.algorithms.row_functions import RowFunction, launch_function, plain_policy
from coopbench.ops.algorithms.segment_plan import plan_firsts
from coopbench.ops.algorithms.tile_rows import team_size
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives.items.dtypes import INT32, INT64
from coopbench.primitives.policy.knobs import thread_count, tile_size
from coopbench.primitives.runtime.plan import Members
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from . import long_plan, tiny_segments
from .digit_counts import DIGITS, count_segment_digits
from .kernels import sorting
from .segment_kernels import SEGMENTS_PER_THREAD, THREADS, TILE_COLUMNS, list_segments, listed_segments, tile_lister
from .tuning import INDEXED_WORKLOAD, WORKLOAD

#: Each is a launch, and a segment pays for the whole of its size.
SIZES = (64, 256, 1024, 4096)
# A few times as many as run at once, so that the last to end leave little of the GPU idle.
_THREADS_PER_MULTIPROCESSOR = 4096
_MOST_BLOCKS_PER_MULTIPROCESSOR = 32


def plan_segments(planner: Planner, x: View, bounds: View, to: SortedRows) -> None:
    """The arrays have one row."""
    length = x.shape[1]
    meaning = {"dtype": x.item, "descending": to.descending, **to.options}
    firsts = plan_firsts(planner, length, bounds, tiny_segments.TILE)
    kernel = planner.kernel(tiny_segments.sort_tiny, tiny_segments.THREADS, **meaning)
    planner.launch(kernel, firsts.size - 1, x, bounds, firsts, *to.arguments(x))

    segment_count = bounds.size + 1
    capacities = [minimum(segment_count, length // (shorter + 1)) for shorter in (tiny_segments.LONGEST, *SIZES)]
    starts = [0, *accumulate(capacities)]
    lists = planner.temporary(INT32 if segment_count < 2**31 else INT64, (starts[-1],))
    counts, tile_total, tickets = planner.zeros((INT64, (len(capacities),)), (INT64, (1,)), (INT64, (x.item.size,)))
    kernel = Kernel(list_segments, THREADS, {"shortest": tiny_segments.LONGEST + 1, "sizes": SIZES})
    blocks = ceil_div(segment_count, THREADS * SEGMENTS_PER_THREAD)
    planner.launch(kernel, blocks, bounds, length, lists, Members(tuple, tuple(starts[:-1])), counts)

    for number, capacity in enumerate(capacities):
        if capacity == 0:
            return
        listing = bounds, _part(lists, starts[number], capacity), _part(counts, number, 1)
        if number == len(SIZES):
            _plan_long(planner, x, to, listing, tile_total, tickets)
        else:
            workload = INDEXED_WORKLOAD if to.is_indexed else WORKLOAD
            policy = planner.policy(workload, x.item, SIZES[number], rows=[x], is_ragged=True)
            _launch_on_listed(planner, policy, sorting(policy, to.descending), [x, *to.views], *listing)


def _part(vector: View, start: Size, length: Size) -> View:
    return View.dense(vector.item, (length,), vector.slot, vector.offset + start * vector.item.size)


def _launch_on_listed(
    planner: Planner, policy: Policy, function: RowFunction, rows: Sequence[View | None], *others: View
) -> None:
    """The `others` are those of `listed_segments`."""
    threads, most = thread_count(policy.knobs), others[1].size
    per_block = threads // team_size(policy.knobs)
    programs = _enough_blocks(planner, threads, ceil_div(most, per_block)) * per_block
    launch_function(planner, policy, function, rows, *others, hand=listed_segments, programs=programs)


def _plan_long(
    planner: Planner, x: View, to: SortedRows, listing: Sequence[View], tile_total: View, tickets: View
) -> None:
    key, length, slots = x.item, x.shape[1], listing[1].size
    policy, place = long_plan.sweeping_policy(planner, x, to, is_ragged=True), long_plan.place_type(length)
    tile = tile_size(policy.knobs)
    most_tiles = length // tile + slots
    tiles = planner.temporary(INT64, (most_tiles, TILE_COLUMNS))
    counts, varying = planner.temporary(place, (slots, key.size, DIGITS)), planner.temporary(INT32, (slots,))
    state = counts, varying, planner.temporary(place.unsigned, (1, most_tiles * DIGITS))

    bits, flat_counts = x.seen_as(key.unsigned), planner.input_rows(counts, 1)
    listing_tiles = plain_policy(planner, 0, 1), RowFunction(tile_lister, {"tile_items": tile})
    _launch_on_listed(planner, *listing_tiles, [bits], *listing, tiles, tile_total, flat_counts, varying)
    kernel = planner.kernel(count_segment_digits, DIGITS, dtype=key, descending=to.descending, segment_tile=tile)
    planner.launch(kernel, _enough_blocks(planner, DIGITS, most_tiles), bits, tiles, tile_total, *state)
    blocks = _enough_blocks(planner, thread_count(policy.knobs), most_tiles)
    long_plan.plan_sweeps(planner, policy, blocks, x, to, state, tiles, tile_total, tickets)


def _enough_blocks(planner: Planner, threads: int, most: Size) -> Size:
    per_multiprocessor = min(_THREADS_PER_MULTIPROCESSOR // threads, _MOST_BLOCKS_PER_MULTIPROCESSOR)
    return minimum(most, planner.multiprocessors * per_multiprocessor)
