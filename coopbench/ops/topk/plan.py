"""The launches of a top-k, which depend on k and on the count and width of the rows.

- A short row of which much is wanted is sorted.
- Up to `MAX_K` items are selected by one block for each row, or by a cluster if the rows are few.
- If even those leave most of the GPU idle, each row is first narrowed down to its best k chunks.
- More items are selected by radix passes over the whole array, and then sorted.
- Columns go the same ways: short ones through slabs, and long ones by their chunks whenever k is small.
- Segments are sorted, and their first items are taken.
"""

from collections.abc import Sequence
from typing import NamedTuple

from coopbench.ops.algorithms.keys import (
    UNUSED_MATRIX,
    Lengths,
    SortedRows,
    as_keys,
    input_keys,
    last_key,
    lengths_argument,
    lengths_option,
)
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.segment_plan import plan_bounds
from coopbench.ops.algorithms.slabs import has_long_columns, widest_slab
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.sort import plan as sort_plan
from coopbench.ops.sort.segment_plan import plan_segments as plan_sort_of_segments
from coopbench.primitives.block.topk import MAX_K, MAX_LENGTH
from coopbench.primitives.items.dtypes import INT64, UINT64
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from . import chunks, column_kernels, radix_select, segment_kernel
from .kernels import row_selector, select_best
from .radix_plan import plan_ranges
from .tuning import (
    CHUNKED_WORKLOAD,
    FEW_ROWS_WORKLOAD,
    LONG_WORKLOAD,
    MOST_SHORT_K,
    NARROWEST,
    WORKLOAD,
    long_k_size,
    short_k_size,
)

#: A cluster's blocks wait for each other, which pays only if each has this many items.
LEAST_BLOCK_ITEMS = 8192
#: The launches that choose chunks pay if they relieve each block of more items than this.
LEAST_SPARED_ITEMS = 163_840
#: Long columns are narrowed down if their best chunks are at most one part in this many of them.
LEAST_COLUMN_NARROWING = 8
# The final sort has at most this many results for each thread.
_RESULTS_PER_THREAD = 8
_FEWEST_THREADS = 128
# A multiprocessor holds this many threads at once, even if each has 128 registers.
_RESIDENT_THREADS = 512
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
    #: For rows that are narrowed down to chunks, all of whose selections are tuned together.
    policy: Policy | None = None

    @property
    def k(self) -> Size:
        return self.keys.shape[-1]


def plan_topk(planner: Planner, call: Call, results: Sequence[View]) -> None:
    given, lengths, offsets = call["x"], call["lengths"], call["offsets"]
    axis, largest, is_sorted = call["axis"], call["largest"], call["sorted"]
    if not results[0].size:
        return
    padding = last_key(given.item, descending=largest)
    x = input_keys(planner, given)
    if offsets:
        _plan_segments(planner, x, offsets, results, padding, largest=largest)
        return
    x, keys, indices = (with_axis_last(view, axis) for view in (x, *map(as_keys, results)))
    k = keys.shape[-1]
    inputs = [x, lengths.with_axis()] if lengths else [x]
    x, *counts, keys, indices = planner.rows(inputs, [keys, indices])
    lengths = Lengths(counts[0].without_last_axis(), padding) if counts else None
    task = _Task(x, keys, indices, largest, is_sorted, padding, lengths)
    if _is_sorted_sooner(x, k, is_sorted=is_sorted):
        sort_plan.plan_short_rows(planner, x, SortedRows(keys, indices), lengths, descending=largest)
    elif k <= MAX_K:
        _plan_selection(planner, task)
    else:
        _plan_radix_select(planner, task)


def _is_sorted_sooner(x: View, k: Size, *, is_sorted: bool) -> bool:
    width = x.shape[-1]
    wants_much = k * (4 if is_sorted else 2) > width
    return bool((width <= widest_short_row(x.item.size)) & ((width < NARROWEST) | wants_much))


def _may_narrow(planner: Planner, x: View) -> bool:
    width = x.shape[-1]
    return bool((width > LEAST_SPARED_ITEMS) & (row_count(x) * 2 <= planner.multiprocessors) | (width > MAX_LENGTH))


def _chunk_items(task: _Task, doublings: int = 0) -> int:
    """With no `doublings`, this size makes the count of chunks about that of the chosen ones' items."""
    balanced = next((size for size in chunks.SIZES if 2 * size * size * task.k >= task.x.shape[-1]), chunks.SIZES[-1])
    return min(max(int(balanced * 2.0**doublings), chunks.SIZES[0]), chunks.SIZES[-1])


