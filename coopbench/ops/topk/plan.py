"""The launches of a top-k, which depend on k and on the count and width of the rows.

- Many rows get a few lanes each, which halve their best chunks. See halving.py.
- Otherwise, a short row of which much is wanted is sorted.
- Up to `MAX_K` items are selected by one block for each row, or by a cluster if the rows are few.
- If even those leave most of the GPU idle, each row is first narrowed down to its best k chunks.
- More items are selected by radix passes over the whole array, and then sorted.
- Columns go the same ways: short ones through slabs, and long ones by their chunks whenever k is small.
- Segments are sorted, and their first items are taken.
"""

from collections.abc import Sequence
from typing import NamedTuple

from coopbench.ops.algorithms.item_maps import ItemMap, passed
from coopbench.ops.algorithms.keyed import key_type, plan_keys, taking_key
from coopbench.ops.algorithms.keys import UNUSED_MATRIX, WHOLE_ROWS, Lengths, SortedRows, as_keys, input_keys, last_key
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.segment_plan import plan_bounds
from coopbench.ops.algorithms.slabs import has_long_columns, widest_slab
from coopbench.ops.algorithms.tile_rows import is_dense
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.sort import plan as sort_plan
from coopbench.ops.sort.segment_plan import plan_segments as plan_sort_of_segments
from coopbench.ops.workloads.rows import RowWorkload
from coopbench.primitives.block.topk import MAX_K, MAX_LENGTH
from coopbench.primitives.items.dtypes import BOOL, INT64, UINT64, ItemType
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum
from coopbench.primitives.runtime.views import View

from . import chunks, column_kernels, halving, radix_select, segment_kernel
from .kernels import row_selector, select_best
from .radix_plan import plan_ranges
from .tuning import (
    CHUNKED_WORKLOAD,
    FEW_ROWS_WORKLOAD,
    HALVING_WORKLOAD,
    LARGE_HALVING_WORKLOAD,
    LONG_WORKLOAD,
    MOST_SHORT_K,
    NARROWEST,
    WORKLOAD,
    long_k_size,
    short_k_size,
    short_row_size,
)

#: The launches that choose chunks pay if they relieve each block of more items than this.
LEAST_SPARED_ITEMS = 163_840
#: Long columns are narrowed down if their best chunks are at most one part in this many of them.
LEAST_COLUMN_NARROWING = 8


class _Topk(NamedTuple):
    """What to find in the rows of `x`. `origins` are its items' indices, if it holds chunks of longer rows."""

    x: View
    keys: View
    indices: View
    largest: bool
    is_sorted: bool
    padding: float
    lengths: Lengths = WHOLE_ROWS
    origins: View | None = None
    #: The keys' type, if the rows are narrowed down to chunks. All of the selections then share one workload.
    chunked: ItemType | None = None

    @property
    def k(self) -> Size:
        return self.keys.shape[-1]


def plan_topk(planner: Planner, call: Call, results: Sequence[View]) -> None:
    if not results[0].size:
        return
    x = with_axis_last(call["x"], call["axis"])
    can_map = call["key"] and not call["offsets"] and halving.takes(key_type(call))
    if can_map and (group := _halving_group(planner, x, call["k"])):
        _launch_halving(planner, group, _task_on_rows(planner, call, x, results, 0), ItemMap(call["key"], (x.item,)))
    else:
        taking_key(_plan_best_keys)(planner, call, results)


