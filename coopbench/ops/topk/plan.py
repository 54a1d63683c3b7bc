"""The launches of a top-k, which depend on k and on the count and width of the rows.

- A short row of which much is wanted is sorted.
- Up to `MAX_K` items are selected by one block for each row, or by a cluster if the rows are few.
- If even those leave most of the GPU idle, each row is first narrowed down to its best k chunks.
- More items are selected by radix passes over the whole array, and then sorted.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from coopbench.ops.common.keys import UNUSED_MATRIX, Lengths, SortedRows, as_keys, last_key, lengths_argument
from coopbench.ops.common.operation import Call
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.ops.common.row_groups import RowGroup
from coopbench.ops.common.row_sizes import size_for, widest_short_row
from coopbench.ops.sort import plan as sort_plan
from coopbench.primitives.block.topk import MAX_K, MAX_LENGTH
from coopbench.primitives.cluster import CLUSTER
from coopbench.primitives.dtypes import INT32, INT64, UINT64
from coopbench.primitives.knobs import MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.runtime.views import View

from . import chunks, radix_select
from .kernels import select_best
from .tuning import FEW_ROWS_WORKLOAD, LONG_WORKLOAD, MOST_SHORT_K, NARROWEST, WORKLOAD, long_k_size, short_k_size

#: A cluster's blocks wait for each other, which pays only if each has this many items.
LEAST_BLOCK_ITEMS = 8192
#: The launches that choose chunks pay if they relieve each block of more items than this.
LEAST_SPARED_ITEMS = 163_840
# The final sort has at most this many results for each thread.
_RESULTS_PER_THREAD = 8
_FEWEST_THREADS = 128
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 8
# Plans assume that clusters of over two blocks leave one multiprocessor in this many unused: 12 of an H100's 132.
_MULTIPROCESSORS_PER_LEFT_OVER = 11


class _Task(NamedTuple):
    """What to find in the rows of `x`. `origins` are its items' indices, if it holds chunks of longer rows."""

    x: View
    keys: View
    indices: View
    largest: bool
    is_sorted: bool
    padding: float
    lengths: Lengths | None = None
    origins: View | None = None

    @property
    def k(self) -> Size:
        return self.keys.shape[1]


