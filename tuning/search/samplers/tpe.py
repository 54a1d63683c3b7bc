"""Optuna's TPE sampler, kept to the rows of a listed space."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from coopbench.tuning.space.configurations import Space

from .base import Advice, SpaceSampler, create_study


class TpeSampler(SpaceSampler):
    """Asks an inner TPE study, whose parameters are the space's codes.

    A suggestion that is invalid or a repeat moves to the nearest untaken row, so no trial is wasted.
    """

    def __init__(self, space: Space, *, first: Iterable[int] = (), seed: int = 0, advice: Advice | None = None) -> None:
        super().__init__(space, first=first, seed=seed, advice=advice)
        tpe = optuna.samplers.TPESampler(seed=int(self.rng.integers(1 << 31)))
        self._tpe_study = create_study(sampler=tpe)
        self._code_distributions = {name: _code_distribution(values) for name, values in space.parameters.items()}
        self._rows_told: set[int] = set()

    def pick(self) -> int:
        self._tell_new_results()
        suggestion = self._tpe_study.ask(self._code_distributions)
        # TPE ignores failed trials. It is to learn from the row that is really tried, which may be another.
        self._tpe_study.tell(suggestion, state=optuna.trial.TrialState.FAIL)
        knobs = {name: values[suggestion.params[name]] for name, values in self.space.parameters.items()}
        distances = np.where(self.taken, math.inf, self.space.distances(knobs))
        nearest_rows = np.flatnonzero(distances == distances.min())
        return int(self.rng.choice(nearest_rows))

    def _tell_new_results(self) -> None:
        for row, cost in self.costs.items():
            if row not in self._rows_told:
                codes = dict(zip(self.space.parameters, self.space.codes[row].tolist(), strict=True))
                trial = optuna.create_trial(params=codes, distributions=self._code_distributions, value=cost)
                self._tpe_study.add_trial(trial)
                self._rows_told.add(row)


def _code_distribution(values: Sequence[object]) -> BaseDistribution:
    """The codes of numbers are integers to TPE, so that it can use their order."""
    if isinstance(values[0], str | bool):
        return CategoricalDistribution(range(len(values)))
    return IntDistribution(0, len(values) - 1)
