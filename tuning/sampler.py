"""An Optuna sampler for spaces that are listed up front: it offers valid points only, each at most once."""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from .space import Rows, Space

_RANDOM_START = 12
_BATCH = 8
_LEADERS = 4
_CANDIDATES = 1500


class SpaceSampler(BaseSampler):
    """Fits extra trees to the results so far, and picks the points that they rate best.

    Most of a batch lies near the best points. The rest is the most hopeful of the whole space, and
    one point at random, so that a misleading start does not hold the search.

    Attributes:
        focus: If set, the next point comes from these rows, as long as one of them is left.
    """

    def __init__(self, space: Space, *, first: Iterable[int] = (), seed: int = 0) -> None:
        self.focus: Rows | None = None
        self._space = space
        self._rng = np.random.default_rng(seed)
        self._first = deque(first)
        self._batch: deque[int] = deque()
        self._taken = np.zeros(len(space), bool)
        self._row_of_trial: dict[int, int] = {}
        self._costs: dict[int, float] = {}
        self._model: Any = None
        self._fitted_on = 0

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: CategoricalDistribution(values) for name, values in self._space.parameters.items()}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        row = self._next_row()
        self._taken[row] = True
        self._row_of_trial[trial.number] = row
        return self._space[row]

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name!r} is not one of the space's parameters: {', '.join(self._space.parameters)}")

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if (row := self._row_of_trial.pop(trial.number, None)) is not None:
            self._costs[row] = values[0] if values else np.inf

    def _next_row(self) -> int:
        while self._first:
            if not self._taken[row := self._first.popleft()]:
                return row
        if self.focus is not None and (rows := self._untaken(self.focus)).size:
            return int(self._ranked(rows, hope=0.5)[0] if self._can_fit else rows[0])
        while True:
            if not self._batch:
                self._batch.extend(self._next_batch())
            if not self._taken[row := self._batch.popleft()]:
                return row

    @property
    def _can_fit(self) -> bool:
        return len(self._costs) >= _RANDOM_START

    def _next_batch(self) -> list[int]:
        anywhere = self._untaken(np.unique(self._rng.integers(len(self._space), size=_CANDIDATES)))
        if anywhere.size < _CANDIDATES // 2:
            anywhere = self._untaken(np.flatnonzero(~self._taken))
        if not anywhere.size:
            raise LookupError("every point of the space has been tried")
        if not self._can_fit:
            return [int(anywhere[0])]
        leaders = sorted(self._costs, key=self._costs.__getitem__)[:_LEADERS]
        distance = np.min([self._space.distances(row) for row in leaders], axis=0)
        # A constraint may tie two parameters, as a fixed tile does, so neighbours reach two steps.
        steps = [self._untaken(np.flatnonzero(distance == step)) for step in (1, 2)]
        picks = [
            *self._ranked(steps[0], hope=0.5)[:3],
            *self._ranked(steps[1], hope=0.5)[:2],
            *self._ranked(anywhere, hope=1.0)[: _BATCH - 6],
            anywhere[0],
        ]
        return [int(row) for row in picks]

    def _untaken(self, rows: Rows) -> Rows:
        """A bounded, shuffled sample of those rows that are still free."""
        rows = rows[~self._taken[rows]]
        return self._rng.choice(rows, min(rows.size, _CANDIDATES), replace=False)

    def _ranked(self, rows: Rows, *, hope: float) -> Rows:
        """Best first, by the trees' mean less `hope` times their disagreement."""
        if not rows.size:
            return rows
        if len(self._costs) >= self._fitted_on + max(_BATCH // 2, self._fitted_on // 32):
            self._fit()
        features = self._features(rows)
        votes = np.array([tree.predict(features, check_input=False) for tree in self._model.estimators_])
        return rows[np.argsort(votes.mean(axis=0) - hope * votes.std(axis=0), kind="stable")]

    def _fit(self) -> None:
        # The logarithm of the rank spends the trees on the best points, and takes failures in its stride.
        target = np.log(rankdata(list(self._costs.values())))
        self._model = ExtraTreesRegressor(32, max_features=0.6, random_state=self._rng.integers(1 << 31))
        self._model.fit(self._features(np.fromiter(self._costs, np.intp)), target)
        self._fitted_on = len(self._costs)

    def _features(self, rows: Rows) -> NDArray[np.float32]:
        """Categories one-hot; numbers by size, by their factors of two, and as products such as the tile."""
        columns, logarithms = [], []
        for name, values in self._space.parameters.items():
            column = self._space.column(name, rows)
            if column.dtype.kind == "i" and min(values) >= 0:
                logarithms.append(np.log2(np.maximum(column, 0.5)))
                columns += [logarithms[-1], np.log2(np.maximum(column & -column, 0.5))]
            else:
                columns += [column == value for value in values]
        columns += [a + b for a, b in itertools.combinations(logarithms, 2)]
        return np.ascontiguousarray(np.column_stack(columns), np.float32)
