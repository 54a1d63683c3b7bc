"""What the folds of rows share: who takes a row, and with which knobs."""

import math
from collections.abc import Sequence

from coopbench.ops.algorithms.tile_rows import WIDEST_ROW
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG, widened, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.workloads.alignment import for_alignment
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, WIDEST_FINE_SIZE, tile_size_of
from coopbench.primitives.items.dtypes import UINT64, ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import BLOCK_OF_WARPS, USUAL_BLOCK, WARP
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.knobs import VECTOR
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Policy
from coopbench.tuning.workload.workload import Workload

#: With this many rows, a GPU is kept busy by a block for each, unless they are so long that the last ones hold it up.
MANY_ROWS = 2048
#: With this many, the last ones do not count.
VERY_MANY_ROWS = 8192
#: Up to this many long rows are folded in one launch. A block waits in each, which can cost more than a second launch.
FEW_LONG_ROWS = 1024
#: The totals of a row's parts go to a warp if they are no more than the first, and to a block if the second.
SIZES_OF_TOTALS = 256, 1 << 16
_TABLED_BYTES = 1, 2, 4, 8
_BYTES_PER_THREAD = 128
_USUAL_ITEMS, _MOST_ITEMS = 8, 32


def widest_item(arrays: Sequence[View]) -> ItemType:
    return max((view.item for view in arrays), key=lambda item: item.size)


def held_type(arrays: Sequence[View], work: ItemType) -> ItemType:
    """The type whose knobs suit a thread that holds the arrays' items as `work`."""
    item = widest_item(arrays)
    return work if work.size > widened(item).size else item


def suits_programs(x: View, item: ItemType) -> bool:
    """Whether rows are short enough, or many enough, for each to go to one program."""
    count, width = row_count(x), x.shape[-1]
    widest = WIDEST_ROW if count >= VERY_MANY_ROWS else WIDEST_FINE_SIZE if count >= MANY_ROWS else 0
    return bool(width <= max(widest, widest_short_row(item.size)))


def program_policy(
    planner: Planner,
    workload: Workload,
    item: ItemType,
    rows: Sequence[View],
    commutes: bool,
    size: int | None = None,
    **facts: bool,
) -> Policy:
    """For a tile kernel that has a program for each row, or at the size `LONG`, for each part of one."""
    size = size or tile_size_of(rows[0])
    if not (tabled := tabled_type(item)):
        return untabled_policy(planner, item, size, rows, commutes)
    are_few = size != LONG and bool(row_count(rows[0]) <= MOST_SPREAD_ROWS)
    return planner.policy(workload, tabled, size, goes_by_rows=are_few, rows=rows, commutes=commutes, **facts)


def any_size_policy(planner: Planner, workload: Workload, rows: Sequence[View], work: ItemType) -> Policy:
    """For columns or segments. The kernel loads or stores `rows`, and computes in `work`."""
    return planner.policy(workload, tabled_type(rows[0].item) or UINT64, LONG, rows=rows, work=work)


def untabled_policy(planner: Planner, item: ItemType, size: int, rows: Sequence[View], commutes: bool) -> Policy:
    """For large structs, and for rows whose time does not count. It moves an item at a time."""
    most_items = _USUAL_ITEMS if size <= USUAL_BLOCK * _USUAL_ITEMS else _MOST_ITEMS
    items = min(max(_BYTES_PER_THREAD // item.size, 1), most_items, size)
    most_threads = min(USUAL_BLOCK, max(widest_short_row(item.size) // items, 2 * WARP))
    threads = min(power_of_two(math.ceil(size / items)), most_threads)
    lanes = threads if threads <= WARP else 0
    if planner.target is None:
        threads = lanes = min(threads, 4)
    elif lanes:
        threads = BLOCK_OF_WARPS
    knobs = {"lanes": lanes, THREADS.name: threads, ITEMS.name: items, VECTOR.name: 1}
    return Policy(for_alignment(knobs, size, rows, commutes), arch=planner.arch_name)


def tabled_type(item: ItemType) -> ItemType | None:
    """The type whose table serves an item. A struct borrows that of an integer of its width, if there is one."""
    if item.size not in _TABLED_BYTES:
        return None
    return item if item.is_real else item.unsigned
