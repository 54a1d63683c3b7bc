"""Predicts, from the measurements of earlier studies, how good a configuration is before it has been timed."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.results import paths
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial, file_stem, read_records
from coopbench.tuning.space.configurations import Rows, Space

from .features import Column, as_matrix, encode_knobs, lowest_set_bit

PastStudies = Sequence[tuple[Study, Sequence[Trial]]]

# The fields of a trial that its build fills in.
_RESOURCES = ("registers", "shared_bytes", "spill_bytes", "occupancy")
_MAX_ROWS_PREDICTED = 20_000
_SUGGESTIONS_PER_SHAPE = 3
_MAX_OWN_STUDIES = 24
_MAX_TRIALS_PER_STUDY = 400


def earlier_studies(problem: Problem, but: Path | None = None) -> PastStudies:
    """The workload's shipped measurements and the user's latest, for any GPU, dtype, size and code.

    The file `but` is left out. So is a damaged file, with a warning.
    """
    pattern = f"{file_stem(problem.workload)}*.jsonl"
    shipped_files = sorted(paths.SHIPPED_TRIALS.glob(f"{pattern}.gz"))
    own_files = sorted(paths.trials_dir().glob(pattern), key=lambda path: path.stat().st_mtime)
    studies = []
    for path in (*shipped_files, *own_files[-_MAX_OWN_STUDIES:]):
        # An empty file is one that another process has only just made.
        if path == but or not path.stat().st_size:
            continue
        try:
            studies.append(read_records(path))
        except ValueError as error:
            warnings.warn(f"{error}. Going on without them.", stacklevel=2)
    return [(study, trials) for study, trials in studies if study.gpu and study.problem.is_like(problem)]


class _Conditions(NamedTuple):
    """What a trial was measured on, and how that compares with the study that the prior is for."""

    item_bytes: int
    size: int
    same_gpu: bool
    same_dtype: bool
    same_code: bool


class _Regressor(Protocol):
    def predict(self, features: NDArray[np.float32], /) -> NDArray[np.float64]: ...


class Prior:
    """Extra trees that predict a configuration's log slowdown: the logarithm of its time over its study's best.

    Sizes enter in bytes as well as in items, and a build enters as its occupancy and spills. That lets measurements
    carry over to other item widths and architectures.

    Attributes:
        is_empty: Whether there was no measurement to learn from. Then only `suggest` may be called.
    """

    def __init__(self, space: Space, defaults: Knobs, problem: Problem, gpu: str | None, records: PastStudies) -> None:
        self._space = space
        self._defaults = defaults
        self._problem = problem
        self._gpu = gpu
        # The training set, as three lists of one length.
        self._trials: list[Trial] = []
        self._conditions: list[_Conditions] = []
        self._log_slowdowns: list[float] = []
        for study, trials in records:
            timed = [trial for trial in trials if trial.time_ms and not trial.final and self._is_comparable(trial)]
            best_ms = min((trial.cost for trial in timed), default=0)
            stride = len(timed) // _MAX_TRIALS_PER_STUDY + 1
            for trial in timed[::stride]:
                self._trials.append(trial)
                self._conditions.append(self._conditions_of(study.problem, study.gpu))
                self._log_slowdowns.append(math.log(trial.cost / best_ms))
        self.is_empty = not self._trials

    def suggest(self, rows: Rows, count: int) -> list[int]:
        """Up to `count` of these rows that promise most, best first and spread over several block shapes."""
        if self.is_empty or not rows.size or count <= 0:
            return []
        # A large space is only sampled. The earlier leaders are added, since a sample would miss them.
        leaders = np.intersect1d(self._rows_of_past_leaders(count), rows)
        sample = np.random.default_rng(0).choice(rows, min(rows.size, _MAX_ROWS_PREDICTED), replace=False)
        candidates = np.union1d(sample, leaders)
        ranked = candidates[np.argsort(self.predict_rows(candidates), kind="stable")]
        # Leaders take up to half of the places, even those so unlike the other trials that the trees doubt them.
        promoted = ranked[np.isin(ranked, leaders)][: count // 2]
        others = ranked[~np.isin(ranked, promoted)]
        return self._spread_over_shapes(np.concatenate([promoted, others]), count)

    def predict_rows(self, rows: Rows) -> NDArray[np.float64]:
        """The log slowdown of rows of the space, from their knobs alone."""
        return self._model_of_knobs.predict(self._features_here(self._space.columns(rows), with_resources=False))

    def predict_built(self, trial: Trial) -> float:
        """The log slowdown of a configuration, from its knobs and the resources that its build uses."""
        features = self._features_here(self._columns_of([trial]), with_resources=True)
        return float(self._model_of_builds.predict(features)[0])

    def _is_comparable(self, trial: Trial) -> bool:
        """Whether the trial's knobs have today's types. A user may have changed a kernel's own knobs since."""
        return all(type(trial.knobs.get(name, default)) is type(default) for name, default in self._defaults.items())

    def _conditions_of(self, problem: Problem, gpu: str | None) -> _Conditions:
        return _Conditions(
            item_bytes=problem.item_bytes,
            size=problem.size or 1,
            same_gpu=gpu == self._gpu,
            same_dtype=problem.dtype == self._problem.dtype,
            same_code=problem.code == self._problem.code,
        )

    def _rows_of_past_leaders(self, count: int) -> Rows:
        """The rows of the `count` best earlier trials, or of all the studies' best if those are more."""
        study_bests = self._log_slowdowns.count(0)
        best_indices = np.argsort(self._log_slowdowns)[: max(count, study_bests)]
        rows = [row for index in best_indices for row in self._space.where(self._trials[index].knobs)[:1]]
        return np.array(rows, np.intp)

    def _spread_over_shapes(self, ranked: Rows, count: int) -> list[int]:
        """The first `count` rows, passing over those whose block shape has had its share."""
        parameters = self._space.parameters
        value_counts = [len(parameters[knob.name]) for knob in (THREADS, ITEMS) if knob.name in parameters]
        share = max(_SUGGESTIONS_PER_SHAPE, count // max(value_counts, default=1))
        picked: list[int] = []
        rows_seen: Counter[object] = Counter()
        for row in ranked.tolist():
            knobs = self._space[row]
            # In a recorded space with no block shape, each row counts as a shape of its own.
            shape = knobs.get(THREADS.name, row), knobs.get(ITEMS.name)
            rows_seen[shape] += 1
            if rows_seen[shape] <= share:
                picked.append(row)
            if len(picked) == count:
                break
        return picked

    @functools.cached_property
    def _model_of_knobs(self) -> _Regressor:
        return self._fit(with_resources=False)

    @functools.cached_property
    def _model_of_builds(self) -> _Regressor:
        return self._fit(with_resources=True)

    def _fit(self, *, with_resources: bool) -> _Regressor:
        # scikit-learn takes seconds to import. Here that overlaps with the builders' warm-up.
        from sklearn.ensemble import ExtraTreesRegressor

        columns = self._columns_of(self._trials)
        features = self._features(columns, np.array(self._conditions), with_resources=with_resources)
        trees = ExtraTreesRegressor(32, min_samples_leaf=2, max_features=0.7, random_state=0)
        model: _Regressor = trees.fit(features, self._log_slowdowns)
        return model

    def _columns_of(self, trials: Sequence[Trial]) -> dict[str, Column]:
        """The trials' knobs and resources. A knob that a trial lacks has its default."""
        columns = {}
        for name, default in self._defaults.items():
            columns[name] = np.array([trial.knobs.get(name, default) for trial in trials])
        for name in _RESOURCES:
            columns[name] = np.array([getattr(trial, name) or 0 for trial in trials])
        return columns

    def _features_here(self, columns: Mapping[str, Column], *, with_resources: bool) -> NDArray[np.float32]:
        """The features of configurations under this study's own conditions."""
        count = len(next(iter(columns.values())))
        conditions = np.tile(self._conditions_of(self._problem, self._gpu), (count, 1))
        return self._features(columns, conditions, with_resources=with_resources)

    def _features(
        self, columns: Mapping[str, Column], conditions: NDArray[np.int64], *, with_resources: bool
    ) -> NDArray[np.float32]:
        """`conditions` has a row of `_Conditions` for each configuration."""
        item_bytes, size, *sameness = conditions.T
        features = [*encode_knobs(self._space.parameters, columns), np.log2(item_bytes), np.log2(size), *sameness]
        if not {THREADS.name, ITEMS.name, MIN_BLOCKS.name} <= columns.keys():
            return as_matrix(features)
        threads = columns[THREADS.name]
        items = columns[ITEMS.name]
        bytes_per_thread = items * item_bytes.astype(int)
        bytes_per_block = bytes_per_thread * threads
        thread_alignment = lowest_set_bit(bytes_per_thread)
        tile_share_of_size = threads * items / size
        items_are_power_of_two = lowest_set_bit(items) == items
        min_threads_per_sm = columns[MIN_BLOCKS.name] * threads
        features += [
            np.log2(bytes_per_thread),
            np.log2(bytes_per_block),
            np.log2(thread_alignment),
            np.log2(tile_share_of_size),
            items_are_power_of_two,
            min_threads_per_sm,
            min_threads_per_sm * bytes_per_thread,
        ]
        if with_resources:
            # The bytes in flight decide how much of the memory's latency is hidden.
            bytes_in_flight = columns["occupancy"] * bytes_per_thread
            features += [columns[name] for name in _RESOURCES]
            features += [columns["spill_bytes"] > 0, np.log2(bytes_in_flight + 1e-3)]
        return as_matrix(features)
