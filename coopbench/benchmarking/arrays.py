"""Arrays of any library as plain GPU memory, and plain GPU memory as an array of any library."""

import math
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from coopbench.primitives import frontends
from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.arguments import make_tuple, tuple_class
from coopbench.primitives.runtime.library_pools import empty_library_caches
from coopbench.primitives.runtime.views import dense_strides
from coopbench.tuning.measure.fields import Items
from coopbench.tuning.measure.instruments import allocate, download, upload

_SPARE_BYTES = 1 << 26
_MOST_FLOAT32 = float(np.finfo(np.float32).max)


class Bytes:
    """Some GPU memory, which other libraries can wrap. They then keep it, and so its `owner`, alive."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.address = address
        self.owner = owner
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}


class Allocation:
    """GPU memory that is freed with this object."""

    def __init__(self, size: int) -> None:
        make_room(size)
        self.address = allocate(size, 0)
        weakref.finalize(self, driver.cuMemFree, self.address).atexit = False


def make_room(size: int) -> None:
    """Have the libraries give their cached memory back, unless that many bytes are free."""
    if checked(driver.cuMemGetInfo())[0] < size + _SPARE_BYTES:
        empty_library_caches()


@dataclass(frozen=True)
class GpuArray:
    """The strides are in bytes. `owner` keeps the memory alive."""

    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    owner: object = None

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "GpuArray":
        memory = Allocation(math.prod(shape) * dtype.itemsize)
        return cls(memory.address, dtype, shape, dense_strides(shape, dtype.itemsize), memory)

    @classmethod
    def of_host(cls, values: NDArray[Any]) -> "GpuArray":
        array = cls.empty(values.shape, values.dtype)
        upload(array.address, np.ascontiguousarray(values))
        return array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """An item that a stride of 0 repeats counts once."""
        start, end = self.extent
        return min(self.size * self.dtype.itemsize, end - start)

    @property
    def items(self) -> Items:
        """For an array in C order."""
        return Items(self.address, self.size, self.dtype.itemsize)

    @property
    def extent(self) -> tuple[int, int]:
        """The address of its lowest byte, and the one after its highest."""
        if not self.size:
            return self.address, self.address
        reaches = [stride * (length - 1) for length, stride in zip(self.shape, self.strides, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize

    def to_host(self) -> NDArray[Any]:
        start, end = self.extent
        return np.ndarray(
            self.shape, self.dtype, download(start, end - start, np.uint8), self.address - start, self.strides
        )


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_cupys(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_jaxs(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def locate(value: Any) -> GpuArray | None:
    """None unless the value is an array on a GPU."""
    strides = None
    if is_tensor(value):
        if not value.is_cuda or value.layout != sys.modules["torch"].strided:
            return None
        address, dtype = value.data_ptr(), _dtype_of_tensor(value)
        strides = [stride * dtype.itemsize for stride in value.stride()]
    elif is_jaxs(value):
        if any(device.platform == "cpu" for device in value.devices()):
            return None
        address, dtype = value.block_until_ready().unsafe_buffer_pointer(), np.dtype(value.dtype)
    elif is_cupys(value):
        address, dtype, strides = value.data.ptr, value.dtype, value.strides
    elif interface := getattr(value, "__cuda_array_interface__", None):
        dtype = np.dtype(getattr(value, "dtype", interface["typestr"]))
        address, strides = interface["data"][0], interface.get("strides")
    else:
        return None
    shape = tuple(value.shape if hasattr(value, "shape") else value.__cuda_array_interface__["shape"])
    return GpuArray(int(address or 0), dtype, shape, tuple(strides or dense_strides(shape, dtype.itemsize)), value)


def as_gpu_array(value: Any) -> GpuArray | None:
    """A number or an array on the host is copied to the GPU. None for any other value."""
    if is_tensor(value):
        return locate(value.cuda().resolve_conj().resolve_neg())
    if found := locate(value):
        return found
    if type(value) is float and abs(value) < _MOST_FLOAT32 and float(np.float32(value)) == value:
        # It most likely was a float32 on the GPU, and so is no more exact than one.
        value = np.float32(value)
    if isinstance(value, np.ndarray | np.generic | int | float | complex) or is_jaxs(value):
        values = np.asarray(value)
        return None if values.dtype.kind in "OSUMm" else GpuArray.of_host(values)
    return None


def wrap(array: GpuArray, memory: Bytes, like: Any) -> Any:
    """The array, which lies in that memory, in the library of `like`. For an unknown library, it is Numba's."""
    offset = array.address - memory.address
    if is_tensor(like):
        storage = sys.modules["torch"].as_tensor(memory, device=like.device).untyped_storage()
        tensor = like.detach().new_empty(0).set_(storage, offset // array.dtype.itemsize, like.shape, like.stride())
        return tensor.requires_grad_(like.requires_grad)
    if is_cupys(like):
        cupy = sys.modules["cupy"]
        return cupy.ndarray(array.shape, array.dtype, cupy.asarray(memory).data + offset, array.strides)
    return as_numbas(array, memory, frontends.cuda_of(like) if hasattr(like, "gpu_data") else frontends.active().cuda)


def as_numbas(array: GpuArray, owner: object, cuda: Any) -> Any:
    data = cuda.as_cuda_array(Bytes(array.address, array.extent[1] - array.address, owner)).gpu_data
    return cuda.devicearray.DeviceNDArray(array.shape, array.strides, array.dtype, gpu_data=data)


def map_values(function: Callable[[Any], Any], tree: Any) -> Any:
    """The function's result for each value in tuples, lists and dicts, at any depth."""
    if isinstance(tree, tuple):
        return make_tuple(tuple_class(tree), [map_values(function, member) for member in tree])
    if isinstance(tree, list):
        return [map_values(function, member) for member in tree]
    if isinstance(tree, dict):
        return {key: map_values(function, member) for key, member in tree.items()}
    return function(tree)


def values_in(tree: Any) -> list[Any]:
    """Those of a dict come in the order of their keys."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=str)]
    return [value for member in tree for value in values_in(member)] if isinstance(tree, tuple | list) else [tree]


def _dtype_of_tensor(tensor: Any) -> np.dtype[Any]:
    """A type that NumPy lacks is taken as plain bits."""
    name = str(tensor.dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, None) or getattr(np, name, f"u{tensor.element_size()}"))
