"""The user's settings for a study, and the budget of trials and time that follows from them."""

import math
import sys
from dataclasses import dataclass, field
from numbers import Real

from coopbench.tuning.workload.counts import check_count

from .samplers import DEFAULT_SAMPLER, check_sampler

_UNLIMITED = sys.maxsize
# An estimate builds only its most promising candidates, so it gets an effort's trials divided by this.
_ESTIMATE_DIVISOR = 16
# An effort's seconds are for this many builders, and stretch with fewer.
_REFERENCE_JOBS = 16
# The part of a time budget that is kept back for the finals, unless that is over a quarter of it.
_FINALS_RESERVE_S = 2.5
# Listed shapes get an effort each, up to this many. Those of a continuous span share most of their configurations.
_MOST_EFFORTS = 32
_SPANS_TRIALS_FACTOR, _SAMPLES_PER_EFFORT = 5, 25
_SPAN_POINTS = {"quick": 60, "default": 240, "thorough": 400}
_POINTS_PER_SECOND, _FEWEST_POINTS = 1.5, 24


@dataclass(frozen=True)
class Budget:
    """A search ends after `max_trials`, or sooner once it has run for `seconds` and has `min_trials`."""

    min_trials: int
    max_trials: int
    seconds: float = math.inf

    def share_spent(self, trials: int, space_size: int, elapsed_s: float) -> float:
        """How near the search is to its end, from 0 to 1."""
        by_trials = trials / min(self.max_trials, space_size)
        by_time = min(trials / self.min_trials, elapsed_s / self.seconds)
        return min(max(by_trials, by_time), 1)

    def for_shapes(self, count: int) -> "Budget":
        """For a span of that many listed shapes."""
        scale = min(count, _MOST_EFFORTS)
        least, most = (min(round(trials * scale), _UNLIMITED) for trials in (self.min_trials / 2, self.max_trials))
        return Budget(least, most, self.seconds * scale)

    def for_samples(self, count: int) -> "Budget":
        """For a continuous span that has that many samples."""
        most = min(self.max_trials * _SPANS_TRIALS_FACTOR, _UNLIMITED)
        return Budget(self.min_trials, most, self.seconds * (2 + count / _SAMPLES_PER_EFFORT))


EFFORTS = {
    "quick": Budget(min_trials=24, max_trials=64, seconds=7),
    "default": Budget(min_trials=64, max_trials=200, seconds=10.5),
    "thorough": Budget(min_trials=1000, max_trials=1000),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's choices for a study. `trials` or `time_budget`, if given, replaces the effort."""

    effort: str = "default"
    trials: int | None = None
    time_budget: float | None = None
    sampler: str = DEFAULT_SAMPLER
    seed: int = 0
    #: Start anew, even if there is an earlier study to resume.
    fresh: bool = False
    #: The URL of a database for the Optuna studies. It stays out of the repr, since it may hold a password.
    storage: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_sampler(self.sampler)
        if self.effort not in EFFORTS:
            raise ValueError(f"{self.effort!r} is not an effort. Use one of {', '.join(EFFORTS)}.")
        check_count("trials", self.trials, 1)
        check_count("seed", self.seed, 0)
        seconds = self.time_budget
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise ValueError(f"the time budget {seconds!r} is not valid. Use a positive number of seconds.")

    def point_count(self, jobs: int) -> int:
        """How many to sample from a span of two axes or more. What each runs now must be compiled too."""
        if not self.time_budget:
            return _SPAN_POINTS[self.effort]
        affordable = _POINTS_PER_SECOND * self.time_budget * min(jobs / _REFERENCE_JOBS, 1)
        return round(min(max(affordable, _FEWEST_POINTS), _SPAN_POINTS["thorough"]))

    def budget(self, jobs: int, *, measured: bool, patience: float = 1) -> Budget:
        """The budget of a study that has `jobs` builders. A study that is not `measured` is an estimate.

        `patience` is the share of an effort's seconds that it gets.
        """
        if self.time_budget:
            reserve_s = min(_FINALS_RESERVE_S, self.time_budget / 4) if measured else 0.0
            return Budget(1, self.trials or _UNLIMITED, self.time_budget - reserve_s)
        if self.trials:
            return Budget(self.trials, self.trials)
        if self.sampler == "exhaustive":
            return Budget(_UNLIMITED, _UNLIMITED)
        effort = EFFORTS[self.effort]
        if not measured:
            trials = effort.max_trials // _ESTIMATE_DIVISOR
            return Budget(trials, trials)
        seconds = effort.seconds * patience * max(_REFERENCE_JOBS / jobs, 1)
        return Budget(effort.min_trials, effort.max_trials, seconds)
