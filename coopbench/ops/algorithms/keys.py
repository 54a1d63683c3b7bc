"""What the sorts and top-k share: the digits of keys, the lengths of rows, and where the results go."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.axes import axis_number
from coopbench.ops.core.functions import OwnFunction
from coopbench.ops.core.planner import Planner
from coopbench.primitives.items.dtypes import BOOL, INT64, UINT8, ItemType
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.primitives.thread.assertion import assertion
from coopbench.results.policy import Policy

from .item_maps import ItemMap
from .keyed import key_type, plan_map
from .row_functions import RowFunction

#: A kernel has a parameter for each optional array. It does not touch those that these stand in for.
UNUSED_MATRIX = View.dense(INT64, (0, 0))
UNUSED_VECTOR = View.dense(INT64, (0,))


class SortedRows(NamedTuple):
    """Where rows go once they are in order, and in which. If `values` is set, its items go to `moved`."""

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
        """Rows of no items stand in for the arrays that are not wanted."""
        unused = View.dense(x.item, (*x.shape[:-1], 0))
        return [view or unused for view in self.views]


class Lengths(NamedTuple):
    """How many of each row's items count. `padding` is the key that stands for the others, which sort last."""

    counts: View
    padding: float | None

    @property
    def are_given(self) -> bool:
        return self.padding is not None

    @property
    def rows(self) -> list[View]:
        """A further argument of a function from `with_lengths`, if it takes one."""
        return [self.counts.with_axis()] if self.are_given else []


#: All of each row's items count.
WHOLE_ROWS = Lengths(UNUSED_VECTOR, None)


def valid_part(x: Any, lengths: Any) -> Any:
    """In a tile kernel, the items of a row that count. `lengths` is None, or has their count as its one item."""
    return x if lengths is None else x[: max(np.int64(lengths[0]), 0)]


def check_length(x: Any, lengths: Any) -> None:
    """It comes after a kernel's other work. Any earlier, the compiler could not tell that a warp stays together."""
    if lengths is not None:
        assert 0 <= np.int64(lengths[0]) <= len(x), "lengths has a count which is not from 0 to the rows' width."


def with_lengths(function: RowFunction, padding: float | None) -> RowFunction:
    """With a `padding`, the function takes `lengths` last. Results that are missing get that key and the index -1."""
    if padding is None:
        return function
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


def length_reader(has_lengths: bool) -> Any:
    """A device function from an array, its `lengths` and a row's index to the count of the row's items.

    A wrong count is kept within the row, until the function from `length_checker` ends the call for it.
    """

    @cuda.jit(device=True)
    def length_of(x: Any, lengths: Any, at: Any) -> Any:
        if has_lengths:
            return min(max(np.int64(lengths[at]), 0), x.shape[-1])
        return x.shape[-1]

    return length_of


def length_checker(has_lengths: bool, policy: Policy) -> Any:
    """A device function like `length_reader`'s, which fails if the count is wrong. `policy` gives the kernel's block.

    The first kernel that reads the lengths calls it, after all its other work. Any earlier, the compiler could not
    tell that a warp's threads stay together, and its shuffles would take more registers.
    """
    if not has_lengths:
        return cuda.jit(device=True)(lambda x, lengths, at: None)
    check = assertion("lengths has a count which is not from 0 to the rows' width.", policy)

    @cuda.jit(device=True)
    def check_length(x: Any, lengths: Any, at: Any) -> None:
        check(0 <= np.int64(lengths[at]) <= x.shape[-1])

    return check_length


def check_keys(call: Call, operation: str) -> None:
    axis_number(call["x"], call["axis"])
    item = key_type(call)
    if not (item.is_real or item == BOOL) or item.is_fp8:
        remedy = "Return one from key=." if call["key"] else "Pass key=, a function that gives one for each item."
        raise ValueError(f"{operation} needs integers or floats; got {item}. {remedy}")


def as_keys(result: View) -> View:
    return result.seen_as(UINT8) if result.item == BOOL else result


def input_keys(planner: Planner, x: View) -> View:
    """The kernels order bytes, and all true bools must tie. So bools become zeros and ones, in the same layout."""
    if x.item != BOOL or x.size == 0:
        return as_keys(x)
    return plan_map(planner, x, ItemMap(OwnFunction(_as_it_is), (BOOL,)), UINT8)


def _as_it_is(item: Any) -> Any:
    return item


def last_key(item: ItemType, *, descending: bool) -> float:
    """The key that no other comes after."""
    if item == BOOL:
        return int(not descending)
    if item.kind == "f":
        return -math.inf if descending else math.nan
    limits = np.iinfo(item.numpy)
    return limits.min if descending else limits.max


def padding_bits(item: ItemType, padding: float) -> Any:
    return np.array(padding, item.numpy).view(item.unsigned.numpy)[()]
