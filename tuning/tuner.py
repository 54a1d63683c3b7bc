"""Tunes one workload, dtype and size from end to end: space, search, records and table entries."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from coopbench.primitives import toolchain
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.knobs import ITEMS, THREADS, tile_size
from coopbench.primitives.policies import default_policy, resolve_policy
from coopbench.primitives.primitive import Primitive
from coopbench.primitives.shapes import DEFAULT_TILE
from coopbench.primitives.targets import Target
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs
from coopbench.results.records import Recorder, Study, Trial
from coopbench.results.tables import store_entries

from .builders import Builders, default_jobs
from .estimate import EstimateRunner
from .measure import GpuRunner
from .prior import Prior, Records, shipped_records
from .runner import Contest, Runner
from .space import Rows, Space, space_for
from .worker import Worker
from .workload import Workload

MEASURED_TRIALS = 200
ESTIMATED_TRIALS = 12
# People often fix the shape, and these are the ones that they pick.
_COMMON_SHAPES = list(itertools.product((256, 128, 512, 64), (8, 4, 16, 32)))

Progress = Callable[[Trial, int], None]


@dataclass(frozen=True)
class Winner:
    """The best trial for one size, None being a free tile. An estimate has no gain or bandwidth."""

    size: int | None
    trial: Trial
    gain: float | None
    bandwidth_share: float | None


@dataclass(frozen=True)
class Outcome:
    study: Study
    winners: Sequence[Winner]
    trials: Sequence[Trial]
    table: Path
    records: Path


class Tuner:
    """Measures if `target` is a GPU of this machine, and estimates otherwise.

    Args:
        records: The measurements behind estimates and first guesses. By default the shipped ones.
    """

    def __init__(
        self, target: Target, *, jobs: int | None = None, seed: int = 0, records: Records | None = None
    ) -> None:
        toolchain.check(target.arch)
        self.target = target
        self._seed = seed
        self._records = records
        self._builders = Builders(jobs or default_jobs())
        self._gpu = Worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._builders.close()
        self._gpu.close()

    def tune(
        self,
        workload: Workload,
        dtype: Any,
        *,
        size: int | None = None,
        trials: int | None = None,
        progress: Progress = lambda trial, total: None,
    ) -> Outcome:
        primitive, arch = workload.primitive(dtype), self.target.arch
        size = size or (DEFAULT_TILE if primitive.fixed_tile else None)
        budget = trials or (MEASURED_TRIALS if self.target.gpu else ESTIMATED_TRIALS)
        self._builders.warm_up(arch, budget)
        prior = Prior(primitive, shipped_records() if self._records is None else self._records)
        runner = self._runner(workload, parse_dtype(dtype), prior)
        # The GPU's worker sets up its data while this process loads Optuna and lists the space.
        background = ThreadPoolExecutor(1)
        description = background.submit(runner.describe, primitive.problem()._replace(size=size))
        background.shutdown(wait=False)
        from .search import search

        # With a free tile, the default tile gets a winner too, since so many kernels pin it.
        sizes = [size] if size else [None, DEFAULT_TILE]
        defaults = default_policy(primitive, size, arch).knobs
        incumbents = [self._incumbent(primitive, each) or defaults for each in sizes]
        space = space_for(primitive, size, arch, include=[defaults, *incumbents])

        tiles = space.column(THREADS.name) * space.column(ITEMS.name)
        regions = [np.arange(len(space)) if each is None else np.flatnonzero(tiles == each) for each in sizes]
        known = [defaults, *incumbents] if self.target.gpu else []
        first = list(dict.fromkeys(int(space.where(knobs)[0]) for knobs in known))
        # A short study must still time the incumbents, or its winner could replace a better one.
        budget = min(max(budget, len(first)), len(space))
        guesses = budget // 4 if self.target.gpu else budget
        suggested = itertools.zip_longest(*(prior.suggest(space, rows, guesses) for rows in regions))
        first += list(dict.fromkeys(row for rows in suggested for row in rows if row is not None))[:guesses]

        study = description.result()
        recorder = Recorder(study, paths.trials_dir())
        done = []
        plan = _plan(space, regions[1:], budget)
        for trial in search(
            space, runner.evaluate, plan=plan, first=first, parallelism=runner.parallelism, seed=self._seed
        ):
            recorder.add(trial)
            done.append(trial)
            progress(trial, budget)

        ranked = sorted((trial for trial in done if trial.status == "ok"), key=lambda trial: trial.cost)
        contests = [
            Contest([t for t in ranked if each in (None, tile_size(t.knobs))], _find(ranked, incumbent))
            for each, incumbent in zip(sizes, incumbents, strict=True)
        ]
        verdict = runner.decide(contests, _find(ranked, defaults))
        for trial in verdict.finals:
            recorder.add(trial)
        winners = {each: trial for each, trial in zip(sizes, verdict.winners, strict=True) if trial}
        if not winners:
            raise RuntimeError(_nothing_worked(study, [*done, *verdict.finals]))

        latest = [_find(verdict.finals, trial.knobs) or trial for trial in ranked]
        latest = sorted((trial for trial in latest if trial.status == "ok"), key=lambda trial: trial.cost)
        baseline = _find(latest, defaults)
        table = store_entries(_entries(study, winners, latest, baseline), paths.tables_dir())
        summary = [
            Winner(each, trial, _gain(trial, baseline), _bandwidth_share(study, workload, trial))
            for each, trial in winners.items()
        ]
        return Outcome(study, summary, done, table, recorder.path)

    def _incumbent(self, primitive: Primitive, size: int | None) -> Knobs | None:
        return resolve_policy(primitive, {}, tile=size, arch=self.target.arch).knobs if self.target.gpu else None

    def _runner(self, workload: Workload, dtype: Any, prior: Prior) -> Runner:
        if self.target.gpu:
            return GpuRunner(workload, dtype, self.target, self._builders, self._gpu)
        return EstimateRunner(workload, dtype, self.target, self._builders, prior)


def _plan(space: Space, regions: Sequence[Rows], budget: int) -> list[Rows | None]:
    """Search freely, then spend up to an eighth each on the given regions and on the common shapes."""
    shapes = [space.where({THREADS.name: threads, ITEMS.name: items}) for threads, items in _COMMON_SHAPES]
    focused = [*list(regions) * (budget // 8), *([rows for rows in shapes if rows.size] * 3)[: budget // 8]]
    return [*[None] * (budget - len(focused)), *focused]


def _find(trials: Sequence[Trial], knobs: Knobs) -> Trial | None:
    return next((trial for trial in trials if trial.knobs == knobs), None)


def _gain(trial: Trial, baseline: Trial | None) -> float | None:
    return round(baseline.cost / trial.cost, 3) if baseline and trial.time_ms else None


def _bandwidth_share(study: Study, workload: Workload, trial: Trial) -> float | None:
    if not (study.items and study.memcpy_gb_per_s):
        return None
    items = study.items + workload.output_count(study.items, tile_size(trial.knobs))
    return items * study.problem.item_bytes / trial.cost / 1e6 / study.memcpy_gb_per_s


def _entries(
    study: Study, winners: dict[int | None, Trial], ranked: Sequence[Trial], baseline: Trial | None
) -> list[Entry]:
    """The winners, and the best of every other shape that is no worse than CUB's defaults."""

    def shape(trial: Trial) -> tuple[int, int]:
        return trial.knobs[THREADS.name], trial.knobs[ITEMS.name]

    chosen = {(size, shape(trial)): trial for size, trial in winners.items()}
    for trial in ranked:
        if baseline is None or trial.cost <= baseline.cost:
            chosen.setdefault((study.problem.size, shape(trial)), trial)
    return [
        Entry(
            problem=study.problem._replace(size=size),
            knobs=trial.knobs,
            winner=trial is winners.get(size),
            source=study.source,
            arch=study.arch,
            versions=study.versions,
            gpu=study.gpu,
            items=study.items,
            time_ms=trial.time_ms,
            spread=trial.spread,
            gain=_gain(trial, baseline),
            rank=None if study.gpu else ranked.index(trial) + 1,
        )
        for (size, _), trial in chosen.items()
    ]


def _nothing_worked(study: Study, trials: Sequence[Trial]) -> str:
    reasons = Counter(f"{trial.status}: {trial.reason.splitlines()[0]}" for trial in trials if trial.reason)
    counted = "; ".join(f"{count} × {reason}" for reason, count in reasons.most_common(5))
    what = f"{study.problem.workload} for {study.problem.dtype}"
    return f"no configuration of {what} worked, so no table was written. {counted}"
