"""One case's data on the GPU, and the checks and timings that use it."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.runtime.plan import Argument, Launch, Plan, Scalar
from coopbench.primitives.runtime.program import Program
from coopbench.primitives.runtime.scalars import words_of
from coopbench.primitives.targets import checked, round_up
from coopbench.tuning.candidate import CandidateLaunch

from .cases import Expected, HostArray
from .gpu_lock import turn
from .instruments import Action, allocate, as_action, download, instruments, synchronize, upload
from .stats import Timing
from .timing import STREAMING, StopRule, TimedWork, timer

_GUARD_BYTES = 1 << 20
_FILLER = 0xA5
# The members of instruments.cu's enum Kind. Any other dtype is compared exactly.
_KINDS = {"float16": 1, "bfloat16": 2, "float32": 3, "float64": 4}


class _Buffer:
    """An array between two guard zones, and a copy of all that as it was at first."""

    def __init__(self, array: HostArray) -> None:
        self.array = array
        self.is_blank = array.data is None
        self.size = round_up(array.span, 8) + 2 * _GUARD_BYTES
        self.live = allocate(self.size, _FILLER)
        self.original = allocate(self.size, _FILLER)
        self.address = self.live + _GUARD_BYTES + int(array.view.offset)
        if array.data is not None:
            upload(self.original + _GUARD_BYTES, array.data)


def _restore(buffers: Iterable[_Buffer]) -> None:
    for buffer in buffers:
        checked(driver.cuMemcpyDtoDAsync(buffer.live, buffer.original, buffer.size, 0))


class Bench:
    def __init__(self, arguments: Mapping[str, HostArray | np.generic], ordinal: int = 0) -> None:
        self.ordinal = ordinal
        self._tools = instruments(ordinal)
        self._timer = timer(ordinal)
        self.buffers = {name: _Buffer(value) for name, value in arguments.items() if isinstance(value, HostArray)}
        self._scalars = {name: value for name, value in arguments.items() if not isinstance(value, HostArray)}
        # For each output, its right values and their address on the GPU.
        self._expected: dict[str, tuple[Expected, int]] = {}
        # A comparison's count of differences, and the index of the first.
        self._report = allocate(16, 0)
        self._loaded: list[BuiltKernel] = []

    def close(self) -> None:
        self.expect({})
        self._unload()
        for address in (self._report, *(at for b in self.buffers.values() for at in (b.live, b.original))):
            checked(driver.cuMemFree(address))

    def expect(self, outputs: Mapping[str, Expected]) -> None:
        for name, (output, _) in list(self._expected.items()):
            if outputs.get(name) is not output:
                checked(driver.cuMemFree(self._expected.pop(name)[1]))
        for name, output in outputs.items():
            if name not in self._expected:
                self._expected[name] = output, allocate(output.values.nbytes, 0)
                upload(self._expected[name][1], output.values)

    def launcher(self, launch: CandidateLaunch) -> Action:
        """The candidate on this case's data, as a program of the runtime that will launch it for the user."""
        candidate, grid = launch
        kernel = candidate.kernel
        words: list[int] = []
        arguments: list[Argument] = []
        for name in candidate.parameters:
            if buffer := self.buffers.get(name):
                arguments.append(buffer.array.view._replace(slot=len(words), offset=0))
                words.append(buffer.address)
            else:
                value = self._scalars[name]
                arguments.append(Scalar(ScalarType(parse_dtype(value.dtype)), len(words)))
                words += words_of(value)
        plan = Plan(self._tools.device.target, len(words))
        shared_bytes = kernel.scratch_bytes or candidate.shared_bytes
        plan.launches.append(Launch(kernel, grid, candidate.block, tuple(arguments), shared_bytes))
        self._loaded.append(kernel)
        return as_action(Program(plan, self._tools.device), words)

    def check(self, launch: CandidateLaunch) -> str | None:
        self._unload()
        return self.check_action(self.launcher(launch))

    def check_action(self, action: Action) -> str | None:
        """What is wrong with the outputs after `action`, or None."""
        _restore(self.buffers.values())
        for name, (output, expected) in self._expected.items():
            if self.buffers[name].is_blank:
                self._tools.spread("poison", self.buffers[name].address, expected, output.values.nbytes)()
        action()
        synchronize()
        for name, buffer in self.buffers.items():
            if name in self._expected and (fault := self._wrong_values(name)):
                return fault
            end = self._expected[name][0].values.nbytes if name in self._expected else buffer.array.span
            if self._changed(buffer, 0, _GUARD_BYTES) or self._changed(buffer, _GUARD_BYTES + end, buffer.size):
                return f"it wrote outside {name}"
        return None

    def time(
        self, launches: Sequence[CandidateLaunch], stop_rule: StopRule, cutoff_ms: float = math.inf
    ) -> list[Timing]:
        self._unload()
        return self.time_actions([self.launcher(launch) for launch in launches], stop_rule, cutoff_ms)

    def time_actions(self, actions: Sequence[Action], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Timing]:
        """Whatever the actions change of their input is put back before each run."""
        changed: set[_Buffer] = set()
        for action in actions:
            _restore(self.buffers.values())
            action()
            changed |= {b for b in self.buffers.values() if not b.is_blank and self._changed(b, 0, b.size)}
        restore = functools.partial(_restore, changed) if changed else None
        streams = max((b.array.span for b in self.buffers.values()), default=0) >= STREAMING * self._tools.cache_bytes
        return self._timer.time([TimedWork(action, restore, streams) for action in actions], stop_rule, cutoff_ms)

    def _unload(self) -> None:
        with self._tools.device.current() as context:
            while self._loaded:
                context.unload(self._loaded.pop())

    def _changed(self, buffer: _Buffer, begin: int, end: int) -> bool:
        return self._compare("compare_bytes", buffer.live, buffer.original, begin, end)[0] > 0

    def _wrong_values(self, name: str) -> str | None:
        output, expected = self._expected[name]
        found = self.buffers[name].address
        values = output.values
        for part in output.fields:
            layout = values.size, values.itemsize, part.dtype.itemsize, _KINDS.get(part.dtype.name, 0)
            tolerances = np.float64(part.rtol), np.float64(part.atol)
            count, at = self._compare(
                "compare_field", found + part.offset, expected + part.offset, *layout, *tolerances
            )
            if count:
                item = download(found + at * values.itemsize, 1, values.dtype)
                right = values.ravel()[at : at + 1]
                is_poison = np.array_equal(item.view(np.uint8), ~right.view(np.uint8))
                index = ", ".join(map(str, np.unravel_index(at, values.shape)))
                detail = "was not written" if is_poison else f"is {item[0]}, not {right[0]}"
                return f"{name} is wrong: {count:,} of {values.size:,} items differ, and {name}[{index}] {detail}"
        return None

    def _compare(self, kernel: str, *arguments: Any) -> tuple[int, int]:
        upload(self._report, np.array([0, -1], np.int64))
        self._tools.spread(kernel, *arguments, self._report)()
        count, first = download(self._report, 2, np.int64)
        return int(count), int(first)


