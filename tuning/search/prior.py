"""Predicts, from the measurements of earlier studies, how good a configuration is before it has been timed."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results import paths
from coopbench.results.archive import shipped_files
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial, file_stem, read_records
from coopbench.tuning.space.configurations import Rows, Space

from .model import Sample, SlowdownModel

PastStudies = Sequence[tuple[Study, Sequence[Trial]]]

_MAX_ROWS_PREDICTED = 20_000
_SUGGESTIONS_PER_SHAPE = 3
_MAX_OWN_STUDIES = 24
_MAX_TRIALS_PER_STUDY = 400


def earlier_studies(problem: Problem, but: Path | None = None) -> PastStudies:
    """The workload's shipped measurements and the user's latest, for any GPU, dtype, size and code.

    The file `but` is left out. So is a damaged file, with a warning.
    """
    studies = read_studies(f"{file_stem(problem.workload)}*.jsonl", _MAX_OWN_STUDIES, but)
    return [(study, trials) for study, trials in studies if study.problem.is_like(problem)]


def read_studies(pattern: str, own_count: int, but: Path | None = None) -> PastStudies:
    """The measured studies in the shipped files that match a pattern, and in that many of the user's latest."""
    own_files = sorted(paths.trials_dir().glob(pattern), key=lambda path: path.stat().st_mtime)
    studies = list(map(read_records, shipped_files(pattern)))
    for path in own_files[-own_count:]:
        # An empty file is one that another process has only just made.
        if path == but or not path.stat().st_size:
            continue
        try:
            studies.append(read_records(path))
        except ValueError as error:
            warnings.warn(f"{error}. Going on without them.", stacklevel=2)
    return [(study, trials) for study, trials in studies if study.gpu]


class Prior:
    """What a workload's earlier studies say of the configurations that a measured study may try.

    Attributes:
        is_empty: Whether there was no measurement to learn from. Then only `suggest` may be called.
    """

    def __init__(self, space: Space, defaults: Knobs, problem: Problem, gpu: str | None, records: PastStudies) -> None:
        self._space = space
        self._defaults = defaults
        self._problem = problem
        self._gpu = gpu
        self._samples: list[Sample] = []
        for study, trials in records:
            timed = [trial for trial in trials if trial.time_ms and not trial.final and self._is_comparable(trial)]
            best_ms = min((trial.cost for trial in timed), default=0)
            stride = len(timed) // _MAX_TRIALS_PER_STUDY + 1
            self._samples += [Sample(study, trial, math.log(trial.cost / best_ms)) for trial in timed[::stride]]
        self.is_empty = not self._samples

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
        return spread_over_shapes(self._space, [*promoted.tolist(), *others.tolist()], count)

    def predict_rows(self, rows: Rows) -> NDArray[np.float64]:
        """The log slowdown of rows of the space, from their knobs alone."""
        return self._model.predict(self._space.columns(rows))

    def _is_comparable(self, trial: Trial) -> bool:
        """Whether the trial's knobs have today's types. A user may have changed a kernel's own knobs since."""
        return all(type(trial.knobs.get(name, default)) is type(default) for name, default in self._defaults.items())

    def _rows_of_past_leaders(self, count: int) -> Rows:
        """The rows of the `count` best earlier trials, or of all the studies' best if those are more."""
        ranked = sorted(self._samples, key=lambda sample: sample.log_slowdown)
        study_bests = sum(sample.log_slowdown == 0 for sample in ranked)
        rows = [
            row for sample in ranked[: max(count, study_bests)] for row in self._space.where(sample.trial.knobs)[:1]
        ]
        return np.array(rows, np.intp)

    @functools.cached_property
    def _model(self) -> SlowdownModel:
        """Fitting it takes a while, so that waits until the study's first builds are under way."""
        model = SlowdownModel(self._space, self._defaults, self._problem, self._gpu)
        model.learn(self._samples, samples_per_leaf=2)
        return model


def spread_over_shapes(space: Space, ranked: Sequence[int], count: int) -> list[int]:
    """The first `count` rows, passing over those whose block shape has had its share."""
    parameters = space.parameters
    value_counts = [len(parameters[knob.name]) for knob in (THREADS, ITEMS) if knob.name in parameters]
    share = max(_SUGGESTIONS_PER_SHAPE, count // max(value_counts, default=1))
    picked: list[int] = []
    rows_seen: Counter[object] = Counter()
    for row in ranked:
        knobs = space[row]
        # In a recorded space with no block shape, each row counts as a shape of its own.
        shape = knobs.get(THREADS.name, row), knobs.get(ITEMS.name)
        rows_seen[shape] += 1
        if rows_seen[shape] <= share:
            picked.append(row)
        if len(picked) == count:
            break
    return picked
