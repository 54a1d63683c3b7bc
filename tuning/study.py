"""One study from end to end: space, search, finals, records and table."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coopbench.primitives.build.identity import fingerprint
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import tile_size
from coopbench.primitives.shapes import DEFAULT_TILE
from coopbench.results import paths
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.results.tables import store_entries, table_for

from .effort import Settings
from .measure.cases import CHECKED_ITEMS, Case
from .measure.estimate import EstimateRunner
from .measure.gpu_runner import GpuRunner, timed_items
from .measure.runner import Contest, Runner, versions
from .outcome import Outcome, best_first, find, nothing_worked
from .policy_choice import StaleWarning, choose_policy
from .search.advice import advise
from .search.loop import search
from .search.prior import Prior, earlier_studies
from .search.samplers import find_sampler
from .search.samplers.base import warm_trials
from .space.builder import SpaceBuilder
from .space.configurations import Space
from .trial_log import TrialLog
from .workload import Workload

if TYPE_CHECKING:
    from .tuner import Progress, Tuner


class Tuning:
    """Setting one up starts the slow work: the inputs are made and sent to the GPU while the space is listed."""

    def __init__(
        self, tuner: "Tuner", workload: Workload, dtype: ItemType, size: int | None, settings: Settings, pool: Executor
    ) -> None:
        self._tuner, self._workload, self._settings, self._pool = tuner, workload, settings, pool
        target = tuner.target
        if workload.collective and workload.collective(dtype).fixed_tile:
            size = size or DEFAULT_TILE
        self._space_builder = space_builder = SpaceBuilder(workload, dtype, size, target.arch)
        self._problem = workload.problem(dtype, size)
        self._case = Case(workload, dtype, size, CHECKED_ITEMS)
        self._runner: Runner | None = None
        if tuner.gpu:
            large = pool.submit(lambda: self._case)
            if "items" in workload.inputs.names:
                large = pool.submit(Case, workload, dtype, size, timed_items(dtype, target))
            self._runner = GpuRunner(space_builder, self._case, large, target, tuner.builders, tuner.gpu)
            self._header = pool.submit(self._describe, self._runner)
        # With a free tile, the default tile gets a winner too, since so many kernels pin it.
        self._sizes = [None, DEFAULT_TILE] if workload.collective and not size else [size]
        self._defaults = space_builder.nearest({})
        self._incumbents = [self._incumbent(each) for each in self._sizes]
        guess = workload.guess and space_builder.nearest(workload.guess(dtype, size))
        self._known = [self._defaults, *filter(None, (*self._incumbents, guess))] if tuner.gpu else []
        self._own_space = space = space_builder.space()
        if self._runner:
            sample = (space[row] for row in range(0, len(space), -(-len(space) // 97)))
            if all(self._case.reference_key(knobs) == self._case.reference_key(space[0]) for knobs in sample):
                pool.submit(lambda: large.result().expected(space[0]))  # The finals need it, and it can take seconds.

    def run(self, started: float, progress: "Progress") -> Outcome:
        with TrialLog(self._workload.name, self._identity(), self._settings) as trial_log:
            space = self._own_space.including([*self._known, *(trial.knobs for trial in trial_log.earlier)])
            records = self._tuner.records
            records = earlier_studies(self._problem, but=trial_log.path) if records is None else records
            prior = Prior(space, self._space_builder.defaults, self._problem, self._tuner.target.gpu, records)
            if (runner := self._runner) is None:
                runner = EstimateRunner(
                    self._space_builder, self._case, self._tuner.target, self._tuner.builders, prior
                )
                self._header = self._pool.submit(self._describe, runner)
            started -= max((trial.elapsed_s or 0 for trial in trial_log.earlier), default=0)
            trials = self._search(runner, space, prior, trial_log, lambda: time.monotonic() - started, progress)
            ranked = best_first(trials)
            contests = [
                Contest([trial for trial in ranked if self._competes(trial, size)], find(ranked, incumbent))
                for size, incumbent in zip(self._sizes, self._incumbents, strict=True)
            ]
            verdict = runner.decide(contests, find(ranked, self._defaults))
            for trial in verdict.finals:
                is_baseline = trial.knobs == self._defaults
                trial_log.add(replace(trial, winner=trial in verdict.winners or None, baseline=is_baseline or None))
        outcome = Outcome(
            study=self._header.result(),
            winners={size: trial for size, trial in zip(self._sizes, verdict.winners, strict=True) if trial},
            trials=[find(verdict.finals, trial.knobs) or trial for trial in trials],
            defaults=self._defaults,
            resumed=len(trial_log.earlier),
            records=trial_log.path,
            journal=trial_log.journal,
        )
        if not outcome.winners:
            raise nothing_worked(outcome)
        return replace(outcome, table=self._store(outcome))

    def _search(
        self,
        runner: Runner,
        space: Space,
        prior: Prior,
        trial_log: TrialLog,
        age: Callable[[], float],
        tell: "Progress",
    ) -> list[Trial]:
        settings, trials = self._settings, list(trial_log.earlier)
        budget = settings.budget(self._tuner.builders.jobs, measured=self._tuner.gpu is not None)
        # Even a short study must time the incumbents, or its winner could replace a better one.
        first = list(dict.fromkeys(int(space.where(knobs)[0]) for knobs in self._known if not find(trials, knobs)))
        guesses = warm_trials(budget.most) if self._tuner.gpu else budget.most
        advice = advise(self._space_builder, space, prior, [size for size in self._sizes[1:] if size], guesses)
        required, first = len(first), first if self._tuner.gpu else list(advice.guesses())
        sampler = find_sampler(settings.sampler)(space, first=first, seed=settings.seed, advice=advice)
        futures: list[Future[Trial]] = []

        def submit(knobs: Knobs) -> Future[Trial]:
            futures.append(self._pool.submit(runner.evaluate, knobs))
            return futures[-1]

        arguments = {"parallelism": runner.parallelism, "required": required}
        try:
            for trial in search(sampler, submit, budget, earlier=trial_log.earlier, age=age, **arguments):
                trial_log.begin(self._header.result(), sampler.distributions)
                trials.append(trial := replace(trial, elapsed_s=round(age(), 2)))
                trial_log.add(trial)
                tell(trial, budget.share(len(trials), len(space), age()))
        finally:
            runner.abandon()
        trial_log.begin(self._header.result(), sampler.distributions)
        wait(futures)
        return trials

    def _describe(self, runner: Runner) -> Study:
        return replace(runner.describe(self._problem), run=self._tuner.run)

    def _incumbent(self, size: int | None) -> Knobs | None:
        if not self._tuner.gpu:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", StaleWarning)
            return choose_policy(self._workload, self._space_builder.dtype, size, self._tuner.target).knobs

    def _competes(self, trial: Trial, size: int | None) -> bool:
        return not self._workload.collective or size in (None, tile_size(trial.knobs))

    def _identity(self) -> str:
        """Equal for two studies of which one may go on from the other."""
        workload, target = self._workload, self._tuner.target
        callbacks = workload.make, workload.inputs, workload.reference, workload.grid, *workload.constraints
        what = tuple(self._problem), [callback.function for callback in callbacks], workload.rtol, workload.atol
        where = target.gpu, target.arch.name, versions(target)
        how = self._own_space.parameters, len(self._own_space), self._settings.sampler, self._settings.seed
        return fingerprint(what, where, how)

    def _store(self, outcome: Outcome) -> Path:
        entries = outcome.entries(every_shape=self._workload.collective is not None)
        usual = table_for(entries[0], paths.tables_dir())
        try:
            return store_entries(entries, self._workload.table or usual)
        except OSError as error:
            if not self._workload.table:
                raise
            warnings.warn(f"cannot write {self._workload.table}: {error}. Using {usual} instead.", stacklevel=2)
            return store_entries(entries, usual)