def plan_topk(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x, *given_lengths = call.inputs
    largest, is_sorted = call.options
    if not results[0].size:
        return
    last = len(x.shape) - 1
    keys, indices = (planner.output_rows(result, last) for result in results)
    padding = last_key(x.item, descending=largest)
    lengths = Lengths(planner.input_rows(given_lengths[0], last).flattened(), padding) if given_lengths else None
    task = _Task(planner.input_rows(as_keys(x), last), as_keys(keys), indices, largest, is_sorted, padding, lengths)
    if _is_sorted_sooner(task):
        sort_plan.plan_short_rows(planner, task.x, SortedRows(task.keys, indices), lengths, descending=largest)
    elif task.k <= MAX_K:
        _plan_selection(planner, task)
    else:
        _plan_radix_select(planner, task)


def _is_sorted_sooner(task: _Task) -> bool:
    width = task.x.shape[1]
    wants_much = task.k * (4 if task.is_sorted else 2) > width
    return bool((width <= widest_short_row(task.x.item.size)) & ((width < NARROWEST) | wants_much))


def _plan_selection(planner: Planner, task: _Task) -> None:
    count, width = task.x.shape
    if (width > LEAST_SPARED_ITEMS) & (count * 2 <= planner.multiprocessors) | (width > MAX_LENGTH):
        # This size makes the count of chunks about that of the chosen ones' items.
        chunk_items = next((size for size in chunks.SIZES if 2 * size * size * task.k >= width), chunks.SIZES[-1])
        blocks = _few_rows_group(planner, task).knobs[CLUSTER.name]
        left = width // chunk_items + task.k * chunk_items
        spared = (width - left) // blocks - task.x.size // planner.multiprocessors
        if (spared > LEAST_SPARED_ITEMS) | (width > MAX_LENGTH):
            task = _plan_best_chunks(planner, task, chunk_items)
    _launch_selection(planner, task)


def _plan_best_chunks(planner: Planner, task: _Task, chunk_items: int) -> _Task:
    """Gives what is left to do, which is the same task on the chosen chunks."""
    key = task.x.item
    count, width = task.x.shape
    inputs = task.x.seen_as(key.unsigned), lengths_argument(task.lengths)
    options = {"key": key, "chunk_items": chunk_items, "has_lengths": task.lengths is not None, "padding": task.padding}

    ratings = planner.temporary(key.unsigned, (count, ceil_div(width, chunk_items)))
    parts = ceil_div(ratings.shape[1], chunks.chunks_per_rating_block(chunk_items))
    rating_options = {**options, "largest": task.largest, "arch": planner.arch_name}
    planner.launch(
        Kernel(chunks.rate_chunks, chunks.RATING_THREADS, rating_options), count * parts, *inputs, ratings, parts
    )

    chosen = planner.temporary(INT64, task.keys.shape)
    best_ratings = planner.temporary(key.unsigned, task.keys.shape)
    worst = last_key(key.unsigned, descending=False)
    _plan_selection(planner, _Task(ratings, best_ratings, chosen, largest=False, is_sorted=False, padding=worst))

    survivors = planner.temporary(key.unsigned, (count, task.k * chunk_items))
    origins = planner.temporary(INT64, survivors.shape)
    parts = ceil_div(task.k, chunks.GATHERED_CHUNKS)
    gather = Kernel(chunks.gather_chunks, chunks.GATHERING_THREADS, options)
    planner.launch(gather, count * parts, *inputs, chosen, survivors, origins, parts)
    # Sorting puts the padding of short rows last.
    is_sorted = task.is_sorted or task.lengths is not None
    return task._replace(x=survivors.seen_as(key), origins=origins, lengths=None, is_sorted=is_sorted)


def _launch_selection(planner: Planner, task: _Task) -> None:
    x = task.x
    count, width = x.shape
    widest = widest_short_row(x.item.size)
    if (width <= widest) & (task.k <= MOST_SHORT_K):
        most_k = short_k_size(task.k)
        # So few candidates are sorted sooner than exactly k of them are selected.
        task = task._replace(is_sorted=True)
        group = RowGroup(planner.policy(WORKLOAD, x.item, size_for(maximum(width, NARROWEST), widest)))
    else:
        most_k = long_k_size(task.k)
        if count <= planner.multiprocessors:
            group = _few_rows_group(planner, task)
        else:
            # Many rows go faster with a few tiles each, since a block loads one while it works on another.
            group = _narrowed(RowGroup(planner.policy(LONG_WORKLOAD, x.item, most_k)), width // 4, most_k)
    blocks = group.knobs.get(CLUSTER.name, 1)
    kernel = group.kernel(
        select_best,
        dtype=x.item,
        most_k=most_k,
        largest=task.largest,
        is_sorted=task.is_sorted,
        is_clustered=blocks > 1,
        has_lengths=task.lengths is not None,
        has_origins=task.origins is not None,
        padding=task.padding if task.lengths else None,
    )
    inputs = x, lengths_argument(task.lengths), task.origins or UNUSED_MATRIX
    planner.launch(kernel, count * blocks, *inputs, task.keys, task.indices)


def _few_rows_group(planner: Planner, task: _Task) -> RowGroup:
    """The policy's cluster is the most that a row gets. It shrinks until each block has a multiprocessor, and work."""
    count, width = task.x.shape
    most_k = long_k_size(task.k)
    group = RowGroup(planner.policy(FEW_ROWS_WORKLOAD, task.x.item, most_k))
    blocks = group.knobs.get(CLUSTER.name, 1)
    while blocks > 1 and (count > _most_clusters(planner, blocks)) | (width < blocks * LEAST_BLOCK_ITEMS):
        blocks //= 2
    return _narrowed(group.with_knobs({CLUSTER.name: blocks}), ceil_div(width, blocks), most_k)


def _most_clusters(planner: Planner, blocks: int) -> int:
    """How many run at once. A cluster lies within one part of the GPU, so large ones leave multiprocessors over."""
    left_over = planner.multiprocessors // _MULTIPROCESSORS_PER_LEFT_OVER if blocks > 2 else 0
    return (planner.multiprocessors - left_over) // blocks


def _narrowed(group: RowGroup, items: Size, most_k: int) -> RowGroup:
    """The group with its threads halved for as long as its tile still holds that many items."""
    fewest_threads = max(_FEWEST_THREADS, most_k // _RESULTS_PER_THREAD)
    while group.threads // 2 >= fewest_threads and group.tile // 2 >= items:
        group = group.with_knobs({THREADS.name: group.threads // 2, MIN_BLOCKS.name: group.knobs[MIN_BLOCKS.name] * 2})
    return group


def _plan_radix_select(planner: Planner, task: _Task) -> None:
    key = task.x.item
    x = task.x.seen_as(key.unsigned)
    count, width = x.shape
    tiles = ceil_div(width, radix_select.keeping_tile(key))
    counter = INT32 if width + radix_select.TILE < 2**31 else INT64
    words_per_tile = radix_select.state_words_per_tile()
    progress, counts, state = planner.zeros(
        (INT64, (count, radix_select.PROGRESS_COLUMNS)),
        (counter, (count, radix_select.BINS)),
        (UINT64, (count, tiles * words_per_tile)),
    )
    keys, indices = task.keys, task.indices
    if task.is_sorted:
        keys = planner.temporary(key, keys.shape)
        indices = planner.temporary(INT64, keys.shape)

    def kernel(make: Any, threads: int = radix_select.THREADS, **options: Any) -> Kernel:
        return Kernel(make, threads, {"key": key, "arch": planner.arch_name, **options})

    meaning: dict[str, Any] = {
        "largest": task.largest,
        "has_lengths": task.lengths is not None,
        "padding": task.padding,
    }
    inputs = x, lengths_argument(task.lengths), progress
    most_parts = ceil_div(planner.multiprocessors * _COUNTING_BLOCKS_PER_MULTIPROCESSOR, count)
    parts = minimum(ceil_div(width, radix_select.TILE), most_parts)
    for rounds_left in reversed(range(radix_select.rounds_for(key))):
        # Each pass begins where the one before ended, with what is still in the L2 cache. The last goes forwards.
        is_backwards = int(rounds_left % 2 == 0)
        planner.launch(
            kernel(radix_select.count_digits, **meaning), count * parts, *inputs, counts, parts, is_backwards
        )
        planner.launch(kernel(radix_select.narrow_range), count, progress, counts, task.k)
    results = keys.seen_as(key.unsigned), indices
    keep_best = kernel(radix_select.keep_best, radix_select.KEEPING_THREADS, **meaning)
    planner.launch(keep_best, count * tiles, *inputs, state, *results, tiles)
    if task.is_sorted:
        to = SortedRows(task.keys, values=indices.seen_as(UINT64), moved=task.indices.seen_as(UINT64))
        sort_plan.plan_rows(planner, keys, to, descending=task.largest)
