"""Optuna's TPE, kept to a listed space."""

import math
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from coopbench.tuning.search.loop import quiet_optuna
from coopbench.tuning.space.configurations import Space

from .base import SpaceSampler


class TpeSampler(SpaceSampler):
    """A suggestion that is invalid or a repeat moves to the nearest free point, so no trial is wasted."""

    def __init__(self, space: Space, **options: Any) -> None:
        super().__init__(space, **options)
        with quiet_optuna():
            self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(self.rng.integers(1 << 31))))
        # Over each parameter's codes. Numbers keep their order.
        self._axes: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(range(len(values)))
            if isinstance(values[0], str | bool)
            else IntDistribution(0, len(values) - 1)
            for name, values in space.parameters.items()
        }
        self._told: set[int] = set()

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