def _plan_best_keys(planner: Planner, call: Call, results: Sequence[View]) -> None:
    """The first result gets keys, whether or not the items are their own."""
    padding = last_key(results[0].item, descending=call["largest"])
    keyed_chunk_items = _keyed_chunk_items(planner, call, results[0])
    x = call["x"] if keyed_chunk_items else input_keys(planner, plan_keys(planner, call))
    if call["offsets"]:
        _plan_segments(planner, x, call["offsets"], results, padding, largest=call["largest"])
        return
    task = _task_on_rows(planner, call, with_axis_last(x, call["axis"]), results, padding)
    if keyed_chunk_items:
        item_map = ItemMap(call["key"], (x.item,))
        task = _plan_best_chunks(planner, task._replace(chunked=task.keys.item), keyed_chunk_items, item_map)
        _launch_selection(planner, task)
    elif group := _halving_group(planner, task.x, task.k):
        _launch_halving(planner, group, task)
    elif _is_sorted_sooner(task.x, task.k, is_sorted=task.is_sorted):
        sort_plan.plan_short_rows(planner, task.x, SortedRows(task.largest, task.keys, task.indices), task.lengths)
    elif task.k <= MAX_K:
        _plan_selection(planner, task)
    else:
        _plan_radix_select(planner, task)


def _task_on_rows(planner: Planner, call: Call, x: View, results: Sequence[View], padding: float) -> _Topk:
    """`x` has the call's axis last."""
    keys, indices = (with_axis_last(as_keys(result), call["axis"]) for result in results)
    inputs = [x, call["lengths"].with_axis()] if call["lengths"] else [x]
    x, *counts, keys, indices = planner.rows(inputs, [keys, indices])
    lengths = Lengths(counts[0].without_last_axis(), padding) if counts else WHOLE_ROWS
    return _Topk(x, keys, indices, call["largest"], call["sorted"], padding, lengths)


def _keyed_chunk_items(planner: Planner, call: Call, best: View) -> int | None:
    """The size of the chunks, if rows are narrowed down. Their keys are then worked out as they are read."""
    if not call["key"] or call["offsets"] or BOOL in (best.item, call["x"].item) or not call["x"].item.is_real:
        return None
    x, best = with_axis_last(call["x"], call["axis"]), with_axis_last(best, call["axis"])
    if not is_dense(x) or best.shape[-1] > MAX_K:
        return None
    return _row_chunk_items(planner, _Topk(View.dense(best.item, x.shape), best, best, True, True, 0))


def _halving_group(planner: Planner, x: View, k: Size) -> RowGroup | None:
    if not halving.suits(planner, x, k):
        return None
    workload = HALVING_WORKLOAD if k <= halving.MOST_SMALL_K else LARGE_HALVING_WORKLOAD
    size = size_for(maximum(x.shape[-1], halving.TUNED_K), halving.WIDEST_FOR_SMALL_K)
    policy = planner.policy(workload, x.item, size, x=x, k=k)
    return RowGroup(policy) if policy.knobs["halves"] else None


def _launch_halving(planner: Planner, group: RowGroup, task: _Topk, item_map: ItemMap | None = None) -> None:
    meaning = {"largest": task.largest, "padding": task.lengths.padding, "item_map": item_map}
    kernel = group.kernel(halving.select_by_halving, dtype=task.x.item, **meaning)
    planner.launch(kernel, group.blocks(row_count(task.x)), task.x, task.lengths.counts, task.keys, task.indices)


def _is_sorted_sooner(x: View, k: Size, *, is_sorted: bool) -> bool:
    width = x.shape[-1]
    wants_much = k * (4 if is_sorted else 2) > width
    return bool((width <= widest_short_row(x.item.size)) & ((width < NARROWEST) | wants_much))


def _may_narrow(planner: Planner, x: View) -> bool:
    width = x.shape[-1]
    return bool((width > LEAST_SPARED_ITEMS) & (row_count(x) * 2 <= planner.multiprocessors) | (width > MAX_LENGTH))


def _chunk_items(task: _Topk, doublings: int = 0) -> int:
    """With no `doublings`, this size makes the count of chunks about that of the chosen ones' items."""
    balanced = next((size for size in chunks.SIZES if 2 * size * size * task.k >= task.x.shape[-1]), chunks.SIZES[-1])
    return min(max(int(balanced * 2.0**doublings), chunks.SIZES[0]), chunks.SIZES[-1])