@contextlib.contextmanager
def memcpy(size: int) -> Iterator[Action]:
    """A copy between two buffers of its own."""
    source, target = allocate(size, _FILLER), allocate(size, 0)
    try:
        yield lambda: checked(driver.cuMemcpyDtoDAsync(target, source, size, 0))
    finally:
        for address in (source, target):
            driver.cuMemFree(address)


@functools.cache
def memcpy_gb_per_s(ordinal: int) -> float:
    """Bytes read and written, by a copy that dwarfs the cache."""
    size = max(1 << 28, STREAMING * instruments(ordinal).cache_bytes)
    with turn(ordinal), memcpy(size) as copy:
        (timing,) = timer(ordinal).time([TimedWork(copy)], StopRule(15, 15, 0, 0))
    return round(2 * size / timing.time_ms / 1e6, 1)


_benches: dict[str, Bench] = {}


def set_up(cases: Mapping[str, Mapping[str, HostArray | np.generic]], ordinal: int) -> None:
    """Give this worker a bench for each case, in place of those that it has."""
    with turn(ordinal):
        while _benches:
            _benches.popitem()[1].close()
        _benches.update({name: Bench(arguments, ordinal) for name, arguments in cases.items()})
        synchronize()


def on_bench(case: str, method: str, *args: Any) -> Any:
    with turn(_benches[case].ordinal):
        return getattr(_benches[case], method)(*args)


def load() -> None:
    """The fork server's set-up. Importing this module is all of it, since a context cannot be forked."""
