"""The launches that sort a ragged array. Segments go to a kernel for their size, and long ones share the radix passes.

Only the GPU knows the segments' sizes, so each kernel is launched, with blocks that take turns with whatever there is.
"""

from itertools import accumulate

from coopbench.ops.algorithms.keys import SortedRows
from coopbench.ops.algorithms.row_functions import launch_function
from coopbench.ops.algorithms.segment_plan import plan_firsts
from coopbench.ops.algorithms.tile_rows import team_size
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives.items.dtypes import INT32, INT64
from coopbench.primitives.runtime.plan import Members
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from . import long_plan, tiny_segments
from .digit_counts import DIGITS, count_segment_digits
from .kernels import listed_segments, sorting
from .segment_kernels import SEGMENTS_PER_THREAD, THREADS, TILE_COLUMNS, list_segments, list_tiles
from .sweep_kernels import move_segment_keys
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
        listed = _part(lists, starts[number], capacity)
        if number == len(SIZES):
            _plan_long(planner, x, bounds, listed, counts, tile_total, tickets, to)
            return
        workload = INDEXED_WORKLOAD if to.is_indexed else WORKLOAD
        policy = planner.policy(workload, x.item, SIZES[number], rows=[x], is_ragged=True)
        threads = policy.knobs["threads_per_block"]
        per_block = threads // team_size(policy.knobs)
        programs = _enough_blocks(planner, threads, ceil_div(capacity, per_block)) * per_block
        arguments = sorting(policy, to.descending), [x, *to.views], bounds, listed, _part(counts, number, 1)
        launch_function(planner, policy, *arguments, hand=listed_segments, programs=programs)


def _part(vector: View, start: Size, length: Size) -> View:
    return View.dense(vector.item, (length,), vector.slot, vector.offset + start * vector.item.size)


def _plan_long(
    planner: Planner, x: View, bounds: View, listed: View, counts: View, tile_total: View, tickets: View, to: SortedRows
) -> None:
    key = x.item
    length = x.shape[1]
    group = long_plan.sweeping_group(planner, x, to, is_ragged=True)
    place = long_plan.place_type(length)
    most_tiles = length // group.tile + listed.size
    tiles = planner.temporary(INT64, (most_tiles, TILE_COLUMNS))
    digit_counts = planner.temporary(place, (listed.size, key.size, DIGITS))
    varying = planner.temporary(INT32, (listed.size,))
    words = planner.temporary(place.unsigned, (1, most_tiles * DIGITS))
    state = tiles, tile_total, digit_counts, varying

    kernel = Kernel(list_tiles, THREADS, {"tile": group.tile})
    planner.launch(
        kernel, _enough_blocks(planner, THREADS, listed.size), bounds, length, listed, counts, len(SIZES), *state
    )
    kernel = planner.kernel(count_segment_digits, DIGITS, dtype=key, descending=to.descending, segment_tile=group.tile)
    planner.launch(kernel, _enough_blocks(planner, DIGITS, most_tiles), x.seen_as(key.unsigned), *state, words)
    blocks = _enough_blocks(planner, group.threads, most_tiles)
    long_plan.plan_sweeps(planner, group, move_segment_keys, blocks, x, to, [*state, words, tickets])


def _enough_blocks(planner: Planner, threads: int, most: Size) -> Size:
    per_multiprocessor = min(_THREADS_PER_MULTIPROCESSOR // threads, _MOST_BLOCKS_PER_MULTIPROCESSOR)
    return minimum(most, planner.multiprocessors * per_multiprocessor)
