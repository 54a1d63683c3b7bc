"""Places configurations in the coordinates in which the Gaussian process measures their distances."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from coopbench.tuning.space.configurations import Rows, Space

from .gaussian_process import Matrix, Vector

_MAX_ONE_HOT_VALUES = 16
# The number of pairs grows with the square of this. The counts that have the most values are taken.
_MAX_COUNTS_IN_PRODUCTS = 6


class KnobFeatures:
    """Features for each parameter's value, and one for the product of each two counts.

    A kernel's speed often depends on such a product, as on its tile or its threads in two dimensions.
    """

    def __init__(self, space: Space) -> None:
        self._codes = space.codes
        parameters = list(space.parameters.values())
        # These have an array for a parameter, which is indexed by the parameter's codes.
        self._value_features = [_value_features(values) for values in parameters]
        counts = [index for index, values in enumerate(parameters) if _are_counts(values)]
        counts.sort(key=lambda index: -len(parameters[index]))
        self._log_counts = {index: np.log2(parameters[index]) for index in counts[:_MAX_COUNTS_IN_PRODUCTS]}
        self._pair_sums = _pair_sums(np.array([np.ptp(table) for table in self._log_counts.values()]))

    def of(self, rows: Rows) -> list[Matrix]:
        """Columns with a row for each of these rows of the space."""
        codes = self._codes[rows].T
        of_values = [table[column] for table, column in zip(self._value_features, codes, strict=True)]
        if not self._log_counts:
            return of_values
        logs = np.column_stack([table[codes[index]] for index, table in self._log_counts.items()])
        return [*of_values, logs @ self._pair_sums]


def _pair_sums(ranges: Vector) -> Matrix:
    """Turns a row of logarithms with these ranges into those of their products, two by two.

    Each product gets a range of a half, so that at first it weighs less than its factors.
    """
    pairs = list(itertools.combinations(range(len(ranges)), 2))
    matrix = np.zeros((len(ranges), len(pairs)))
    for column, (first, second) in enumerate(pairs):
        matrix[[first, second], column] = 0.5 / (ranges[first] + ranges[second])
    return matrix


def _are_counts(values: Sequence[Any]) -> bool:
    return len(values) > 2 and type(values[0]) is int and min(values) > 0


def _value_features(values: Sequence[Any]) -> Matrix:
    """A row of features for each value of one parameter, with a range of at most one.

    Categories are all equally far apart. Numbers go by their rank, and integers also by their factors of two.
    """
    count = len(values)
    if count == 1:
        return np.empty((1, 0))
    if isinstance(values[0], str) and 2 < count <= _MAX_ONE_HOT_VALUES:
        return np.eye(count) / 2
    ranks = np.argsort(np.argsort(values))
    columns = [ranks / (count - 1)]
    if _are_counts(values) and any(value.bit_count() > 1 for value in values):
        factors_of_two = np.log2([value & -value for value in values])
        columns.append((factors_of_two - factors_of_two.min()) / max(np.ptp(factors_of_two), 1) / 2)
    return np.column_stack(columns)
