"""A Gaussian process over configurations. It learns each knob's effect from fewer results than trees need."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.spatial.distance import cdist, pdist, squareform

#: A row for each point and a column for each feature.
Matrix = NDArray[np.float64]
Vector = NDArray[np.float64]

_INITIAL_TOTAL_WEIGHT = 3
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
        points = self._points.astype(np.float32)
        firsts, seconds = np.triu_indices(len(points), 1)
        differences = np.abs(points[firsts] - points[seconds])
        # As in Adamax, each gradient is divided by a decaying maximum of its own size.
        gradient_scale = np.zeros_like(self._log_hyperparameters)
        for step in range(_FIT_STEPS):
            gradient = self._posterior_gradient(differences)
            gradient_scale = np.maximum(_GRADIENT_SCALE_DECAY * gradient_scale, np.abs(gradient))
            rate = _LEARNING_RATE * (1 - step / _FIT_STEPS)
            self._log_hyperparameters += rate * gradient / (gradient_scale + _EPSILON)

    def predict(self, points: Matrix, pending: Matrix) -> tuple[Vector, Vector]:
        """For each point, how far its mean is above the value to beat, and its standard deviation.

        `pending` points will be observed soon, and are believed to turn out at their means. So they lower the deviation
        near them, and the value to beat is the least of those means and the observations.
        """
        count = len(self._points)
        known = np.vstack([self._points, pending])
        factor = self._factor(np.exp(-pdist(known * self._weights, "cityblock")))
        # The factor of the observations alone is the top left corner of this one.
        whitened_values = solve_triangular(factor[:count, :count], self._values, lower=True, check_finite=False)
        # Single precision is enough to rank the points, and halves the cost of this step.
        kernel = np.exp(-cdist(points * self._weights, known * self._weights, "cityblock").astype(np.float32))
        whitened_kernel = solve_triangular(factor.astype(np.float32), kernel.T, lower=True, check_finite=False)
        mean = whitened_values.astype(np.float32) @ whitened_kernel[:count]
        pending_means = factor[count:, :count] @ whitened_values
        value_to_beat = pending_means.min(initial=self._values.min())
        explained_share = np.einsum("ij,ij->j", whitened_kernel, whitened_kernel)
        variance = (1 - explained_share) * (whitened_values @ whitened_values) / count
        return mean.astype(float) - value_to_beat, np.sqrt(np.maximum(variance, _EPSILON))

    @property
    def _weights(self) -> Vector:
        weights: Vector = np.exp(self._log_hyperparameters[:-1])
        return weights

    @property
    def _noise(self) -> float:
        return float(np.exp(self._log_hyperparameters[-1]))

    def _factor(self, kernel_of_pairs: NDArray[np.floating]) -> Matrix:
        """The lower Cholesky factor of some points' covariance, given the kernel of each pair of different ones."""
        covariance = squareform(kernel_of_pairs).astype(float)
        np.fill_diagonal(covariance, 1 + self._noise + _JITTER)
        factor: Matrix = cholesky(covariance, lower=True, check_finite=False)
        return factor

    def _posterior_gradient(self, differences: NDArray[np.float32]) -> Vector:
        """The gradient of the log posterior. `differences` has a row for each pair of different observed points."""
        count = len(self._points)
        kernel_of_pairs = np.exp(-(differences @ self._weights.astype(np.float32)))
        factor = self._factor(kernel_of_pairs)
        # This fills in only the upper triangle of the inverse, and no more than that is read below.
        precision, _ = lapack.dpotri(factor.T)
        alpha = cho_solve((factor, True), self._values, check_finite=False)
        signal_variance = max(self._values @ alpha / count, _EPSILON)
        # The log likelihood's derivatives: by the covariance matrix, and through that by the hyperparameters.
        by_covariance = (np.outer(alpha, alpha) / signal_variance - precision) / 2
        # Each pair stands for two entries of the matrix.
        by_pairs = 2 * squareform(by_covariance, checks=False).astype(np.float32)
        by_log_weights = -self._weights * ((by_pairs * kernel_of_pairs) @ differences)
        by_log_noise = self._noise * by_covariance.trace()
        pull_to_prior = (self._log_hyperparameters - self._prior_mean) / 2
        gradient: Vector = np.append(by_log_weights, by_log_noise) - pull_to_prior
        return gradient
