"""What earlier measurements say about a configuration that has not been timed."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.results import paths
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial, file_stem, read_records
from coopbench.tuning.space.configurations import Rows, Space

from .features import Columns, as_matrix, encode

PastStudies = Sequence[tuple[Study, Sequence[Trial]]]

_RESOURCES = ("registers", "shared_bytes", "spill_bytes", "occupancy")
_CANDIDATES = 20_000
_MOST_FOR_A_SHAPE = 3
_MOST_OWN_STUDIES = 24
_MOST_FROM_A_STUDY = 400


def earlier_studies(problem: Problem, but: Path | None = None) -> PastStudies:
    """The shipped measurements of a workload and the user's latest, for any GPU, dtype, size and code."""
    pattern = f"{file_stem(problem.workload)}*.jsonl"
    own = sorted(paths.trials_dir().glob(pattern), key=lambda path: path.stat().st_mtime)
    found = []
    for path in (*sorted(paths.SHIPPED_TRIALS.glob(f"{pattern}.gz")), *own[-_MOST_OWN_STUDIES:]):
        try:
            found += [read_records(path)] if path != but and path.stat().st_size else []
        except ValueError as error:
            warnings.warn(f"{error}. Going on without them.", stacklevel=2)
    return [(study, trials) for study, trials in found if study.gpu and study.problem.is_like(problem)]


class Prior:
    """Predicts how many times slower than the best a configuration is, as a logarithm.

    Sizes enter in bytes as well as items, and the build as occupancy and spills, which is what lets
    measurements carry over to other item widths and architectures.
    """

    def __init__(self, space: Space, defaults: Knobs, problem: Problem, gpu: str | None, records: PastStudies) -> None:
        self._space, self._defaults, self._problem, self._gpu = space, defaults, problem, gpu
        self._trials: list[Trial] = []
        self._contexts: list[tuple[float, ...]] = []
        self._slowness: list[float] = []
        for study, recorded in records:
            timed = [trial for trial in recorded if trial.time_ms and not trial.final and self._fits(trial.knobs)]
            best = min((trial.cost for trial in timed), default=0)
            timed = timed[:: len(timed) // _MOST_FROM_A_STUDY + 1]
            self._trials += timed
            self._contexts += [self._context(study.problem, study.gpu)] * len(timed)
            self._slowness += [math.log(trial.cost / best) for trial in timed]
        self.is_empty = not self._trials

    def suggest(self, rows: Rows, count: int) -> list[int]:
        """The most promising of these rows before any is built, spread over several shapes."""
        if self.is_empty or not rows.size or count <= 0:
            return []
        # In a large space a sample would miss the very points that won before.
        leaders = [
            self._trials[index].knobs for index in np.argsort(self._slowness)[: max(count, self._slowness.count(0))]
        ]
        known = [row for knobs in leaders for row in self._space.where(knobs)[:1]]
        sample = np.random.default_rng(0).choice(rows, min(rows.size, _CANDIDATES), replace=False)
        rows = np.union1d(sample, np.array(known, np.intp)[np.isin(known, rows)])
        order = rows[np.argsort(self.rank(rows), kind="stable")]
        # A winner for another dtype or GPU goes first, even if it is so unlike the rest that the model doubts it.
        order = order[np.argsort(~np.isin(order, order[np.isin(order, known)][: count // 2]), kind="stable")]
        picked: list[int] = []
        seen: Counter[object] = Counter()
        for row in map(int, order):
            knobs = self._space[row]
            seen[shape := (knobs.get(THREADS.name, row), knobs.get(ITEMS.name))] += 1
            if seen[shape] <= max(_MOST_FOR_A_SHAPE, count // self._shapes):
                picked.append(row)
            if len(picked) == count:
                break
        return picked

    def rank(self, rows: Rows) -> NDArray[Any]:
        """The prediction for rows of the space."""
        return self._predict(self._unbuilt, self._space.columns(rows), built=False)

    def score(self, trial: Trial) -> float:
        """The prediction for a configuration that has been built."""
        return float(self._predict(self._built, self._columns([trial]), built=True)[0])

    @property
    def _shapes(self) -> int:
        return max(len(self._space.parameters.get(knob.name, "1")) for knob in (THREADS, ITEMS))

    def _fits(self, knobs: Knobs) -> bool:
        """A kernel's own knobs may have changed since."""
        return all(type(knobs.get(name, default)) is type(default) for name, default in self._defaults.items())

    def _context(self, problem: Problem, gpu: str | None) -> tuple[float, ...]:
        same = gpu == self._gpu, problem.dtype == self._problem.dtype, problem.code == self._problem.code
        return problem.item_bytes, problem.size or 1, *same

    @functools.cached_property
    def _unbuilt(self) -> Any:
        return self._fit(built=False)

    @functools.cached_property
    def _built(self) -> Any:
        return self._fit(built=True)

    def _fit(self, *, built: bool) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor  # It takes seconds to load, so the workers start first.

        features = self._features(self._columns(self._trials), np.array(self._contexts), built=built)
        model = ExtraTreesRegressor(32, min_samples_leaf=2, max_features=0.7, random_state=0)
        return model.fit(features, self._slowness)

    def _predict(self, model: Any, columns: Columns, *, built: bool) -> NDArray[Any]:
        count = len(next(iter(columns.values())))
        contexts = np.tile(self._context(self._problem, self._gpu), (count, 1))
        predicted: NDArray[Any] = model.predict(self._features(columns, contexts, built=built))
        return predicted

    def _columns(self, trials: Sequence[Trial]) -> Columns:
        columns: Mapping[str, Any] = {
            **{name: [trial.knobs.get(name, default) for trial in trials] for name, default in self._defaults.items()},
            **{name: [getattr(trial, name) or 0 for trial in trials] for name in _RESOURCES},
        }
        return {name: np.array(values) for name, values in columns.items()}

    def _features(self, columns: Columns, contexts: NDArray[Any], *, built: bool) -> NDArray[Any]:
        item_bytes, size, *same = contexts.T
        features = [*encode(self._space.parameters, columns), np.log2(item_bytes), np.log2(size), *same]
        if not {THREADS.name, ITEMS.name, MIN_BLOCKS.name} <= columns.keys():
            return as_matrix(features)
        threads, items = columns[THREADS.name], columns[ITEMS.name]
        thread_bytes = items * item_bytes.astype(int)
        features += [
            np.log2(thread_bytes),
            np.log2(thread_bytes * threads),
            np.log2(thread_bytes & -thread_bytes),
            np.log2(threads * items / size),
            items & -items == items,
            columns[MIN_BLOCKS.name] * threads,
            columns[MIN_BLOCKS.name] * threads * thread_bytes,
        ]
        if built:
            features += [columns[name] for name in _RESOURCES]
            # Bytes in flight decide how much of the memory's latency is hidden.
            features += [columns["spill_bytes"] > 0, np.log2(columns["occupancy"] * thread_bytes + 1e-3)]
        return as_matrix(features)
