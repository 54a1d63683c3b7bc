"""Runs a search against a recorded space, which stands in for the GPU."""

import math
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.space.recorded import RecordedSpace

from .effort import Budget
from .loop import search
from .prior import Prior
from .samplers import find_sampler
from .samplers.base import Advice, warm_start_trials

_MAX_WARM_START_ROWS = 100_000


@dataclass(frozen=True)
class ReplayResult:
    """The best time that one search found in `evaluated` trials, or None if all of them failed."""

    seed: int
    best_ms: float | None
    evaluated: int


def replay(
    recorded: RecordedSpace, *, trials: int, seed: int, sampler: str, jobs: int = 1, advice: Advice | None = None
) -> ReplayResult:
    """Run one search. `jobs` trials count as under way at once, so the sampler learns each result that much later."""
    space = recorded.space

    def submit(knobs: Knobs) -> Future[Trial]:
        future: Future[Trial] = Future()
        future.set_result(_recorded_trial(recorded, int(space.where(knobs)[0])))
        return future

    space_sampler = find_sampler(sampler)(space, seed=seed, advice=advice)
    costs = [trial.cost for trial in search(space_sampler, submit, Budget(trials, trials), parallelism=jobs)]
    best_ms = min(costs)
    return ReplayResult(seed, best_ms if best_ms < math.inf else None, len(costs))


def warm_start_advice(earlier: RecordedSpace, searched: RecordedSpace, trials: int) -> Advice:
    """The advice for a search of `searched` in that many trials, as if `earlier` were a study on another GPU."""
    space = searched.space
    if earlier.space.parameters.keys() != space.parameters.keys():
        raise ValueError(f"the warm start must have the same parameters: {', '.join(space.parameters)}.")
    problem = Problem(workload="replay", dtype="", item_bytes=1)
    study = Study(problem=problem, source="measured", arch="", versions={})
    sampled_rows = np.random.default_rng(0).permutation(len(earlier.space))[:_MAX_WARM_START_ROWS]
    earlier_trials = [_recorded_trial(earlier, int(row)) for row in sampled_rows]
    prior = Prior(space, defaults=space[0], problem=problem, gpu=None, records=[(study, earlier_trials)])
    guesses = prior.suggest(np.arange(len(space)), warm_start_trials(trials))
    return Advice(guesses=lambda: guesses, features=lambda rows: [] if prior.is_empty else [prior.predict_rows(rows)])


def _recorded_trial(recorded: RecordedSpace, row: int) -> Trial:
    knobs = recorded.space[row]
    time_ms = float(recorded.times_ms[row])
    if time_ms == math.inf:
        return Trial(knobs=knobs, status="run_failed")
    return Trial(knobs=knobs, time_ms=time_ms)
