"""Predicts how a configuration does between the shapes at which it was timed, with a Gaussian process."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from coopbench.results.regions import Place

Array = NDArray[np.float64]

# The logarithm of a time over the time before is a sum of these parts: a trend, and what depends on the alignment.
# Each has a standard deviation, and the octaves of width, rows and alignment over which it changes.
_PARTS = (0.15, (3, 7, np.inf)), (0.07, (3, 7, 0.7))
# The standard deviation of what belongs to one shape alone: noise, and the luck of the knobs that it had before.
_SCATTER = 0.035


class Kriging:
    """From timings at some of the `samples` to predictions at all the `cells`."""

    def __init__(self, samples: Sequence[Place], cells: Sequence[Place]) -> None:
        self._among_samples = _covariance(samples, samples) + _SCATTER**2 * np.eye(len(samples))
        self._with_cells = _covariance(samples, cells)
        # A search asks again in each round, and most configurations have no new timings by then.
        self._known: dict[bytes, NDArray[np.float32]] = {}

    def predict(self, logs: Array) -> NDArray[np.float32]:
        """Each cell's mean, and then each one's standard deviation. `logs` is NaN at a sample with no timing."""
        if (key := logs.tobytes()) not in self._known:
            is_timed = ~np.isnan(logs)
            timed, with_cells = logs[is_timed], self._with_cells[is_timed]
            weights = np.linalg.inv(self._among_samples[np.ix_(is_timed, is_timed)]) @ with_cells
            # Far from its timings, a configuration is taken to gain nothing.
            prior_mean = max(timed.mean(), 0)
            # Beside a step, the mean overshoots all that was measured.
            mean = np.clip(prior_mean + (timed - prior_mean) @ weights, timed.min(initial=0), timed.max(initial=0))
            variance = sum(deviation**2 for deviation, _ in _PARTS) - (weights * with_cells).sum(axis=0)
            self._known[key] = np.array([mean, np.sqrt(variance)], np.float32)
        return self._known[key]


def _covariance(some: Sequence[Place], others: Sequence[Place]) -> Array:
    """A sum of Matérn 3/2 kernels."""
    total = np.zeros((len(some), len(others)))
    for deviation, octaves in _PARTS:
        distances = np.sqrt(3) * cdist(np.log2(some) / octaves, np.log2(others) / octaves)
        total += deviation**2 * (1 + distances) * np.exp(-distances)
    return total
