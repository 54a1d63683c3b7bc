"""Judges configurations by checking and timing them on the GPU."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import TypeVar

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.reasons import stored_reason
from coopbench.results.records import Status, Study, Trial
from coopbench.tuning.candidate import Candidate, CandidateProgram
from coopbench.tuning.policy_choice import choose_untuned_policy
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Pool
from coopbench.tuning.workers.fork_server import WorkerError

from . import bench
from .cases import Case
from .finals import hold_finals
from .gpu_worker import GpuWorker
from .runner import Contest, Runner, Verdict, versions
from .timing import StopRule
from .untuned_outputs import Outputs

T = TypeVar("T")

_SEARCH_STOP_RULE = StopRule(least=10, most=100, error=0.002, seconds=0.05)
_FINALS_STOP_RULE = StopRule(least=21, most=401, error=0.0005, seconds=0.5)
# The search stops timing a candidate whose first samples are this many times the best time.
_CUTOFF_FACTOR = 1.15

# A candidate counts as hung after the first timeout. Once there is a best time, it gets the base timeout and the
# time of that many of the best candidate's launches.
_FIRST_TIMEOUT_S = 30
_BASE_TIMEOUT_S = 3
_TIMEOUT_LAUNCHES = 500
_UPLOAD_TIMEOUT_S = 300


def timed_items(dtype: ItemType, gpu: Target) -> int:
    """How many items to time on: at least 256 MiB, which is several times any L2 cache, if the GPU has room."""
    wanted = (1 << 26) * max(4 // dtype.size, 1)
    # One array may take a twelfth of the memory, rounded down to a power of two.
    room = gpu.memory_bytes // 12 // dtype.size
    return min(wanted, 1 << (room.bit_length() - 1))


class GpuRunner(Runner):
    """Checks each candidate on the small case and times it on the large one. The two may be the same.

    Candidates build in parallel and then run one at a time in the GPU's worker. A fault there costs one trial: the
    worker is replaced, and gets the inputs again.
    """

    def __init__(
        self,
        space_builder: SpaceBuilder,
        small_case: Case,
        large_case: Future[Case],
        target: Target,
        builders: Pool,
        gpu: GpuWorker,
    ) -> None:
        super().__init__(space_builder, small_case, target, builders)
        self._small_case = small_case
        self._large_case = large_case
        # The user's reference and grid are called now, so that a mistake in them shows before the first build.
        self._default_knobs = space_builder.nearest({})
        self._outputs = small_case.expected(self._default_knobs)
        workload = space_builder.workload
        if not workload.program:
            small_case.grid(self._default_knobs)
        # With no reference, the outputs of this configuration are the right ones.
        self.untuned_knobs: Knobs | None = None
        if workload.reference is None:
            self.untuned_knobs = choose_untuned_policy(workload, space_builder.dtype, space_builder.size, target).knobs
        self._untuned_build: tuple[Trial, Candidate | None] | None = None
        self._untuned_lock = threading.Lock()
        self._untuned_outputs = Outputs()
        self._may_nudge = True
        self._gpu = gpu
        self._worker_lock = threading.RLock()
        # What the worker holds: the inputs, and for each case the right output that has this `reference_key`.
        self._has_inputs = False
        self._uploaded_reference_keys: dict[str, object] = {}
        self._candidates: dict[object, Candidate] = {}
        self._best_ms = math.inf

    @property
    def parallelism(self) -> int:
        # The extra threads keep every builder busy while others wait for the GPU or the sampler.
        return self._builders.jobs * 9 // 8 + 1

    def describe(self, problem: Problem) -> Study:
        large_case = self._large_case.result()
        with self._worker_lock:
            self._ensure_inputs()
            is_small = self._call(bench.on_bench, "large", "is_small", timeout=_UPLOAD_TIMEOUT_S)
        if self.untuned_knobs:
            written, read, _ = self._untuned_outputs
            bytes_moved = large_case.bytes_moved_by(dict.fromkeys(written, 1), read)
        else:
            bytes_moved = large_case.bytes_moved(self._small_case, self._default_knobs)
        call = self.space_builder.workload.call
        return Study(
            problem=problem,
            source="measured",
            arch=self.target.arch.name,
            gpu=self.target.gpu,
            versions=versions(self.target),
            items=large_case.items,
            bytes_moved=bytes_moved,
            call=call.description if call else None,
            latency=is_small or None,
            memcpy_gb_per_s=self._call(bench.memcpy_gb_per_s, self.target.ordinal, timeout=_UPLOAD_TIMEOUT_S),
        )

    def build(self, knobs: Knobs, abandoned: threading.Event | None = None) -> tuple[Trial, Candidate | None]:
        if self.space_builder.workload.program:
            # A whole call is planned for each case, so this waits for the large one to be made.
            cases = dict.fromkeys((self._small_case, self._large_case.result()))
            self._recipe = replace(self._recipe, cases=tuple(case.layout for case in cases))
        if knobs != self.untuned_knobs:
            return super().build(knobs, abandoned)
        # Every check needs this one, so it is built once, and whether or not the search has ended.
        with self._untuned_lock:
            self._untuned_build = self._untuned_build or super().build(knobs, threading.Event())
            return self._untuned_build

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, candidate = self.build(knobs)
        if candidate is None:
            return trial
        self._candidates[trial.key] = candidate
        with self._worker_lock:
            if self._abandoned.is_set():
                return trial
            trial = self._check(trial, self._small_case)
            if trial.status != "ok":
                return trial
            (trial,) = self._time([trial], _SEARCH_STOP_RULE, cutoff_ms=self._best_ms * _CUTOFF_FACTOR)
            self._best_ms = min(self._best_ms, trial.cost)
        return trial

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        # The timeouts follow the best time, which may be that of a resumed trial.
        self._best_ms = min((trial.cost for contest in contests for trial in contest.contenders), default=math.inf)
        is_block_workload = self.space_builder.workload.collective is not None
        return hold_finals(contests, baseline, self._time_finalists, self._verify, penalize_spills=is_block_workload)

    def compare(self, configurations: Sequence[Knobs]) -> list[Trial]:
        """Check a few configurations, and time them side by side."""
        with ThreadPoolExecutor(len(configurations)) as threads:
            trials = list(threads.map(self._ensure_built, (Trial(knobs=knobs) for knobs in configurations)))
        trials = [self._verify(trial) if trial.status == "ok" else trial for trial in trials]
        return self._time(trials, _SEARCH_STOP_RULE) if all(trial.status == "ok" for trial in trials) else trials

    def _time_finalists(self, finalists: Sequence[Trial]) -> list[Trial]:
        with ThreadPoolExecutor(self._builders.jobs) as threads:
            built, failed = _split_by_status(list(threads.map(self._ensure_built, finalists)))
        timed = self._time(built, _FINALS_STOP_RULE)
        if len(timed) > 1 and timed[0].status != "ok":
            # A finalist that faults now and then has failed them all. Timing each alone shows which it is.
            sound, faulty = _split_by_status([self._time([trial], _FINALS_STOP_RULE)[0] for trial in built])
            failed += faulty
            timed = self._time(sound, _FINALS_STOP_RULE)
        return [*timed, *failed]

    def _ensure_built(self, trial: Trial) -> Trial:
        """Build a resumed trial's candidate, which mostly comes from the cache. A failure gives a failed trial."""
        if trial.key not in self._candidates:
            # The runner's own event has been set by now, to end the search's builds.
            never_abandoned = threading.Event()
            rebuilt, candidate = self.build(trial.knobs, never_abandoned)
            if candidate is None:
                return rebuilt
            self._candidates[trial.key] = candidate
        return trial

    def _verify(self, trial: Trial) -> Trial:
        return self._check(trial, self._large_case.result())

    def _check(self, trial: Trial, case: Case) -> Trial:
        """The trial itself if its output on that case is right, and otherwise a failed one."""
        name = self._case_name(case)
        program = self._program(trial, case)
        with self._worker_lock:
            self._ensure_inputs()
            self._ensure_reference(case, trial.knobs)
            try:
                mismatch = self._call(bench.on_bench, name, "check", program, timeout=self._timeout(1), in_turn=True)
            except WorkerError as error:
                return _as_failed(trial, "run_failed", str(error))
        return _as_failed(trial, "wrong_output", mismatch) if mismatch else trial

    def _time(self, trials: Sequence[Trial], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Trial]:
        """Time the trials in turns on the large case. If one of them faults, all come back as failed."""
        if not trials:
            return []
        programs = [self._program(trial, self._large_case.result()) for trial in trials]
        # A finalist, such as CUB's defaults, may be known to be far slower than the best.
        known_ms = sum(trial.time_ms or 0 for trial in trials)
        timeout = self._timeout(len(trials)) + _TIMEOUT_LAUNCHES * known_ms / 1000
        with self._worker_lock:
            self._ensure_inputs()
            try:
                timings = self._call(
                    bench.on_bench, "large", "time", programs, stop_rule, cutoff_ms, timeout=timeout, in_turn=True
                )
            except WorkerError as error:
                return [_as_failed(trial, "run_failed", str(error)) for trial in trials]
        return [replace(trial, **asdict(timing)) for trial, timing in zip(trials, timings, strict=True)]

    def _program(self, trial: Trial, case: Case) -> CandidateProgram:
        return case.program(self._candidates[trial.key], trial.knobs)

    def _case_name(self, case: Case) -> str:
        """The name under which the worker keeps a case. If one case serves as both, that is "large"."""
        return "large" if case is self._large_case.result() else "small"

    def _timeout(self, candidate_count: int) -> float:
        if self._best_ms == math.inf:
            return _FIRST_TIMEOUT_S
        return candidate_count * (_BASE_TIMEOUT_S + _TIMEOUT_LAUNCHES * self._best_ms / 1000)

    def _ensure_inputs(self) -> None:
        """Upload the inputs unless the worker has them. If that fails, no candidate is to blame, and the study ends."""
        if self._has_inputs:
            return
        cases = dict.fromkeys((self._small_case, self._large_case.result()))
        inputs = {self._case_name(case): case.for_gpu(self._outputs) for case in cases}
        try:
            self._call(bench.set_up, inputs, self.target.ordinal, timeout=_UPLOAD_TIMEOUT_S)
        except WorkerError as error:
            raise RuntimeError(f"the inputs could not be put on {self.target.gpu}: {error}") from None
        self._has_inputs = True
        self._uploaded_reference_keys = {}
        if self.untuned_knobs:
            self._learn_outputs(list(cases), self.untuned_knobs)

    def _learn_outputs(self, cases: Sequence[Case], knobs: Knobs) -> None:
        """Have the worker take the untuned call's outputs as the right ones. If that fails, the study ends."""
        call = f"the untuned call of {self.space_builder.workload.name}"
        # Until this has succeeded, no thread may take the worker to be ready.
        self._has_inputs = False
        trial, candidate = self.build(knobs)
        if candidate is None:
            raise RuntimeError(f"{call} could not be built: {trial.reason}")
        for case in cases:
            arguments = self._case_name(case), "learn", case.program(candidate, knobs), case.tolerance, self._may_nudge
            try:
                self._untuned_outputs = self._call(bench.on_bench, *arguments, timeout=_FIRST_TIMEOUT_S, in_turn=True)
            except WorkerError as error:
                if not self._may_nudge:
                    raise RuntimeError(f"{call} failed on {self.target.gpu}: {error}") from None
                # The nudge may be to blame, as when it is to a lock or an index that the kernel reads.
                self._may_nudge = False
                self._ensure_inputs()
                return
            if fault := self._untuned_outputs.fault:
                raise RuntimeError(f"{call} cannot be the reference: {_explained(fault)}")
        self._has_inputs = True

    def _ensure_reference(self, case: Case, knobs: Knobs) -> None:
        """Upload the case's right output for these knobs, unless the worker has it. It may depend on the tile."""
        if self.untuned_knobs:
            return
        name = self._case_name(case)
        key = case.reference_key(knobs)
        if name not in self._uploaded_reference_keys or self._uploaded_reference_keys[name] != key:
            self._call(bench.on_bench, name, "expect", case.expected(knobs), timeout=_UPLOAD_TIMEOUT_S)
            self._uploaded_reference_keys[name] = key

    def _call(self, function: Callable[..., T], *args: object, timeout: float, in_turn: bool = False) -> T:
        with self._worker_lock:
            try:
                return self._gpu.call(function, *args, timeout=timeout, in_turn=in_turn)
            except WorkerError:
                # After a fault, a CUDA context refuses all further work.
                self._gpu.stop()
                self._has_inputs = False
                raise


def _explained(fault: str) -> str:
    if " is wrong: " not in fault:
        return f"{fault}."
    return (
        f"its outputs differ from run to run. In a second run, {fault}. "
        "Give autotune a wider rtol= or atol=, or a reference= for the outputs that do not vary."
    )


def _split_by_status(trials: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """The trials that succeeded, and those that failed."""
    return [trial for trial in trials if trial.status == "ok"], [trial for trial in trials if trial.status != "ok"]


def _as_failed(trial: Trial, status: Status, reason: str) -> Trial:
    reason = stored_reason(reason)
    return replace(trial, status=status, reason=reason, time_ms=None, spread=None, samples=None, disturbance=None)
