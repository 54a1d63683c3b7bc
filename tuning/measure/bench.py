"""One case's data on the GPU, and the checks and timings that use it."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.clearing import is_zeroing
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.program import Program
from coopbench.tuning.workload.candidate import CandidateProgram

from .buffers import FILLER, Allocation, Buffer, restore, restore_data
from .checker import Checker, Flips
from .expected import Expected, Tolerance
from .gpu_lock import turn
from .host_arrays import HostArray
from .instruments import Action, allocate, instruments, synchronize
from .probes import Probe
from .replays import StreamAction, time_replays
from .stats import Timing
from .timing import STREAMING, StopRule, TimedWork, timer
from .untuned_outputs import Outputs, learn_outputs, spoil_right_outputs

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
        self._checker = Checker(self.buffers, self._tools)
        self._loaded: list[BuiltKernel] = []

    def close(self) -> None:
        self._checker.close()
        self._unload()
        for allocation in self._allocations:
            allocation.free()

    def is_small(self) -> bool:
        """Whether calls on these arrays are timed for latency."""
        return sum(each.memory.size for each in self._allocations) <= _SMALL * self._tools.cache_bytes

    def expect(self, outputs: Mapping[str, Expected]) -> None:
        self._checker.expect(outputs)

    def learn(self, untuned: CandidateProgram, tolerance: Tolerance, alters: bool) -> Outputs:
        """Expect of every candidate what this one gives."""
        return learn_outputs(self._checker, self.launcher(untuned), untuned.written, tolerance, alters=alters)

    def rehearse(self, untuned: CandidateProgram) -> list[Flips] | None:
        """Once a reference's outputs are expected: try the untuned call on altered values, and give its flips."""
        action = self.launcher(untuned)
        spoil_right_outputs(self._checker, action)
        self._checker.rehearse(action)
        return self._checker.find_flips(action)

    def perturbed_inputs(self, probe: Probe) -> dict[str, NDArray[np.uint8]]:
        return self._checker.perturbed_inputs(probe)

    def launcher(self, candidate: CandidateProgram) -> Action:
        """The candidate on this case's data, as a program of the runtime that will launch it for the user."""
        return functools.partial(self._load(candidate), DEFAULT_STREAM)

    def check(
        self, candidate: CandidateProgram, untuned: CandidateProgram | None = None, trusts_flips: bool = False
    ) -> str | None:
        """What is wrong with the candidate's outputs, or None. `untuned` shows what rounding can do to them."""
        self._unload()
        untuned_action = self.launcher(untuned) if untuned else None
        return self._checker.check(self.launcher(candidate), untuned_action, trusts_flips=trusts_flips)

    def check_action(self, action: Action) -> str | None:
        """What is wrong with the outputs after `action`, or None."""
        return self._checker.check(action)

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
            self._checker.fields.read_into_cache(each.live, each.start, each.start + each.memory.size)

    def _changed_inputs(self, actions: Sequence[Action]) -> set[Allocation]:
        changed: set[Allocation] = set()
        for action in actions:
            self._checker.run_afresh(action)
            read = (each for each in self._allocations if each.is_read)
            changed |= {each for each in read if self._checker.has_changed(each, 0, each.size)}
        return changed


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
