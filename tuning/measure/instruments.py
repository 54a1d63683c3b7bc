"""Launches built kernels through the driver, on the default stream."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Device, Program, ProgramOptions
from numpy.typing import NDArray

from coopbench.primitives.build.cache import cached
from coopbench.primitives.targets import checked

Action = Callable[[], object]
Dim = tuple[int, int, int]

_THREADS = 256


@dataclass(frozen=True)
class Binary:
    """What it takes to launch a candidate. `parameters` are its kernel's, by name."""

    cubin: bytes = field(repr=False)
    name: str
    parameters: tuple[str, ...]
    block: Dim
    dynamic_shared_bytes: int = 0


class Module:
    def __init__(self, cubin: bytes) -> None:
        self._handle = checked(driver.cuModuleLoadData(cubin))

    def function(self, name: str, shared_bytes: int) -> Any:
        function = checked(driver.cuModuleGetFunction(self._handle, name.encode()))
        if shared_bytes:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, shared_bytes))
        return function

    def launcher(self, name: str, grid: Dim, block: Dim, arguments: Sequence[Any], shared_bytes: int = 0) -> Action:
        """Arguments are NumPy scalars of the parameters' types, or ints for those of 64 bits."""
        function = self.function(name, shared_bytes)
        cells = [np.array(value, np.int64 if type(value) is int else None) for value in arguments]
        table = np.array([cell.ctypes.data for cell in cells] or [0], np.uint64)
        address = table.ctypes.data

        def launch(kept_alive: object = (cells, table)) -> None:
            checked(driver.cuLaunchKernel(function, *grid, *block, shared_bytes, 0, address, 0))

        return launch

    def close(self) -> None:
        checked(driver.cuModuleUnload(self._handle))


class Instruments:
    """The kernels of instruments.cu, in this thread's context."""

    def __init__(self, ordinal: int) -> None:
        device = Device(ordinal)
        device.set_current()
        properties = device.properties
        self.cache_bytes: int = properties.l2_cache_size
        self.clock_ghz: float = properties.clock_rate / 1e6
        self._blocks: int = 8 * properties.multiprocessor_count
        self._module = Module(build_instruments(f"sm_{device.arch}"))

    def spread(self, name: str, *arguments: Any) -> Action:
        """A launch across the whole GPU."""
        return self._module.launcher(name, (self._blocks, 1, 1), (_THREADS, 1, 1), arguments)

    def single(self, name: str, *arguments: Any) -> Action:
        """A launch of one thread."""
        return self._module.launcher(name, (1, 1, 1), (1, 1, 1), arguments)


@functools.cache
def instruments(ordinal: int) -> Instruments:
    return Instruments(ordinal)


def build_instruments(arch: str) -> bytes:
    source = Path(__file__).with_name("instruments.cu").read_text()
    options = ProgramOptions(arch=arch, std="c++17")
    return cached(("instruments", source, arch), lambda: bytes(Program(source, "c++", options).compile("cubin").code))


def allocate(size: int, fill: int) -> int:
    address = int(checked(driver.cuMemAlloc(max(size, 1))))
    checked(driver.cuMemsetD8(address, fill, size))
    return address


def upload(address: int, data: NDArray[Any]) -> None:
    if data.size:
        checked(driver.cuMemcpyHtoD(address, data.ctypes.data, data.nbytes))


def download(address: int, count: int, dtype: Any) -> NDArray[Any]:
    data = np.empty(count, dtype)
    checked(driver.cuMemcpyDtoH(data.ctypes.data, address, data.nbytes))
    return data


def shared_words(count: int) -> tuple[NDArray[np.uint64], int]:
    """Zeroed words that the host and kernels both see, and their address on the GPU."""
    host = int(checked(driver.cuMemHostAlloc(8 * count, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
    words = np.ctypeslib.as_array((ctypes.c_uint64 * count).from_address(host))
    words[:] = 0
    return words, int(checked(driver.cuMemHostGetDevicePointer(host, 0)))


def synchronize() -> None:
    checked(driver.cuStreamSynchronize(0))