def _narrows_columns(planner: Planner, task: _Topk) -> bool:
    """Columns too long for a slab are read coalesced only while their chunks are rated."""
    width = task.x.shape[-1]
    if not has_long_columns(planner, task.x) or width <= widest_short_row(task.x.item.size):
        return False
    return bool(task.k * _chunk_items(task) * LEAST_COLUMN_NARROWING <= width)


def _few_rows_workload(task: _Topk) -> tuple[RowWorkload, ItemType]:
    """With the dtype to look it up for."""
    return (CHUNKED_WORKLOAD, task.chunked) if task.chunked else (FEW_ROWS_WORKLOAD, task.x.item)


def _row_chunk_items(planner: Planner, task: _Topk) -> int | None:
    """None, unless it pays to narrow the rows down."""
    if not _may_narrow(planner, task.x):
        return None
    width, chunk_items, most_k = task.x.shape[-1], _chunk_items(task), long_k_size(task.k)
    blocks = planner.policy(*_few_rows_workload(task), most_k, x=task.x).knobs.get(CLUSTER.name, 1)
    left = width // chunk_items + task.k * chunk_items
    spared = (width - left) // blocks - task.x.size // planner.multiprocessors
    if not (spared > LEAST_SPARED_ITEMS) | (width > MAX_LENGTH):
        return None
    policy = planner.policy(CHUNKED_WORKLOAD, task.chunked or task.x.item, most_k)
    return _chunk_items(task, policy.knobs["chunk_doublings"])


def _plan_selection(planner: Planner, task: _Topk) -> None:
    if _narrows_columns(planner, task):
        task = _plan_best_chunks(planner, task, _chunk_items(task))
    elif chunk_items := _row_chunk_items(planner, task):
        task = _plan_best_chunks(planner, task._replace(chunked=task.chunked or task.x.item), chunk_items)
    _launch_selection(planner, task)


def _plan_best_chunks(planner: Planner, task: _Topk, chunk_items: int, item_map: ItemMap | None = None) -> _Topk:
    """Gives what is left to do, which is the same task on the chosen chunks."""
    key = task.keys.item
    *batch, width = task.x.shape
    count = row_count(task.x)
    inputs = passed((task.x,) if item_map else task.x.seen_as(key.unsigned)), task.lengths.counts
    options = {"key": key, "chunk_items": chunk_items, "has_lengths": task.lengths.are_given, "padding": task.padding}

    ratings = planner.temporary(key.unsigned, (*batch, ceil_div(width, chunk_items)))
    rating_options = {**options, "largest": task.largest}
    if has_long_columns(planner, task.x):
        rate = planner.kernel(column_kernels.rate_column_chunks, column_kernels.CHUNK_THREADS, **rating_options)
        planner.launch(rate, ceil_div(ratings.size, rate.threads), *inputs, ratings)
    else:
        parts = ceil_div(ratings.shape[-1], chunks.chunks_per_rating_block(chunk_items))
        rate = planner.kernel(chunks.rate_chunks, chunks.RATING_THREADS, item_map=item_map, **rating_options)
        planner.launch(rate, count * parts, *inputs, ratings, parts)

    chosen = planner.temporary(INT64, task.keys.shape)
    best_ratings = planner.temporary(key.unsigned, task.keys.shape)
    worst = last_key(key.unsigned, descending=False)
    of_chunks = _Topk(ratings, best_ratings, chosen, largest=False, is_sorted=False, padding=worst)
    _plan_selection(planner, of_chunks._replace(chunked=task.chunked))

    survivors = planner.temporary(key.unsigned, (*batch, task.k * chunk_items))
    origins = planner.temporary(INT64, survivors.shape)
    parts = ceil_div(task.k, chunks.GATHERED_CHUNKS)
    gather = planner.kernel(chunks.gather_chunks, chunks.GATHERING_THREADS, item_map=item_map, **options)
    planner.launch(gather, count * parts, *inputs, chosen, survivors, origins, parts)
    # Sorting puts the padding of short rows last.
    is_sorted = task.is_sorted or task.lengths.are_given
    return task._replace(x=survivors.seen_as(key), origins=origins, lengths=WHOLE_ROWS, is_sorted=is_sorted)


