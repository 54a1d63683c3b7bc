"""The kernels and memory with which the tuner checks and times, all on the default stream."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver
from numpy.typing import NDArray

from coopbench.primitives.build.cache import cached
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.items.dtypes import UINT64
from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.device import DEFAULT_STREAM, Device
from coopbench.primitives.runtime.driver import Driver
from coopbench.primitives.runtime.plan import Launch, Plan, Scalar
from coopbench.primitives.runtime.program import Program
from coopbench.primitives.runtime.scalars import words_of

#: Queues some work on the GPU.
Action = Callable[[], object]

_THREADS = 256
_BLOCKS_PER_MULTIPROCESSOR = 8


class Instruments:
    """The kernels of instruments.cu. Making this makes the GPU's context current in this thread."""

    def __init__(self, ordinal: int) -> None:
        gpu = core.Device(ordinal)
        gpu.set_current()
        self.device = Device(Driver(), ordinal)
        self.cache_bytes: int = gpu.properties.l2_cache_size
        self.clock_ghz: float = gpu.properties.clock_rate / 1e6
        self._blocks: int = _BLOCKS_PER_MULTIPROCESSOR * gpu.properties.multiprocessor_count
        self._cubin = Cubin(_compile(f"sm_{gpu.arch}"))
        self._program = functools.cache(self._load)

    def spread(self, name: str, *arguments: int | np.float64) -> Action:
        """A launch across the whole GPU."""
        return self._action(name, self._blocks, _THREADS, arguments)

    def single(self, name: str, *arguments: int | np.float64) -> Action:
        """A launch of one thread."""
        return self._action(name, 1, 1, arguments)

    def _action(self, name: str, blocks: int, threads: int, arguments: tuple[int | np.float64, ...]) -> Action:
        words = [words_of(value)[0] if isinstance(value, np.generic) else value for value in arguments]
        program = self._program(name, blocks, threads, len(words))
        return functools.partial(program.run, words, program.compute_sizes(()), DEFAULT_STREAM)

    def _load(self, name: str, blocks: int, threads: int, parameter_count: int) -> Program:
        plan = Plan(self.device.target, parameter_count)
        # Each of these kernels' parameters is one word.
        arguments = tuple(Scalar(ScalarType(UINT64), slot) for slot in range(parameter_count))
        plan.launches.append(Launch(BuiltKernel(name, self._cubin), (blocks, 1, 1), (threads, 1, 1), arguments))
        return Program(plan, self.device)


@functools.cache
def instruments(ordinal: int) -> Instruments:
    return Instruments(ordinal)


def _compile(arch: str) -> bytes:
    source = Path(__file__).with_name("instruments.cu").read_text()

    def build() -> bytes:
        return bytes(core.Program(source, "c++", core.ProgramOptions(arch=arch, std="c++17")).compile("cubin").code)

    return cached(("instruments", source, arch), build)


def allocate(size: int, fill: int) -> int:
    address = int(checked(driver.cuMemAlloc(max(size, 1))))
    checked(driver.cuMemsetD8(address, fill, size))
    return address


def free(address: int) -> None:
    """After a fault this fails like every call, and its error would hide the fault's own."""
    driver.cuMemFree(address)


def upload(address: int, data: NDArray[Any]) -> None:
    if data.size:
        checked(driver.cuMemcpyHtoD(address, data.ctypes.data, data.nbytes))


def download(address: int, count: int, dtype: Any) -> NDArray[Any]:
    data = np.empty(count, dtype)
    checked(driver.cuMemcpyDtoH(data.ctypes.data, address, data.nbytes))
    return data


def mapped_words(count: int) -> tuple[NDArray[np.uint64], int]:
    """Zeroed words that the host and kernels both see, and their address on the GPU."""
    host = int(checked(driver.cuMemHostAlloc(8 * count, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
    words = np.ctypeslib.as_array((ctypes.c_uint64 * count).from_address(host))
    words[:] = 0
    return words, int(checked(driver.cuMemHostGetDevicePointer(host, 0)))


def synchronize() -> None:
    checked(driver.cuStreamSynchronize(DEFAULT_STREAM))


def synchronize_all() -> None:
    """Wait for every stream."""
    checked(driver.cuCtxSynchronize())
