"""A Gaussian process over configurations. It sees each knob's effect from fewer results than trees do."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

Matrix = NDArray[np.float64]

_STEPS, _RATE = 12, 0.25
_LEAST_NOISE = 1e-4


class GaussianProcess:
    """Two points are alike by exp(-distance), where the distance weighs each feature's difference."""

    def __init__(self, features: int) -> None:
        # The logarithms of the weights, then that of the noise.
        self._prior = np.append(np.full(features, np.log(1.5 / features)), np.log(0.01))
        self._logs = self._prior.copy()

    def observe(self, points: Matrix, values: Matrix) -> None:
        self._points, self._values = points, (values - values.mean()) / (values.std() or 1)

    def fit(self) -> None:
        """Take some steps up the likelihood of the weights and the noise, from where the last fit left them."""
        points, values, count = self._points, self._values, len(self._points)
        gaps = np.abs(points[:, None] - points[None]).reshape(count * count, -1).astype(np.float32)
        size = np.zeros_like(self._logs)
        for step in range(_STEPS):
            weights, noise = np.exp(self._logs[:-1]), np.exp(self._logs[-1])
            kernel = np.exp(-(gaps @ weights.astype(np.float32))).reshape(count, count).astype(float)
            inverse = np.linalg.inv(kernel + (noise + _LEAST_NOISE) * np.eye(count))
            alpha = inverse @ values
            slope = (np.outer(alpha, alpha) / max(values @ alpha / count, 1e-9) - inverse) / 2
            gradient = np.append(-weights * ((slope * kernel).ravel().astype(np.float32) @ gaps), noise * slope.trace())
            gradient -= (self._logs - self._prior) / 2
            size = np.maximum(0.8 * size, np.abs(gradient))
            self._logs += _RATE * (1 - step / _STEPS) * gradient / (size + 1e-9)

    def predict(self, points: Matrix, pending: Matrix) -> tuple[Matrix, Matrix]:
        """Each point's mean less the best value, and its deviation, which `pending` points lower near them."""
        known, count = np.vstack([self._points, pending]), len(self._points)
        kernel = self._kernel(known, known) + (np.exp(self._logs[-1]) + _LEAST_NOISE) * np.eye(len(known))
        cross, alpha = self._kernel(points, known), np.linalg.solve(kernel[:count, :count], self._values)
        unexplained = 1 - np.einsum("ij,ij->i", cross @ np.linalg.inv(kernel), cross)
        variance = np.maximum(unexplained * (self._values @ alpha) / count, 1e-9)
        return cross[:, :count] @ alpha - self._values.min(), np.sqrt(variance)

    def _kernel(self, a: Matrix, b: Matrix) -> Matrix:
        weights = np.exp(self._logs[:-1])
        kernel: Matrix = np.exp(-cdist(a * weights, b * weights, "cityblock"))
        return kernel
