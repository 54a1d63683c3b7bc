"""The base of the samplers: an Optuna sampler that offers only a listed space's rows, each at most once."""

import functools
import math
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from coopbench.results.entries import key_of
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.space.configurations import Rows, Space

# A draw with replacement takes this many rows more than it needs, since some will be repeats or taken.
_SPARE_DRAWS = 64
# Optuna's verbosity is global, and studies on several GPUs start in threads of their own.
_verbosity_lock = threading.Lock()


def create_study(**options: Any) -> Study:
    """An Optuna study that minimizes, and is not announced. The verbosity is restored for the user's own studies."""
    with _verbosity_lock:
        previous = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            return optuna.create_study(direction="minimize", **options)
        finally:
            optuna.logging.set_verbosity(previous)


@dataclass(frozen=True)
class Advice:
    """What a sampler may use beside its own results. It is free to ignore any of it.

    Attributes:
        guesses: Gives the rows that earlier studies speak for, best first.
        features: Gives, for some rows, extra columns that may explain their times. Each has a range of about one.
        regions: Sets of rows that need good points of their own, in the order in which they get a turn.
        core: The rows to keep to at first. Fewer knobs vary among them, so the effects of those show sooner.
        refined: Knobs whose other values are tried on the best row one at a time, after all the guesses.
    """

    guesses: Callable[[], Iterable[int]] = lambda: ()
    features: Callable[[Rows], Sequence[NDArray[np.float64]]] = lambda rows: ()
    regions: Sequence[Rows] = ()
    core: Rows | None = None
    refined: Sequence[str] = ()


def warm_start_trials(max_trials: int) -> int:
    """How many of a study's trials may go to guesses.

    That is a third of them, up to 20. A short study has too few results to learn from, and gets two thirds, up to 10.
    """
    return max(min(max_trials // 3, 20), min(max_trials * 2 // 3, 10))


class SpaceSampler(BaseSampler):
    """Keeps the books of a search, in which any number of trials may be under way. A subclass implements `pick`.

    Args:
        first: Rows to try before any that `pick` chooses.

    Attributes:
        taken: For each row of the space, whether it has been offered.
        pending: The rows whose trials are under way.
        costs: The cost of each row whose trial has ended. A failure's is infinite.
        distributions: The space's parameters, as `Study.ask` takes them.
    """

    def __init__(self, space: Space, *, first: Iterable[int] = (), seed: int = 0, advice: Advice | None = None) -> None:
        self.space = space
        self.advice = advice or Advice()
        self.rng = np.random.default_rng(seed)
        self.taken = np.zeros(len(space), bool)
        self.pending: set[int] = set()
        self.costs: dict[int, float] = {}
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in space.parameters.items()
        }
        self._first_rows = deque(first)
        self._row_of_trial: dict[int, int] = {}
        self._asked: dict[object, optuna.Trial] = {}

    @property
    def size(self) -> int:
        return len(self.space)

    @functools.cached_property
    def _study(self) -> Study:
        return create_study(sampler=self)

    def ask(self) -> Knobs:
        """Through Optuna's ask and tell."""
        trial = self._study.ask(self.distributions)
        self._asked[key_of(trial.params)] = trial
        return trial.params

    def tell(self, knobs: Knobs, result: Trial) -> None:
        trial = self._asked.pop(key_of(knobs))
        if result.status == "ok":
            self._study.tell(trial, result.cost)
        else:
            self._study.tell(trial, state=TrialState.FAIL)

    @property
    def taken_count(self) -> int:
        return len(self.costs) + len(self.pending)

    @abstractmethod
    def pick(self) -> int:
        """Choose the next row, which must not be taken. This is called only while there is such a row."""

    def resume(self, trials: Iterable[Trial]) -> None:
        """Enter the trials of an earlier run."""
        for trial in trials:
            cost = trial.cost if trial.status == "ok" else math.inf
            self.enter(dict.fromkeys(self.space.where(trial.knobs).tolist(), cost))

    def enter(self, costs: Mapping[int, float], pending: Set[int] = frozenset()) -> None:
        """Enter rows that were tried elsewhere, or that are under way there."""
        self.costs |= costs
        self.pending |= pending - costs.keys()
        self.taken[[*costs, *pending]] = True

    def take(self) -> int:
        """The next row to try, which is then pending."""
        if self.taken_count == len(self.space):
            raise LookupError("every point of the space has been tried")
        row = self.pop_untaken(self._first_rows)
        if row is None:
            row = self.pick()
        self.taken[row] = True
        self.pending.add(row)
        return row

    def pop_untaken(self, queue: deque[int]) -> int | None:
        """Pop rows off the front of the queue until one is not taken. None if the queue runs out."""
        while queue:
            row = queue.popleft()
            if not self.taken[row]:
                return row
        return None

    def sample_untaken(self, rows: Rows | None, count: int) -> Rows:
        """Up to `count` of these rows that are not taken, in random order. None stands for the whole space."""
        if rows is None:
            size = len(self.space)
            untaken_count = size - self.taken_count
            if size > 4 * count and untaken_count > size // 2:
                # In a large space that is mostly untaken, a random draw is enough and far faster than a scan.
                rows = np.unique(self.rng.integers(size, size=count + _SPARE_DRAWS))
            else:
                rows = np.arange(size)
        untaken = rows[~self.taken[rows]]
        return self.rng.choice(untaken, min(untaken.size, count), replace=False)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        row = self._row_of_trial[trial.number] = self.take()
        return self.space[row]

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name!r} is not one of the space's parameters: {', '.join(self.space.parameters)}")

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if (row := self._row_of_trial.pop(trial.number, None)) is not None:
            self.pending.remove(row)
            self.costs[row] = values[0] if values else math.inf
