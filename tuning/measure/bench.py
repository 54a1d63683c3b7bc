"""One case's data on the GPU, and the checks and timings that use it."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.runtime.clearing import is_zeroing
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.program import Program
from coopbench.primitives.targets import checked
from coopbench.tuning.candidate import CandidateProgram

from .buffers import FILLER, Allocation, Buffer, restore, restore_data
from .expected import Expected, Tolerance
from .gpu_lock import turn
from .host_arrays import HostArray
from .instruments import Action, allocate, download, instruments, synchronize, upload
from .replays import StreamAction, time_replays
from .stats import Timing
from .timing import STREAMING, StopRule, TimedWork, timer
from .untuned_outputs import Outputs, learn_outputs

# The members of instruments.cu's enum Kind. Any other dtype is compared exactly.
_KINDS = {"float16": 1, "bfloat16": 2, "float32": 3, "float64": 4}
# A call is small if its arrays together are at most this many times the L2 cache.
_SMALL = 2


class Bench:
    def __init__(self, arrays: Mapping[str, HostArray], ordinal: int = 0) -> None:
        self.ordinal = ordinal
        self._tools = instruments(ordinal)
        self._timer = timer(ordinal)
        allocations = {memory: Allocation(memory) for memory in dict.fromkeys(each.memory for each in arrays.values())}
        self._allocations = list(allocations.values())
        self.buffers = {name: Buffer(array, allocations[array.memory]) for name, array in arrays.items()}
        # For each output, its right values and their address on the GPU.
        self._expected: dict[str, tuple[Expected, int]] = {}
        # A comparison's count of differences, and the index of the first.
        self._report = allocate(16, 0)
        self._loaded: list[BuiltKernel] = []

    def close(self) -> None:
        self.expect({})
        self._unload()
        checked(driver.cuMemFree(self._report))
        for allocation in self._allocations:
            allocation.free()

    def is_small(self) -> bool:
        """Whether calls on these arrays are timed for latency."""
        return sum(each.memory.size for each in self._allocations) <= _SMALL * self._tools.cache_bytes

    def expect(self, outputs: Mapping[str, Expected]) -> None:
        for name, (output, _) in list(self._expected.items()):
            if outputs.get(name) is not output:
                checked(driver.cuMemFree(self._expected.pop(name)[1]))
        for name, output in outputs.items():
            if name not in self._expected:
                self._expected[name] = output, allocate(output.values.nbytes, 0)
                upload(self._expected[name][1], output.values)

    def learn(self, untuned: CandidateProgram, tolerance: Tolerance, nudges: bool) -> Outputs:
        """Expect of every candidate what this one gives."""
        return learn_outputs(self, self.launcher(untuned), untuned.written, tolerance, nudges=nudges)

    def launcher(self, candidate: CandidateProgram) -> Action:
        """The candidate on this case's data, as a program of the runtime that will launch it for the user."""
        return functools.partial(self._load(candidate), DEFAULT_STREAM)

    def run_afresh(self, action: Action) -> None:
        restore(self._allocations)
        action()
        synchronize()

    def has_changed(self, name: str) -> bool:
        buffer = self.buffers[name]
        return self._differs(buffer.allocation, buffer.start, buffer.start + buffer.array.span)

    def check(self, candidate: CandidateProgram) -> str | None:
        self._unload()
        return self.check_action(self.launcher(candidate))

    def check_action(self, action: Action) -> str | None:
        """What is wrong with the outputs after `action`, or None."""

        def poison_and_run() -> None:
            for name, (output, expected) in self._expected.items():
                buffer = self.buffers[name]
                if buffer.array.memory.data is None:
                    self._tools.spread("poison", buffer.address, expected, output.values.nbytes)()
            action()

        self.run_afresh(poison_and_run)
        for name in self.buffers:
            if name in self._expected and (fault := self._wrong_values(name)):
                return fault
            if self._wrote_outside(name):
                return f"it wrote outside {name}"
        return None

    def time(
        self, candidates: Sequence[CandidateProgram], stop_rule: StopRule, cutoff_ms: float = math.inf
    ) -> list[Timing]:
        """Whatever the candidates change of their input is put back before each run."""
        self._unload()
        calls = [self._load(candidate) for candidate in candidates]
        actions = [functools.partial(call, DEFAULT_STREAM) for call in calls]
        changed = self._changed_inputs(actions)
        if self.is_small():
            undo = functools.partial(restore_data, changed) if changed else None
            return time_replays(self._timer, calls, undo, self._preload, stop_rule, cutoff_ms)
        put_back = functools.partial(restore, changed) if changed else None
        return self._timer.time([TimedWork(action, put_back) for action in actions], stop_rule, cutoff_ms)

    def time_actions(self, actions: Sequence[Action], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Timing]:
        """For a benchmark, in which data that does not dwarf the cache finds it cold."""
        changed = self._changed_inputs(actions)
        undo = functools.partial(restore, changed) if changed else None
        largest = max((each.memory.size for each in self._allocations), default=0)
        streams = largest >= STREAMING * self._tools.cache_bytes
        return self._timer.time([TimedWork(action, undo, streams) for action in actions], stop_rule, cutoff_ms)

    def _load(self, candidate: CandidateProgram) -> StreamAction:
        plan = candidate.plan
        self._loaded += [launch.kernel for launch in plan.launches if not is_zeroing(launch)]
        program = Program(plan, self._tools.device)
        words = [self.buffers[word].address if isinstance(word, str) else word for word in candidate.words]
        return functools.partial(program.run, words, program.compute_sizes(()))

    def _unload(self) -> None:
        with self._tools.device.current() as context:
            while self._loaded:
                context.unload(self._loaded.pop())

    def _preload(self) -> None:
        """Read every array. A candidate's own loads may be marked as streaming, and then never keep it in the cache."""
        for each in self._allocations:
            end = each.start + each.memory.size
            self._tools.spread("compare_bytes", each.live, each.live, each.start, end, self._report)()

    def _changed_inputs(self, actions: Sequence[Action]) -> set[Allocation]:
        changed: set[Allocation] = set()
        for action in actions:
            self.run_afresh(action)
            changed |= {each for each in self._allocations if each.is_read and self._differs(each, 0, each.size)}
        return changed

    def _wrote_outside(self, name: str) -> bool:
        """Whether a guard zone of the array has changed, or a part of it that the reference leaves out."""
        buffer = self.buffers[name]
        allocation = buffer.allocation
        stretches = [(0, allocation.start), (allocation.start + allocation.memory.size, allocation.size)]
        if name in self._expected:
            covered = self._expected[name][0].values.nbytes
            stretches.append((buffer.start + covered, buffer.start + buffer.array.span))
        return any(begin < end and self._differs(allocation, begin, end) for begin, end in stretches)

    def _differs(self, allocation: Allocation, begin: int, end: int) -> bool:
        return self._compare("compare_bytes", allocation.live, allocation.original, begin, end)[0] > 0

    def _wrong_values(self, name: str) -> str | None:
        output, expected = self._expected[name]
        buffer = self.buffers[name]
        found = buffer.allocation.live + buffer.start
        first = buffer.allocation.original + buffer.start
        values = output.values
        for part in output.fields:
            addresses = found + part.offset, expected + part.offset, first + part.offset if output.must_change else 0
            layout = values.size, values.itemsize, part.dtype.itemsize, _KINDS.get(part.dtype.name, 0)
            tolerances = np.float64(part.rtol), np.float64(part.atol)
            count, at = self._compare("compare_field", *addresses, *layout, *tolerances)
            if count:
                item, item_before = (download(each + at * values.itemsize, 1, values.dtype) for each in (found, first))
                right = values.ravel()[at : at + 1]
                unwritten = item_before.view(np.uint8) if output.must_change else ~right.view(np.uint8)
                is_unwritten = np.array_equal(item.view(np.uint8), unwritten)
                index = ", ".join(map(str, np.unravel_index(at, values.shape)))
                detail = "was not written" if is_unwritten else f"is {item[0]}, not {right[0]}"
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
    source, target = allocate(size, FILLER), allocate(size, 0)
    try:
        yield lambda: checked(driver.cuMemcpyDtoDAsync(target, source, size, 0))
    finally:
        for address in (source, target):
            driver.cuMemFree(address)


@functools.cache
def memcpy_gb_per_s(ordinal: int) -> float:
    """Bytes read and written, by a copy that dwarfs the cache."""
    size = max(1 << 28, STREAMING * instruments(ordinal).cache_bytes)
    with turn(ordinal), memcpy(size) as action:
        (timing,) = timer(ordinal).time([TimedWork(action)], StopRule(15, 15, 0, 0))
    return round(2 * size / timing.time_ms / 1e6, 1)


_benches: dict[str, Bench] = {}


def set_up(cases: Mapping[str, Mapping[str, HostArray]], ordinal: int) -> None:
    """Give this worker a bench for each case, in place of those that it has."""
    with turn(ordinal):
        while _benches:
            _benches.popitem()[1].close()
        _benches.update({name: Bench(arrays, ordinal) for name, arrays in cases.items()})
        synchronize()


def on_bench(case: str, method: str, *args: Any) -> Any:
    with turn(_benches[case].ordinal):
        return getattr(_benches[case], method)(*args)


def load() -> None:
    """The fork server's set-up. Importing this module is all of it, since a context cannot be forked."""
