"""The launches that narrow down the range of keys in which each row's k-th best lies."""

from typing import NamedTuple

from coopbench.ops.algorithms.keys import WHOLE_ROWS, Lengths, last_key
from coopbench.ops.algorithms.slabs import has_long_columns
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import row_count
from coopbench.primitives.items.dtypes import INT32, INT64, UINT64
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.runtime.views import View

from . import column_kernels, radix_select

_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 8
#: The histograms of this many columns fill the shared memory of the oldest GPUs.
MOST_COUNTED_COLUMNS = 8
#: An H100's multiprocessor holds this many blocks with that many histograms.
COLUMN_BLOCKS_PER_MULTIPROCESSOR = 3


class Ranges(NamedTuple):
    """Each row's `progress`, and zeros as the look-back `state` of one more pass, which has `tiles` in a row."""

    progress: View
    state: View
    tiles: Size


def plan_ranges(
    planner: Planner,
    x: View,
    k: Size,
    words_per_tile: int,
    lengths: Lengths = WHOLE_ROWS,
    *,
    largest: bool = False,
    wants_last_alone: bool = False,
) -> Ranges:
    key = x.item
    count = row_count(x)
    width = x.shape[-1]
    tiles = ceil_div(width, radix_select.keeping_tile(key))
    counter = INT32 if width + radix_select.TILE < 2**31 else INT64
    progress, counts, state = planner.zeros(
        (INT64, (count, radix_select.PROGRESS_COLUMNS)),
        (counter, (count, radix_select.BINS)),
        (UINT64, (count, tiles * words_per_tile)),
    )

    padding = lengths.padding if lengths.are_given else last_key(key, descending=largest)
    counting = {"key": key, "largest": largest, "has_lengths": lengths.are_given, "padding": padding}
    if has_long_columns(planner, x):
        columns = 1 << int((minimum(count, MOST_COUNTED_COLUMNS) - 1).bit_length())
        threads = column_kernels.COUNTING_THREADS
        count_digits = planner.kernel(column_kernels.count_column_digits, threads, **counting, columns=columns)
        shared_bytes = columns * radix_select.BINS * INT32.size
        blocks_across = ceil_div(count, columns)
        most_parts = maximum(planner.multiprocessors * COLUMN_BLOCKS_PER_MULTIPROCESSOR // blocks_across, 1)
        parts = minimum(ceil_div(width, threads // columns * column_kernels.RUN), most_parts)
    else:
        count_digits = planner.kernel(radix_select.count_digits, radix_select.THREADS, **counting)
        shared_bytes = 0
        blocks_across = count
        most_parts = ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count)
        parts = minimum(ceil_div(width, radix_select.TILE), most_parts)
    narrow = planner.kernel(radix_select.narrow_range, radix_select.THREADS, key=key, wants_last_alone=wants_last_alone)
    inputs = x.seen_as(key.unsigned), lengths.counts, progress
    for rounds_left in reversed(range(radix_select.rounds_for(key))):
        # Each pass begins where the one before ended, with what is still in the L2 cache. The last goes forwards.
        is_backwards = int(rounds_left % 2 == 0)
        planner.launch(
            count_digits, blocks_across * parts, *inputs, counts, parts, is_backwards, shared_bytes=shared_bytes
        )
        planner.launch(narrow, count, progress, counts, k)
    return Ranges(progress, state, tiles)
