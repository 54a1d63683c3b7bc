"""Encodes configurations as numbers that a decision tree can split on."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A value for each of some configurations. Its dtype is that of the knob or feature.
Column = NDArray[Any]

# The number of pairs grows with the square of this.
_MAX_COUNTS_IN_PRODUCTS = 12


def encode_knobs(parameters: Mapping[str, Sequence[object]], columns: Mapping[str, Column]) -> list[Column]:
    """The features of the configurations in `columns`. `parameters` lists the values that each knob can have.

    A category is one-hot. A count gives its logarithm, and how many factors of two it has, which decides alignment.
    Each pair of counts also gives the logarithm of its product, since products such as the tile size matter.
    """
    features = []
    log_counts = []
    for name, values in parameters.items():
        column = columns[name]
        counts = [value for value in values if type(value) is int and value >= 0]
        if len(values) == 2:
            features.append(column == values[0])
        elif isinstance(values[0], str):
            features += [column == value for value in values]
        elif len(counts) == len(values):
            log_count = _log2_of_count(column)
            log_counts.append(log_count)
            features.append(log_count)
            if any(count.bit_count() > 1 for count in counts):
                features.append(_log2_of_count(lowest_set_bit(column)))
        else:
            features.append(column)
    log_products = [a + b for a, b in itertools.combinations(log_counts[:_MAX_COUNTS_IN_PRODUCTS], 2)]
    return features + log_products


def lowest_set_bit(integers: Column) -> Column:
    """The largest power of two that divides each integer."""
    return integers & -integers


def as_matrix(features: Sequence[Column]) -> NDArray[np.float32]:
    """A row for each configuration, laid out as scikit-learn's trees want it."""
    return np.ascontiguousarray(np.column_stack(features), np.float32)


def _log2_of_count(counts: Column) -> Column:
    """A count of 0 gives -1, one step below a count of 1."""
    logarithms: Column = np.log2(np.maximum(counts, 0.5))
    return logarithms
