"""What the operations that order keys share: the argument `key`, the lengths of rows, and where the results go."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.axes import axis_number
from coopbench.ops.core.functions import OwnFunction
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import memory_order
from coopbench.primitives.items.dtypes import BOOL, INT64, UINT8, ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.primitives.thread.assertion import assertion
from coopbench.results.policy import Policy

from .item_maps import ItemMap, row_reader
from .row_functions import RowFunction
from .shares import Share
from .tile_rows import into_parts, launch_rows, part_policy

#: A kernel over the wrappers gets this for `lengths` that are not given, and does not touch it.
NO_LENGTHS = View.dense(INT64, (0,))


class SortedRows(NamedTuple):
    """Where rows go once they are in order, and in which. If `values` is set, its items go to `moved`.

    A tile function that orders a row takes that row, and then these four arrays.
    """

    descending: bool
    keys: View | None = None
    indices: View | None = None
    values: View | None = None
    moved: View | None = None

    @property
    def views(self) -> tuple[View | None, ...]:
        return self.keys, self.indices, self.values, self.moved

    @property
    def is_indexed(self) -> bool:
        """Whether the keys' original places are needed."""
        return self.indices is not None or self.moved is not None

    @property
    def options(self) -> dict[str, bool]:
        return {"writes_indices": self.indices is not None, "moves_values": self.moved is not None}

    def arguments(self, x: View) -> list[View]:
        """For a kernel over the wrappers. Rows of no items stand in for the arrays that are not wanted."""
        unused = View.dense(x.item, (*x.shape[:-1], 0))
        return [view or unused for view in self.views]


def key_type(call: Call) -> ItemType:
    item: ItemType = ItemMap(call["key"], (call["x"].item,)).result if call["key"] else call["x"].item
    return item


def check_keys(call: Call, operation: str) -> None:
    axis_number(call["x"], call["axis"])
    item = key_type(call)
    if not (item.is_real or item == BOOL) or item.is_fp8:
        remedy = "Return one from key=." if call["key"] else "Pass key=, a function that gives one for each item."
        raise ValueError(f"{operation} needs integers or floats; got {item}. {remedy}")


def held_as(key: ItemType) -> ItemType:
    """The kernels order bools as bytes."""
    return UINT8 if key == BOOL else key


def as_words(view: View) -> View:
    """Values are only moved, so those of one width share a kernel."""
    return view.seen_as(view.item.unsigned) if view.item.is_real or view.item == BOOL else view


def key_map(call: Call) -> ItemMap | None:
    """None if the items are their own keys. Bools are not, since all true ones must tie, whatever their bytes."""
    item = call["x"].item
    return ItemMap(call["key"] or OwnFunction(_as_it_is), (item,)) if call["key"] or item == BOOL else None


def _as_it_is(item: Any) -> Any:
    return item


def plan_keys(planner: Planner, x: View, item_map: ItemMap | None) -> View:
    """The keys of `x`. Any that must be computed go to a temporary, whose axes lie in memory as those of `x` do."""
    if item_map is None:
        return x
    key, axes = held_as(item_map.result), range(len(x.shape))
    order = memory_order(x, axes)
    keys = planner.temporary(key, x.permuted(order).shape)
    if x.size > 0:
        source, target = planner.input_rows(x.permuted(order), 0), planner.input_rows(keys, 0)
        policy, rows = part_policy(planner, [source, target]), {"x": (source,), "out": target}
        options = {"item_map": item_map, "result": key}
        launch_rows(planner, policy, _mapped_parts, options, rows, split=into_parts(policy, source))
    return keys.permuted([order.index(axis) for axis in axes])


def _mapped_parts(item_map: ItemMap, result: ItemType, share: Share) -> Any:
    read = row_reader(share, item_map, result)

    def map_part(sizes: Any, x: Any, out: Any, links: Any) -> None:
        place, tiles = read(sizes, x, links)
        share.store(place, out, tiles)

    return map_part


def last_key(item: ItemType, *, descending: bool) -> float:
    """The key that no other comes after."""
    if item == BOOL:
        return int(not descending)
    if item.kind == "f":
        return -math.inf if descending else math.nan
    limits = np.iinfo(item.numpy)
    return limits.min if descending else limits.max


def valid_part(x: Any, lengths: Any) -> Any:
    """In a tile kernel, the items of a row that count. `lengths` is None, or has their count as its one item."""
    return x if lengths is None else x[: max(np.int64(lengths[0]), 0)]


def check_length(x: Any, lengths: Any) -> None:
    """It comes after a kernel's other work. Any earlier, the compiler could not tell that a warp stays together."""
    if lengths is not None:
        assert 0 <= np.int64(lengths[0]) <= len(x), "lengths has a count which is not from 0 to the rows' width."


def length_functions(has_lengths: bool, policy: Policy) -> tuple[Any, Any]:
    """For a kernel over the wrappers, two device functions that take an array, its `lengths` and a row's index.

    The first gives the count of the row's valid items, and the second is `check_length`.
    """
    if not has_lengths:
        return cuda.jit(device=True)(lambda x, lengths, at: x.shape[-1]), cuda.jit(device=True)(
            lambda x, lengths, at: None
        )
    check = assertion("lengths has a count which is not from 0 to the rows' width.", policy)

    @cuda.jit(device=True)
    def length_of(x: Any, lengths: Any, at: Any) -> Any:
        return min(max(np.int64(lengths[at][0]), 0), x.shape[-1])

    @cuda.jit(device=True)
    def check_row(x: Any, lengths: Any, at: Any) -> None:
        check(0 <= np.int64(lengths[at][0]) <= x.shape[-1])

    return length_of, check_row


def with_lengths(function: RowFunction, padding: float) -> RowFunction:
    """A function that orders a row, made to take `lengths` too. Missing results get that key and the index -1."""
    return RowFunction(_padding_writer, {"inner": function, "padding": padding}, function.knobs)


def _padding_writer(inner: RowFunction, padding: float) -> Any:
    function = inner()

    def order_valid_part(x: Any, keys: Any, indices: Any, values: Any, moved: Any, lengths: Any) -> None:
        valid = valid_part(x, lengths)
        function(valid, keys[: len(valid)], indices[: len(valid)], None, None)
        keys[len(valid) :] = padding
        indices[len(valid) :] = -1
        check_length(x, lengths)

    return order_valid_part
