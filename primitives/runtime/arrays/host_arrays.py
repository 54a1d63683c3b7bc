"""NumPy's arrays, which a call copies to the GPU and back, and the simulator's, which stay where they are."""

from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.streams import Stream
from coopbench.primitives.runtime.views import VECTOR_BYTES

from .host_copies import CopiedArray
from .library import Allocator, Layout, Library, Loan


class NumpyArrays(Library):
    """With `keeps_sharing`, arrays that share memory have copies that do, as a kernel's arguments need.

    An operation reads its inputs as they were before the call, and so is as well off with a copy of each.
    """

    is_on_host = True
    is_like_numpy = True
    is_copied = True

    def __init__(self, *, keeps_sharing: bool = False) -> None:
        self._keeps_sharing = keeps_sharing

    def lend(self, array: Any) -> Loan:
        return CopiedArray(self, array, keeps_sharing=self._keeps_sharing)

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            return np.empty(shape, item.numpy), 0

        return allocate


class Upload(np.ndarray[Any, Any]):
    """A NumPy array that may go with arrays on a GPU, such as the offsets of their segments."""


class Uploads(NumpyArrays):
    is_on_host = False


class SimulatedArrays(Library):
    """NumPy's arrays and the simulator's own, under the simulator."""

    is_on_host = True
    is_like_numpy = True

    def lend(self, array: Any) -> Loan:
        host = np.asarray(getattr(array, "_ary", array))
        address = host.ctypes.data
        layout: Layout = self, host.dtype, 0, host.flags.writeable, host.shape, host.strides, address % VECTOR_BYTES
        return Loan(array, address, layout, None)

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            array = np.empty(shape, item.numpy)
            return array if isinstance(like, np.ndarray) else type(like)(array), array.ctypes.data

        return allocate
