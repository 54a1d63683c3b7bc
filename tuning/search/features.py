"""Encodes configurations as numbers that decision trees can split on, and fits the trees."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial

#: A value for each of some configurations. Its dtype is that of the knob or feature.
Column = NDArray[Any]

# The number of pairs grows with the square of this.
_MAX_COUNTS_IN_PRODUCTS = 12


class Regressor(Protocol):
    def predict(self, features: NDArray[np.float32], /) -> NDArray[np.float64]: ...


def fit_trees(
    features: NDArray[np.float32], targets: Column, *, min_samples_leaf: int, weights: Column | None = None
) -> Regressor:
    # scikit-learn takes seconds to import. Here that overlaps with the builders' warm-up.
    from sklearn.ensemble import ExtraTreesRegressor

    trees = ExtraTreesRegressor(32, min_samples_leaf=min_samples_leaf, max_features=0.7, random_state=0)
    model: Regressor = trees.fit(features, targets, weights)
    return model


def knob_columns(trials: Sequence[Trial], defaults: Knobs) -> dict[str, Column]:
    """The trials' knobs. One that a trial lacks, or has with another type, gets its default."""
    columns = {}
    for name, default in defaults.items():
        values = (trial.knobs.get(name) for trial in trials)
        columns[name] = np.array([value if type(value) is type(default) else default for value in values])
    return columns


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


def shape_features(columns: Mapping[str, Column], item_bytes: Column, size: Column) -> list[Column]:
    """What a block's shape comes to in bytes, and against the size. A recorded space may have no shape."""
    if not {THREADS.name, ITEMS.name, MIN_BLOCKS.name} <= columns.keys():
        return []
    threads = columns[THREADS.name]
    items = columns[ITEMS.name]
    bytes_per_thread = items * item_bytes.astype(int)
    bytes_per_block = bytes_per_thread * threads
    thread_alignment = lowest_set_bit(bytes_per_thread)
    tile_share_of_size = threads * items / size
    items_are_power_of_two = lowest_set_bit(items) == items
    min_threads_per_sm = columns[MIN_BLOCKS.name] * threads
    return [
        np.log2(bytes_per_thread),
        np.log2(bytes_per_block),
        np.log2(thread_alignment),
        np.log2(tile_share_of_size),
        items_are_power_of_two,
        min_threads_per_sm,
        min_threads_per_sm * bytes_per_thread,
    ]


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
