"""Runs a search against a recorded space, which stands in for the GPU."""

import math
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.effort import Budget
from coopbench.tuning.space.recorded import RecordedSpace

from .loop import search
from .prior import Prior
from .samplers import find_sampler
from .samplers.base import Advice, warm_trials


@dataclass(frozen=True)
class ReplayResult:
    """`best_ms` is None if nothing that it tried had worked."""

    seed: int
    best_ms: float | None
    evaluated: int


def replay(
    recorded: RecordedSpace, *, trials: int, seed: int, sampler: str, jobs: int = 1, advice: Advice | None = None
) -> ReplayResult:
    """With several `jobs`, a result is known only after that many more trials have been asked for."""
    space = recorded.space

    def submit(knobs: Knobs) -> Future[Trial]:
        future: Future[Trial] = Future()
        future.set_result(_trial(recorded, int(space.where(knobs)[0])))
        return future

    chooser = find_sampler(sampler)(space, seed=seed, advice=advice)
    costs = [trial.cost for trial in search(chooser, submit, Budget(trials, trials), parallelism=jobs)]
    return ReplayResult(seed, min(costs) if min(costs) < math.inf else None, len(costs))


def advice_from(other: RecordedSpace, space_of: RecordedSpace, trials: int) -> Advice:
    """A warm start, as if `other` were an earlier study on another GPU."""
    space = space_of.space
    if other.space.parameters.keys() != space.parameters.keys():
        raise ValueError(f"the warm start must have the same parameters: {', '.join(space.parameters)}.")
    problem = Problem("replay", "", 1)
    study = Study(problem=problem, source="measured", arch="", versions={})
    rows = np.random.default_rng(0).permutation(len(other.space))[:100_000]
    prior = Prior(space, space[0], problem, None, [(study, [_trial(other, int(row)) for row in rows])])
    guesses = prior.suggest(np.arange(len(space)), warm_trials(trials))
    return Advice(lambda: guesses, lambda rows: [] if prior.is_empty else [prior.rank(rows)])


def _trial(recorded: RecordedSpace, row: int) -> Trial:
    knobs, time_ms = recorded.space[row], float(recorded.times_ms[row])
    return Trial(knobs=knobs, time_ms=time_ms) if time_ms < math.inf else Trial(knobs=knobs, status="run_failed")
