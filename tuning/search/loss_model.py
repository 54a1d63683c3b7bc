"""Predicts what a configuration loses against the best one, at the shapes between a span's samples.

A loss is the logarithm of a time over the best candidate's. It jumps wherever a row outgrows a tile, so it is learned
by trees, which are told how well each row fills its tiles. All the configurations share them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from threadpoolctl import ThreadpoolController

from coopbench.results.policy import Knobs

Array = NDArray[np.float64]

# A greater loss counts as this, since it does not matter how bad a bad configuration is.
_GREATEST_LOSS = 0.5
# A prediction is trusted up to this many octaves of width and of rows from a timing of its configuration.
_REACH = 1.5, 5


class Configuration(NamedTuple):
    """
    Attributes:
        tile: The most items of a row that it takes at once.
        items: Each thread's share of those.
        least_threads: A row gets the least multiple of this that holds it, but no more than a whole tile needs.
        widest: The greatest width that it can serve.
        least_alignment: The least alignment that it can serve.
    """

    knobs: Knobs
    tile: int
    items: int
    least_threads: float
    widest: int
    least_alignment: int


def losses_of(ratios: Array) -> tuple[Array, Array]:
    """From each configuration's time over the time before at each sample, its loss there, and the loss before."""
    logs = np.log(ratios)
    best = np.fmin.reduce(logs, axis=0, initial=0)
    return logs - best, -best


class LossModel:
    """`places` has a row of width, rows and alignment for each sample, and `ratios` is NaN where there is no timing."""

    def __init__(self, configurations: Sequence[Configuration], places: Array, ratios: Array) -> None:
        # scikit-learn takes seconds to import.
        from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
        from sklearn.feature_extraction import DictVectorizer

        self._configurations = configurations
        self._successes = [places[np.isfinite(each)] for each in ratios]
        self._of_knobs = DictVectorizer(sparse=False).fit_transform([dict(each.knobs) for each in configurations])
        losses, before = losses_of(ratios)
        is_timed = ~np.isnan(losses)
        features = np.vstack([self._features(number, places[timed]) for number, timed in enumerate(is_timed)])
        self._trees = HistGradientBoostingRegressor(
            learning_rate=0.15, max_iter=200, min_samples_leaf=5, early_stopping=False, random_state=0
        )
        self._thread_pools = ThreadpoolController()
        with self._thread_pools.limit(limits=1):
            self._trees.fit(features, np.minimum(losses[is_timed], _GREATEST_LOSS))
        self._trees_for_before = ExtraTreesRegressor(64, max_features=0.7, random_state=0)
        self._trees_for_before.fit(_shape_features(places), before)

    def loss(self, number: int, places: Array) -> Array:
        """That of the configuration with that number. It is infinite where that cannot serve, or was not timed near."""
        *_, widest, least_alignment = self._configurations[number]
        successes = KDTree(np.log2(self._successes[number][:, :2]) / _REACH)
        is_near = successes.query(np.log2(places[:, :2]) / _REACH)[0] <= 1
        may_serve = is_near & (places[:, 0] <= widest) & (places[:, 2] >= least_alignment)
        losses = np.full(len(places), np.inf)
        if may_serve.any():
            with self._thread_pools.limit(limits=1):
                losses[may_serve] = self._trees.predict(self._features(number, places[may_serve]))
        return losses

    def loss_before(self, places: Array) -> Array:
        return np.asarray(self._trees_for_before.predict(_shape_features(places)))

    def _features(self, number: int, places: Array) -> Array:
        _, tile, items, least_threads, _, _ = self._configurations[number]
        widths, rows, _ = places.T
        most_threads = tile / items
        threads = np.minimum(least_threads * np.ceil(widths / items / least_threads), most_threads)
        passes = np.ceil(widths / (threads * items))
        # A step that the threads make together may take as long as with the next power of two of them.
        round_threads = 2 ** np.ceil(np.log2(threads))
        counts = threads, threads * rows, passes, most_threads / threads, round_threads / threads
        slack = passes * threads * items / widths, round_threads * items / widths
        own = np.tile([*self._of_knobs[number], items.bit_count() == 1], (len(places), 1))
        return np.column_stack([_shape_features(places), *np.log2([*counts, *slack]), own])


def _shape_features(places: Array) -> Array:
    """The last is how far a width is below a power of two."""
    widths, rows, alignments = np.log2(places).T
    return np.column_stack([widths, rows, alignments, widths + rows, np.ceil(widths) - widths])
