"""The launches that sort long rows: their digits are counted, and then there is a pass for each digit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from coopbench.ops.algorithms.keys import SortedRows
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View

from .digit_counts import DIGIT_BITS, count_digits, sweeps_of
from .sweep_kernels import move_keys
from .tile_writers import STATUS_BITS
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD

#: Places in a row up to this wide fit a 32-bit look-back word.
WIDEST_NARROW_ROW = 2 ** (32 - STATUS_BITS) - 1
# Each block adds its counts to the row's, so there are only enough to keep the GPU busy to the end.
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 16


class Buffers(NamedTuple):
    """What the passes use beside their results: a matrix of keys' bits, and two of their original indices."""

    spare_keys: View
    origins: View


def sweeping_group(planner: Planner, x: View, to: SortedRows, *, is_ragged: bool = False) -> RowGroup:
    workload = SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    # A sort in place needs an even count of passes, and a single-byte key's buffers allow only one.
    needs_bytes = is_ragged or _is_in_place(planner, x, to) or x.item.size == 1 or place_type(x.shape[1]) != INT32
    return RowGroup(planner.policy(workload, x.item, LONG, is_indexed=to.is_indexed, needs_bytes=needs_bytes))


def _is_in_place(planner: Planner, x: View, to: SortedRows) -> bool:
    return to.keys is not None and (to.keys is x or planner.is_input(to.keys))


def _digit_bits(group: RowGroup) -> int:
    return int(group.knobs.get("digit_bits", DIGIT_BITS))


def place_type(width: Size) -> ItemType:
    return INT32 if width <= WIDEST_NARROW_ROW else INT64


def plan_long_rows(planner: Planner, x: View, to: SortedRows, buffers: Buffers | None = None) -> None:
    """The arrays are matrices. Without `buffers`, the passes get temporaries."""
    key = x.item
    count, width = x.shape
    group = sweeping_group(planner, x, to)
    parts = ceil_div(width, group.tile)
    place = place_type(width)
    digit_bits = _digit_bits(group)
    digits, sweeps = 1 << digit_bits, sweeps_of(key, digit_bits)
    counts, varying, words = planner.zeros(
        (place, (count, sweeps, digits)), (INT32, (count,)), (place.unsigned, (count, parts * digits))
    )
    items_per_thread = group.knobs["counted_items"]
    tiles = ceil_div(width, digits * items_per_thread)
    counting_parts = minimum(tiles, ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count))
    options = {"dtype": key, "descending": to.descending, "items_per_thread": items_per_thread}
    kernel = planner.kernel(count_digits, digits, digit_bits=digit_bits, **options)
    planner.launch(kernel, count * counting_parts, x.seen_as(key.unsigned), counts, varying, counting_parts)
    plan_sweeps(planner, group, move_keys, count * parts, x, to, [counts, varying, words], buffers)


def plan_sweeps(
    planner: Planner,
    group: RowGroup,
    make: Callable[..., Any],
    blocks: Size,
    x: View,
    to: SortedRows,
    state: Sequence[View],
    buffers: Buffers | None = None,
) -> None:
    """A launch for each digit. The kernel takes `state` after the keys' arrays."""
    key = x.item
    bits = key.unsigned
    place = place_type(x.shape[1])
    has_several_passes = key.size > 1
    buffers = buffers or Buffers(
        planner.temporary(bits, x.shape if has_several_passes else (0, 0)),
        planner.temporary(place, (2, *x.shape) if has_several_passes and to.is_indexed else (2, 0, 0)),
    )
    keys = to.keys.seen_as(bits) if to.keys else planner.temporary(bits, x.shape)
    is_in_place = _is_in_place(planner, x, to)
    options = {"descending": to.descending, "place": place, "is_in_place": is_in_place, **to.options}
    kernel = group.kernel(make, dtype=key, **options)
    arrays = x.seen_as(bits), *buffers, *to._replace(keys=keys).arguments(x)
    for sweep in range(sweeps_of(key, _digit_bits(group))):
        planner.launch(kernel, blocks, *arrays, *state, sweep)
