"""An Optuna sampler for spaces that are listed up front: it offers valid points only, each at most once."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from coopbench.tuning.space.configurations import Rows, Space


@dataclass(frozen=True)
class Advice:
    """What a sampler may use beside its own results.

    Attributes:
        guesses: Gives rows that earlier studies speak for, best first.
        features: Gives columns that may explain the rows' times, each with a range of about one.
        regions: Rows that need good points of their own, in the order in which they get a turn.
        core: Rows to keep to at first. Fewer knobs vary there, so their effects show sooner.
    """

    guesses: Callable[[], Iterable[int]] = tuple
    features: Callable[[Rows], Sequence[NDArray[Any]]] = lambda rows: ()
    regions: Sequence[Rows] = ()
    core: Rows | None = None


def warm_trials(budget: int) -> int:
    """How many of a study's trials may go to guesses. A short study has too few results to learn from."""
    return max(min(budget // 3, 20), min(budget * 2 // 3, 10))


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {name: CategoricalDistribution(values) for name, values in space.parameters.items()}


class SpaceSampler(BaseSampler):
    """Any number of trials may be under way at once. The rows of `first` are tried before all others."""

    def __init__(self, space: Space, *, first: Iterable[int] = (), seed: int = 0, advice: Advice | None = None) -> None:
        self.space = space
        self.advice = advice or Advice()
        self.rng = np.random.default_rng(seed)
        #: Which rows have been offered, and the cost of those that have ended. A failure's is infinite.
        self.taken = np.zeros(len(space), bool)
        self.costs: dict[int, float] = {}
        self.pending: set[int] = set()
        self.distributions = distributions(space)
        self._first = deque(first)
        self._row_of_trial: dict[int, int] = {}
        self._trials_seen = 0
        self._left = len(space)

    @abstractmethod
    def pick(self) -> int:
        """A row that is not taken. There is one."""

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if trial.number > self._trials_seen:
            self._adopt(study.get_trials(deepcopy=False)[self._trials_seen : trial.number])
        self._trials_seen = trial.number + 1
        if not self._left:
            raise LookupError("every point of the space has been tried")
        row = self.next_free(self._first)
        self._row_of_trial[trial.number] = row = self.pick() if row is None else row
        self._take(row)
        self.pending.add(row)
        return self.space[row]

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name!r} is not one of the space's parameters: {', '.join(self.space.parameters)}")

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if (row := self._row_of_trial.pop(trial.number, None)) is not None:
            self.pending.remove(row)
            self.costs[row] = values[0] if values else math.inf

    def next_free(self, waiting: deque[int]) -> int | None:
        while waiting:
            if not self.taken[row := waiting.popleft()]:
                return row
        return None

    def free(self, rows: Rows | None, most: int) -> Rows:
        """A shuffled sample of those rows, or of all, that are not taken."""
        if rows is None:
            sparse = len(self.space) > 4 * most and self._left > len(self.space) // 2
            rows = (
                np.unique(self.rng.integers(len(self.space), size=most + 64)) if sparse else np.arange(len(self.space))
            )
        rows = rows[~self.taken[rows]]
        return self.rng.choice(rows, min(rows.size, most), replace=False)

    def _adopt(self, trials: Sequence[FrozenTrial]) -> None:
        """Take note of trials that came from elsewhere, such as an earlier run."""
        for trial in trials:
            if trial.state.is_finished() and trial.params.keys() == self.distributions.keys():
                for row in map(int, self.space.where(trial.params)):
                    self._take(row)
                    self.costs[row] = math.inf if trial.value is None else trial.value

    def _take(self, row: int) -> None:
        self._left -= not self.taken[row]
        self.taken[row] = True
