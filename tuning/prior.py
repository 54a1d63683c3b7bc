"""What earlier measurements say about a configuration that has not been timed."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policies import all_knobs
from coopbench.primitives.primitive import Primitive
from coopbench.results import paths
from coopbench.results.records import Study, Trial, read_records

from .space import Rows, Space

Records = Sequence[tuple[Study, Sequence[Trial]]]
Columns = Mapping[str, NDArray[Any]]

_RESOURCES = ("registers", "shared_bytes", "spill_bytes", "occupancy")
_CANDIDATES = 40_000
_MOST_FOR_A_SHAPE = 3


@functools.cache
def shipped_records() -> Records:
    return [read_records(path) for path in sorted(paths.SHIPPED_TRIALS.glob("*.jsonl.gz"))]


class Prior:
    """Predicts how many times slower than the best a configuration is, as a logarithm.

    Sizes enter in bytes as well as items, and the build as occupancy and spills, which is what lets
    measurements carry over to other item widths and architectures.
    """

    def __init__(self, primitive: Primitive, records: Records) -> None:
        self._knobs = all_knobs(primitive)
        self._item_bytes = primitive.dtype.size
        trials, widths, slowness = [], [], []
        for study, recorded in records:
            timed = [trial for trial in recorded if trial.time_ms and not trial.final]
            if study.problem.workload == primitive.workload and timed:
                costs = np.log([trial.cost for trial in timed])
                trials += timed
                widths += [study.problem.item_bytes] * len(timed)
                slowness += list(costs - costs.min())
        self._training = self._columns(trials), np.array(widths), np.array(slowness)
        self.is_empty = not trials

    def suggest(self, space: Space, rows: Rows, count: int) -> list[int]:
        """The most promising of these rows before any is built, spread over several shapes."""
        if self.is_empty or not rows.size or count <= 0:
            return []
        rows = np.random.default_rng(0).choice(rows, min(rows.size, _CANDIDATES), replace=False)
        columns = {name: space.column(name, rows) for name in space.parameters}
        scores = self._unbuilt.predict(self._features(columns, self._item_bytes, built=False))
        picked: list[int] = []
        seen: Counter[tuple[int, int]] = Counter()
        for index in np.argsort(scores, kind="stable"):
            shape = columns[THREADS.name][index], columns[ITEMS.name][index]
            seen[shape] += 1
            if seen[shape] <= _MOST_FOR_A_SHAPE:
                picked.append(int(rows[index]))
            if len(picked) == count:
                break
        return picked

    def score(self, trial: Trial) -> float:
        """The prediction for a configuration that has been built."""
        return float(self._built.predict(self._features(self._columns([trial]), self._item_bytes, built=True))[0])

    @functools.cached_property
    def _unbuilt(self) -> Any:
        return self._fit(built=False)

    @functools.cached_property
    def _built(self) -> Any:
        return self._fit(built=True)

    def _fit(self, *, built: bool) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor  # It takes seconds to load, so the workers start first.

        columns, widths, slowness = self._training
        model = ExtraTreesRegressor(64, min_samples_leaf=2, max_features=0.7, random_state=0)
        return model.fit(self._features(columns, widths, built=built), slowness)

    def _columns(self, trials: Sequence[Trial]) -> Columns:
        knobs = {knob.name: [trial.knobs.get(knob.name, knob.default) for trial in trials] for knob in self._knobs}
        resources = {name: [getattr(trial, name) for trial in trials] for name in _RESOURCES}
        return {name: np.array(values) for name, values in (knobs | resources).items()}

    def _features(self, columns: Columns, item_bytes: Any, *, built: bool) -> NDArray[Any]:
        threads, items = columns[THREADS.name], columns[ITEMS.name]
        thread_bytes = items * item_bytes
        features = [
            np.log2(threads),
            np.log2(items),
            np.log2(thread_bytes),
            np.log2(thread_bytes * threads),
            np.log2(items & -items),
            np.log2(thread_bytes & -thread_bytes),
            items & -items == items,
            columns[MIN_BLOCKS.name] * threads,
            columns[MIN_BLOCKS.name] * threads * thread_bytes,
        ]
        for knob in self._knobs:
            if knob not in (THREADS, ITEMS, MIN_BLOCKS):
                column = columns[knob.name]
                features += [column] if isinstance(knob.values, range) else [column == value for value in knob.values]
        if built:
            features += [columns[name] for name in _RESOURCES]
            # Bytes in flight decide how much of the memory's latency is hidden.
            features += [columns["spill_bytes"] > 0, np.log2(columns["occupancy"] * thread_bytes + 1e-3)]
        return np.column_stack(features).astype(np.float32)
