"""One case's data on the GPU, and the checks and timings that use it."""

import contextlib
import functools
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.clearing import is_zeroing
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.program import Program
from coopbench.tuning.workload.candidate import CandidateProgram

from .buffers import FILLER, GuardedMemory, restore, restore_data
from .checker import Checker, Flips
from .expected import Tolerance
from .gpu_lock import turn
from .host_arrays import PackedArrays
from .instruments import Action, allocate, instruments, synchronize
from .timing import SMALL, STREAMING, StopRule, StreamAction, TimedWork, Timing, timer
from .untuned_outputs import Outputs, learn_outputs, spoil_right_outputs

_KEPT_KERNELS = 64
# The candidates' kernels in this process, by their GPU, image and carveout, from the least lately used.
_loaded: OrderedDict[tuple[int, bytes, object], BuiltKernel] = OrderedDict()


class Bench(Checker):
    """Loads candidates, and checks and times them on a case's arrays."""

    def __init__(self, arrays: PackedArrays, ordinal: int = 0) -> None:
        self.ordinal = ordinal
        self._timer = timer(ordinal)
        self._changed: set[GuardedMemory] | None = None
        super().__init__(arrays, instruments(ordinal))

    def is_small(self) -> bool:
        """Whether calls on these arrays are timed for latency."""
        return sum(each.stretch.size for each in self.memories) <= SMALL * self._tools.cache_bytes

    def learn(self, untuned: CandidateProgram, tolerance: Tolerance, alters: bool) -> Outputs:
        """Expect of every candidate what this one gives."""
        return learn_outputs(self, self.launcher(untuned), untuned.written, tolerance, alters=alters)

    def try_untuned(self, untuned: CandidateProgram) -> list[Flips] | None:
        """Once a reference's outputs are expected: try the untuned call on altered values, and give its flips."""
        action = self.launcher(untuned)
        spoil_right_outputs(self, action)
        self.rehearse(action)
        return self.find_flips(action)

    def launcher(self, candidate: CandidateProgram) -> Action:
        """The candidate on this case's data, as a program of the runtime that will launch it for the user.

        Its outputs are then ready to be checked.
        """
        return functools.partial(self._load(candidate.to_check or candidate), DEFAULT_STREAM)

    def check(
        self, candidate: CandidateProgram, untuned: CandidateProgram | None = None, trusts_flips: bool = False
    ) -> str | None:
        """What is wrong with the candidate's outputs, or None. `untuned` shows what rounding can do to them."""
        self._unload()
        untuned_action = self.launcher(untuned) if untuned else None
        return self.check_action(self.launcher(candidate), untuned_action, trusts_flips=trusts_flips)

    def time(
        self, candidates: Sequence[CandidateProgram], stop_rule: StopRule, cutoff_ms: float = math.inf
    ) -> list[Timing]:
        """Whatever the candidates change of their input is put back before each run."""
        self._unload()
        calls = [self._load(candidate) for candidate in candidates]
        actions = [functools.partial(call, DEFAULT_STREAM) for call in calls]
        if self._changed is None or not stop_rule.is_brief:
            self._changed = self.changed_inputs(actions)
        else:
            self.run_afresh(lambda: None)
        changed = self._changed
        if self.is_small():
            undo = functools.partial(restore_data, changed) if changed else None
            return self._timer.time_replays(calls, undo, self.preload, stop_rule, cutoff_ms)
        put_back = functools.partial(restore, changed) if changed else None
        return self._timer.time([TimedWork(action, put_back) for action in actions], stop_rule, cutoff_ms)

    def _load(self, candidate: CandidateProgram) -> StreamAction:
        plan = candidate.plan
        for kernel in (launch.kernel for launch in plan.launches if not is_zeroing(launch)):
            _loaded[key := (self.ordinal, kernel.cubin.image, kernel.carveout)] = kernel
            _loaded.move_to_end(key)
        program = Program(plan, self._tools.device)
        words = [self.buffers[word].address if isinstance(word, str) else word for word in candidate.words]
        return functools.partial(program.run, words, program.compute_sizes(()))

    def _unload(self) -> None:
        """The latest kernels stay, since a span's next shape is likely to run them too."""
        with self._tools.device.current() as context:
            for key in [key for key in _loaded if key[0] == self.ordinal][:-_KEPT_KERNELS]:
                context.unload(_loaded.pop(key))

    def preload(self) -> None:
        """Read every array. A candidate's own loads may be marked as streaming, and then never keep it in the cache."""
        for each in self.memories:
            self._fields.read_into_cache(each.live, each.start, each.end)

    def changed_inputs(self, actions: Sequence[Action]) -> set[GuardedMemory]:
        changed: set[GuardedMemory] = set()
        for action in actions:
            self.run_afresh(action)
            read = (each for each in self.memories if each.is_read)
            changed |= {each for each in read if self.has_changed(each, 0, each.size)}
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


# In the GPU's worker, the benches of the study that is under way.
_benches: list[Bench] = []


def set_up(cases: Sequence[PackedArrays], ordinal: int, kept: int = 0) -> None:
    """Give this worker a bench for each case. Of those that it has, only that many of the first stay."""
    with turn(ordinal):
        while len(_benches) > kept:
            _benches.pop().close()
        _benches.extend(Bench(arrays, ordinal) for arrays in cases)
        synchronize()


def on_bench(number: int, method: str, *args: Any) -> Any:
    with turn(_benches[number].ordinal):
        return getattr(_benches[number], method)(*args)
