"""Trees that predict a configuration's log slowdown from the samples of its own workload and of the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.tuning.search.features import (
    Column,
    Regressor,
    as_matrix,
    encode_knobs,
    fit_trees,
    knob_columns,
    shape_features,
)
from coopbench.tuning.space.configurations import Space

from .evidence import Sample

_MAX_SAMPLES = 4000
# How much slower than this a configuration is says little about the good ones.
_MAX_LOG_SLOWDOWN = 1.0


class _Conditions(NamedTuple):
    """What a sample was measured on. `is_target` marks the very problem that the estimate is for."""

    item_bytes: int
    value_bytes: int
    size: int
    rows: int
    is_float: bool
    is_target: bool


class SlowdownModel:
    """One forest learns what suits kernels in general, and a second how this workload differs from that."""

    def __init__(
        self, space: Space, defaults: Knobs, problem: Problem, own: Sequence[Sample], others: Sequence[Sample]
    ) -> None:
        self._parameters = space.parameters
        self._defaults = defaults
        self._problem = problem
        self._general: Regressor | None = None
        self._specific: Regressor | None = None
        if others:
            others = _thinned(others)
            # A kernel that lacks a choice, such as the load's algorithm, says nothing about its default.
            blanks = {name: "" if isinstance(value, str) else value for name, value in defaults.items()}
            self._general = fit_trees(
                self._sample_features(others, blanks),
                _targets(others),
                min_samples_leaf=3,
                weights=self._relevance(others),
            )
        if own:
            own = _thinned(own)
            features = self._sample_features(own, defaults)
            residuals = _targets(own) - _predict(self._general, features)
            # With single samples for leaves, a configuration that was measured gets its own figure back.
            self._specific = fit_trees(features, residuals, min_samples_leaf=1)

    def predict(self, columns: Mapping[str, Column]) -> NDArray[np.float64]:
        count = len(next(iter(columns.values())))
        features = self._features(columns, np.tile(_conditions(self._problem, self._problem), (count, 1)))
        return _predict(self._general, features) + _predict(self._specific, features)

    def _relevance(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        """A sample counts for more the more knobs it shares, and no workload counts for more by having more samples."""
        names = self._defaults.keys()
        counts = Counter(sample.problem.workload for sample in samples)
        shared = np.array(
            [len(names & each.trial.knobs.keys()) / len(names | each.trial.knobs.keys()) for each in samples]
        )
        weights: NDArray[np.float64] = shared**4 / np.sqrt([counts[sample.problem.workload] for sample in samples])
        return weights

    def _sample_features(self, samples: Sequence[Sample], fillers: Knobs) -> NDArray[np.float32]:
        conditions = np.array([_conditions(sample.problem, self._problem) for sample in samples])
        return self._features(knob_columns([sample.trial for sample in samples], fillers), conditions)

    def _features(self, columns: Mapping[str, Column], conditions: NDArray[np.int64]) -> NDArray[np.float32]:
        item_bytes, value_bytes, size, rows, *flags = conditions.T
        of_knobs = encode_knobs(self._parameters, columns)
        of_problem = [*np.log2([item_bytes, size, rows]), value_bytes, *flags]
        return as_matrix([*of_knobs, *of_problem, *shape_features(columns, item_bytes + value_bytes, size)])


def _conditions(problem: Problem, target: Problem) -> _Conditions:
    return _Conditions(
        item_bytes=problem.item_bytes,
        value_bytes=problem.value_bytes,
        size=problem.size or 1,
        rows=problem.rows or 1,
        is_float="float" in problem.dtype,
        is_target=problem == target,
    )


def _targets(samples: Sequence[Sample]) -> NDArray[np.float64]:
    return np.minimum([sample.log_slowdown for sample in samples], _MAX_LOG_SLOWDOWN)


def _thinned(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Long studies lose samples until the total is within the limit. Each keeps its best, and a spread of the rest."""
    by_problem: dict[Problem, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.log_slowdown):
        by_problem.setdefault(sample.problem, []).append(sample)
    share = max(_MAX_SAMPLES // len(by_problem), 2)
    kept = []
    for ranked in by_problem.values():
        best, rest = ranked[: share // 4], ranked[share // 4 :]
        kept += best + rest[:: len(rest) // (share - len(best)) + 1]
    return kept


def _predict(forest: Regressor | None, features: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.zeros(len(features)) if forest is None else forest.predict(features)
