"""The launches that select up to `MAX_K` items of each row, by blocks.

A row gets one block, or a cluster if the rows are few. If even those leave most of the GPU idle, each row is first
narrowed down to its best chunks. So are long columns, whenever k is small.
"""

from typing import NamedTuple

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.keys import SortedRows, last_key, with_lengths
from coopbench.ops.algorithms.row_functions import RowFunction, launch_function, launch_on_parts, plain_policy
from coopbench.ops.algorithms.slabs import has_long_columns
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.sort.plan import has_few_short_rows
from coopbench.ops.workloads.rows import RowWorkload
from coopbench.primitives.block.topk import MAX_LENGTH
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.knobs import UNSORTED_TOPK

from . import tuning
from .kernels import chunk_gatherer, chunk_rater, row_selector

#: The items in a chunk.
CHUNK_SIZES = (64, 128, 256, 512)
#: The launches that choose chunks pay if they relieve each block of more items than this.
LEAST_SPARED_ITEMS = 163_840
# Long columns are narrowed down if their best chunks are at most one part in this many of them.
_LEAST_COLUMN_NARROWING = 8
_RATED_PER_THREAD, _FEWEST_RATING_LANES = 16, 8
_COMPARED_PER_THREAD = 32


class Topk(NamedTuple):
    """What to find in the rows of `x`.

    Attributes:
        padding: The key of the results that are missing.
        lengths: Empty, or an array whose rows have one item: the count of a row's items that are valid.
        item_map: Gives the keys, unless `x` has them.
        origins: The indices of the items of `x`, if it holds chunks of longer rows.
        chunked: The keys' type, if rows are narrowed down to chunks. All of the selections then share one workload.
    """

    x: View
    keys: View
    indices: View
    largest: bool
    is_sorted: bool
    padding: float
    lengths: tuple[View, ...] = ()
    item_map: ItemMap | None = None
    origins: View | None = None
    chunked: ItemType | None = None

    @property
    def k(self) -> Size:
        return self.keys.shape[-1]


def plan_selection(planner: Planner, task: Topk) -> None:
    """It may have an `item_map` only if `chunk_size` gives one."""
    if chunk_items := chunk_size(planner, task):
        chunked = task.chunked or (None if _narrows_columns(planner, task) else task.keys.item)
        task = _plan_best_chunks(planner, task._replace(chunked=chunked), chunk_items)
    _launch_selection(planner, task)


def chunk_size(planner: Planner, task: Topk) -> int | None:
    """None, unless it pays to narrow the rows down."""
    width, chunk_items = task.x.shape[-1], _balanced_chunk(task)
    if _narrows_columns(planner, task):
        return chunk_items
    if not (width > LEAST_SPARED_ITEMS) & (row_count(task.x) * 2 <= planner.multiprocessors) | (width > MAX_LENGTH):
        return None
    most_k = tuning.long_k_size(task.k)
    blocks = planner.policy(*_few_rows_workload(task), most_k, x=task.x).knobs.get(CLUSTER.name, 1)
    left = width // chunk_items + task.k * chunk_items
    spared = (width - left) // blocks - task.x.size // planner.multiprocessors
    if not (spared > LEAST_SPARED_ITEMS) | (width > MAX_LENGTH):
        return None
    doublings = planner.policy(tuning.CHUNKED_WORKLOAD, task.chunked or task.keys.item, most_k).knobs["chunk_doublings"]
    return min(max(int(chunk_items * 2.0**doublings), CHUNK_SIZES[0]), CHUNK_SIZES[-1])


def _balanced_chunk(task: Topk) -> int:
    """The size that makes the count of chunks about that of the chosen ones' items."""
    return next((size for size in CHUNK_SIZES if 2 * size * size * task.k >= task.x.shape[-1]), CHUNK_SIZES[-1])


def _narrows_columns(planner: Planner, task: Topk) -> bool:
    """A long column is read coalesced while its chunks are rated, and little is then left of it."""
    width = task.x.shape[-1]
    if not has_long_columns(planner, task.x) or width <= widest_short_row(task.keys.item.size):
        return False
    return bool(task.k * _balanced_chunk(task) * _LEAST_COLUMN_NARROWING <= width)


def _few_rows_workload(task: Topk) -> tuple[RowWorkload, ItemType]:
    """With the dtype to look it up for."""
    return (tuning.CHUNKED_WORKLOAD, task.chunked) if task.chunked else (tuning.FEW_ROWS_WORKLOAD, task.keys.item)


def _plan_best_chunks(planner: Planner, task: Topk, chunk_items: int) -> Topk:
    """Gives what is left to do, which is the same task on the chosen chunks."""
    key, (*batch, width) = task.keys.item, task.x.shape
    inputs = task.x, next(iter(task.lengths), None)
    options = {"chunk_items": chunk_items, "item_map": task.item_map, "padding": task.padding}

    ratings = planner.temporary(key.unsigned, (*batch, ceil_div(width, chunk_items)))
    lanes = 1 if has_long_columns(planner, task.x) else max(chunk_items // _RATED_PER_THREAD, _FEWEST_RATING_LANES)
    rate = RowFunction(chunk_rater, {**options, "largest": task.largest})
    launch_on_parts(
        planner, plain_policy(planner, lanes, _RATED_PER_THREAD), rate, [*inputs, ratings], ratings.shape[-1]
    )

    best_ratings, chosen = (planner.temporary(item, task.keys.shape) for item in (key.unsigned, INT64))
    worst = last_key(key.unsigned, descending=False)
    of_chunks = Topk(ratings, best_ratings, chosen, largest=False, is_sorted=False, padding=worst, chunked=task.chunked)
    plan_selection(planner, of_chunks)

    survivors, origins = (planner.temporary(item, (*batch, task.k * chunk_items)) for item in (key, INT64))
    gather = RowFunction(chunk_gatherer, options)
    policy = plain_policy(planner, WARP, _COMPARED_PER_THREAD)
    launch_on_parts(planner, policy, gather, [*inputs, chosen, survivors, origins], task.k)
    # Sorting puts the padding of short rows last.
    is_sorted = task.is_sorted or bool(task.lengths)
    return task._replace(x=survivors, origins=origins, lengths=(), item_map=None, is_sorted=is_sorted)


def _launch_selection(planner: Planner, task: Topk) -> None:
    x, key, is_sorted = task.x, task.x.item, task.is_sorted
    width, widest = x.shape[-1], widest_short_row(key.size)
    if (width <= widest) & (task.k <= tuning.MOST_SHORT_K):
        # So few candidates are sorted sooner than exactly k of them are selected.
        most_k, is_sorted = tuning.TUNED_K if task.k <= tuning.TUNED_K else tuning.MOST_SHORT_K, True
        problem = tuning.WORKLOAD, key, tuning.short_row_size(width, widest, are_few=has_few_short_rows(planner, x))
    else:
        most_k, are_few = tuning.long_k_size(task.k), row_count(x) <= planner.multiprocessors
        problem = *(_few_rows_workload(task) if are_few else (tuning.LONG_WORKLOAD, key)), most_k
    function = RowFunction(row_selector, {"most_k": most_k, "largest": task.largest}, {UNSORTED_TOPK: not is_sorted})
    function = with_lengths(function, task.padding) if task.lengths else function
    to = SortedRows(task.largest, task.keys, task.indices)
    if task.origins:
        to = to._replace(indices=None, values=task.origins, moved=task.indices)

    launch_function(planner, planner.policy(*problem, x=x), function, [x, *to.views, *task.lengths])
