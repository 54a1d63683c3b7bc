"""What each array library's arrays look like, and how to make one."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Final

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.targets import current_gpu

from .launching import context_getter
from .plans import VECTOR_BYTES
from .views import Shape, View, dense_strides

#: The library, its own shape, strides and dtype, the device's ordinal, and the address's low bits. It hashes quickly.
Layout = tuple["Library", Any, Any, Any, int, int]
DEVICE: Final = 4
LOW_BITS: Final = 5
#: An array's address and layout, and the stream that it may still be in the making on.
Found = tuple[int, Layout, int | None]
#: Takes the first input and the stream, and gives a new array and its address.
Allocator = Callable[[Any, int], tuple[Any, int]]


class Library:
    """Any array with DLPack or the CUDA array interface. Results are Numba's arrays."""

    def describe(self, array: Any, stream: int | None) -> Found:
        """The producer is asked to order `stream` after its own work, so there is no other to wait for."""
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_any_interface(array, stream or 1)
        if not view.is_device_accessible:
            raise TypeError(f"this {type(array).__name__} is not on a GPU. Move it there, or pass a NumPy array.")
        strides = view.strides and tuple(stride * view.dtype.itemsize for stride in view.strides)
        return view.ptr, (self, view.shape, strides, view.dtype, view.device_id, view.ptr % VECTOR_BYTES), None

    def plain(self, layout: Layout) -> tuple[ItemType, Shape, Shape]:
        """The item type, the shape, and the strides in bytes."""
        _, shape, strides, dtype, _, _ = layout
        item = parse_dtype(dtype)
        return item, tuple(shape), tuple(strides) if strides else dense_strides(shape, item.size)

    def allocator(self, view: View, device: int) -> Allocator:
        def allocate(like: Any, stream: int) -> tuple[Any, int]:
            array = cuda.device_array(view.shape, view.item.numpy, stream=cuda.external_stream(stream) if stream else 0)
            return array, array.device_ctypes_pointer.value or 0

        return allocate


class _Numba(Library):
    def describe(self, array: Any, stream: int | None) -> Found:
        address, own, device = array.device_ctypes_pointer.value or 0, array.stream, _ordinal_of(context_getter()())
        layout = self, array.shape, array.strides, array.dtype, device, address % VECTOR_BYTES
        return address, layout, own if type(own) is int else stream_handle(own)


@functools.cache
def _ordinal_of(context: int) -> int:
    return current_gpu().ordinal


class _CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self._current_stream = self._cupy.cuda.get_current_stream

    def describe(self, array: Any, stream: int | None) -> Found:
        data = array.data
        address, device = data.ptr, data.device_id
        layout = self, array.shape, array.strides, array.dtype, device, address % VECTOR_BYTES
        return address, layout, self._current_stream(device).ptr

    def allocator(self, view: View, device: int) -> Allocator:
        kind, runtime, shape, dtype = self._cupy.ndarray, self._cupy.cuda.runtime, view.shape, view.item.numpy
        is_alone, blank, fill_in = runtime.getDeviceCount() == 1, kind.__base__.__new__, getattr(kind, "_init", None)

        def allocate(like: Any, stream: int) -> tuple[Any, int]:
            if fill_in and (is_alone or runtime.getDevice() == device):
                # The constructor's own two steps, without its microsecond of passing arguments on.
                fill_in(array := blank(kind), shape, dtype)
                return array, array.data.ptr
            with like.device:
                return (array := kind(shape, dtype)), array.data.ptr

        return allocate


class _Torch(Library):
    """The private calls are those of torch.compile's own launches. The public ones take as long as a launch."""

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._current_stream = self._torch._C._cuda_getCurrentRawStream
        self._is_alone = self._torch.cuda.device_count() == 1

    def describe(self, array: Any, stream: int | None) -> Found:
        if not array.is_cuda:
            raise TypeError("the tensor is not on a GPU. Move it there with .cuda(), or pass .numpy().")
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ValueError("the tensor requires a gradient, and these operations have none. Pass .detach().")
        if array.is_conj() or array.is_neg():
            raise ValueError("the tensor is a lazy conjugate or negation. Pass .resolve_conj().resolve_neg().")
        address, device = array.data_ptr(), 0 if self._is_alone else array.get_device()
        layout = self, array.shape, array.stride(), array.dtype, device, address % VECTOR_BYTES
        return address, layout, self._current_stream(device)

    def plain(self, layout: Layout) -> tuple[ItemType, Shape, Shape]:
        _, shape, strides, dtype, _, _ = layout
        item = parse_dtype(str(dtype).removeprefix("torch."))
        return item, tuple(shape), tuple(stride * item.size for stride in strides)

    def allocator(self, view: View, device: int) -> Allocator:
        torch, shape, strides = self._torch, view.shape, dense_strides(view.shape, 1)
        dtype, plain, current_device = getattr(torch, view.item.name), torch.Tensor, torch._C._cuda_getDevice
        quickly, is_alone = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None), self._is_alone

        def allocate(like: Any, stream: int) -> tuple[Any, int]:
            if quickly and type(like) is plain and (is_alone or current_device() == device):
                return (array := quickly(shape, strides, dtype)), array.data_ptr()
            return (array := like.new_empty(shape, dtype=dtype)), array.data_ptr()

        return allocate


class Host(Library):
    """NumPy's arrays, and the simulator's."""

    def describe(self, array: Any, stream: int | None) -> Found:
        array = np.asarray(getattr(array, "_ary", array))
        address = array.ctypes.data
        return address, (self, array.shape, array.strides, array.dtype, 0, address % VECTOR_BYTES), None

    def allocator(self, view: View, device: int) -> Allocator:
        def allocate(like: Any, stream: int) -> tuple[Any, int]:
            array = np.empty(view.shape, view.item.numpy)
            return array if isinstance(like, np.ndarray) else type(like)(array), array.ctypes.data

        return allocate


HOST = Host()


def _find_library(kind: type) -> Library:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if issubclass(kind, np.ma.MaskedArray):
        raise TypeError("a masked array's mask would be ignored. Pass .filled(value).")
    if issubclass(kind, np.ndarray) or kind.__name__ == "FakeCUDAArray":
        return HOST
    for package, library in (("torch", _Torch), ("cupy", _CuPy), ("numba", _Numba)):
        if package in packages:
            return library()
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
        return Library()
    raise TypeError(f"a {kind.__name__} is not an array. Pass one from Numba, CuPy, PyTorch or NumPy.")


library_of: Callable[[type], Library] = functools.lru_cache(256)(_find_library)


def stream_handle(stream: Any) -> int:
    if type(stream) is int and 0 <= stream < 2**64:
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(
        f"stream={stream!r} is not a stream. Pass one from Numba, CuPy, PyTorch or cuda.core, or its handle."
    )
