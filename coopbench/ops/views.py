"""Arrays as a plan sees them: a layout, at an offset from an address that each call supplies."""

import math
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives import layout
from coopbench.primitives.dtypes import UINT8, ItemType, parse_dtype

Shape = tuple[int, ...]


class View(NamedTuple):
    """`slot` says which of a call's addresses it is at. Strides are in bytes."""

    slot: int
    offset: int
    item: ItemType
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        wanted = dense_strides(self.shape, self.item.size)
        return all(have == want for have, want, n in zip(self.strides, wanted, self.shape, strict=True) if n > 1)

    def is_aligned(self, address: int) -> bool:
        word = math.gcd(self.item.size, max(leaf.alignment for _, leaf in layout.leaves(self.item.numpy)))
        return math.gcd(address + self.offset, *self.strides) % word == 0

    def reshaped(self, split: int) -> "View | None":
        """As a matrix whose rows are the axes from `split` on, if the strides allow that."""
        axes = list(zip(self.shape, self.strides, strict=True))
        rows, columns = _merged(axes[:split]), _merged(axes[split:])
        if rows is None or columns is None:
            return None
        inner = columns[1] or self.item.size * (columns[0] <= 1)
        outer = rows[1] if rows[0] > 1 else columns[0] * self.item.size
        return self._replace(shape=(rows[0], columns[0]), strides=(outer, inner))

    def flat(self) -> "View":
        """Of a matrix that is contiguous, or has one column."""
        return self._replace(shape=(self.size,), strides=(self.strides[self.shape[1] > 1],))

    def seen_as(self, dtype: Any) -> "View":
        """The same bytes as another type of the same size."""
        return self._replace(item=parse_dtype(dtype))

    def as_bytes(self) -> "View":
        return self._replace(item=UINT8, shape=(*self.shape, self.item.size), strides=(*self.strides, 1))

    def first_columns(self, count: int) -> "View":
        return self._replace(shape=(self.shape[0], count))


def dense_strides(shape: Shape, item_bytes: int) -> Shape:
    return tuple(item_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def extent(shape: Shape, strides: Shape, item_bytes: int) -> tuple[int, int]:
    """The offsets of an array's lowest byte, and of the one after its highest."""
    if 0 in shape:
        return 0, 0
    reaches = [stride * (count - 1) for count, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + item_bytes


def _merged(axes: list[tuple[int, int]]) -> tuple[int, int] | None:
    """One axis that walks these in order."""
    count, step = 1, 0
    for length, stride in reversed(axes):
        if length > 1 and count > 1 and stride != count * step:
            return None
        step = stride if count == 1 and length > 1 else step
        count *= length
    return count, step


def on_host(view: View, address: int) -> Any:
    """The NumPy array at a host address. Whoever owns the memory must keep it."""
    interface = {"data": (address + view.offset, False), "typestr": f"|V{view.item.size}", "version": 3}
    holder = type("Holder", (), {"__array_interface__": interface | {"shape": view.shape, "strides": view.strides}})
    return np.asarray(holder()).view(view.item.numpy)
