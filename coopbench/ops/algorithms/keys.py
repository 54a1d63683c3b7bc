"""What the sorts and top-k share: the digits of keys, the lengths of rows, and where the results go."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.axes import axis_number
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import memory_order
from coopbench.primitives.items.dtypes import BOOL, INT64, UINT8, ItemType
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.thread.assertion import assertion
from coopbench.results.policy import Policy

from . import bools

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


#: All of each row's items count.
WHOLE_ROWS = Lengths(UNUSED_VECTOR, None)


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


def check_keys(x: View, operation: str, axis: int) -> None:
    axis_number(x, axis)
    if not (x.item.is_real or x.item == BOOL):
        raise ValueError(f"{operation} needs integers or floats; got {x.item}.")


def as_keys(result: View) -> View:
    return result.seen_as(UINT8) if result.item == BOOL else result


def input_keys(planner: Planner, x: View) -> View:
    """The kernels order bytes, and all true bools must tie. So bools become zeros and ones, in the same layout."""
    if x.item != BOOL or x.size == 0:
        return as_keys(x)
    axes = range(len(x.shape))
    order = memory_order(x, axes)
    source = as_keys(x).permuted(order)
    numbers = planner.temporary(UINT8, source.shape)
    kernel = planner.kernel(bools.copy_as_numbers, bools.THREADS)
    planner.launch(kernel, ceil_div(x.size, bools.TILE), planner.input_vector(source), planner.input_vector(numbers))
    return numbers.permuted([order.index(axis) for axis in axes])


def ordered_zero(item: ItemType) -> int:
    """What `ordered_bits` makes of zero, ascending. A positive key's bits add to it."""
    if item.kind == "f":
        return int(np.array(np.inf, item.numpy).view(item.unsigned.numpy))
    return _sign_bit(item)


def ordered_bits(item: ItemType, *, descending: bool) -> Any:
    """A device function from a key's bits to an unsigned number that orders as NumPy orders the key."""
    word: Any = np.uint64 if item.size == 8 else np.uint32
    is_float = item.kind == "f"
    all_bits = word(2 ** (8 * item.size) - 1)
    sign = word(_sign_bit(item))
    flip = all_bits if descending else word(0)
    zero = word(ordered_zero(item))
    # Less a negative key's bits, this is `zero` less the key's magnitude.
    minus_zero = np.uint64(ordered_zero(item) + _sign_bit(item) if is_float else 0).view(np.int64)
    nan = word(2 * ordered_zero(item) + 1 if is_float else 0)

    @cuda.jit(device=True)
    def order(bits: Any) -> Any:
        if not is_float:
            return word(word(bits) ^ sign ^ flip)
        # Counted from minus infinity, the two zeros tie, and NaNs of either sign come out above infinity.
        rank = word(minus_zero - np.int64(bits)) if word(bits) >= sign else word(zero + word(bits))
        return word(min(rank, nan) ^ flip)

    return order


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


def _sign_bit(item: ItemType) -> int:
    return 1 << (8 * item.size - 1) if item.kind in "if" else 0
