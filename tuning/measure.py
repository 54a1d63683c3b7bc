"""Judges configurations by checking and timing them on the GPU."""

import math
import threading
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from coopbench.primitives import toolchain
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial

from .builders import Binary, Builders
from .runner import Contest, Runner, Verdict
from .worker import Worker, WorkerError
from .workload import Workload

RUN_TIMEOUT_S = 120
_LEADERS = 4
_MOST_FINALISTS = 16
_WITHIN_REACH = 1.03
_CLEAR_LOSER = 1.15
# A challenger must beat the incumbent by this share, or by half their spread if that is more.
_NOISE_FLOOR = 0.002
# A configuration that spills here has no registers left for the kernel that a user writes around it.
_SPILL_HANDICAP = 1.01


def _merit(trial: Trial) -> float:
    return trial.cost * (_SPILL_HANDICAP if trial.local_bytes else 1)


def _finalists(contest: Contest) -> list[Trial | None]:
    """The leaders, and close rivals that differ from them.

    Timed alone, a kernel finds the cache as it left it, which flatters some knobs. Leaders tend to share those.
    """
    ranked = sorted(contest.contenders, key=_merit)
    chosen = ranked[:_LEADERS]
    for trial in ranked[_LEADERS:]:
        if len(chosen) == _MOST_FINALISTS or _merit(trial) > _WITHIN_REACH * _merit(ranked[0]):
            break
        if all(len(trial.knobs.items() - other.knobs.items()) > 2 for other in chosen):
            chosen.append(trial)
    return [*chosen, contest.incumbent]


def _on_bench(*args: Any) -> Any:
    from .bench import on_bench  # Only the GPU's worker needs Numba and a context.

    return on_bench(*args)


class GpuRunner(Runner):
    """Candidates run in a worker of their own, so a fault costs one trial and not the caller's context."""

    def __init__(self, workload: Workload, dtype: ItemType, target: Target, builders: Builders, gpu: Worker) -> None:
        super().__init__(workload, dtype, target, builders)
        self._gpu = gpu
        self._turn = threading.Lock()
        self._binaries: dict[frozenset[Any], Binary] = {}
        self._best_ms = math.inf

    @property
    def parallelism(self) -> int:
        # The extra threads keep every builder busy while others wait for the GPU or the sampler.
        return self.builders.jobs * 3 // 2 + 1

    def describe(self, problem: Problem) -> Study:
        items = self._bench("count")
        _, memcpy = self._bench("race", [])
        return Study(
            problem=problem,
            source="measured",
            arch=self.target.arch.name,
            gpu=self.target.gpu,
            versions={"driver": toolchain.dotted(toolchain.driver_version()), **toolchain.found_versions()},
            items=items,
            memcpy_gb_per_s=round(2 * items * self.dtype.size / memcpy.time_ms / 1e6, 1),
        )

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, binary = self.builders.build(self.workload, self.dtype, knobs, self.target.arch)
        if binary is None:
            return trial
        try:
            outcome = self._bench("measure", binary, self._best_ms * _CLEAR_LOSER)
        except WorkerError as error:
            return replace(trial, status="run_failed", reason=str(error))
        if isinstance(outcome, str):
            return replace(trial, status="wrong_output", reason=outcome)
        self._binaries[frozenset(knobs.items())] = binary
        self._best_ms = min(self._best_ms, outcome.time_ms)
        return replace(trial, **asdict(outcome))

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        entrants = [baseline, *(trial for contest in contests for trial in _finalists(contest))]
        finals = {self._binary(trial): trial for trial in entrants if trial}
        timings, _ = self._bench("race", list(finals))
        for binary, timing in zip(finals, timings, strict=True):
            finals[binary] = replace(finals[binary], final=True, **asdict(timing))
        winners = [self._winner(contest, finals) for contest in contests]
        return Verdict(winners, list(finals.values()))

    def _winner(self, contest: Contest, finals: dict[Binary, Trial]) -> Trial | None:
        """The best finalist that is also right on the whole input. Those that are not are marked in `finals`."""
        incumbent = contest.incumbent and self._binary(contest.incumbent)

        def handicapped(binary: Binary) -> float:
            trial = finals[binary]
            return _merit(trial) * (1 - max(_NOISE_FLOOR, (trial.spread or 0) / 2) * (binary == incumbent))

        for binary in sorted({*map(self._binary, contest.contenders)} & finals.keys(), key=handicapped):
            if (fault := self._bench("check_whole", binary)) is None:
                return finals[binary]
            finals[binary] = replace(finals[binary], status="wrong_output", reason=fault, time_ms=None, spread=None)
        return None

    def _binary(self, trial: Trial) -> Binary:
        return self._binaries[frozenset(trial.knobs.items())]

    def _bench(self, method: str, *args: Any) -> Any:
        with self._turn:
            try:
                bench = self.workload, self.dtype, self.target.ordinal
                return self._gpu.call(_on_bench, *bench, method, *args, timeout=RUN_TIMEOUT_S)
            except WorkerError:
                # After a fault, a context refuses all further work.
                self._gpu.restart()
                raise
