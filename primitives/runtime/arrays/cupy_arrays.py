"""CuPy's arrays."""

from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.library_pools import CupyPool, empty_library_caches
from coopbench.primitives.runtime.streams import Stream
from coopbench.primitives.runtime.views import VECTOR_BYTES

from .library import Allocator, Library, Reading


class CupyArrays(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self.pool = CupyPool(cupy)
        self._current_stream = cupy.cuda.get_current_stream
        self._has_one_gpu = cupy.cuda.runtime.getDeviceCount() == 1

    def read(self, array: Any) -> Reading:
        data = array.data
        address = data.ptr
        device = data.device_id
        layout = self, array.dtype, device, True, array.shape, array.strides, address % VECTOR_BYTES
        return address, layout, self._current_stream(device).ptr

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        kind = self._cupy.ndarray
        dtype = item.numpy
        current_device = self._cupy.cuda.runtime.getDevice
        has_one_gpu = self._has_one_gpu
        shortage = self._cupy.cuda.memory.OutOfMemoryError
        # The constructor's own two steps, without its microsecond of passing arguments on.
        new_blank = kind.__base__.__new__
        initialize = getattr(kind, "_init", None)

        def construct(like: Any) -> Any:
            with like.device:
                return kind(shape, dtype)

        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            try:
                if initialize and (has_one_gpu or current_device() == device):
                    array = new_blank(kind)
                    initialize(array, shape, dtype)
                else:
                    array = construct(like)
            except shortage:
                empty_library_caches()
                array = construct(like)
            return array, array.data.ptr

        return allocate
