"""The study of one shape, which ends in a winner.

It lists the space of valid configurations, searches it, and holds finals among the best that it found. Each
trial is logged as it ends, and the winners go into a policy table.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import tile_size
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.runner import Contest, StudyContext, Verdict
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.search.samplers import find_sampler
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workload.workload import Workload

from .findings import reporter_for
from .outcome import Outcome, Progress, best_first, find_trial, no_winner_error, speed_up, store_winners
from .real_calls import ATOMICS_WARNING, depends_on_atomics, serves_only_as_checked
from .shape import Shape
from .study import StudyDriver
from .trial_log import TrialLog

# About this many configurations are sampled to see whether the reference's output depends on the knobs.
_REFERENCE_SAMPLES = 97
# A tile kernel's search starts near to its best, and gets this share of an effort's seconds.
_TILES_PATIENCE = 0.8


class WinnerStudy(StudyDriver):
    """Making one starts the slow work: other threads make the inputs and upload them while the space is listed."""

    def __init__(
        self,
        context: StudyContext,
        workload: Workload,
        dtype: ItemType,
        size: int | None,
        settings: Settings,
        started: float,
    ) -> None:
        super().__init__(context, settings, started)
        size = workload.studied_size(dtype, size)
        self._is_measured = context.gpu is not None
        self._shape = shape = Shape(context, workload, dtype, size)
        self._space_builder, self._workload = shape.space_builder, shape.workload
        self._runner = runner = shape.runner
        self._header = context.threads.submit(runner.describe, shape.problem)

        # The sizes that get a winner. A free tile brings one for the default tile too, since many kernels pin that.
        self._sizes = [None, DEFAULT_TILE] if workload.collective and not size else [size]
        self._defaults = self._space_builder.nearest({})
        self._incumbents = [self._find_incumbent(each) for each in self._sizes]
        guess = self._space_builder.nearest(workload.guess(dtype, size)) if workload.guess else None
        # Even a short study must time these configurations, or its winner could replace a better one.
        self._required_knobs: list[Knobs] = []
        if isinstance(runner, GpuRunner):
            required = self._defaults, *self._incumbents, guess, runner.reference_knobs, shape.smallest_tile()
            self._required_knobs = [knobs for knobs in required if knobs]
        self._notes: list[str] = []
        self._numpy_check = context.threads.submit(shape.check_against_numpy)
        self._other_work += [self._header, self._numpy_check]
        self._listed_space = self._space_builder.space()
        if isinstance(runner, GpuRunner) and workload.reference:
            self._precompute_reference(runner.large_case)

    def run(self, progress: Progress) -> Outcome:
        method = self._listed_space.parameters, len(self._listed_space), self._settings.sampler, self._settings.seed
        self._log = self._shape.open_log(method, self._settings)
        with self._log as log:
            trials = self._search_space(progress)
            if note := self._numpy_check.result():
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
        case = self._runner.large_case.result() if isinstance(self._runner, GpuRunner) else self._shape.case
        reporters = {
            size: reporter_for(self._context, self._space_builder, case, winner.knobs)
            for size, winner in outcome.winners.items()
        }
        return replace(outcome, table=table, reporters=reporters)

    def _precompute_reference(self, large_case: Future[Case]) -> None:
        """Start on the large case's right output, which the finals need and which can take seconds.

        That is of use only if the output is the same whichever configuration wins.
        """
        space = self._listed_space
        first_key = self._shape.case.reference_key(space[0])
        sampled_rows = range(0, len(space), math.ceil(len(space) / _REFERENCE_SAMPLES))
        if all(self._shape.case.reference_key(space[row]) == first_key for row in sampled_rows):
            self._context.threads.submit(lambda: large_case.result().expected(space[0]))

    def _find_incumbent(self, size: int | None) -> Knobs | None:
        """The configuration that a lookup gives before this study. An estimate has no timings to compare it by."""
        if not self._is_measured:
            return None
        return self._context.looked_up(self._space_builder, size)

    def _search_space(self, progress: Progress) -> list[Trial]:
        """A measured study starts with the required rows, and an estimate with its guesses."""
        resumed, settings = self._log.resumed, self._settings
        space = self._listed_space.including([*self._required_knobs, *(trial.knobs for trial in resumed)])
        patience = _TILES_PATIENCE if isinstance(self._space_builder, TileSpace) else 1
        budget = settings.budget(self._context.builders.jobs, measured=self._is_measured, patience=patience)
        untried = [knobs for knobs in self._required_knobs if not find_trial(resumed, knobs)]
        required_rows = list(dict.fromkeys(int(space.where(knobs)[0]) for knobs in untried))
        advice = self._shape.advice(space, self._log, budget.max_trials, [size for size in self._sizes[1:] if size])
        first_rows = required_rows if self._is_measured else list(advice.guesses())
        self._sampler = find_sampler(settings.sampler)(space, first=first_rows, seed=settings.seed, advice=advice)
        trials = self._search(self._sampler, budget, resumed, len(required_rows), progress)
        # A resumed study may have had no trial left to run, and its finals need the log too.
        self._open_log()
        return trials

    @property
    def _parallelism(self) -> int:
        return self._runner.parallelism

    def _submit(self, knobs: Knobs) -> Future[Trial]:
        return self._context.threads.submit(self._runner.evaluate, knobs)

    def _record(self, trial: Trial) -> None:
        self._open_log()
        self._log.add(trial)

    def _open_log(self) -> None:
        """The header needs a measurement on the GPU, so this waits until there is a trial to log."""
        self._log.ensure_open(self._header.result(), self._sampler.distributions)

    def _abandon(self) -> None:
        self._runner.abandon()

    def _pick_winners(self, trials: Sequence[Trial], log: TrialLog) -> Verdict:
        """Hold a contest for each size, and log the finals."""
        ranked = best_first(trials)
        if depends_on_atomics(self._workload, trials):
            ranked = [trial for trial in ranked if trial.knobs == self._defaults]
            self._notes.append(f"{ATOMICS_WARNING}, so the untuned knobs stay")
        # A winner that was tuned on a real call serves only calls like it.
        least_gain = 1 if self._workload.call else self._workload.least_gain
        contests = [
            Contest(
                [trial for trial in ranked if self._suits_size(trial, size)], find_trial(ranked, incumbent), least_gain
            )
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