def _narrows_columns(planner: Planner, task: _Task) -> bool:
    """Columns too long for a slab are read coalesced only while their chunks are rated."""
    width = task.x.shape[-1]
    if not has_long_columns(planner, task.x) or width <= widest_short_row(task.x.item.size):
        return False
    return bool(task.k * _chunk_items(task) * LEAST_COLUMN_NARROWING <= width)


def _plan_selection(planner: Planner, task: _Task) -> None:
    width = task.x.shape[-1]
    if _narrows_columns(planner, task):
        task = _plan_best_chunks(planner, task, _chunk_items(task))
    elif _may_narrow(planner, task.x):
        chunk_items = _chunk_items(task)
        blocks = _few_rows_group(planner, task).knobs[CLUSTER.name]
        left = width // chunk_items + task.k * chunk_items
        spared = (width - left) // blocks - task.x.size // planner.multiprocessors
        if (spared > LEAST_SPARED_ITEMS) | (width > MAX_LENGTH):
            policy = task.policy or planner.policy(CHUNKED_WORKLOAD, task.x.item, long_k_size(task.k))
            task = task._replace(policy=policy)
            task = _plan_best_chunks(planner, task, _chunk_items(task, policy.knobs["chunk_doublings"]))
    _launch_selection(planner, task)


def _plan_best_chunks(planner: Planner, task: _Task, chunk_items: int) -> _Task:
    """Gives what is left to do, which is the same task on the chosen chunks."""
    key = task.x.item
    *batch, width = task.x.shape
    count = row_count(task.x)
    inputs = task.x.seen_as(key.unsigned), lengths_argument(task.lengths)
    options = {"key": key, "chunk_items": chunk_items, "has_lengths": task.lengths is not None, "padding": task.padding}

    ratings = planner.temporary(key.unsigned, (*batch, ceil_div(width, chunk_items)))
    rating_options = {**options, "largest": task.largest, "arch": planner.arch_name}
    if has_long_columns(planner, task.x):
        rate = Kernel(column_kernels.rate_column_chunks, column_kernels.CHUNK_THREADS, rating_options)
        planner.launch(rate, ceil_div(ratings.size, rate.threads), *inputs, ratings)
    else:
        parts = ceil_div(ratings.shape[-1], chunks.chunks_per_rating_block(chunk_items))
        rate = Kernel(chunks.rate_chunks, chunks.RATING_THREADS, rating_options)
        planner.launch(rate, count * parts, *inputs, ratings, parts)

    chosen = planner.temporary(INT64, task.keys.shape)
    best_ratings = planner.temporary(key.unsigned, task.keys.shape)
    worst = last_key(key.unsigned, descending=False)
    of_chunks = _Task(ratings, best_ratings, chosen, largest=False, is_sorted=False, padding=worst, policy=task.policy)
    _plan_selection(planner, of_chunks)

    survivors = planner.temporary(key.unsigned, (*batch, task.k * chunk_items))
    origins = planner.temporary(INT64, survivors.shape)
    parts = ceil_div(task.k, chunks.GATHERED_CHUNKS)
    gather = Kernel(chunks.gather_chunks, chunks.GATHERING_THREADS, options)
    planner.launch(gather, count * parts, *inputs, chosen, survivors, origins, parts)
    # Sorting puts the padding of short rows last.
    is_sorted = task.is_sorted or task.lengths is not None
    return task._replace(x=survivors.seen_as(key), origins=origins, lengths=None, is_sorted=is_sorted)


def _launch_selection(planner: Planner, task: _Task) -> None:
    x = task.x
    count = row_count(x)
    width = x.shape[-1]
    widest = widest_short_row(x.item.size)
    if (width <= widest) & (task.k <= MOST_SHORT_K):
        most_k = short_k_size(task.k)
        # So few candidates are sorted sooner than exactly k of them are selected.
        task = task._replace(is_sorted=True)
        group = RowGroup(planner.policy(WORKLOAD, x.item, size_for(maximum(width, NARROWEST), widest)))
    else:
        most_k = long_k_size(task.k)
        has_few_rows = count <= planner.multiprocessors
        group = _few_rows_group(planner, task) if has_few_rows else _many_rows_group(planner, task)
    blocks = group.knobs.get(CLUSTER.name, 1)
    if has_long_columns(planner, x) and width <= widest and blocks == 1 and _plan_slabs(planner, task, group, most_k):
        return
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


