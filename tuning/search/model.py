"""Trees that learn from earlier studies how much slower than the best a configuration is.

A measured study gets its first guesses from them, and an estimate its scores.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.space.configurations import Space

#: A value for each of some configurations. Its dtype is that of the knob or feature.
Values = NDArray[Any]

_MAX_SAMPLES = 4000
# The number of pairs grows with the square of this.
_MAX_COUNTS_IN_PRODUCTS = 12


class Sample(NamedTuple):
    """One measured configuration. `log_slowdown` is the logarithm of its time over the best one's."""

    study: Study
    trial: Trial
    log_slowdown: float

    @property
    def problem(self) -> Problem:
        return self.study.problem


class SlowdownModel:
    """Predicts the log slowdowns of a space's configurations for one problem.

    Each lesson adds a forest, which learns what the earlier ones leave unexplained. With none, all predictions are 0.
    Sizes enter in bytes as well as in items, which lets samples carry over to other item widths.

    Args:
        gpu: The model of GPU that the configurations will be timed on. An estimate has none.
        max_log_slowdown: A slower sample counts as this slow.
    """

    def __init__(
        self, space: Space, defaults: Knobs, problem: Problem, gpu: str | None, max_log_slowdown: float = math.inf
    ) -> None:
        self._parameters = space.parameters
        self._defaults = defaults
        self._problem = problem
        self._gpu = gpu
        self._max_log_slowdown = max_log_slowdown
        self._forests: list[Any] = []

    def learn_from_others(self, samples: Sequence[Sample]) -> None:
        """Learn what suits kernels in general, from the samples of other workloads."""
        samples = _thinned(samples)
        # A kernel that lacks a choice, such as the load's algorithm, says nothing about its default.
        blanks = {name: "" if isinstance(value, str) else value for name, value in self._defaults.items()}
        self._add_forest(samples, blanks, samples_per_leaf=3, weights=self._relevance(samples))

    def learn(self, samples: Sequence[Sample], samples_per_leaf: int) -> None:
        """Learn from samples of the problem's own workload."""
        self._add_forest(_thinned(samples), self._defaults, samples_per_leaf, weights=None)

    def predict(self, columns: Mapping[str, Values]) -> NDArray[np.float64]:
        """`columns` has each knob's values."""
        count = len(next(iter(columns.values())))
        conditions = np.tile(self._conditions(self._problem, self._gpu), (count, 1))
        return self._sum_of_forests(self._features(columns, conditions))

    def _add_forest(
        self, samples: Sequence[Sample], fillers: Knobs, samples_per_leaf: int, weights: Values | None
    ) -> None:
        """`fillers` stand for the knobs that a sample lacks."""
        # scikit-learn takes seconds to import. Here that overlaps with the builders' warm-up.
        from sklearn.ensemble import ExtraTreesRegressor

        conditions = np.array([self._conditions(sample.problem, sample.study.gpu) for sample in samples])
        features = self._features(knob_columns([sample.trial for sample in samples], fillers), conditions)
        targets = np.minimum([sample.log_slowdown for sample in samples], self._max_log_slowdown)
        forest = ExtraTreesRegressor(32, min_samples_leaf=samples_per_leaf, max_features=0.7, random_state=0)
        self._forests.append(forest.fit(features, targets - self._sum_of_forests(features), weights))

    def _sum_of_forests(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        return sum((forest.predict(features) for forest in self._forests), np.zeros(len(features)))

    def _relevance(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        """A sample counts for more the more knobs it shares, and no workload counts for more by having more samples."""
        names = self._defaults.keys()
        their_names = [sample.trial.knobs.keys() for sample in samples]
        shared = np.array([len(names & theirs) / len(names | theirs) for theirs in their_names])
        workloads = [sample.problem.workload for sample in samples]
        counts = Counter(workloads)
        weights: NDArray[np.float64] = shared**4 / np.sqrt([counts[workload] for workload in workloads])
        return weights

    def _conditions(self, problem: Problem, gpu: str | None) -> list[int]:
        """What the trees are told of the problem and the GPU that a configuration is for."""
        target = self._problem
        sizes = [problem.item_bytes, problem.value_bytes, problem.size or 1, problem.rows or 1]
        flags = ["float" in problem.dtype, problem == target]
        if self._gpu:
            flags += [gpu == self._gpu, problem.dtype == target.dtype, problem.code == target.code]
        return [*sizes, *flags]

    def _features(self, columns: Mapping[str, Values], conditions: NDArray[np.int64]) -> NDArray[np.float32]:
        """Like `conditions`, the result has a row for each configuration."""
        item_bytes, value_bytes, size, rows, *flags = conditions.T
        of_knobs = _knob_features(self._parameters, columns)
        of_problem = [*np.log2([item_bytes, size, rows]), value_bytes, *flags]
        of_shape = _shape_features(columns, item_bytes + value_bytes, size)
        return np.ascontiguousarray(np.column_stack([*of_knobs, *of_problem, *of_shape]), np.float32)


def knob_columns(trials: Sequence[Trial], defaults: Knobs) -> dict[str, Values]:
    """The trials' knobs. One that a trial lacks, or has with another type, gets its default."""
    columns = {}
    for name, default in defaults.items():
        values = (trial.knobs.get(name) for trial in trials)
        columns[name] = np.array([value if type(value) is type(default) else default for value in values])
    return columns


def _thinned(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Long studies lose samples until the total is within the limit. Each keeps its best, and a spread of the rest."""
    by_problem: defaultdict[Problem, list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.log_slowdown):
        by_problem[sample.problem].append(sample)
    share = max(_MAX_SAMPLES // len(by_problem), 2)
    kept = []
    for ranked in by_problem.values():
        best, rest = ranked[: share // 4], ranked[share // 4 :]
        kept += best + rest[:: len(rest) // (share - len(best)) + 1]
    return kept


def _knob_features(parameters: Mapping[str, Sequence[object]], columns: Mapping[str, Values]) -> list[Values]:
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
                features.append(_log2_of_count(_lowest_set_bit(column)))
        else:
            features.append(column)
    log_products = [a + b for a, b in itertools.combinations(log_counts[:_MAX_COUNTS_IN_PRODUCTS], 2)]
    return features + log_products


def _shape_features(columns: Mapping[str, Values], item_bytes: Values, size: Values) -> list[Values]:
    """What a block's shape comes to in bytes, and against the size. A recorded space may have no shape."""
    if not {THREADS.name, ITEMS.name, MIN_BLOCKS.name} <= columns.keys():
        return []
    threads = columns[THREADS.name]
    items = columns[ITEMS.name]
    bytes_per_thread = items * item_bytes.astype(int)
    bytes_per_block = bytes_per_thread * threads
    thread_alignment = _lowest_set_bit(bytes_per_thread)
    tile_share_of_size = threads * items / size
    items_are_power_of_two = _lowest_set_bit(items) == items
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


def _lowest_set_bit(integers: Values) -> Values:
    """The largest power of two that divides each integer."""
    return integers & -integers


def _log2_of_count(counts: Values) -> Values:
    """A count of 0 gives -1, one step below a count of 1."""
    logarithms: Values = np.log2(np.maximum(counts, 0.5))
    return logarithms
