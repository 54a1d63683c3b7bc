"""The default sampler: a model of the results so far chooses among the best points' neighbours and among all."""

import itertools
import math
from collections import deque
from typing import Any

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from coopbench.tuning.space.configurations import Rows, Space

from .base import SpaceSampler
from .gaussian_process import GaussianProcess, Matrix

_START = 8
_CORE_TRIALS = 56
_MANY_PENDING = 4
_LEADERS = 4
_NEIGHBOURS, _STRANGERS, _SHORTLIST = 400, 600, 200
_PICKS_FROM_A_SHORTLIST = 4
# The model's cost grows with the cube of this.
_MOST_OBSERVED = 200
_MOST_CATEGORIES = 16
#: From this many results on, one trial in a few is not spent near the best points.
_ROAMING_FROM, _ROAMING_TURN = 48, 3


class GuidedSampler(SpaceSampler):
    """Picks the point with the greatest expected improvement, allowing for the trials that are under way."""

    def __init__(self, space: Space, **options: Any) -> None:
        super().__init__(space, **options)
        self._tables = [_feature_table(values) for values in space.parameters.values()]
        self._uses = [np.zeros(len(values)) for values in space.parameters.values()]
        self._guesses: deque[int] | None = None
        self._regions = itertools.cycle(self.advice.regions)
        self._features_of: dict[int, Matrix] = {}
        self._model: GaussianProcess | None = None
        self._shortlist: tuple[Rows, Matrix] = np.empty(0, np.intp), np.empty(0)
        self._picks = self._fitted_on = self._listed_at = 0
        self._leader: int | None = None
        self._threads = ThreadpoolController()

    def pick(self) -> int:
        self._picks += 1
        if self._guesses is None:
            self._guesses = deque(self.advice.guesses())
        # Every third point of a warm start is the sampler's own, in case the earlier studies mislead.
        if self._picks % 3 and (row := self.next_free(self._guesses)) is not None:
            return row
        if sum(cost < math.inf for cost in self.costs.values()) < 2 or len(self.costs) < _START:
            return self._novel()
        # The builders have all the cores, and BLAS's threads would spin against them.
        with self._threads.limit(limits=1):
            model = self._updated_model()
            if len(self.costs) >= _ROAMING_FROM and self._picks % _ROAMING_TURN == 0 and (rows := self._roam()).size:
                return int(rows[self._ranked(model, self._features(rows))[0]])
            return self._near_the_best(model)

    @property
    def _core(self) -> Rows | None:
        """The rows to keep to, for now."""
        core = self.advice.core
        is_early = len(self.costs) + len(self.pending) < _CORE_TRIALS
        return core if is_early and core is not None and not self.taken[core].all() else None

    def _novel(self) -> int:
        """Of some random points, the one whose values have been tried least."""
        rows = self.free(self._core, 32)
        used = sum(uses[codes] * len(uses) for uses, codes in zip(self._uses, self.space.codes[rows].T, strict=True))
        row = int(rows[np.argmin(used)])
        for uses, code in zip(self._uses, self.space.codes[row], strict=True):
            uses[code] += 1
        return row

    def _roam(self) -> Rows:
        """In turn, one of the advised regions, and points with some value that the best point does not have."""
        if self.advice.regions and self._picks // _ROAMING_TURN % 3:
            return self.free(next(self._regions), _STRANGERS)
        column = self.rng.choice([at for at, table in enumerate(self._tables) if len(table) > 1])
        codes, best = self.space.codes[:, column], min(self.costs, key=self.costs.__getitem__)
        others = np.delete(np.arange(len(self._tables[column])), codes[best])
        return self.free(np.flatnonzero(codes == self.rng.choice(others)), _STRANGERS)

    def _near_the_best(self, model: GaussianProcess) -> int:
        leaders = sorted(self.costs, key=self.costs.__getitem__)[:_LEADERS]
        rows, features = self._shortlist
        core = self._core
        is_stale = leaders[0] != self._leader or self._picks >= self._listed_at + _PICKS_FROM_A_SHORTLIST
        if is_stale or not (free := ~self.taken[rows]).any():
            distance = np.min([self.space.distances(self.space[row]) for row in leaders], axis=0)
            # A constraint may tie two parameters, as a fixed tile does, so neighbours reach two steps.
            steps = [
                np.flatnonzero(distance == step) if core is None else core[distance[core] == step] for step in (1, 2)
            ]
            near = [self.free(step, _NEIGHBOURS) for step in steps]
            rows = self.rng.permutation(np.unique(np.concatenate([*near, self.free(core, _STRANGERS)])))
            order = self._ranked(model, features := self._features(rows))[:_SHORTLIST]
            self._shortlist, self._leader, self._listed_at = (rows[order], features[order]), leaders[0], self._picks
            return int(rows[order[0]])
        return int(rows[free][self._ranked(model, features[free])[0]])

    def _ranked(self, model: GaussianProcess, features: Matrix) -> Rows:
        mean, deviation = model.predict(features, self._remembered([*self.pending]).reshape(-1, features.shape[1]))
        # With many trials under way, the improvement alone would spread nearly all of them far and wide.
        if len(self.pending) >= _MANY_PENDING and self._picks % 2:
            return np.argsort(mean)
        z = -mean / deviation
        improvement = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        return np.lexsort((mean, -improvement))

    def _updated_model(self) -> GaussianProcess:
        rows, costs = np.fromiter(self.costs, np.intp), np.fromiter(self.costs.values(), float)
        costs = np.minimum(costs, costs[costs < math.inf].max())  # A failure counts as the slowest.
        if len(rows) > _MOST_OBSERVED:
            best, rest = np.split(np.argsort(costs, kind="stable"), [_MOST_OBSERVED // 2])
            # The latest keep it from returning to where it has just been.
            latest, older = np.split(np.sort(rest)[::-1], [_MOST_OBSERVED // 4])
            kept = np.concatenate([best, latest, older[:: -(-len(older) // (_MOST_OBSERVED // 4))]])
            rows, costs = rows[kept], costs[kept]
        features = self._remembered(rows.tolist())
        self._model = self._model or GaussianProcess(features.shape[1])
        # An estimate's scores are logarithms already, and may be negative.
        self._model.observe(features, np.log(costs) if costs.min() > 0 else costs)
        if len(self.costs) >= self._fitted_on + max(3, self._fitted_on // 8):
            self._model.fit()
            self._fitted_on = len(self.costs)
        return self._model

    def _remembered(self, rows: list[int]) -> Matrix:
        if new := [row for row in rows if row not in self._features_of]:
            self._features_of.update(zip(new, self._features(np.array(new)), strict=True))
        return np.array([self._features_of[row] for row in rows])

    def _features(self, rows: Rows) -> Matrix:
        parts = [table[codes] for table, codes in zip(self._tables, self.space.codes[rows].T, strict=True)]
        # The model weighs advice, such as the earlier studies' opinion, by how well it explains the results.
        return np.column_stack([*parts, *self.advice.features(rows)])


def _feature_table(values: tuple[Any, ...]) -> Matrix:
    """A row for each value. Categories are equally far apart; numbers go by order, and by their factors of two."""
    count = len(values)
    if count == 1:
        return np.empty((1, 0))
    if isinstance(values[0], str) and 2 < count <= _MOST_CATEGORIES:
        return np.eye(count) / 2
    columns = [np.argsort(np.argsort(values)) / (count - 1)]
    if count > 2 and type(values[0]) is int and min(values) > 0 and any(value & value - 1 for value in values):
        twos = np.log2([value & -value for value in values])
        columns.append((twos - twos.min()) / max(np.ptp(twos), 1) / 2)
    return np.column_stack(columns)
