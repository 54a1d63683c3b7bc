"""The default sampler: Bayesian optimization with a Gaussian process.

It starts with the advice's guesses and with points that cover the knobs' values. From then on the model chooses among
the neighbours of the best points and a random sample of the rest. Later, some trials explore other parts of the space.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from coopbench.tuning.space.configurations import Rows, Space

from .base import Advice, SpaceSampler
from .gaussian_process import GaussianProcess, Matrix, Vector
from .knob_features import KnobFeatures

# The model is used once there are this many results. Before that, each pick is the best of some random candidates.
_STARTUP_TRIALS = 4
_STARTUP_CANDIDATES = 32
# One pick in this many passes over the guesses, in case the earlier studies mislead.
_OWN_PICK_PERIOD = 3
# The search keeps to the advice's core for this many trials.
_CORE_TRIALS = 56
# From this many results on, one pick in each period explores away from the best points.
_EXPLORE_FROM = 48
_EXPLORE_PERIOD = 3
# One exploring pick in this many tries another value of some knob. The others go to the advice's regions.
_OTHER_VALUE_PERIOD = 3
# From this many results on, the model attends to the differences among the fast ones.
_FOCUS_FROM = 48

# A shortlist is drawn from the neighbours of the leaders, at each of two distances, and from random rows.
_LEADERS = 4
_NEIGHBOUR_CANDIDATES = 400
_RANDOM_CANDIDATES = 600
_SHORTLIST_LENGTH = 200
_PICKS_PER_SHORTLIST = 4

# The model's cost grows with the cube of its observations.
_MAX_OBSERVATIONS = 200


@dataclass(frozen=True)
class _Shortlist:
    """The most promising candidates around `leader`. It serves several picks, since making one scans the space."""

    rows: Rows
    features: Matrix
    leader: int
    made_at_pick: int


class GuidedSampler(SpaceSampler):
    """Picks the row with the greatest expected improvement, allowing for the trials that are under way."""

    def __init__(self, space: Space, *, first: Iterable[int] = (), seed: int = 0, advice: Advice | None = None) -> None:
        super().__init__(space, first=first, seed=seed, advice=advice)
        self._knob_features = KnobFeatures(space)
        # An array for each parameter, which is indexed by the parameter's codes.
        self._startup_uses = [np.zeros(len(values)) for values in space.parameters.values()]
        self._guesses: deque[int] | None = None
        self._regions = itertools.cycle(self.advice.regions)
        self._feature_cache: dict[int, Vector] = {}
        self._model: GaussianProcess | None = None
        self._results_at_last_fit = 0
        self._shortlist: _Shortlist | None = None
        self._pick_count = 0
        #: The codes of each refined knob that have been tried on a leader.
        self._refinements: dict[str, list[int]] = {name: [] for name in self.advice.refined}
        self._thread_pools = ThreadpoolController()

    def pick(self) -> int:
        self._pick_count += 1
        # The guesses take seconds to make, so they wait until the first rows are already being built.
        if self._guesses is None:
            self._guesses = deque(self.advice.guesses())
        is_advised = self._pick_count % _OWN_PICK_PERIOD != 0
        if (is_advised or self.advice.refined) and (guess := self.pop_untaken(self._guesses)) is not None:
            return guess
        if self.advice.refined and (refinement := self._refine_leader()) is not None:
            return refinement
        successes = [cost for cost in self.costs.values() if cost < math.inf]
        if len(self.costs) < _STARTUP_TRIALS or len(successes) < 2:
            return self._pick_least_tried()
        # The builders have all the cores, and BLAS's threads would spin against them.
        with self._thread_pools.limit(limits=1):
            model = self._update_model()
            if len(self.costs) >= _EXPLORE_FROM and self._pick_count % _EXPLORE_PERIOD == 0:
                rows = self._rows_to_explore()
                if rows.size:
                    return int(rows[self._most_promising_first(model, self._features(rows))[0]])
            return self._pick_near_leaders(model)

    def _refine_leader(self) -> int | None:
        """The best row with one knob changed to a value that no leader has had. The knobs take turns."""
        leader = self.space[min(self.costs or self.pending, key=lambda row: self.costs.get(row, math.inf))]
        neighbours = np.flatnonzero(self.space.distances(leader) == 1)
        neighbours = neighbours[~self.taken[neighbours]]
        for name, tried in sorted(self._refinements.items(), key=lambda pair: len(pair[1])):
            values = self.space.parameters[name]
            codes = self.space.codes[neighbours, list(self.space.parameters).index(name)]
            own_code = values.index(leader[name])
            if new := set(codes.tolist()) - {own_code, *tried}:
                tried.append(min(new, key=lambda code: abs(code - own_code)))
                return int(neighbours[codes == tried[-1]][0])
        return None

    def _active_core(self) -> Rows | None:
        """The advice's core while the search keeps to it, and None after that."""
        core = self.advice.core
        if core is None or self.taken_count >= _CORE_TRIALS or self.taken[core].all():
            return None
        return core

    def _pick_least_tried(self) -> int:
        """Of some random rows, the one whose values the start-up has used least."""
        rows = self.sample_untaken(self._active_core(), _STARTUP_CANDIDATES)
        wear = np.zeros(len(rows))
        for uses, codes in zip(self._startup_uses, self.space.codes[rows].T, strict=True):
            # A repeat weighs more for a parameter that has many values to get through.
            wear += uses[codes] * len(uses)
        row = int(rows[np.argmin(wear)])
        for uses, code in zip(self._startup_uses, self.space.codes[row], strict=True):
            uses[code] += 1
        return row

    def _rows_to_explore(self) -> Rows:
        """Candidates from the next advised region, or else with a value of some knob that the best row lacks."""
        exploration_number = self._pick_count // _EXPLORE_PERIOD
        if self.advice.regions and exploration_number % _OTHER_VALUE_PERIOD != 0:
            return self.sample_untaken(next(self._regions), _RANDOM_CANDIDATES)
        value_counts = [len(values) for values in self.space.parameters.values()]
        parameter = self.rng.choice([index for index, count in enumerate(value_counts) if count > 1])
        codes = self.space.codes[:, parameter]
        best_row = min(self.costs, key=self.costs.__getitem__)
        other_code = self.rng.choice(np.delete(np.arange(value_counts[parameter]), codes[best_row]))
        return self.sample_untaken(np.flatnonzero(codes == other_code), _RANDOM_CANDIDATES)

    def _pick_near_leaders(self, model: GaussianProcess) -> int:
        leaders = sorted(self.costs, key=self.costs.__getitem__)[:_LEADERS]
        shortlist = self._shortlist
        if (
            shortlist is None
            or shortlist.leader != leaders[0]
            or self._pick_count >= shortlist.made_at_pick + _PICKS_PER_SHORTLIST
            or self.taken[shortlist.rows].all()
        ):
            self._shortlist = self._make_shortlist(model, leaders)
            return int(self._shortlist.rows[0])
        is_untaken = ~self.taken[shortlist.rows]
        order = self._most_promising_first(model, shortlist.features[is_untaken])
        return int(shortlist.rows[is_untaken][order[0]])

    def _make_shortlist(self, model: GaussianProcess, leaders: Sequence[int]) -> _Shortlist:
        core = self._active_core()
        distances = np.min([self.space.distances(self.space[row]) for row in leaders], axis=0)
        samples = []
        # A constraint may tie two knobs, as a fixed tile does, so neighbours may differ from a leader in two.
        for distance in (1, 2):
            neighbours = np.flatnonzero(distances == distance) if core is None else core[distances[core] == distance]
            samples.append(self.sample_untaken(neighbours, _NEIGHBOUR_CANDIDATES))
        samples.append(self.sample_untaken(core, _RANDOM_CANDIDATES))
        rows = self.rng.permutation(np.unique(np.concatenate(samples)))
        features = self._features(rows)
        kept = self._most_promising_first(model, features)[:_SHORTLIST_LENGTH]
        return _Shortlist(rows[kept], features[kept], leader=leaders[0], made_at_pick=self._pick_count)

    def _most_promising_first(self, model: GaussianProcess, features: Matrix) -> Rows:
        """The order of the candidates that have these features, by expected improvement and then by mean."""
        pending = self._cached_features(list(self.pending)).reshape(-1, features.shape[1])
        mean, deviation = model.predict(features, pending)
        z = -mean / deviation
        normal_density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        expected_improvement = deviation * (z * ndtr(z) + normal_density)
        return np.lexsort((mean, -expected_improvement))

    def _update_model(self) -> GaussianProcess:
        """Give the model the results so far. Its hyperparameters are fitted again once those have grown enough."""
        rows = np.fromiter(self.costs.keys(), np.intp)
        costs = np.fromiter(self.costs.values(), float)
        # A failure counts as the slowest success.
        costs = np.minimum(costs, costs[costs < math.inf].max())
        if len(rows) > _MAX_OBSERVATIONS:
            kept = _thin_out(costs)
            rows = rows[kept]
            costs = costs[kept]
        features = self._cached_features(rows.tolist())
        if self._model is None:
            self._model = GaussianProcess(features.shape[1])
        # Times are modelled as logarithms. An estimate's scores are logarithms already, and may be negative.
        values = np.log(costs) if costs.min() > 0 else costs
        self._model.observe(features, _focused(values) if len(values) >= _FOCUS_FROM else values)
        if len(self.costs) >= self._results_at_last_fit + max(3, self._results_at_last_fit // 8):
            self._model.fit()
            self._results_at_last_fit = len(self.costs)
        return self._model

    def _cached_features(self, rows: list[int]) -> Matrix:
        """`_features`, for rows that have been offered. The model needs those at every pick."""
        if new_rows := [row for row in rows if row not in self._feature_cache]:
            self._feature_cache.update(zip(new_rows, self._features(np.array(new_rows)), strict=True))
        return np.array([self._feature_cache[row] for row in rows])

    def _features(self, rows: Rows) -> Matrix:
        """The knobs' features and the advice's. The model weighs each by how well it explains the results."""
        return np.column_stack([*self._knob_features.of(rows), *self.advice.features(rows)])


def _thin_out(costs: Vector) -> Rows:
    """The indices of the results to keep, given all their costs from the oldest on.

    Half are the best. A quarter are the latest of the rest, which keep the search from returning to where it has just
    been. The last quarter are spread over the older ones.
    """
    quarter = _MAX_OBSERVATIONS // 4
    best, rest = np.split(np.argsort(costs, kind="stable"), [2 * quarter])
    latest, older = np.split(np.sort(rest)[::-1], [quarter])
    return np.concatenate([best, latest, older[:: math.ceil(len(older) / quarter)]])


def _focused(values: Vector) -> Vector:
    """Keeps the values' order, but presses the worse half together.

    Slow configurations differ by far more than fast ones. Left as they are, they would decide which knobs the model
    takes to matter, and their scatter would make every far point look like a possible winner.
    """
    excess = values - values.min()
    focused: Vector = -np.exp(-excess / (np.median(excess) or 1))
    return focused
