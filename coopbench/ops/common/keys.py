"""What the sorts and top-k share: the order of keys as bits, and where the results go."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import BOOL, INT64, UINT8, ItemType
from coopbench.primitives.runtime.views import View

# A kernel has a parameter for each kind of result. It does not touch those that this stands in for.
_UNUSED = View.dense(INT64, (0, 0))


class SortedRows(NamedTuple):
    """Where rows go once they are in order. If `values` is set, its items go to `moved`."""

    keys: View
    indices: View | None = None
    values: View | None = None
    moved: View | None = None

    @property
    def is_indexed(self) -> bool:
        """Whether the keys' original places are needed."""
        return self.indices is not None or self.moved is not None

    @property
    def options(self) -> dict[str, bool]:
        return {"writes_indices": self.indices is not None, "moves_values": self.moved is not None}

    @property
    def arguments(self) -> list[View]:
        return [view or _UNUSED for view in self]


def check_keys(x: View, operation: str) -> None:
    if not x.shape or not (x.item.is_real or x.item == BOOL):
        raise ValueError(f"{operation} needs integers or floats, with an axis; got {x.item} of shape {x.shape}.")


def as_keys(view: View) -> View:
    return view.seen_as(UINT8) if view.item == BOOL else view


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
    magnitude_bits = word(all_bits ^ sign)
    flip = all_bits if descending else word(0)
    zero = word(ordered_zero(item))
    nan = word(2 * ordered_zero(item) + 1 if is_float else 0)

    @cuda.jit(device=True)
    def order(bits: Any) -> Any:
        if not is_float:
            return word(word(bits) ^ sign ^ flip)
        magnitude = word(word(bits) & magnitude_bits)
        # Counted from minus infinity, the two zeros tie, and NaNs of either sign come out above infinity.
        rank = word(np.int64(zero) - np.int64(magnitude)) if word(bits) >= sign else word(zero + magnitude)
        return word(min(rank, nan) ^ flip)

    return order


def last_key_bits(item: ItemType, *, descending: bool) -> Any:
    """The bits of a key that no other comes after."""
    if item.kind == "f":
        last: Any = -np.inf if descending else np.nan
    else:
        last = np.iinfo(item.numpy).min if descending else np.iinfo(item.numpy).max
    return np.array(last, item.numpy).view(item.unsigned.numpy)[()]


def _sign_bit(item: ItemType) -> int:
    return 1 << (8 * item.size - 1) if item.kind in "if" else 0
