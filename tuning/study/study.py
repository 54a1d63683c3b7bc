"""What every study does: it searches for configurations, judges them at its shapes, and logs each trial as it ends.

The study of one shape ends in a winner, and that of a span of shapes in a rule.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.search.effort import Budget, Settings
from coopbench.tuning.search.loop import Searcher, search

from .outcome import Progress


class StudyDriver(ABC):
    """`started` is the `time.monotonic()` from which the study's time counts."""

    def __init__(self, context: StudyContext, settings: Settings, started: float) -> None:
        self._context = context
        self._settings = settings
        self._started = started
        #: The work in other threads that may use the GPU's worker, beside the trials.
        self._other_work: list[Future[Any]] = []

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def _search(
        self, searcher: Searcher, budget: Budget, resumed: Sequence[Trial], required: int, progress: Progress
    ) -> list[Trial]:
        """Until the budget is spent, and the `required` first trials have ended. The result has the resumed too."""
        # The time of the run that is resumed counts too.
        self._started -= max((trial.elapsed_s or 0 for trial in resumed), default=0)
        trials = list(resumed)
        futures: list[Future[Trial]] = []

        def submit(knobs: Knobs) -> Future[Trial]:
            futures.append(self._submit(knobs))
            return futures[-1]

        try:
            for result in search(
                searcher,
                submit,
                budget,
                parallelism=self._parallelism,
                resumed=resumed,
                required=required,
                elapsed_s=self._elapsed_s,
            ):
                trials.append(replace(result, elapsed_s=round(self._elapsed_s(), 2)))
                self._record(trials[-1])
                progress(trials[-1], budget.share_spent(len(trials), searcher.size, self._elapsed_s()))
        except BaseException as error:
            self._abandon()
            if isinstance(error, Exception) and not isinstance(error, CardLostError):
                # The tuner may go on to another study, which must have the GPU's worker to itself.
                wait([*futures, *self._other_work])
            raise
        # That work may wait for a build, which must not be cut short.
        wait(self._other_work)
        self._abandon()
        wait(futures)
        return trials

    @property
    @abstractmethod
    def _parallelism(self) -> int:
        """How many trials should be under way at once."""

    @abstractmethod
    def _submit(self, knobs: Knobs) -> Future[Trial]:
        """Start to judge a configuration."""

    @abstractmethod
    def _record(self, trial: Trial) -> None:
        """Log a trial that has ended."""

    @abstractmethod
    def _abandon(self) -> None:
        """Cut short the trials that are under way. Their results mean nothing."""
