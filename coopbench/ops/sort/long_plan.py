"""The launches that sort long rows: their digits are counted, and then there is a pass for each digit."""

from collections.abc import Sequence
from typing import NamedTuple

from coopbench.ops.algorithms.keys import SortedRows
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.policy.knobs import THREADS, tile_size
from coopbench.primitives.runtime.plan import Members
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .digit_counts import DIGIT_BITS, count_digits, sweeps_of
from .digit_places import largest_place
from .onesweep import Arrays, move_keys, move_segment_keys
from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD

#: Places in a row up to this wide fit a 32-bit look-back word.
WIDEST_NARROW_ROW = largest_place(INT32)
# Each block adds its counts to the row's, so there are only enough to keep the GPU busy to the end.
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 16


class Buffers(NamedTuple):
    """What the passes use beside their results: a matrix of keys' bits, and two of their original indices."""

    spare_keys: View
    origins: View


def place_type(width: Size) -> ItemType:
    return INT32 if width <= WIDEST_NARROW_ROW else INT64


def sweeping_policy(planner: Planner, x: View, to: SortedRows, *, is_ragged: bool = False) -> Policy:
    workload = SMALL_LONG_WORKLOAD if planner.is_small(x) else LONG_WORKLOAD
    # A sort in place needs an even count of passes, and a single-byte key's buffers allow only one.
    needs_bytes = is_ragged or _is_in_place(planner, x, to) or x.item.size == 1 or place_type(x.shape[1]) != INT32
    return planner.policy(workload, x.item, LONG, is_indexed=to.is_indexed, needs_bytes=needs_bytes)


def _is_in_place(planner: Planner, x: View, to: SortedRows) -> bool:
    return to.keys is not None and (to.keys is x or planner.is_input(to.keys))


def plan_long_rows(planner: Planner, x: View, to: SortedRows, buffers: Buffers | None = None) -> None:
    """The arrays are matrices. Without `buffers`, the passes get temporaries."""
    key, (count, width), policy = x.item, x.shape, sweeping_policy(planner, x, to)
    digit_bits, items = policy.knobs.get("digit_bits", DIGIT_BITS), policy.knobs["counted_items"]
    digits, place, parts = 1 << digit_bits, place_type(width), ceil_div(width, tile_size(policy.knobs))
    counts, varying, words = planner.zeros(
        (place, (count, sweeps_of(key, digit_bits), digits)),
        (INT32, (count,)),
        (place.unsigned, (count, parts * digits)),
    )
    most_parts = ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count)
    counting_parts = minimum(ceil_div(width, digits * items), most_parts)
    options = {"dtype": key, "descending": to.descending, "items_per_thread": items, "digit_bits": digit_bits}
    kernel = planner.kernel(count_digits, digits, **options)
    planner.launch(kernel, count * counting_parts, x.seen_as(key.unsigned), counts, varying, counting_parts)
    plan_sweeps(planner, policy, count * parts, x, to, [counts, varying, words], buffers=buffers)


def plan_sweeps(
    planner: Planner,
    policy: Policy,
    blocks: Size,
    x: View,
    to: SortedRows,
    state: Sequence[View],
    *of_segments: View,
    buffers: Buffers | None = None,
) -> None:
    """A launch for each digit. `state` has the last of the `Arrays`, and `of_segments` those of `move_segment_keys`."""
    key, bits, place = x.item, x.item.unsigned, place_type(x.shape[1])
    has_several_passes = key.size > 1
    buffers = buffers or Buffers(
        planner.temporary(bits, x.shape if has_several_passes else (0, 0)),
        planner.temporary(place, (2, *x.shape) if has_several_passes and to.is_indexed else (2, 0, 0)),
    )
    keys = to.keys.seen_as(bits) if to.keys else planner.temporary(bits, x.shape)
    arrays = Members(Arrays, (x.seen_as(bits), *buffers, *to._replace(keys=keys).arguments(x), *state))
    options = {"policy": policy, "dtype": key, "place": place, "descending": to.descending, **to.options}
    options["is_in_place"] = _is_in_place(planner, x, to)
    kernel = Kernel(move_segment_keys if of_segments else move_keys, policy.knobs[THREADS.name], options)
    for sweep in range(sweeps_of(key, policy.knobs.get("digit_bits", DIGIT_BITS))):
        planner.launch(kernel, blocks, arrays, *of_segments, sweep)
