"""Runs one Optuna study, with as many trials under way as the runner can take."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.effort import Budget

from .samplers.base import SpaceSampler

_verbosity = threading.Lock()


def search(
    sampler: SpaceSampler,
    submit: Callable[[Knobs], Future[Trial]],
    budget: Budget,
    *,
    parallelism: int = 1,
    earlier: Sequence[Trial] = (),
    required: int = 0,
    age: Callable[[], float] = lambda: 0,
) -> Iterator[Trial]:
    """Yield each new trial as it ends. When time runs out, those under way are left to the caller.

    Args:
        earlier: Trials of an earlier run, which count towards the budget.
        required: This many of the first trials are waited for, whatever the time.
        age: The study's age in seconds.
    """
    with quiet_optuna():
        study = optuna.create_study(direction="minimize", sampler=sampler)
    study.add_trials(as_optuna_trial(trial, sampler.distributions) for trial in earlier)
    asked = ended = len(earlier)
    most = min(max(budget.most, asked + required), len(sampler.space))
    last_required = asked + required
    running: dict[Future[Trial], optuna.Trial] = {}
    while ended < most:
        may_stop = ended >= budget.least and asked >= last_required
        may_stop &= all(trial.number >= last_required for trial in running.values())
        if may_stop and age() >= budget.seconds:
            return
        # Past the deadline, more trials than the least would only delay those that are needed.
        wanted = most if age() < budget.seconds else min(most, max(budget.least, last_required))
        while asked < wanted and len(running) < parallelism:
            trial = study.ask(sampler.distributions)
            running[submit(trial.params)] = trial
            asked += 1
        timeout = max(budget.seconds - age(), 0) if may_stop and budget.seconds < math.inf else None
        done = wait(running, timeout, FIRST_COMPLETED).done
        # One at a time and the oldest first, so that a replay is the same on every run.
        # An error ends the search, so the results that are in come before it.
        if future := min((each for each in running if each in done), key=_raised, default=None):
            result = future.result()
            if result.status == "ok":
                study.tell(running.pop(future), result.cost)
            else:
                study.tell(running.pop(future), state=TrialState.FAIL)
            ended += 1
            yield result


def _raised(future: Future[Trial]) -> bool:
    return future.exception() is not None


def as_optuna_trial(trial: Trial, distributions: Mapping[str, BaseDistribution]) -> FrozenTrial:
    return optuna.create_trial(
        state=TrialState.COMPLETE if trial.status == "ok" else TrialState.FAIL,
        value=trial.cost if trial.status == "ok" else None,
        params=dict(trial.knobs),
        distributions=dict(distributions),
        user_attrs={name: value for name, value in asdict(trial).items() if value is not None and name != "knobs"},
    )


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna announces each new study. The user's own studies should keep doing so."""
    with _verbosity:
        before = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(before)
