"""Any other library's arrays, through DLPack or the CUDA array interface. A call's results for them are Numba's."""

import ctypes
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.driver import DEFAULT_STREAM, LEGACY_STREAM, Driver
from coopbench.primitives.runtime.streams import Stream, StreamScope
from coopbench.primitives.runtime.views import VECTOR_BYTES, dense_strides

from .library import Allocator, Layout, Library, Loan

# DLPack's device types: a GPU's own memory, and pinned and managed memory, which any GPU can use.
_CUDA, _CUDA_HOST, _CUDA_MANAGED = 2, 3, 13
_NO_ORDERING = -1
_FP8_BY_DLPACK_CODE = {10: np.dtype("float8_e4m3fn"), 12: np.dtype("float8_e5m2")}
# Where the code of the dtype lies in a DLManagedTensor and in a DLManagedTensorVersioned, by their capsules' names.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ProtocolArrays(Library):
    """Nothing tells such a library of our stream, so its memory is held until the work is done."""

    def __init__(self, driver: Driver, results: Library, refusal: str) -> None:
        self._driver = driver
        self._results = results
        self._refusal = refusal

    def lend(self, array: Any) -> Loan:
        # An instance may have a protocol that its class does not.
        if hasattr(array, "__dlpack__"):
            return _DlpackLoan(self, array)
        if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
            return self._lend_interface(array, interface)
        raise TypeError(f"a {type(array).__name__} {self._refusal}")

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        return self._results.allocator(item, shape, device)

    def exporter(self, array: Any) -> Any:
        return array

    def _lend_interface(self, array: Any, interface: dict[str, Any]) -> Loan:
        if interface.get("mask") is not None:
            raise TypeError(f"the mask of this {type(array).__name__} would be ignored. Fill its masked items first.")
        # ml_dtypes gives float8_e5m2 the code "<f1", which NumPy cannot read.
        coded = np.dtype("V1" if interface["typestr"][1:] == "f1" else interface["typestr"])
        dtype = coded
        if dtype.kind == "V":
            fields = [tuple(field) for field in interface.get("descr") or ()]
            is_struct = any(name for name, *_ in fields)
            # The interface has no code for bfloat16 or FP8, so producers give them as plain bytes.
            dtype = np.lib.format.descr_to_dtype(fields) if is_struct else getattr(array, "dtype", dtype)
        shape = tuple(interface["shape"])
        strides = tuple(interface.get("strides") or dense_strides(shape, coded.itemsize))
        address, is_read_only = interface["data"]
        address = int(address or 0)
        self._driver.start()
        device = None if 0 in shape else self._driver.device_of(address)
        layout: Layout = self, dtype, device, not is_read_only, shape, strides, address % VECTOR_BYTES
        # Version 2 has no stream, and its producers work on the default one. In version 3, None means no pending work.
        stream = interface.get("stream", DEFAULT_STREAM)
        return _InterfaceLoan(array, address, layout, DEFAULT_STREAM if stream == LEGACY_STREAM else stream)


class JaxArrays(ProtocolArrays):
    is_immutable = True

    def exporter(self, array: Any) -> Any:
        return _JaxExporter(array)


class _JaxExporter:
    """JAX would take DLPack's -1 for a stream's handle. With no stream, it waits on the host for the array."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return self._array.__dlpack__(stream=None if stream == _NO_ORDERING else stream, **options)


class _Fp8Spotter:
    """Passes an export on, and notes its dtype if that is FP8, for which cuda.core has none."""

    dtype: DType | None = None

    def __init__(self, exporter: Any) -> None:
        self._exporter = exporter
        self.__dlpack_device__ = exporter.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._exporter.__dlpack__(**options)
        if (name := _capsule_name(capsule)) in _CODE_OFFSETS:
            code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])
            self.dtype = _FP8_BY_DLPACK_CODE.get(code.value)
        return capsule


class _InterfaceLoan(Loan):
    def offered_stream(self) -> Stream | None:
        """The stream may be gone before a result is, so the call waits for it and does not run on it."""
        return None

    def after_launch(self, scope: StreamScope, *, may_be_written: bool) -> None:
        scope.keep(self.value)
        if self.own_stream is not None and not scope.was_asked_for:
            scope.make_wait(self.own_stream)


class _DlpackLoan(Loan):
    def __init__(self, library: ProtocolArrays, array: Any) -> None:
        super().__init__(array, 0, None, None)
        device_type, device = array.__dlpack_device__()
        if device_type not in (_CUDA, _CUDA_HOST, _CUDA_MANAGED):
            raise TypeError(f"this {type(array).__name__} is not on a GPU. Move it there, or pass a NumPy array.")
        self.device = int(device) if device_type == _CUDA else None
        self._library = library

    def open(self, scope: StreamScope) -> None:
        """The producer makes the stream wait for its own work. The export owns the memory, even past a `delete()`."""
        from cuda.core.utils import StridedMemoryView

        stream = _NO_ORDERING if scope.is_capturing else scope.stream.handle or LEGACY_STREAM
        spotter = _Fp8Spotter(self._library.exporter(self.value))
        export = StridedMemoryView.from_dlpack(spotter, stream)
        scope.keep(export)
        dtype, shape = export.dtype if spotter.dtype is None else spotter.dtype, tuple(export.shape)
        strides = tuple(stride * dtype.itemsize for stride in export.strides or dense_strides(shape, 1))
        self.word = export.ptr
        is_writable = not (export.readonly or self._library.is_immutable or _says_read_only(self.value))
        self.layout = self._library, dtype, self.device, is_writable, shape, strides, self.word % VECTOR_BYTES


def _says_read_only(array: Any) -> bool:
    """Before version 1, DLPack has no such flag. An array that has the CUDA array interface too may say so there."""
    try:
        return bool(array.__cuda_array_interface__["data"][1])
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False  # It has no interface, or not for this dtype.
