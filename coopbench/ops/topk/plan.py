"""The launches of a top-k, which depend on k and on the count and width of the rows.

- Many rows get a few lanes each, which halve their best chunks. See halving.py.
- Otherwise, a short row of which much is wanted is sorted.
- Up to `MAX_K` items are selected by blocks. See selection.py.
- More items are selected by radix passes over the whole array, and then sorted. See radix_select.py.
- Columns are transposed first, unless their way reads them well.
- Segments are sorted, and their first items are taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coopbench.ops.algorithms.keys import (
    NO_LENGTHS,
    SortedRows,
    as_words,
    held_as,
    key_map,
    key_type,
    last_key,
    plan_keys,
)
from coopbench.ops.algorithms.row_functions import RowFunction, launch_on_parts, plain_policy
from coopbench.ops.algorithms.segment_plan import plan_bounds
from coopbench.ops.algorithms.slabs import has_long_columns
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import size_for, widest_short_row
from coopbench.ops.core.rows import row_count
from coopbench.ops.sort import plan as sort_plan
from coopbench.ops.sort.segment_plan import plan_segments as plan_sort_of_segments
from coopbench.primitives.block.topk import MAX_K
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import ceil_div, maximum
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from . import halving
from .kernels import RESULTS_PER_PART, first_taker, item_gatherer
from .radix_plan import plan_radix_select
from .restrictions import NARROWEST
from .selection import Topk, chunk_size, plan_selection
from .tuning import HALVING_WORKLOAD, LARGE_HALVING_WORKLOAD

_COPYING_LANES = 8


def plan_topk(planner: Planner, call: Call, results: Sequence[View]) -> None:
    if not results[0].size:
        return
    key = key_type(call)
    padding = last_key(key, descending=call["largest"])
    if call["offsets"]:
        _plan_segments(planner, call, results, padding)
        return
    x, items, indices = (with_axis_last(view, call["axis"]) for view in (call["x"], *results))
    lengths = [call["lengths"].with_axis()] if call["lengths"] else []
    x, *lengths, items, indices = planner.rows([x, *lengths], [items, indices])
    task = Topk(x, items, indices, call["largest"], call["sorted"], padding, tuple(lengths), key_map(call))
    if not call["key"]:
        _plan_best_keys(planner, task._replace(keys=items.seen_as(held_as(key))))
    elif halving.takes(key) and (policy := _halving_policy(planner, task)):
        _launch_halving(planner, policy, task._replace(padding=0))
    else:
        _plan_best_keys(planner, task._replace(keys=planner.temporary(held_as(key), items.shape)))
        items, x = as_words(items), as_words(x)
        _launch_on_results(planner, RowFunction(item_gatherer, {"padding": _zero(items)}), [items, indices, x])


def plan_in_order_of_indices(planner: Planner, call: Call, results: Sequence[View]) -> None:
    """The results then come in an order that no knob changes, even if the call leaves them unsorted."""
    plan_topk(planner, call, results)
    planner.finish()
    items, indices = map(planner.dense_input, results)
    to = SortedRows(descending=False, keys=results[1], values=as_words(items), moved=as_words(results[0]))
    sort_plan.plan_along(planner, call, indices, to)


def _plan_best_keys(planner: Planner, task: Topk) -> None:
    """The first result gets keys, whether or not the items are their own."""
    if task.item_map and not (task.k <= MAX_K and chunk_size(planner, task)):
        task = task._replace(x=plan_keys(planner, task.x, task.item_map), item_map=None)
    width = task.x.shape[-1]
    wants_much = (width < NARROWEST) | (task.k * (4 if task.is_sorted else 2) > width)
    is_for_sort = (width <= widest_short_row(task.x.item.size)) & wants_much
    if has_long_columns(planner, task.x) and _needs_rows(planner, task, is_for_sort=bool(is_for_sort)):
        task = task._replace(x=planner.dense_input(task.x))
    if task.item_map:
        plan_selection(planner, task)
    elif policy := _halving_policy(planner, task):
        _launch_halving(planner, policy, task)
    elif is_for_sort:
        to = SortedRows(task.largest, task.keys, task.indices)
        sort_plan.plan_short_rows(planner, task.x, to, task.lengths, task.padding)
    elif task.k <= MAX_K:
        plan_selection(planner, task)
    else:
        plan_radix_select(planner, task)


def _needs_rows(planner: Planner, task: Topk, *, is_for_sort: bool) -> bool:
    """Whether columns are worth a transposed copy. A sort, the radix passes and the rating of chunks read them well."""
    if is_for_sort:
        return halving.suits(planner, View.dense(task.x.item, task.x.shape), task.k)
    return bool(task.k <= MAX_K) and not chunk_size(planner, task)


def _halving_policy(planner: Planner, task: Topk) -> Policy | None:
    if not halving.suits(planner, task.x, task.k, has_key=task.item_map is not None):
        return None
    workload = HALVING_WORKLOAD if task.k <= halving.MOST_SMALL_K else LARGE_HALVING_WORKLOAD
    size = size_for(maximum(task.x.shape[-1], halving.TUNED_K), halving.WIDEST_FOR_SMALL_K)
    policy = planner.policy(workload, task.x.item, size, x=task.x, k=task.k)
    return policy if policy.knobs.get("halves") else None


def _launch_halving(planner: Planner, policy: Policy, task: Topk) -> None:
    meaning = {"largest": task.largest, "padding": task.padding if task.lengths else None, "item_map": task.item_map}
    threads = policy.knobs["threads_per_block"]
    kernel = Kernel(halving.select_by_halving, threads, {"policy": policy, "dtype": task.x.item, **meaning})
    blocks = ceil_div(row_count(task.x), threads // policy.knobs["lanes"])
    planner.launch(kernel, blocks, task.x, *(task.lengths or [NO_LENGTHS]), task.keys, task.indices)


def _plan_segments(planner: Planner, call: Call, results: Sequence[View], padding: float) -> None:
    x = planner.input_rows(call["x"], 0)
    keys, bounds = plan_keys(planner, x, key_map(call)), plan_bounds(planner, x.size, call["offsets"])
    items, indices = (planner.output_rows(result, 1) for result in results)
    items = as_words(items) if call["key"] else items.seen_as(keys.item)
    in_order, origins = (planner.temporary(view.item, x.shape) for view in (items, indices))
    to = SortedRows(call["largest"], in_order, origins)
    if call["key"]:
        to = to._replace(keys=None, values=as_words(x), moved=in_order)
    plan_sort_of_segments(planner, keys, bounds, to)

    ends = bounds._replace(shape=items.shape[:1]).with_axis(2)
    function = RowFunction(first_taker, {"padding": _zero(items) if call["key"] else padding})
    _launch_on_results(planner, function, [items, indices, ends], in_order.flattened(), origins.flattened())


def _launch_on_results(planner: Planner, function: RowFunction, rows: Sequence[View], *others: View) -> None:
    policy = plain_policy(planner, _COPYING_LANES, RESULTS_PER_PART // _COPYING_LANES)
    launch_on_parts(planner, policy, function, rows, ceil_div(rows[0].shape[-1], RESULTS_PER_PART), *others)


def _zero(view: View) -> Any:
    return np.zeros((), view.item.numpy)[()]
