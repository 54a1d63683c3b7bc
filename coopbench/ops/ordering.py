"""What the sorts and top-k share: the order of keys as bits, and where the results go."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import INT64, ItemType

from .views import View


@dataclass(frozen=True)
class Sorted:
    """Where rows go once they are in order. If `values` is set, its items go to `moved`."""

    keys: View
    indices: View | None = None
    values: View | None = None
    moved: View | None = None

    @property
    def options(self) -> dict[str, bool]:
        return {"writes_indices": self.indices is not None, "moves_values": self.moved is not None}

    @property
    def arguments(self) -> list[View]:
        """A kernel has a parameter for each. It does not touch those that stand in for missing ones."""
        spare = View(0, 0, INT64, (0, 0), (0, INT64.size))
        return [self.keys, self.indices or spare, self.values or spare, self.moved or spare]


def zeros_place(item: ItemType) -> int:
    """What `ordered_bits` makes of zero, ascending. A positive key's bits add to it."""
    if item.kind == "f":
        return int(np.array(np.inf, item.numpy).view(item.unsigned.numpy))
    return (item.kind == "i") << 8 * item.size - 1


def ordered_bits(item: ItemType, *, descending: bool) -> Any:
    """A device function from a key's bits to an unsigned number that orders as NumPy orders the key."""
    word: Any = np.uint64 if item.size == 8 else np.uint32
    every, sign = word(2 ** (8 * item.size) - 1), word((item.kind in "if") << 8 * item.size - 1)
    is_float, flip, magnitude = item.kind == "f", every if descending else word(0), word(every ^ sign)
    zero, nan = word(zeros_place(item)), word(2 * zeros_place(item) * is_float + 1)

    @cuda.jit(device=True)
    def order(bits: Any) -> Any:
        if not is_float:
            return word(word(bits) ^ sign ^ flip)
        size = word(word(bits) & magnitude)
        # Counted from minus infinity, the two zeros tie, and NaNs of either sign come out above infinity.
        rank = word(np.int64(zero) - np.int64(size)) if word(bits) >= sign else word(zero + size)
        return word(min(rank, nan) ^ flip)

    return order


def last_bits(item: ItemType, *, descending: bool) -> Any:
    """The bits of a key that no other comes after."""
    ends = (np.nan, -np.inf) if item.kind == "f" else (np.iinfo(item.numpy).max, np.iinfo(item.numpy).min)
    return np.array(ends[descending], item.numpy).view(item.unsigned.numpy)[()]
