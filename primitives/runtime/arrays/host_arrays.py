"""NumPy's arrays, which a call copies to the GPU and back, and the simulator's, which stay where they are."""

from typing import Any

import numpy as np

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.runtime.streams import Stream, StreamScope
from coopbench.primitives.runtime.views import VECTOR_BYTES, dense_strides

from .library import Allocator, Layout, Library, Loan


class NumpyArrays(Library):
    is_on_host = True
    is_copied = True

    def lend(self, array: Any) -> Loan:
        is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        strides = array.strides if is_fortran else dense_strides(array.shape, array.itemsize)
        layout: Layout = self, array.dtype, None, array.flags.writeable, array.shape, strides, 0
        return _CopiedArray(array, layout, is_fortran=is_fortran)

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            return np.empty(shape, item.numpy), 0

        return allocate


class Upload(np.ndarray[Any, Any]):
    """A NumPy array that may go with arrays on a GPU, such as the offsets of their segments."""


class Uploads(NumpyArrays):
    is_on_host = False


class _CopiedArray(Loan):
    """Its word is its address on the host, until it has one on the GPU."""

    def __init__(self, array: Any, layout: Layout, *, is_fortran: bool) -> None:
        super().__init__(array, array.ctypes.data, layout, None)
        self._array = np.asarray(array).T if is_fortran else np.asarray(array)
        self._is_allocated = False

    def before_launch(self, scope: StreamScope, *, is_read: bool) -> None:
        if scope.is_capturing:
            raise ValueError("a call on NumPy arrays waits for its copies, so it cannot be captured. Pass GPU arrays.")
        assert scope.context
        self.word = scope.context.allocate(max(self._array.nbytes, 1), scope.stream.handle)
        self._is_allocated = True
        if is_read:
            dense = np.ascontiguousarray(self._array)
            self._copy(scope, self.word, dense.ctypes.data)

    def after_launch(self, scope: StreamScope, *, may_be_written: bool) -> None:
        if not (may_be_written and self._array.flags.writeable):
            return
        if self._array.flags.c_contiguous:
            self._copy(scope, self._array.ctypes.data, self.word)
        else:
            dense = np.empty(self._array.shape, self._array.dtype)
            self._copy(scope, dense.ctypes.data, self.word)
            self._array[...] = dense

    def close(self, scope: StreamScope) -> None:
        if self._is_allocated and scope.context:
            scope.context.free(self.word, scope.stream.handle)

    def _copy(self, scope: StreamScope, target: int, source: int) -> None:
        if self._array.size and scope.context:
            scope.context.driver.copy(target, source, self._array.nbytes, scope.stream.handle)
            scope.context.driver.synchronize(scope.stream.handle)


class SimulatedArrays(Library):
    """NumPy's arrays and the simulator's own, under the simulator."""

    is_on_host = True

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
