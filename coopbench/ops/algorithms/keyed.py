"""The argument `key`. The keys go to a temporary, which is ordered as any array is, and the items follow them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.core import copy
from coopbench.ops.core.axes import with_axis_last
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import memory_order, row_index
from coopbench.primitives.items.dtypes import BOOL, UINT8, ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View

from .item_maps import ItemMap, row_reader
from .shares import Share
from .tile_rows import into_parts, launch_rows, part_policy

PlanCall = Callable[[Planner, Call, Sequence[View]], None]


def key_type(call: Call) -> ItemType:
    item: ItemType = ItemMap(call["key"], (call["x"].item,)).result if call["key"] else call["x"].item
    return item


def plan_keys(planner: Planner, call: Call) -> View:
    """What the call orders by, in the shape of `x`."""
    x: View = call["x"]
    if not call["key"] or x.size == 0:
        return x
    item = key_type(call)
    return plan_map(planner, x, ItemMap(call["key"], (x.item,)), UINT8 if item == BOOL else item)


def plan_map(planner: Planner, x: View, item_map: ItemMap, result: ItemType) -> View:
    """A temporary with the function of each item, whose axes lie in memory in the order of those of `x`."""
    axes = range(len(x.shape))
    order = memory_order(x, axes)
    mapped = planner.temporary(result, x.permuted(order).shape)
    source, target = planner.input_rows(x.permuted(order), 0), planner.input_rows(mapped, 0)
    policy = part_policy(planner, [source, target])
    options = {"item_map": item_map, "result": result}
    rows = {"x": (source,), "out": target}
    launch_rows(planner, policy, _mapped_parts, options, rows, split=into_parts(policy, source))
    return mapped.permuted([order.index(axis) for axis in axes])


def _mapped_parts(item_map: ItemMap, result: ItemType, share: Share) -> Any:
    read = row_reader(share, item_map, result)

    def map_part(sizes: Any, x: Any, out: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        share.store(place, out, tiles)

    return map_part


def taking_key(plan: PlanCall) -> PlanCall:
    """For an operation whose results are some items and their indices, which may lack the axis.

    With a `key`, `plan` writes the keys in place of the items.
    """

    def plan_with_key(planner: Planner, call: Call, results: Sequence[View]) -> None:
        items, given = results
        if not call["key"] or not items.size:
            plan(planner, call, results)
            return
        indices = given if planner.is_writable(given) else planner.temporary(given.item, given.shape)
        plan(planner, call, [planner.temporary(key_type(call), items.shape), indices])
        planner.finish()
        _plan_gather(planner, call, indices, items)
        if indices is not given:
            planner.copy(indices, given)

    return plan_with_key


def _plan_gather(planner: Planner, call: Call, indices: View, out: View) -> None:
    x, offsets = call["x"], call.arguments.get("offsets")
    if offsets:
        # Each segment has all the items, and its indices count from its own start.
        x = planner.input_vector(x)
        x = x._replace(shape=(out.shape[0], *x.shape), strides=(0, *x.strides))
        starts = offsets._replace(shape=out.shape[:1]).with_axis()
    else:
        x = with_axis_last(x, call["axis"])
        has_axis = len(out.shape) == len(x.shape)
        indices, out = (with_axis_last(view, call["axis"]) if has_axis else view.with_axis() for view in (indices, out))
        starts = indices
    x, indices, starts, out = planner.rows([x, indices, starts], [out])
    kernel = Kernel(_gathered_items, copy.THREADS, {"has_starts": offsets is not None})
    planner.launch(kernel, copy.blocks_for(indices.size), x.as_words(), indices, starts, out.as_words())


def _gathered_items(has_starts: bool) -> Any:
    """The items have their words along a further axis. An index of -1 gives zeros."""

    @cuda.jit
    def gather(x: Any, indices: Any, starts: Any, out: Any) -> None:
        for number in range(cuda.grid(1), indices.size, cuda.gridsize(1)):
            row, place = divmod(number, indices.shape[-1])
            at = row_index(indices, row)
            index = indices[at][place]
            start = np.int64(starts[at][0]) if has_starts else 0
            for word in range(out.shape[-1]):
                if index < 0:
                    out[at][place, word] = 0
                else:
                    out[at][place, word] = x[at][start + index, word]

    return gather
