"""Optuna's TPE, kept to a listed space."""

import functools
import math

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from .base import SpaceSampler


class TpeSampler(SpaceSampler):
    """A suggestion that is invalid or a repeat moves to the nearest free point, so no trial is wasted."""

    @functools.cached_property
    def _tpe(self) -> optuna.samplers.TPESampler:
        return optuna.samplers.TPESampler(seed=int(self.rng.integers(1 << 31)))

    @functools.cached_property
    def _study(self) -> optuna.Study:
        return optuna.create_study(sampler=self._tpe)

    @functools.cached_property
    def _axes(self) -> dict[str, BaseDistribution]:
        """Over each parameter's codes. Numbers keep their order."""
        return {
            name: CategoricalDistribution(range(len(values)))
            if isinstance(values[0], str | bool)
            else IntDistribution(0, len(values) - 1)
            for name, values in self.space.parameters.items()
        }

    @functools.cached_property
    def _told(self) -> set[int]:
        return set()

    def pick(self) -> int:
        for row in [row for row in self.costs if row not in self._told]:
            codes = dict(zip(self._axes, map(int, self.space.codes[row]), strict=True))
            self._study.add_trial(optuna.create_trial(params=codes, distributions=self._axes, value=self.costs[row]))
            self._told.add(row)
        asked = self._study.ask(self._axes)
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # What counts is the point that is tried.
        wanted = {name: values[asked.params[name]] for name, values in self.space.parameters.items()}
        distances = np.where(self.taken, math.inf, self.space.distances(wanted))
        return int(self.rng.choice(np.flatnonzero(distances == distances.min())))