def _launch_selection(planner: Planner, task: _Topk) -> None:
    x = task.x
    count = row_count(x)
    width = x.shape[-1]
    widest = widest_short_row(x.item.size)
    if (width <= widest) & (task.k <= MOST_SHORT_K):
        most_k = short_k_size(task.k)
        # So few candidates are sorted sooner than exactly k of them are selected.
        task = task._replace(is_sorted=True)
        are_few = sort_plan.has_few_short_rows(planner, x)
        workload, dtype, size = WORKLOAD, x.item, short_row_size(width, widest, are_few=are_few)
    else:
        size = most_k = long_k_size(task.k)
        workload, dtype = _few_rows_workload(task) if count <= planner.multiprocessors else (LONG_WORKLOAD, x.item)
    group = RowGroup(planner.policy(workload, dtype, size, x=x))
    blocks = group.knobs.get(CLUSTER.name, 1)
    if has_long_columns(planner, x) and width <= widest and blocks == 1:
        in_slabs = RowGroup(planner.policy(workload, dtype, size, x=x, in_slabs=True))
        if _plan_slabs(planner, task, in_slabs, most_k):
            return
    kernel = group.kernel(
        select_best,
        dtype=x.item,
        most_k=most_k,
        largest=task.largest,
        is_sorted=task.is_sorted,
        is_clustered=blocks > 1,
        has_lengths=task.lengths.are_given,
        has_origins=task.origins is not None,
        padding=task.lengths.padding,
    )
    inputs = x, task.lengths.counts, task.origins or UNUSED_MATRIX
    planner.launch(kernel, count * blocks, *inputs, task.keys, task.indices)


def _plan_slabs(planner: Planner, task: _Topk, group: RowGroup, most_k: int) -> bool:
    """False, with nothing planned, if there is no room for a slab."""
    key = task.x.item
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
    arrays = task.x.seen_as(key.unsigned), task.lengths.counts, task.keys.seen_as(key.unsigned), task.indices
    options = {"key": key, "most_k": most_k, "padding": task.lengths.padding, **meaning}
    slab.launch(planner, group, column_kernels.select_in_slabs, *arrays, **options)
    return True


def _plan_radix_select(planner: Planner, task: _Topk) -> None:
    key = task.x.item
    words_per_tile = radix_select.state_words_per_tile()
    ranges = plan_ranges(planner, task.x, task.k, words_per_tile, task.lengths, largest=task.largest)
    keys, indices = task.keys, task.indices
    if task.is_sorted:
        keys = planner.temporary(key, keys.shape)
        indices = planner.temporary(INT64, keys.shape)
    meaning = {"largest": task.largest, "has_lengths": task.lengths.are_given, "padding": task.padding}
    options = {"key": key, "is_columnar": has_long_columns(planner, task.x), **meaning}
    kernel = planner.kernel(radix_select.keep_best, radix_select.KEEPING_THREADS, **options)
    inputs = task.x.seen_as(key.unsigned), task.lengths.counts, ranges.progress, ranges.state
    planner.launch(kernel, row_count(keys) * ranges.tiles, *inputs, keys.seen_as(key.unsigned), indices, ranges.tiles)
    if task.is_sorted:
        to = SortedRows(task.largest, task.keys, values=indices.seen_as(UINT64), moved=task.indices.seen_as(UINT64))
        sort_plan.plan_rows(planner, keys, to)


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
    plan_sort_of_segments(planner, x, bounds, SortedRows(largest, sorted_keys, origins))
    kernel = Kernel(segment_kernel.take_firsts, segment_kernel.THREADS, {"key": x.item, "padding": padding})
    inputs = sorted_keys.seen_as(bits).flattened(), origins.flattened(), bounds
    planner.launch(kernel, ceil_div(keys.size, segment_kernel.THREADS), *inputs, keys, indices)
