"""How long a study searches."""

import math
import sys
from dataclasses import dataclass, field
from numbers import Integral, Real

from .search.samplers import DEFAULT_SAMPLER, check_sampler

_ESTIMATED_SHARE = 16
_REFERENCE_JOBS = 16
# What is kept back from a time budget for the finals.
_FINALS_S = 2.5


@dataclass(frozen=True)
class Budget:
    """A search ends after `most` trials, or at the age of `seconds` if it has `least` of them by then."""

    least: int
    most: int
    seconds: float = math.inf

    def share(self, trials: int, points: int, age: float) -> float:
        """How much of it is spent."""
        return min(max(trials / min(self.most, points), min(trials / self.least, age / self.seconds)), 1)


#: Their seconds are for 16 jobs, and stretch with fewer.
EFFORTS = {
    "quick": Budget(24, 64, 7),
    "default": Budget(64, 200, 10.5),
    "thorough": Budget(1000, 1000),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The user's choices for a study. `trials` and `time_budget` replace the effort."""

    effort: str = "default"
    trials: int | None = None
    time_budget: float | None = None
    sampler: str = DEFAULT_SAMPLER
    seed: int = 0
    fresh: bool = False
    #: The URL of a database for the Optuna studies.
    storage: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_sampler(self.sampler)
        if self.effort not in EFFORTS:
            raise ValueError(f"{self.effort!r} is not an effort. Use one of {', '.join(EFFORTS)}.")
        check_count("trials", self.trials, 1)
        check_count("seed", self.seed, 0)
        if self.time_budget is not None and not (
            isinstance(self.time_budget, Real) and 0 < self.time_budget < math.inf
        ):
            raise ValueError(f"the time budget {self.time_budget!r} is not valid. Use a positive number of seconds.")

    def budget(self, jobs: int, *, measured: bool) -> Budget:
        if self.time_budget:
            seconds = self.time_budget - min(_FINALS_S * measured, self.time_budget / 4)
            return Budget(1, self.trials or sys.maxsize, seconds)
        if trials := self.trials or (self.sampler == "exhaustive") * sys.maxsize:
            return Budget(trials, trials)
        effort = EFFORTS[self.effort]
        if not measured:
            return Budget(*[effort.most // _ESTIMATED_SHARE] * 2)
        return Budget(effort.least, effort.most, effort.seconds * max(_REFERENCE_JOBS / jobs, 1))


def check_count(keyword: str, value: object, least: int, most: float = math.inf) -> None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most
    ):
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{keyword}={value!r} is not valid. Use an integer {limits}.")
