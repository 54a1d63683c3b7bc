"""Judges configurations by checking and timing them on the GPU."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any, TypeVar

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Status, Study, Trial
from coopbench.tuning.candidate import Candidate, CandidateLaunch
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Pool
from coopbench.tuning.workers.fork_server import WorkerError

from . import bench
from .cases import Case
from .finals import hold_finals
from .gpu_worker import GpuWorker
from .runner import Contest, Runner, Verdict, versions
from .timing import StopRule

T = TypeVar("T")

TRIAL = StopRule(least=10, most=100, error=0.002, seconds=0.05)
FINAL = StopRule(least=21, most=401, error=0.0005, seconds=0.5)
_CLEAR_LOSER = 1.15
#: A candidate has this long, or once one has been timed, some seconds and some multiple of the best time.
FIRST_TIMEOUT_S, _GRACE_S, _GRACE_RUNS = 30, 3, 500
_SET_UP_TIMEOUT_S = 300


def timed_items(dtype: ItemType, gpu: Target) -> int:
    """Several times any L2 cache, so more of narrow items; but few enough to leave a small GPU room."""
    return min((1 << 26) * max(4 // dtype.size, 1), 1 << (gpu.memory_bytes // 12 // dtype.size).bit_length() - 1)


class GpuRunner(Runner):
    """Candidates run in a worker of their own, so a fault costs one trial and not the caller's context.

    Each is checked on the `small` case and timed on the `large` one. They may be the same.
    """

    def __init__(
        self,
        space_builder: SpaceBuilder,
        small: Case,
        large: Future[Case],
        target: Target,
        builders: Pool,
        gpu: GpuWorker,
    ) -> None:
        super().__init__(space_builder, small, target, builders)
        self._small, self._large = small, large
        # A mistake in the user's functions shows now, and not after the first build.
        self._sample = space_builder.nearest({})
        self._outputs = small.expected(self._sample)
        small.grid(self._sample)
        self._gpu = gpu
        self._turn = threading.RLock()
        self._is_set_up = False
        self._expecting: dict[str, object] = {}
        self._binaries: dict[frozenset[Any], Candidate] = {}
        self._best_ms = math.inf

    @property
    def parallelism(self) -> int:
        # The extra threads keep every builder busy while others wait for the GPU or the sampler.
        return self._builders.jobs * 9 // 8 + 1

    def describe(self, problem: Problem) -> Study:
        large = self._large.result()
        with self._turn:
            self._set_up()
        return Study(
            problem=problem,
            source="measured",
            arch=self.target.arch.name,
            gpu=self.target.gpu,
            versions=versions(self.target),
            items=large.items,
            bytes_moved=large.bytes_moved(self._small, self._sample),
            memcpy_gb_per_s=self._call(bench.memcpy_gb_per_s, self.target.ordinal, timeout=_SET_UP_TIMEOUT_S),
        )

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, binary = self.build(knobs)
        if binary is None:
            return trial
        self._binaries[trial.key] = binary
        with self._turn:
            if self._abandoned.is_set() or (trial := self._checked(trial, self._small)).status != "ok":
                return trial
            (trial,) = self._timed([trial], TRIAL, self._best_ms * _CLEAR_LOSER)
            self._best_ms = min(self._best_ms, trial.cost)
        return trial

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        self._best_ms = min((trial.cost for contest in contests for trial in contest.contenders), default=math.inf)
        shun_spills = self.space_builder.workload.collective is not None
        return hold_finals(contests, baseline, self._race, self._verified, shun_spills=shun_spills)

    def _race(self, trials: Sequence[Trial]) -> list[Trial]:
        # Those of an earlier run of this study have yet to be built, mostly from the cache.
        with ThreadPoolExecutor(self._builders.jobs) as threads:
            trials = list(threads.map(self._built, trials))
        failed = [trial for trial in trials if trial.status != "ok"]
        raced = self._timed([trial for trial in trials if trial.status == "ok"], FINAL)
        if len(raced) > 1 and raced[0].status != "ok":
            # One of them faults now and then. Alone, it shows which.
            alone = [self._timed([trial], FINAL)[0] for trial in trials if trial.status == "ok"]
            failed += [trial for trial in alone if trial.status != "ok"]
            raced = self._timed([trial for trial in alone if trial.status == "ok"], FINAL)
        return [*raced, *failed]

    def _built(self, trial: Trial) -> Trial:
        if trial.key not in self._binaries:
            attempt, binary = self.build(trial.knobs, threading.Event())
            if binary is None:
                return attempt
            self._binaries[trial.key] = binary
        return trial

    def _verified(self, trial: Trial) -> Trial:
        return self._checked(trial, self._large.result())

    def _checked(self, trial: Trial, case: Case) -> Trial:
        name, launch = self._name(case), self._launch(trial, case)
        with self._turn:
            self._set_up()
            if name not in self._expecting or self._expecting[name] != case.reference_key(trial.knobs):
                self._call(bench.on_bench, name, "expect", case.expected(trial.knobs), timeout=_SET_UP_TIMEOUT_S)
                self._expecting[name] = case.reference_key(trial.knobs)
            try:
                fault = self._call(bench.on_bench, name, "check", launch, timeout=self._timeout(1), in_turn=True)
            except WorkerError as error:
                return _failed(trial, "run_failed", str(error))
        return _failed(trial, "wrong_output", fault) if fault else trial

    def _timed(self, trials: Sequence[Trial], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Trial]:
        if not trials:
            return []
        launches = [self._launch(trial, self._large.result()) for trial in trials]
        timeout = self._timeout(len(trials)) + sum(trial.time_ms or 0 for trial in trials) * _GRACE_RUNS / 1000
        with self._turn:
            self._set_up()
            try:
                arguments = "large", "time", launches, stop_rule, cutoff_ms
                timings = self._call(bench.on_bench, *arguments, timeout=timeout, in_turn=True)
            except WorkerError as error:
                return [_failed(trial, "run_failed", str(error)) for trial in trials]
        return [replace(trial, **asdict(timing)) for trial, timing in zip(trials, timings, strict=True)]

    def _launch(self, trial: Trial, case: Case) -> CandidateLaunch:
        return case.launch(self._binaries[trial.key], trial.knobs)

    def _name(self, case: Case) -> str:
        return "large" if case is self._large.result() else "small"

    def _timeout(self, candidates: int) -> float:
        if self._best_ms == math.inf:
            return FIRST_TIMEOUT_S
        return candidates * (_GRACE_S + _GRACE_RUNS * self._best_ms / 1000)

    def _set_up(self) -> None:
        """Give the worker the data. If that fails, no candidate is to blame, and the study ends."""
        if not self._is_set_up:
            cases = {self._name(case): case.for_gpu(self._outputs) for case in (self._small, self._large.result())}
            try:
                self._call(bench.set_up, cases, self.target.ordinal, timeout=_SET_UP_TIMEOUT_S)
            except WorkerError as error:
                raise RuntimeError(f"the inputs could not be put on {self.target.gpu}: {error}") from None
            self._is_set_up, self._expecting = True, {}

    def _call(self, function: Callable[..., T], *args: Any, timeout: float, in_turn: bool = False) -> T:
        with self._turn:
            try:
                return self._gpu.call(function, *args, timeout=timeout, in_turn=in_turn)
            except WorkerError:
                # After a fault, a context refuses all further work.
                self._gpu.stop()
                self._is_set_up = False
                raise


def _failed(trial: Trial, status: Status, reason: str) -> Trial:
    return replace(trial, status=status, reason=reason, time_ms=None, spread=None, samples=None, disturbance=None)
