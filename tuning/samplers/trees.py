"""The default sampler: extra trees, fitted to the results so far, choose among neighbours and among all points."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..features import as_matrix, encode
from ..space import Rows
from .base import SpaceSampler

_RANDOM_START = 12
_LEADERS = 4
_CANDIDATES = 1500
_REGIONS_FROM, _REGION_TURN = 48, 4


class TreeSampler(SpaceSampler):
    """Most of a batch lies near the best points. The rest is the most hopeful of the whole space, and
    one point at random, so that a misleading start does not hold the search.
    """

    _model: Any = None
    _fitted_on = 0
    _picked = 0

    @functools.cached_property
    def _batch(self) -> deque[int]:
        return deque()

    @functools.cached_property
    def _guesses(self) -> deque[int]:
        return deque(self.advice.guesses())

    @functools.cached_property
    def _regions(self) -> Iterator[Rows]:
        return itertools.cycle(self.advice.regions)

    def pick(self) -> int:
        self._picked += 1
        # Every third point of a warm start is the sampler's own, in case the earlier studies mislead.
        if self._picked % 3 and (row := self.next_free(self._guesses)) is not None:
            return row
        if len(self.costs) < _RANDOM_START:
            return int(self.free(None, 1)[0])
        has_turn = self.advice.regions and len(self.costs) >= _REGIONS_FROM and self._picked % _REGION_TURN == 0
        if has_turn and (rows := self.free(next(self._regions), _CANDIDATES)).size:
            return int(self._ranked(rows, hope=0.5)[0])
        while (row := self.next_free(self._batch)) is None:
            self._batch.extend(self._next_batch())
        return row

    def _next_batch(self) -> list[int]:
        anywhere = self.free(None, _CANDIDATES)
        leaders = sorted(self.costs, key=self.costs.__getitem__)[:_LEADERS]
        distance = np.min([self.space.distances(self.space[row]) for row in leaders], axis=0)
        # A constraint may tie two parameters, as a fixed tile does, so neighbours reach two steps.
        steps = [self.free(np.flatnonzero(distance == step), _CANDIDATES) for step in (1, 2)]
        picks = [
            *self._ranked(steps[0], hope=0.5)[:3],
            *self._ranked(steps[1], hope=0.5)[:2],
            *self._ranked(anywhere, hope=1.0)[:2],
            anywhere[0],
        ]
        return [int(row) for row in picks]

    def _ranked(self, rows: Rows, *, hope: float) -> Rows:
        """Best first, by the trees' mean less `hope` times their disagreement."""
        if not rows.size:
            return rows
        if len(self.costs) >= self._fitted_on + max(4, self._fitted_on // 32):
            self._fit()
        features = self._features(rows)
        votes = np.array([tree.predict(features, check_input=False) for tree in self._model.estimators_])
        return rows[np.argsort(votes.mean(axis=0) - hope * votes.std(axis=0), kind="stable")]

    def _fit(self) -> None:
        from sklearn.ensemble import ExtraTreesRegressor  # It takes a second to load, so builds start first.

        # The logarithm of the rank spends the trees on the best points, and takes failures in its stride.
        costs = np.fromiter(self.costs.values(), float)
        target = np.log1p(np.searchsorted(np.sort(costs), costs))
        self._model = ExtraTreesRegressor(32, max_features=0.6, random_state=self.rng.integers(1 << 31))
        self._model.fit(self._features(np.fromiter(self.costs, np.intp)), target)
        self._fitted_on = len(self.costs)

    def _features(self, rows: Rows) -> NDArray[np.float32]:
        features = encode(self.space.parameters, self.space.columns(rows))
        # The trees use the earlier studies' opinion only as far as it explains this one's results.
        return as_matrix([*features, self.advice.ranking(rows)] if self.advice.ranking else features)
