"""Configurations as numbers that a tree can split on."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]

_MOST_IN_PRODUCTS = 12


def encode(parameters: Mapping[str, Sequence[Any]], columns: Columns) -> list[NDArray[Any]]:
    """Categories one-hot; counts by size, by their factors of two, and as products such as the tile."""
    features, logarithms = [], []
    for name, values in parameters.items():
        column = columns[name]
        if len(values) == 2:
            features.append(column == values[0])
        elif isinstance(values[0], str):
            features += [column == value for value in values]
        elif type(values[0]) is int and min(values) >= 0:
            logarithms.append(np.log2(np.maximum(column, 0.5)))
            features.append(logarithms[-1])
            if any(value & value - 1 for value in values):
                features.append(np.log2(np.maximum(column & -column, 0.5)))
        else:
            features.append(column)
    return [*features, *(a + b for a, b in itertools.combinations(logarithms[:_MOST_IN_PRODUCTS], 2))]


def as_matrix(features: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    return np.ascontiguousarray(np.column_stack(features), np.float32)
