"""The launches that narrow down the range of keys in which each row's k-th best lies."""

from typing import Any, NamedTuple

from coopbench.ops.common.keys import Lengths, last_key, lengths_argument
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.primitives.dtypes import INT32, INT64, UINT64
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from . import radix_select

_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 8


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
    lengths: Lengths | None = None,
    *,
    largest: bool = False,
    wants_last_alone: bool = False,
) -> Ranges:
    key = x.item
    count, width = x.shape
    tiles = ceil_div(width, radix_select.keeping_tile(key))
    counter = INT32 if width + radix_select.TILE < 2**31 else INT64
    progress, counts, state = planner.zeros(
        (INT64, (count, radix_select.PROGRESS_COLUMNS)),
        (counter, (count, radix_select.BINS)),
        (UINT64, (count, tiles * words_per_tile)),
    )

    def kernel(make: Any, **options: Any) -> Kernel:
        return Kernel(make, radix_select.THREADS, {"key": key, "arch": planner.arch_name, **options})

    padding = lengths.padding if lengths else last_key(key, descending=largest)
    count_digits = kernel(radix_select.count_digits, largest=largest, has_lengths=lengths is not None, padding=padding)
    narrow_range = kernel(radix_select.narrow_range, wants_last_alone=wants_last_alone)
    inputs = x.seen_as(key.unsigned), lengths_argument(lengths), progress
    most_parts = ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count)
    parts = minimum(ceil_div(width, radix_select.TILE), most_parts)
    for rounds_left in reversed(range(radix_select.rounds_for(key))):
        # Each pass begins where the one before ended, with what is still in the L2 cache. The last goes forwards.
        is_backwards = int(rounds_left % 2 == 0)
        planner.launch(count_digits, count * parts, *inputs, counts, parts, is_backwards)
        planner.launch(narrow_range, count, progress, counts, k)
    return Ranges(progress, state, tiles)
