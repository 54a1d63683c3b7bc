"""The one description of an array: its items, shape and strides, at an address that each call supplies."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.build.signatures import ArrayType, Order
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import UINT8, ItemType, kernel_item, parse_dtype

from .symbols import Size, product, where

Shape = tuple[Size, ...]

#: The widest access that a kernel makes. A plan knows an address modulo this.
VECTOR_BYTES = 16


class View(NamedTuple):
    """An array. While a call is planned, its sizes are symbols.

    Attributes:
        strides: In bytes.
        slot: Which of a call's words is the address that `offset` counts from.
        misalignment: Its own address modulo `VECTOR_BYTES`.
    """

    item: ItemType
    shape: Shape
    strides: Shape
    slot: int = 0
    offset: Size = 0
    misalignment: Size = 0
    is_writable: bool = True

    @classmethod
    def dense(cls, item: ItemType, shape: Shape, slot: int = 0, offset: Size = 0) -> "View":
        return cls(item, shape, dense_strides(shape, item.size), slot, offset)

    @classmethod
    def of_numpy(cls, array: NDArray[Any]) -> "View":
        return cls(kernel_item(array.dtype), array.shape, array.strides)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_contiguous(self) -> Size:
        """In C order. As in NumPy, the stride of an axis of one item does not count, and an empty array is."""
        matches: Size = True
        wanted = dense_strides(self.shape, self.item.size)
        for length, stride, dense in zip(self.shape, self.strides, wanted, strict=True):
            matches &= (stride == dense) | (length <= 1)
        return matches | (self.size == 0)

    @property
    def is_aligned(self) -> Size:
        """Whether each item starts where the GPU can read it."""
        word = _alignment(self.item)
        if word == 1:
            return True
        aligned = self.misalignment % word == 0
        for length, stride in zip(self.shape, self.strides, strict=True):
            aligned &= (stride % word == 0) | (length <= 1)
        return aligned

    def argument_type(self, *, tells_fortran: bool = False) -> ArrayType:
        """What a kernel is compiled for. Without `tells_fortran`, that order counts as any other strides."""
        order: Order = "A"
        if self.is_contiguous:
            order = "C"
        elif tells_fortran and self._replace(shape=self.shape[::-1], strides=self.strides[::-1]).is_contiguous:
            order = "F"
        return ArrayType(self.item, len(self.shape), order)

    def as_matrix(self, split: int) -> "View | None":
        """As a matrix whose rows are the axes from `split` on. None if no two strides describe that."""
        rows = _merge(self.shape[:split], self.strides[:split])
        columns = _merge(self.shape[split:], self.strides[split:])
        if not rows.is_possible & columns.is_possible:
            return None
        stride = where(columns.length > 1, columns.stride, self.item.size)
        pitch = where(rows.length > 1, rows.stride, columns.length * self.item.size)
        return self._replace(shape=(rows.length, columns.length), strides=(pitch, stride))

    def flattened(self) -> "View":
        """Of a matrix that is contiguous, or has one column."""
        pitch, stride = self.strides
        return self._replace(shape=(self.size,), strides=(where(self.shape[1] > 1, stride, pitch),))

    def seen_as(self, dtype: Any) -> "View":
        """The same bytes as another type of the same size."""
        return self._replace(item=parse_dtype(dtype))

    def as_bytes(self) -> "View":
        return self._replace(item=UINT8, shape=(*self.shape, self.item.size), strides=(*self.strides, 1))

    def as_words(self) -> "View":
        """As the widest unsigned integers that its items are aligned to, along one more axis."""
        word = parse_dtype(f"uint{8 * min(_alignment(self.item), 8)}")
        return self._replace(item=word).with_axis(self.item.size // word.size)

    def permuted(self, axes: Sequence[int]) -> "View":
        """With only these axes, in this order. Of any other, it keeps the first item."""
        shape = tuple(self.shape[axis] for axis in axes)
        return self._replace(shape=shape, strides=tuple(self.strides[axis] for axis in axes))

    def with_axis(self, length: Size = 1, stride: Size | None = None) -> "View":
        """With one more axis, at the end."""
        strides = *self.strides, self.item.size if stride is None else stride
        return self._replace(shape=(*self.shape, length), strides=strides)

    def without_last_axis(self) -> "View":
        return self.permuted(range(len(self.shape) - 1))

    def extent(self, address: int = 0) -> tuple[int, int]:
        """With its first item at that address, those of its lowest byte and of the one after its highest."""
        if 0 in self.shape:
            return address, address
        low, high = address, address + self.item.size
        for length, stride in zip(self.shape, self.strides, strict=True):
            reach = int(stride * (length - 1))
            if reach < 0:
                low += reach
            else:
                high += reach
        return low, high

    def on_host(self, address: int) -> NDArray[Any]:
        """A NumPy array with this layout, from that host address on. Whoever owns the memory must keep it."""
        interface = {
            "data": (address + self.offset, not self.is_writable),
            "typestr": f"|V{self.item.size}",
            "shape": self.shape,
            "strides": self.strides,
            "version": 3,
        }
        return np.asarray(_ArrayInterface(interface)).view(self.item.numpy)


class _ArrayInterface:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def dense_strides(shape: Sequence[Any], item_bytes: int) -> tuple[Any, ...]:
    strides = []
    stride = item_bytes
    for length in reversed(shape):
        strides.append(stride)
        stride = stride * length
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=256)
def _alignment(item: ItemType) -> int:
    return structs.word_bytes(item.numpy)


class _Merged(NamedTuple):
    length: Size
    stride: Size
    is_possible: Size


def _merge(shape: Shape, strides: Shape) -> _Merged:
    """One axis that walks these in order."""
    if not shape:
        return _Merged(1, 0, True)
    inner = _merge(shape[1:], strides[1:])
    length, stride = shape[0], strides[0]
    continues = (length <= 1) | (inner.length <= 1) | (stride == inner.length * inner.stride)
    return _Merged(length * inner.length, where(inner.length > 1, inner.stride, stride), inner.is_possible & continues)
