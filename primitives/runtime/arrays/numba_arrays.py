"""Numba's device arrays, each of which has a stream of its own."""

import functools
from collections.abc import Callable
from typing import Any

from coopbench.primitives import frontends
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.device import Device
from coopbench.primitives.runtime.driver import Driver
from coopbench.primitives.runtime.streams import Stream, stream_handle
from coopbench.primitives.runtime.views import VECTOR_BYTES

from .library import NEEDS_LOAN, Allocator, Layout, Library, Loan, Reading


class NumbaArrays(Library):
    is_like_numpy = True

    def __init__(self, driver: Driver, find_device: Callable[[int], Device]) -> None:
        self._driver = driver
        self._find_device = find_device

    @functools.cached_property
    def _has_one_gpu(self) -> bool:
        return self._driver.device_count() == 1

    def read(self, array: Any) -> Reading:
        address = array.device_ctypes_pointer.value or 0
        device = 0 if self._has_one_gpu else self._driver.device_of(address) if address else None
        layout: Layout = self, array.dtype, device, True, array.shape, array.strides, address % VECTOR_BYTES
        if device is None:
            return address, layout, NEEDS_LOAN
        stream = array.stream
        return address, layout, stream if type(stream) is int else stream_handle(stream)

    def lend(self, array: Any) -> Loan:
        address, layout, _ = self.read(array)
        return _NumbaLoan(array, address, layout, stream_handle(array.stream))

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        def allocate(like: Any, stream: Stream | None) -> tuple[Any, int]:
            cuda = frontends.cuda_of(like)
            # Numba allocates in whichever context is current.
            with self._find_device(device).current() as context:
                own_stream = like.stream if stream is None else _as_numbas(stream, cuda)
                new_array = functools.partial(cuda.device_array, shape, item.numpy, stream=own_stream)
                # Numba's error for a shortage has no class of its own.
                array = context.workspaces.with_room(new_array, Exception)
            return array, array.device_ctypes_pointer.value or 0

        return allocate


class NumbaHostArrays(Library):
    """Numba's mapped and managed arrays. A slice or a copy of one has its class, but is only a NumPy array."""

    def __init__(self, on_gpu: NumbaArrays, on_host: Library) -> None:
        self._on_gpu = on_gpu
        self._on_host = on_host

    def read(self, array: Any) -> Reading:
        return self._library_of(array).read(array)

    def lend(self, array: Any) -> Loan:
        return self._library_of(array).lend(array)

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        return self._on_host.allocator(item, shape, device)

    def _library_of(self, array: Any) -> Library:
        return self._on_gpu if hasattr(array, "gpu_data") else self._on_host


class _NumbaLoan(Loan):
    def offered_stream(self) -> Stream | None:
        return Stream(self.own_stream, self.value.stream) if self.own_stream else None


def _as_numbas(stream: Stream, cuda: Any) -> Any:
    """A Numba stream that keeps the real one alive, for as long as an array refers to it."""
    if not stream.handle:
        return 0
    if type(stream.owner).__module__.startswith("numba") and frontends.cuda_of(stream.owner) is cuda:
        return stream.owner
    external = cuda.external_stream(stream.handle)
    external.owner = stream.owner
    return external
