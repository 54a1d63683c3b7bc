"""A Gaussian process over configurations. It learns each knob's effect from fewer results than trees need."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

#: A row for each point and a column for each feature.
Matrix = NDArray[np.float64]
Vector = NDArray[np.float64]

_INITIAL_TOTAL_WEIGHT = 1.5
_INITIAL_NOISE = 0.01
# This is added to the noise, so that the kernel matrix can always be inverted.
_JITTER = 1e-4
_FIT_STEPS = 12
_LEARNING_RATE = 0.25
_GRADIENT_SCALE_DECAY = 0.8
_EPSILON = 1e-9


class GaussianProcess:
    """Regression with the kernel exp(-distance), where the distance is a weighted sum of the features' differences.

    The hyperparameters are a weight for each feature, and the noise. The signal's variance is not one of them, since
    its most likely value has a closed form. Call `observe` before `fit` or `predict`.
    """

    def __init__(self, feature_count: int) -> None:
        # The logarithms of the weights, and last that of the noise. They start at the mean of their normal prior.
        log_weights = np.full(feature_count, np.log(_INITIAL_TOTAL_WEIGHT / feature_count))
        self._prior_mean = np.append(log_weights, np.log(_INITIAL_NOISE))
        self._log_hyperparameters = self._prior_mean.copy()

    def observe(self, points: Matrix, values: Vector) -> None:
        """Replace the observations. The values are standardized, and predictions are in those units."""
        self._points = points
        self._values = (values - values.mean()) / (values.std() or 1)

    def fit(self) -> None:
        """Take some steps of gradient ascent on the hyperparameters' posterior, from where the last fit left them."""
        count = len(self._points)
        differences = np.abs(self._points[:, None] - self._points[None]).reshape(count * count, -1).astype(np.float32)
        # As in Adamax, each gradient is divided by a decaying maximum of its own size.
        gradient_scale = np.zeros_like(self._log_hyperparameters)
        for step in range(_FIT_STEPS):
            gradient = self._posterior_gradient(differences)
            gradient_scale = np.maximum(_GRADIENT_SCALE_DECAY * gradient_scale, np.abs(gradient))
            rate = _LEARNING_RATE * (1 - step / _FIT_STEPS)
            self._log_hyperparameters += rate * gradient / (gradient_scale + _EPSILON)

    def predict(self, points: Matrix, pending: Matrix) -> tuple[Vector, Vector]:
        """For each point, how far its mean is above the best value observed, and its standard deviation.

        `pending` points will be observed soon. They lower the deviation near them, and leave the mean alone.
        """
        count = len(self._points)
        known = np.vstack([self._points, pending])
        covariance = self._kernel(known, known) + (self._noise + _JITTER) * np.eye(len(known))
        cross_covariance = self._kernel(points, known)
        alpha = np.linalg.solve(covariance[:count, :count], self._values)
        mean = cross_covariance[:, :count] @ alpha
        explained_share = np.einsum("ij,ij->i", cross_covariance @ np.linalg.inv(covariance), cross_covariance)
        variance = (1 - explained_share) * (self._values @ alpha) / count
        return mean - self._values.min(), np.sqrt(np.maximum(variance, _EPSILON))

    @property
    def _weights(self) -> Vector:
        weights: Vector = np.exp(self._log_hyperparameters[:-1])
        return weights

    @property
    def _noise(self) -> float:
        return float(np.exp(self._log_hyperparameters[-1]))

    def _kernel(self, a: Matrix, b: Matrix) -> Matrix:
        kernel: Matrix = np.exp(-cdist(a * self._weights, b * self._weights, "cityblock"))
        return kernel

    def _posterior_gradient(self, differences: NDArray[np.float32]) -> Vector:
        """The gradient of the log posterior. `differences` has a row for each pair of observed points."""
        count = len(self._points)
        kernel = np.exp(-(differences @ self._weights.astype(np.float32))).reshape(count, count).astype(float)
        precision = np.linalg.inv(kernel + (self._noise + _JITTER) * np.eye(count))
        alpha = precision @ self._values
        signal_variance = max(self._values @ alpha / count, _EPSILON)
        # The log likelihood's derivatives: by the covariance matrix, and through that by the hyperparameters.
        by_covariance = (np.outer(alpha, alpha) / signal_variance - precision) / 2
        by_log_weights = -self._weights * ((by_covariance * kernel).ravel().astype(np.float32) @ differences)
        by_log_noise = self._noise * by_covariance.trace()
        pull_to_prior = (self._log_hyperparameters - self._prior_mean) / 2
        gradient: Vector = np.append(by_log_weights, by_log_noise) - pull_to_prior
        return gradient
