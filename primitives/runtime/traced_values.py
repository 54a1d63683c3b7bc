"""What a function of several launches gets in place of its arrays and floats, while it is traced into a plan."""

import math
import operator
from typing import Any, NoReturn

import numpy as np

from .plan import Scalar
from .symbols import Size
from .views import VECTOR_BYTES, Shape, View

_ONLY_FOR_KERNELS = "The function that makes the launches runs ahead of them, and can only pass {} to a cb.jit kernel."


class ArrayAttributes:
    """A `View` as the user's functions see it: with NumPy's attributes and a NumPy dtype."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.shape = view.shape

    @property
    def strides(self) -> Shape:
        return self.view.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.item.numpy

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no len().")
        return operator.index(self.shape[0])


class TracedArray(ArrayAttributes):
    """It can be sliced, but has no data."""

    def __getitem__(self, key: Any) -> "TracedArray":
        """Takes an integer or a slice for each of the first axes."""
        keys = key if isinstance(key, tuple) else (key,)
        is_item = len(keys) == self.ndim and not any(isinstance(each, slice) for each in keys)
        if is_item or len(keys) > self.ndim:
            raise IndexError(f"{key} is not a part of an array of shape {self.shape}. Read its items in a kernel.")
        shape: list[Size] = []
        strides: list[Size] = []
        start: Size = 0
        for each, length, stride in zip(keys, self.shape, self.strides, strict=False):
            chosen = range(length)[each]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            start += stride * (chosen.start if isinstance(chosen, range) else chosen)
        view = self.view._replace(
            shape=(*shape, *self.shape[len(keys) :]),
            strides=(*strides, *self.strides[len(keys) :]),
            offset=self.view.offset + start,
            misalignment=(self.view.misalignment + start) % VECTOR_BYTES,
        )
        return TracedArray(view)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_ONLY_FOR_KERNELS.format("an array"))

    __setitem__ = __array__ = __dlpack__ = __dlpack_device__ = _refuse
    __cuda_array_interface__ = property(_refuse)


class TracedNumber:
    """A number that changes from call to call with no new plan, and so cannot be looked at."""

    def __init__(self, scalar: Scalar) -> None:
        self.scalar = scalar

    def _refuse(self, *args: Any) -> NoReturn:
        refusal = _ONLY_FOR_KERNELS.format(f"an argument of type {self.scalar.kind}")
        raise TypeError(f"{refusal} Compute with it there or before the call, or pass a Python int or bool.")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __pow__ = __neg__ = __bool__ = __float__ = __index__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
