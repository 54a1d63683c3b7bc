"""One workload's data on the GPU, and the checks and timings that use it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import LEGACY_DEFAULT_STREAM, Device, LaunchConfig, ObjectCode, launch
from numpy.typing import NDArray

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.frontend.kernels import allow_dynamic_shared
from coopbench.primitives.frontend.offline import array_arguments
from coopbench.primitives.targets import checked

from .builders import Binary
from .timing import Action, Timing, sample_interleaved, time_interleaved
from .workload import Workload

#: Several times any L2 cache, at four bytes an item.
ITEMS = 1 << 26
_CHECKED_ITEMS = 1 << 19
_GUARD_ITEMS = 1 << 18
_POISON = 0xA5
_FIRST_ROUNDS, _MORE_ROUNDS, _FINAL_ROUNDS = 3, 8, 41


class Bench:
    def __init__(self, workload: Workload, dtype: ItemType, ordinal: int = 0) -> None:
        Device(ordinal).set_current()
        self._workload, self._dtype, self._ordinal = workload, dtype, ordinal
        free, _ = checked(driver.cuMemGetInfo())
        # Narrow items get more of them, so that the input still dwarfs the cache.
        self.items = min(ITEMS * max(4 // dtype.size, 1), 1 << (free // 3 // dtype.size).bit_length() - 1)
        self._data = workload.make_input(dtype, self.items, np.random.default_rng(0))
        self.src = int(checked(driver.cuMemAlloc(self._data.nbytes)))
        self.dst = int(checked(driver.cuMemAlloc(self._data.nbytes + _GUARD_ITEMS * dtype.size)))
        checked(driver.cuMemcpyHtoD(self.src, self._data.ctypes.data, self._data.nbytes))

    def close(self) -> None:
        checked(driver.cuMemFree(self.src))
        checked(driver.cuMemFree(self.dst))

    def memcpy(self) -> None:
        checked(driver.cuMemcpyDtoDAsync(self.dst, self.src, self._data.nbytes, 0))

    def launcher(self, binary: Binary, count: int | None = None) -> Action:
        """Launches a candidate on the first `count` items, by default all."""
        return self._launcher(self._load(binary), binary, count or self.items)

    def check(self, run: Action, tile: int, count: int | None = None) -> str | None:
        """What is wrong with the output of `run` on the first `count` items, or None."""
        expected = self._workload.reference(self._data[:count], tile)
        found: NDArray[Any] = np.empty(expected.size + min(tile, _GUARD_ITEMS), expected.dtype)
        checked(driver.cuMemsetD8(self.dst, _POISON, found.nbytes))
        run()
        checked(driver.cuMemcpyDtoH(found.ctypes.data, self.dst, found.nbytes))
        if (found[expected.size :].view(np.uint8) != _POISON).any():
            return "it wrote past the end of its output"
        if (wrong := np.flatnonzero(found[: expected.size] != expected)).size:
            at = wrong[0]
            return f"{wrong.size:,} of {expected.size:,} items are wrong; item {at} is {found[at]}, not {expected[at]}"
        return None

    def measure(self, binary: Binary, cutoff_ms: float) -> Timing | str:
        """Check a candidate on an input that ends in a partial tile, then time it, briefly if it is a clear loser."""
        kernel = self._load(binary)
        count = min((_CHECKED_ITEMS // binary.tile + 1) * binary.tile + binary.tile // 3, self.items)
        if fault := self.check(self._launcher(kernel, binary, count), binary.tile, count):
            return fault
        run = self._launcher(kernel, binary, self.items)
        (samples,) = sample_interleaved([run], _FIRST_ROUNDS)
        if min(samples) < cutoff_ms:
            samples += sample_interleaved([run], _MORE_ROUNDS)[0]
        return Timing.of(samples)

    def race(self, binaries: Sequence[Binary]) -> tuple[list[Timing], Timing]:
        """The candidates' timings side by side, and memcpy's."""
        *timings, memcpy = time_interleaved([*map(self.launcher, binaries), self.memcpy], _FINAL_ROUNDS)
        return timings, memcpy

    def check_whole(self, binary: Binary) -> str | None:
        return self.check(self.launcher(binary), binary.tile)

    def count(self) -> int:
        return self.items

    def _load(self, binary: Binary) -> Any:
        kernel = ObjectCode.from_cubin(binary.cubin).get_kernel(binary.name)
        if binary.dynamic_shared_bytes:
            allow_dynamic_shared(kernel.handle, binary.dynamic_shared_bytes, self._ordinal)
        return kernel

    def _launcher(self, kernel: Any, binary: Binary, count: int) -> Action:
        config = LaunchConfig(
            grid=-(-count // binary.tile), block=binary.threads, shmem_size=binary.dynamic_shared_bytes
        )
        src = array_arguments(self.src, count, self._dtype.size)
        dst = array_arguments(self.dst, self._workload.output_count(count, binary.tile), self._dtype.size)
        return functools.partial(launch, LEGACY_DEFAULT_STREAM, config, kernel, *src, *dst)


_open: dict[tuple[str, ItemType, int], Bench] = {}


def on_bench(workload: Workload, dtype: ItemType, ordinal: int, method: str, *args: Any) -> Any:
    """Call a `Bench` method in a worker, which keeps the latest bench between calls."""
    key = workload.name, dtype, ordinal
    if key not in _open:
        while _open:
            _open.popitem()[1].close()
        _open[key] = Bench(workload, dtype, ordinal)
    return getattr(_open[key], method)(*args)
