"""Judges configurations by checking and timing them on the GPU."""

import math
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.clearing import is_zeroing
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.reasons import stored_reason
from coopbench.results.records import Status, Study, Trial
from coopbench.tuning.workers.builders import Recipe
from coopbench.tuning.workers.fork_server import WorkerError
from coopbench.tuning.workload.candidate import Built, Candidate, CandidateProgram

from . import bench
from .cases import Case
from .finals import hold_finals
from .runner import Contest, Runner, StudyContext, StudySpace, Verdict
from .timing import STREAMING, StopRule
from .uploaded_cases import FIRST_TIMEOUT_S, UPLOAD_TIMEOUT_S, Residents, UploadedCases

_SEARCH_STOP_RULE = StopRule(least=10, most=100, error=0.002, seconds=0.05)
_FINALS_STOP_RULE = StopRule(least=21, most=401, error=0.0005, seconds=0.5)
# The search stops timing a candidate whose first samples are this many times the best time.
_CUTOFF_FACTOR = 1.15

# Once there is a best time, a candidate counts as hung after the base timeout and the time of that many of the best
# candidate's launches.
_BASE_TIMEOUT_S = 3
_TIMEOUT_LAUNCHES = 500


def timed_items(dtype: ItemType, gpu: Target) -> int:
    """How many items to time on: at least 256 MiB, and several times the card's L2 cache, if the GPU has room."""
    wanted = (1 << 26) * max(4 // dtype.size, 1)
    least_bytes = (1 << 26) * max(dtype.size, 4)
    wanted <<= (max(STREAMING * gpu.l2_bytes - 1, 0) // least_bytes).bit_length()
    # One array may take a twelfth of the memory, rounded down to a power of two.
    room = gpu.memory_bytes // 12 // dtype.size
    return min(wanted, 1 << max(room.bit_length() - 1, 0))


class GpuRunner(Runner):
    """Checks each candidate on the small `case` and times it on the large one. The two may be the same.

    Candidates build in parallel and then run one at a time in the GPU's worker. A fault there costs one trial: the
    worker is replaced, and gets the inputs again.

    Attributes:
        large_case: The inputs to time on. They are the small ones, unless `inputs` takes a number of items.
        reference_knobs: With no reference, the configuration whose outputs are the right ones.
    """

    def __init__(
        self, context: StudyContext, space_builder: StudySpace, case: Case, residents: Residents | None = None
    ) -> None:
        super().__init__(context, space_builder, case)
        workload, dtype, size = space_builder.workload, space_builder.dtype, space_builder.size
        self.large_case = context.threads.submit(case.with_items, timed_items(dtype, context.target))
        # The user's reference and grid are called now, so that a mistake in them shows before the first build.
        self._default_knobs = space_builder.nearest({})
        outputs = case.expected(self._default_knobs)
        if not workload.program:
            case.grid(self._default_knobs)
        self._untuned: Future[Built] | None = None
        self._untuned_knobs: Knobs | None = None
        if case.needs_untuned_call(self._default_knobs):
            self._untuned_knobs = context.looked_up(space_builder, size, uses_winners=False)
            # Every check needs this candidate, so it is built once, and whether or not the search has ended.
            self._untuned = context.threads.submit(self.build, self._untuned_knobs, threading.Event())
        self.reference_knobs = None if workload.reference else self._untuned_knobs
        self._cases = UploadedCases(
            context, case, self.large_case, set(outputs), self._untuned, residents or Residents()
        )
        self._candidates: dict[object, Candidate] = {}
        self._best_ms = math.inf

    @property
    def parallelism(self) -> int:
        # The extra threads keep every builder busy while others wait for the GPU or the sampler.
        return self._context.builders.jobs * 9 // 8 + 1

    def describe(self, problem: Problem) -> Study:
        large_case = self.large_case.result()
        is_small = self._cases.on_large_case("is_small")
        if self.reference_knobs:
            written, read, _ = self._cases.untuned_outputs
            bytes_moved = large_case.bytes_moved_by(dict.fromkeys(written, 1), read)
        else:
            bytes_moved = large_case.bytes_moved(self._case, self._default_knobs)
        call, target = self._workload.call, self._context.target
        return replace(
            super().describe(problem),
            items=large_case.items,
            work=self._workload.describe_work(large_case.arguments),
            bytes_moved=bytes_moved,
            call=call.description if call else None,
            latency=is_small or None,
            memcpy_gb_per_s=self._cases.call(bench.memcpy_gb_per_s, target.ordinal, timeout=UPLOAD_TIMEOUT_S),
        )

    @property
    def recipe(self) -> Recipe:
        if not self._workload.program:
            return self._recipe
        # A whole call is planned for each case, so this waits for the large one to be made.
        cases = dict.fromkeys((self._case, self.large_case.result()))
        return replace(self._recipe, cases=tuple(case.layout for case in cases))

    def evaluate(self, knobs: Knobs) -> Trial:
        trial = self._build_and_keep(knobs, self._abandoned)
        if trial.status != "ok":
            return trial
        with self._cases.lock:
            if self._abandoned.is_set():
                return trial
            trial = self._check(trial, self._case)
            if trial.status != "ok":
                return trial
            (trial,) = self._time([trial], _SEARCH_STOP_RULE, cutoff_ms=self._best_ms * _CUTOFF_FACTOR)
            self._best_ms = min(self._best_ms, trial.cost)
        return trial

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        # The timeouts follow the best time, which may be that of a resumed trial.
        self._best_ms = min((trial.cost for contest in contests for trial in contest.contenders), default=math.inf)
        is_block_workload = self._workload.collective is not None
        return hold_finals(contests, baseline, self._time_finalists, self.verify, penalize_spills=is_block_workload)

    def untuned_items(self, indices: Mapping[str, NDArray[np.intp]]) -> Mapping[str, NDArray[Any]]:
        """With no reference, the untuned call's values of some items of its outputs."""
        items: Mapping[str, NDArray[Any]] = self._cases.on_large_case("right_items", indices)
        return items

    def keep(self, built: Built) -> Trial:
        """Take a candidate that was built from the `recipe`."""
        trial, candidate = built
        if candidate:
            self._candidates[trial.key] = candidate
        return trial

    def images_of(self, trial: Trial) -> set[bytes]:
        """The cubins that a candidate launches."""
        launches = self._program(trial, self._case).plan.launches
        return {launch.kernel.cubin.image for launch in launches if not is_zeroing(launch)}

    def time_together(self, trials: Sequence[Trial], stop_rule: StopRule) -> list[Trial]:
        """Time built trials in turns. Those that fault come last, as failed ones."""
        timed = self._time(trials, stop_rule)
        if len(timed) < 2 or timed[0].status == "ok":
            return timed
        # A candidate that faults now and then has failed them all. Timing each alone shows which it is.
        sound, faulty = _split_by_status([self._time([trial], stop_rule)[0] for trial in trials])
        return [*self._time(sound, stop_rule), *faulty]

    def _time_finalists(self, finalists: Sequence[Trial]) -> list[Trial]:
        built, failed = _split_by_status(list(self._context.threads.map(self.ensure_built, finalists)))
        return [*self.time_together(built, _FINALS_STOP_RULE), *failed]

    def _build_and_keep(self, knobs: Knobs, abandoned: threading.Event) -> Trial:
        is_untuned = self._untuned and knobs == self._untuned_knobs
        return self.keep(self._untuned.result() if self._untuned and is_untuned else self.build(knobs, abandoned))

    def ensure_built(self, trial: Trial) -> Trial:
        """Build a resumed trial's candidate, which mostly comes from the cache. A failure gives a failed trial."""
        if trial.key in self._candidates:
            return trial
        # The runner's own event has been set by now, to end the search's builds.
        rebuilt = self._build_and_keep(trial.knobs, abandoned=threading.Event())
        return trial if rebuilt.status == "ok" else rebuilt

    def verify(self, trial: Trial) -> Trial:
        """The trial itself if its output on the large case is right, and otherwise a failed one."""
        return self._check(trial, self.large_case.result())

    def _check(self, trial: Trial, case: Case) -> Trial:
        """The trial itself if its output on that case is right, and otherwise a failed one."""
        try:
            mismatch = self._cases.check(case, trial.knobs, self._program(trial, case), self._timeout(1))
        except WorkerError as error:
            return _as_failed(trial, "run_failed", str(error))
        return _as_failed(trial, "wrong_output", mismatch) if mismatch else trial

    def _time(self, trials: Sequence[Trial], stop_rule: StopRule, cutoff_ms: float = math.inf) -> list[Trial]:
        """Time the trials in turns on the large case. If one of them faults, all come back as failed."""
        if not trials:
            return []
        programs = [self._program(trial, self.large_case.result()) for trial in trials]
        # A finalist, such as CUB's defaults, may be known to be far slower than the best.
        known_ms = sum(trial.time_ms or 0 for trial in trials)
        timeout = self._timeout(len(trials)) + _TIMEOUT_LAUNCHES * known_ms / 1000
        try:
            timings = self._cases.on_large_case("time", programs, stop_rule, cutoff_ms, timeout=timeout)
        except WorkerError as error:
            return [_as_failed(trial, "run_failed", str(error)) for trial in trials]
        return [replace(trial, **asdict(timing)) for trial, timing in zip(trials, timings, strict=True)]

    def _program(self, trial: Trial, case: Case) -> CandidateProgram:
        return case.program(self._candidates[trial.key], trial.knobs)

    def _timeout(self, candidate_count: int) -> float:
        if self._best_ms == math.inf:
            return FIRST_TIMEOUT_S
        return candidate_count * (_BASE_TIMEOUT_S + _TIMEOUT_LAUNCHES * self._best_ms / 1000)


def _split_by_status(trials: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """The trials that succeeded, and those that failed."""
    return [trial for trial in trials if trial.status == "ok"], [trial for trial in trials if trial.status != "ok"]


def _as_failed(trial: Trial, status: Status, reason: str) -> Trial:
    reason = stored_reason(reason)
    return replace(trial, status=status, reason=reason, time_ms=None, spread=None, samples=None, disturbance=None)
