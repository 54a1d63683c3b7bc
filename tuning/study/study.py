"""Runs one study, which tunes one workload for one dtype, size and target.

A study lists the space of valid configurations, searches it, and holds finals among the best that it found. Each
trial is logged as it ends, and the winners go into a policy table.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import tile_size
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.estimate import EstimateRunner
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.measure.interpreted import check_against_numpy
from coopbench.tuning.measure.runner import Contest, StudyContext, Verdict
from coopbench.tuning.search.advice import advise, advise_on_tiles
from coopbench.tuning.search.effort import Budget, Settings
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.search.loop import search
from coopbench.tuning.search.prior import Prior, earlier_studies
from coopbench.tuning.search.samplers import find_sampler
from coopbench.tuning.search.samplers.base import SpaceSampler, warm_start_trials
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.workload import Workload

from .findings import reporter_for
from .outcome import Outcome, Progress, best_first, find_trial, no_winner_error, speed_up, store_winners
from .real_calls import ATOMICS_WARNING, depends_on_atomics, serves_only_as_checked, smallest_tile
from .trial_log import TrialLog, study_identity

# About this many configurations are sampled to see whether the reference's output depends on the knobs.
_REFERENCE_SAMPLES = 97
# A tile kernel's search starts near to its best, and gets this share of an effort's seconds.
_TILES_PATIENCE = 0.8


class StudyDriver:
    """Making one starts the slow work: other threads make the inputs and upload them while the space is listed."""

    def __init__(
        self, context: StudyContext, workload: Workload, dtype: ItemType, size: int | None, settings: Settings
    ) -> None:
        size = workload.studied_size(dtype, size)
        self._context = context
        self._settings = settings
        self._is_measured = context.gpu is not None
        self._space_builder, self._small_case = context.space_and_case(workload, dtype, size)
        self._workload = self._space_builder.workload
        self._problem = self._describe_problem()
        runner_class = GpuRunner if context.gpu else EstimateRunner
        self._runner = runner = runner_class(context, self._space_builder, self._small_case)
        self._header = context.threads.submit(runner.describe, self._problem)

        # The sizes that get a winner. A free tile brings one for the default tile too, since many kernels pin that.
        self._sizes = [None, DEFAULT_TILE] if workload.collective and not size else [size]
        self._defaults = self._space_builder.nearest({})
        self._incumbents = [self._find_incumbent(each) for each in self._sizes]
        guess = self._space_builder.nearest(workload.guess(dtype, size)) if workload.guess else None
        # Even a short study must time these configurations, or its winner could replace a better one.
        self._required_knobs: list[Knobs] = []
        if isinstance(runner, GpuRunner):
            smallest = smallest_tile(self._space_builder)
            required = self._defaults, *self._incumbents, guess, runner.reference_knobs, smallest
            self._required_knobs = [knobs for knobs in required if knobs]
        self._notes: list[str] = []
        self._numpy_check: Future[str | None] | None = None
        if isinstance(self._space_builder, TileSpace) and isinstance(runner, GpuRunner):
            checked = self._space_builder.workload, self._small_case, runner.untuned_items
            self._numpy_check = context.threads.submit(check_against_numpy, *checked)
        self._listed_space = self._space_builder.space()
        if isinstance(runner, GpuRunner) and workload.reference:
            self._precompute_reference(runner.large_case)

    def run(self, started: float, progress: Progress) -> Outcome:
        """`started` is the `time.monotonic()` from which the study's time counts."""
        method = self._listed_space.parameters, len(self._listed_space), self._settings.sampler, self._settings.seed
        identity = study_identity(self._workload, self._problem, self._small_case, self._context.target, method)
        with TrialLog(self._workload.name, identity, self._settings) as log:
            space = self._listed_space.including([*self._required_knobs, *(trial.knobs for trial in log.resumed)])
            # The time of the run that is resumed counts too.
            started -= max((trial.elapsed_s or 0 for trial in log.resumed), default=0)
            trials = self._search(space, log, lambda: time.monotonic() - started, progress)
            if self._numpy_check and (note := self._numpy_check.result()):
                self._notes.append(note)
            verdict = self._pick_winners(trials, log)
        outcome = Outcome(
            study=self._header.result(),
            winners={size: trial for size, trial in zip(self._sizes, verdict.winners, strict=True) if trial},
            trials=[find_trial(verdict.finals, trial.knobs) or trial for trial in trials],
            defaults=self._defaults,
            resumed=len(log.resumed),
            records=log.path,
            notes=self._notes,
            starts_untuned=isinstance(self._space_builder, TileSpace),
        )
        if not outcome.winners:
            raise no_winner_error(outcome)
        only_as_checked = serves_only_as_checked(self._workload, outcome.trials) or None
        entries = outcome.entries(every_shape=self._workload.collective is not None)
        table = store_winners(self._workload, [replace(each, only_as_checked=only_as_checked) for each in entries])
        case = self._runner.large_case.result() if isinstance(self._runner, GpuRunner) else self._small_case
        reporters = {
            size: reporter_for(self._context, self._space_builder, case, winner.knobs)
            for size, winner in outcome.winners.items()
        }
        return replace(outcome, table=table, reporters=reporters)

    def _describe_problem(self) -> Problem:
        """Inputs that a user makes up have the types of the calls that they stand for, but not the lengths."""
        workload, space = self._workload, self._space_builder
        problem = workload.problem(space.dtype, space.size)
        if workload.collective or workload.code or workload.call:
            return problem
        given = self._small_case.layout.arguments
        arguments = [given[name] for name in space.parameters if name in given]
        return problem._replace(arguments=describe_arguments(arguments, with_lengths=False) or None)

    def _precompute_reference(self, large_case: Future[Case]) -> None:
        """Start on the large case's right output, which the finals need and which can take seconds.

        That is of use only if the output is the same whichever configuration wins.
        """
        space = self._listed_space
        first_key = self._small_case.reference_key(space[0])
        sampled_rows = range(0, len(space), math.ceil(len(space) / _REFERENCE_SAMPLES))
        if all(self._small_case.reference_key(space[row]) == first_key for row in sampled_rows):
            self._context.threads.submit(lambda: large_case.result().expected(space[0]))

    def _make_prior(self, space: Space, log: TrialLog) -> Prior | Estimator:
        if isinstance(self._runner, EstimateRunner):
            return self._runner.start_estimator(space)
        records = self._context.past_studies
        if records is None:
            records = earlier_studies(self._problem, but=log.path)
        return Prior(space, self._space_builder.defaults, self._problem, self._context.target.gpu, records)

    def _find_incumbent(self, size: int | None) -> Knobs | None:
        """The configuration that a lookup gives before this study. An estimate has no timings to compare it by."""
        if not self._is_measured:
            return None
        return self._context.looked_up(self._space_builder, size)

    def _search(self, space: Space, log: TrialLog, elapsed_s: Callable[[], float], progress: Progress) -> list[Trial]:
        """Search until the budget is spent. The result includes the resumed trials."""
        runner = self._runner
        trials = list(log.resumed)
        patience = _TILES_PATIENCE if isinstance(self._space_builder, TileSpace) else 1
        budget = self._settings.budget(self._context.builders.jobs, measured=self._is_measured, patience=patience)
        untried = [knobs for knobs in self._required_knobs if not find_trial(trials, knobs)]
        required_rows = list(dict.fromkeys(int(space.where(knobs)[0]) for knobs in untried))
        sampler = self._make_sampler(space, log, budget, required_rows)
        futures: list[Future[Trial]] = []

        def submit(knobs: Knobs) -> Future[Trial]:
            future = self._context.threads.submit(runner.evaluate, knobs)
            futures.append(future)
            return future

        try:
            for result in search(
                sampler,
                submit,
                budget,
                parallelism=runner.parallelism,
                resumed=log.resumed,
                required=len(required_rows),
                elapsed_s=elapsed_s,
            ):
                # The header needs a measurement on the GPU, so the log is opened only when there is a trial for it.
                log.ensure_open(self._header.result(), sampler.distributions)
                trial = replace(result, elapsed_s=round(elapsed_s(), 2))
                trials.append(trial)
                log.add(trial)
                progress(trial, budget.share_spent(len(trials), len(space), elapsed_s()))
            # A resumed study may have had no trial left to run, and its finals need the log too.
            log.ensure_open(self._header.result(), sampler.distributions)
        except BaseException as error:
            runner.abandon()
            if isinstance(error, Exception) and not isinstance(error, CardLostError):
                # The tuner may go on to another study, which must have the GPU's worker to itself.
                under_way: list[Future[Any]] = [*futures, self._header]
                wait([*under_way, self._numpy_check] if self._numpy_check else under_way)
            raise
        runner.abandon()
        wait(futures)
        return trials

    def _make_sampler(self, space: Space, log: TrialLog, budget: Budget, required_rows: Sequence[int]) -> SpaceSampler:
        """A measured study starts with the required rows. An estimate spends all its trials on the prior's guesses."""
        guess_count = warm_start_trials(budget.max_trials) if self._is_measured else budget.max_trials
        extra_tiles = [size for size in self._sizes[1:] if size]
        if isinstance(self._space_builder, TileSpace):
            advice = advise_on_tiles(self._space_builder, space, budget.max_trials)
        else:
            advice = advise(self._space_builder, space, self._make_prior(space, log), extra_tiles, guess_count)
        first_rows = required_rows if self._is_measured else list(advice.guesses())
        return find_sampler(self._settings.sampler)(space, first=first_rows, seed=self._settings.seed, advice=advice)

    def _pick_winners(self, trials: Sequence[Trial], log: TrialLog) -> Verdict:
        """Hold a contest for each size, and log the finals."""
        ranked = best_first(trials)
        if depends_on_atomics(self._workload, trials):
            ranked = [trial for trial in ranked if trial.knobs == self._defaults]
            self._notes.append(f"{ATOMICS_WARNING}, so the untuned knobs stay")
        contests = [
            Contest([trial for trial in ranked if self._suits_size(trial, size)], find_trial(ranked, incumbent))
            for size, incumbent in zip(self._sizes, self._incumbents, strict=True)
        ]
        verdict = self._runner.decide(contests, baseline=find_trial(ranked, self._defaults))
        winners: list[Trial | None] = []
        for winner, knobs in zip(verdict.winners, self._incumbents, strict=True):
            incumbent = find_trial(best_first(verdict.finals), knobs)
            winners.append(winner and replace(winner, gain_over_previous=speed_up(winner, incumbent)))
        for trial in verdict.finals:
            won = find_trial([each for each in winners if each], trial.knobs)
            # The two marks are None rather than False, which keeps them out of the record.
            baseline = True if trial.knobs == self._defaults else None
            log.add(replace(won or trial, winner=True if won else None, baseline=baseline))
        return replace(verdict, winners=winners)

    def _suits_size(self, trial: Trial, size: int | None) -> bool:
        """A block workload's size is its tile. Any configuration of another workload serves any size."""
        return not self._workload.collective or size in (None, tile_size(trial.knobs))
