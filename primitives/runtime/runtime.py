"""A process's GPUs and array libraries, over one driver."""

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.machine.targets import NoGpuError

from .arrays.cupy_arrays import CupyArrays
from .arrays.host_arrays import NumpyArrays, SimulatedArrays, Upload, Uploads
from .arrays.library import NEEDS_LOAN, Library, Loan, Reading
from .arrays.numba_arrays import NumbaArrays, NumbaHostArrays
from .arrays.protocols import JaxArrays, ProtocolArrays
from .arrays.torch_tensors import TorchTensors
from .device import Device
from .driver import Driver
from .library_pools import empty_library_caches
from .scalars import Untyped, scalar_reader
from .streams import stream_handle

T = TypeVar("T")

_MOST_CLASSES = 1024
_NOT_AN_ARRAY = "is not an array. Pass one from PyTorch, CuPy, Numba, JAX or NumPy, or any with DLPack."
_NOT_AN_ARGUMENT = "cannot be passed to a kernel. Pass an array, a number, a record, None, or a tuple of those."


class Runtime:
    """Making one does not start the driver.

    Attributes:
        arrays: Reads what an operation takes.
        arguments: Reads what a kernel takes: numbers too.
    """

    def __init__(self, driver: Driver, *, is_simulated: bool = False) -> None:
        self.driver = driver
        self.is_simulated = is_simulated
        self._devices: dict[int, Device] = {}
        self.arrays = Reader(self, takes_scalars=False)
        self.arguments = Reader(self, takes_scalars=True)

    def device(self, ordinal: int) -> Device:
        if ordinal not in self._devices:
            self._start()
            self._devices.setdefault(ordinal, Device(self.driver, ordinal))
        return self._devices[ordinal]

    def current_device(self) -> int:
        if self.is_simulated:
            return 0
        self._start()
        return self.driver.current_device()

    def release_cached_memory(self, ordinal: int) -> None:
        """Give the driver the memory that PyTorch, CuPy and we keep for later, so another process can have it."""
        if device := self._devices.get(ordinal):
            with device.current(is_tidying=True) as context:
                context.workspaces.release_cached()
        else:
            # We have nothing on that GPU, and making its context would itself take memory.
            empty_library_caches()

    def _start(self) -> None:
        try:
            self.driver.start()
        except NoGpuError as error:
            raise RuntimeError(
                f"this call needs a GPU, but {error}. NUMBA_ENABLE_CUDASIM=1 runs it on the CPU, slowly."
            ) from None


@functools.cache
def default_runtime() -> Runtime:
    return Runtime(Driver(), is_simulated=frontends.is_simulating())


class _ByClass(dict[type, T]):
    """A cache that costs one lookup."""

    def __init__(self, find: Callable[[type], T]) -> None:
        self._find = find

    def __missing__(self, kind: type) -> T:
        if len(self) >= _MOST_CLASSES:
            self.clear()
        self[kind] = found = self._find(kind)
        return found


class Reader:
    """Turns a call's values into words for the launch and layouts for the caches.

    Attributes:
        by_class: For a class, the function that reads its values.
    """

    def __init__(self, runtime: Runtime, *, takes_scalars: bool) -> None:
        self._takes_scalars = takes_scalars
        self._host: Library = SimulatedArrays() if runtime.is_simulated else NumpyArrays(keeps_sharing=takes_scalars)
        self._uploads = self._host if runtime.is_simulated else Uploads()
        self._numba = NumbaArrays(runtime.driver, runtime.device)
        refusal = _NOT_AN_ARGUMENT if takes_scalars else _NOT_AN_ARRAY
        self._jax = JaxArrays(runtime.driver, self._numba, refusal)
        self._others = ProtocolArrays(runtime.driver, self._numba, refusal)
        self.libraries = _ByClass(self._find_library)
        self.by_class: dict[type, Callable[[Any], Reading]] = _ByClass(self._find_reader)

    def read(self, values: Sequence[Any], stream: Any) -> tuple[list[int], list[Hashable], int] | None:
        """The words, the layouts and the stream. None unless all the arrays are simply on that one stream."""
        words = []
        layouts = []
        handle = None
        readers = self.by_class
        for value in values:
            word, layout, own_stream = readers[type(value)](value)
            if own_stream is not handle and own_stream is not None:
                if handle is not None and own_stream != handle:
                    return None
                handle = own_stream
            words.append(word)
            layouts.append(layout)
        if handle is None or handle == NEEDS_LOAN or (stream is not None and stream_handle(stream) != handle):
            return None
        return words, layouts, handle

    def lend(self, value: Any) -> Loan:
        library = self.libraries[type(value)]
        return library.lend(value) if library else Loan(value, *self.by_class[type(value)](value))

    def _find_reader(self, kind: type) -> Callable[[Any], Reading]:
        library = self.libraries[kind]
        reader = library.read if library else scalar_reader(kind)
        assert reader
        return reader

    def _find_library(self, kind: type) -> Library | None:
        """None for a scalar. A library that the user has not imported has no arrays."""
        if (self._takes_scalars or kind is Untyped) and scalar_reader(kind):
            return None
        if (masked := sys.modules.get("numpy.ma")) and issubclass(kind, masked.MaskedArray):
            raise TypeError("a masked array's mask would be ignored. Pass .filled(value).")
        if kind is Upload:
            return self._uploads
        is_numbas = hasattr(kind, "device_ctypes_pointer")
        if kind.__name__ == "FakeCUDAArray":
            return self._host
        if issubclass(kind, np.ndarray):
            # Numba's mapped and managed arrays are NumPy's too. An operation gives NumPy's results for them.
            return NumbaHostArrays(self._numba, self._host) if is_numbas and self._takes_scalars else self._host
        if is_numbas:
            return self._numba
        if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
            self._torch.check_class(kind)
            return self._torch
        if (cupy := sys.modules.get("cupy")) and issubclass(kind, cupy.ndarray):
            return self._cupy
        return self._jax if kind.__module__.startswith("jax") else self._others

    @functools.cached_property
    def _torch(self) -> TorchTensors:
        return TorchTensors(sys.modules["torch"])

    @functools.cached_property
    def _cupy(self) -> CupyArrays:
        return CupyArrays(sys.modules["cupy"])
