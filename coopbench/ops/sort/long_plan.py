"""The launches that sort long rows or segments: their digits are counted, and then there is a pass for each byte."""

from typing import NamedTuple

from coopbench.ops.common.keys import UNUSED_MATRIX, SortedRows
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import LONG
from coopbench.primitives.dtypes import INT32, INT64
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from .digit_counts import DIGITS, count_digits
from .digit_counts import THREADS as COUNTING_THREADS
from .onesweep import STATUS_BITS, move_keys
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD

#: Places in a row up to this wide fit a 32-bit look-back word.
WIDEST_NARROW_ROW = 2 ** (32 - STATUS_BITS) - 1
# Each block adds its counts to the row's, so there are only enough to keep the GPU busy to the end.
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 16


class LongSegments(NamedTuple):
    """There are at most `slots`. `tiles` is their table, as segment_kernels.py lays it out."""

    slots: Size
    tiles: View


def sweeping_group(planner: Planner, x: View) -> RowGroup:
    return RowGroup(planner.policy(SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD, x.item, LONG))


def plan_passes(
    planner: Planner, x: View, to: SortedRows, *, descending: bool, segments: LongSegments | None = None
) -> None:
    """The arrays are matrices. With `segments`, they have one row."""
    key = x.item
    bits = key.unsigned
    rows, width = x.shape
    group = sweeping_group(planner, x)
    count, tiles = segments or (rows, UNUSED_MATRIX)
    parts = tiles.shape[0] if segments else ceil_div(width, group.tile)
    place = INT32 if width <= WIDEST_NARROW_ROW else INT64
    counts, varying, words = planner.zeros(
        (place, (count, key.size, DIGITS)), (INT32, (count,)), (place.unsigned, (rows, parts * DIGITS))
    )
    x = x.seen_as(bits)

    items_per_thread = 4 if planner.is_small(x) else 16
    enough_parts = ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, rows)
    counting_parts = parts if segments else minimum(ceil_div(width, COUNTING_THREADS * items_per_thread), enough_parts)
    meaning = {"dtype": key, "descending": descending}
    counting = {"items_per_thread": items_per_thread, "segment_tile": group.tile if segments else 0}
    kernel = Kernel(count_digits, COUNTING_THREADS, {**meaning, **counting, "arch": planner.arch_name})
    planner.launch(kernel, rows * counting_parts, x, tiles, counts, varying, counting_parts)

    has_several_passes = key.size > 1
    spare_keys = planner.temporary(bits, x.shape if has_several_passes else (0, 0))
    origins = planner.temporary(place, (2, *x.shape) if has_several_passes and to.is_indexed else (2, 0, 0))
    keys = to.keys.seen_as(bits) if to.keys else planner.temporary(bits, x.shape)
    options = {"place": place, "is_in_place": planner.is_input(keys), "is_ragged": segments is not None}
    kernel = group.kernel(move_keys, **meaning, **options, **to.options)
    arrays = x, spare_keys, origins, *to._replace(keys=keys).arguments(x), tiles, counts, varying, words
    for byte in range(key.size):
        planner.launch(kernel, rows * parts, *arrays, byte)
