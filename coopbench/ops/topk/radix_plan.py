"""The launches of a radix select. radix_select.py has the algorithm."""

from collections.abc import Sequence
from typing import NamedTuple

from coopbench.ops.algorithms.keys import NO_LENGTHS, SortedRows, as_words, last_key
from coopbench.ops.algorithms.slabs import has_long_columns
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import row_count
from coopbench.ops.sort.plan import plan_rows as plan_sort
from coopbench.primitives.items.dtypes import INT32, INT64, UINT64
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.runtime.views import View

from . import radix_select
from .radix_select import BINS, THREADS, Keys
from .selection import Topk

#: The histograms of this many columns fill the shared memory of the oldest GPUs.
MOST_COUNTED_COLUMNS = 8
# An H100's multiprocessor holds this many blocks that count a row, or that many columns.
_ROW_BLOCKS_PER_MULTIPROCESSOR, _COLUMN_BLOCKS_PER_MULTIPROCESSOR = 8, 3


class Ranges(NamedTuple):
    """Each row's `progress`, and zeros as the look-back `state` of one more pass, which has `tiles` in a row."""

    progress: View
    state: View
    tiles: Size


def plan_radix_select(planner: Planner, task: Topk) -> None:
    x, bits = task.x, task.x.item.unsigned
    meaning = Keys(x.item, task.largest, bool(task.lengths), task.padding)
    progress, state, tiles = plan_ranges(planner, x, task.k, radix_select.state_words_per_tile(), meaning, task.lengths)
    keys, indices = task.keys, task.indices
    if task.is_sorted:
        keys, indices = planner.temporary(x.item, keys.shape), planner.temporary(INT64, keys.shape)
    options = {"keys": meaning, "is_columnar": has_long_columns(planner, x)}
    kernel = planner.kernel(radix_select.keep_best, radix_select.KEEPING_THREADS, **options)
    inputs = x.seen_as(bits), *(task.lengths or [NO_LENGTHS]), progress, state
    planner.launch(kernel, row_count(x) * tiles, *inputs, keys.seen_as(bits), indices, tiles)
    if task.is_sorted:
        to = SortedRows(task.largest, task.keys, values=as_words(indices), moved=as_words(task.indices))
        plan_sort(planner, keys, to)


def plan_ranges(
    planner: Planner,
    x: View,
    k: Size,
    words_per_tile: int,
    keys: Keys | None = None,
    lengths: Sequence[View] = (),
    *,
    wants_last_alone: bool = False,
) -> Ranges:
    """Narrow down the range in which each row's k-th best key lies. By default the least is the best."""
    key, count, width = x.item, row_count(x), x.shape[-1]
    keys = keys or Keys(key, False, False, last_key(key, descending=False))
    tiles = ceil_div(width, radix_select.keeping_tile(key))
    counter = INT32 if width + THREADS * radix_select.ITEMS < 2**31 else INT64
    progress, counts, state = planner.zeros(
        (INT64, (count, radix_select.PROGRESS_COLUMNS)),
        (counter, (count, BINS)),
        (UINT64, (count, tiles * words_per_tile)),
    )

    if has_long_columns(planner, x):
        columns = 1 << int((minimum(count, MOST_COUNTED_COLUMNS) - 1).bit_length())
        most_parts = maximum(planner.multiprocessors * _COLUMN_BLOCKS_PER_MULTIPROCESSOR // ceil_div(count, columns), 1)
    else:
        columns, most_parts = 1, ceil_div(planner.multiprocessors * _ROW_BLOCKS_PER_MULTIPROCESSOR, count)
    parts = minimum(ceil_div(width, THREADS // columns * radix_select.ITEMS), most_parts)
    count_digits = planner.kernel(radix_select.count_digits, THREADS, keys=keys, columns=columns)
    narrow = planner.kernel(radix_select.narrow_range, THREADS, key=key, wants_last_alone=wants_last_alone)
    inputs, blocks = (x.seen_as(key.unsigned), *(lengths or [NO_LENGTHS])), ceil_div(count, columns) * parts
    for rounds_left in reversed(range(radix_select.rounds_for(key))):
        # Each pass begins where the one before ended, with what is still in the L2 cache. The last goes forwards.
        arguments = *inputs, progress, counts, parts, int(rounds_left % 2 == 0)
        planner.launch(count_digits, blocks, *arguments, shared_bytes=columns * BINS * INT32.size)
        planner.launch(narrow, count, progress, counts, k)
    return Ranges(progress, state, tiles)