def _plan_slabs(planner: Planner, task: _Task, group: RowGroup, most_k: int) -> bool:
    """False, with nothing planned, if there is no room for a slab."""
    key = task.x.item
    # The slab decides how many blocks fit, so a cap on registers would gain nothing.
    group = group.with_knobs({MIN_BLOCKS.name: 0})
    meaning = {"largest": task.largest, "is_sorted": task.is_sorted}
    scratch_bytes = row_selector(group.policy, key, most_k, **meaning).storage_bytes
    found = widest_slab(
        planner,
        task.x,
        group,
        length=size_for(task.x.shape[-1], widest_short_row(key.size)),
        run=1,
        result_bytes=column_kernels.result_bytes(key, most_k),
        start_for=lambda group, slab: scratch_bytes,
    )
    if not found:
        return False
    group, slab = found
    arrays = task.x.seen_as(key.unsigned), lengths_argument(task.lengths), task.keys.seen_as(key.unsigned), task.indices
    options = {"key": key, "most_k": most_k, **meaning, **lengths_option(task.lengths)}
    slab.launch(planner, group, column_kernels.select_in_slabs, *arrays, **options)
    return True


def _many_rows_group(planner: Planner, task: _Task) -> RowGroup:
    """The policy was tuned on rows enough to fill the GPU. Fewer rows get more threads each."""
    most_k = long_k_size(task.k)
    group = RowGroup(planner.policy(LONG_WORKLOAD, task.x.item, most_k))
    # Many rows go faster with a few tiles each, since a block loads one while it works on another.
    tile_items = task.x.shape[-1] // 4
    doubled_threads = 2 * group.threads
    resident_blocks = _RESIDENT_THREADS // doubled_threads
    most_rows = planner.multiprocessors * resident_blocks
    if resident_blocks > 1 and (row_count(task.x) <= most_rows) & (group.tile < tile_items):
        return group.with_knobs({THREADS.name: doubled_threads, MIN_BLOCKS.name: resident_blocks})
    return _narrowed(group, tile_items, most_k)


def _few_rows_group(planner: Planner, task: _Task) -> RowGroup:
    """The policy's cluster is the most that a row gets. It shrinks until each block has a multiprocessor, and work."""
    count = row_count(task.x)
    width = task.x.shape[-1]
    most_k = long_k_size(task.k)
    group = RowGroup(task.policy or planner.policy(FEW_ROWS_WORKLOAD, task.x.item, most_k))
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
    words_per_tile = radix_select.state_words_per_tile()
    ranges = plan_ranges(planner, task.x, task.k, words_per_tile, task.lengths, largest=task.largest)
    keys, indices = task.keys, task.indices
    if task.is_sorted:
        keys = planner.temporary(key, keys.shape)
        indices = planner.temporary(INT64, keys.shape)
    meaning = {"largest": task.largest, "has_lengths": task.lengths is not None, "padding": task.padding}
    options = {"key": key, "is_columnar": has_long_columns(planner, task.x), "arch": planner.arch_name, **meaning}
    kernel = Kernel(radix_select.keep_best, radix_select.KEEPING_THREADS, options)
    inputs = task.x.seen_as(key.unsigned), lengths_argument(task.lengths), ranges.progress, ranges.state
    planner.launch(kernel, row_count(keys) * ranges.tiles, *inputs, keys.seen_as(key.unsigned), indices, ranges.tiles)
    if task.is_sorted:
        to = SortedRows(task.keys, values=indices.seen_as(UINT64), moved=task.indices.seen_as(UINT64))
        sort_plan.plan_rows(planner, keys, to, descending=task.largest)


def _plan_segments(
    planner: Planner, x: View, offsets: View, results: Sequence[View], padding: float, *, largest: bool
) -> None:
    bits = x.item.unsigned
    keys = planner.output_rows(results[0].seen_as(bits), 1)
    indices = planner.output_rows(results[1], 1)
    x = planner.input_rows(x, 0)
    bounds = plan_bounds(planner, x.size, offsets)
    sorted_keys = planner.temporary(x.item, x.shape)
    origins = planner.temporary(INT64, x.shape)
    plan_sort_of_segments(planner, x, bounds, SortedRows(sorted_keys, origins), descending=largest)
    kernel = Kernel(segment_kernel.take_firsts, segment_kernel.THREADS, {"key": x.item, "padding": padding})
    inputs = sorted_keys.seen_as(bits).flattened(), origins.flattened(), bounds
    planner.launch(kernel, ceil_div(keys.size, segment_kernel.THREADS), *inputs, keys, indices)
