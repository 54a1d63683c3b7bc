"""The study of a span, which ends in a rule.

1. The search times each configuration at those of the first samples that it may suit.
2. The survey times the leaders at all the other samples.
3. A rule is chosen from those times. Its choice at each shape is checked and timed again, also where the shape had no
   say in it.
"""

import math
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import replace

from coopbench.results.entries import Key, key_of
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.measure.uploaded_cases import Residents
from coopbench.tuning.search.effort import Budget, Settings
from coopbench.tuning.study.outcome import Progress
from coopbench.tuning.study.study import StudyDriver
from coopbench.tuning.workers.fork_server import ClosedError
from coopbench.tuning.workload.span import Span

from .choice import choose_rule, worth_survey
from .conclusion import conclude
from .outcome import SpanOutcome
from .proposals import Proposer
from .sampled_shape import SampledShape
from .serving import Serving
from .timing import SpanTimer, Trials

# The search of a continuous span has this share of its samples, and at least that many if there are.
_SEARCHED_SHARE, _FEWEST_SEARCHED = 1 / 3, 48
# The survey and the finals at a shape take about so many times as long as it takes to start one.
_SURVEY_COST, _FINALS_COST = 2.4, 0.35
# At most this share of a study's seconds is kept back for them. The first shapes are slow to start if their kernels are
# slow to compile, but the others mostly share those kernels.
_MOST_RESERVED = 0.4
# Once this share of the seconds kept back has passed, the survey starts no more shapes than its fewest.
_END_OF_SURVEY = 0.75
_FEWEST_SURVEYED = 16
# NumPy runs a tile kernel at the narrowest and the widest of the shapes that have no more items than this.
_MOST_INTERPRETED = 1 << 21


class RuleStudy(StudyDriver):
    def __init__(self, context: StudyContext, span: Span, settings: Settings, started: float) -> None:
        super().__init__(context, settings, started)
        self._span = span
        self._shapes: list[SampledShape] = []
        self._residents = Residents()
        self._logs = ExitStack()
        #: The trials of the configurations that have been judged, until they are recorded.
        self._results: dict[Key, Trials] = {}

    def run(self, progress: Progress) -> SpanOutcome:
        span, context, settings = self._span, self._context, self._settings
        numbers = range(len(span.samples))
        searched: Sequence[int] = numbers
        if span.hulls:
            count = max(round(_SEARCHED_SHARE * len(numbers)), _FEWEST_SEARCHED)
            searched = [number for number in numbers if not span.samples[number].is_held_out][:count]
        with self._logs:
            shapes = self._start(searched)
            if not shapes:
                raise RuntimeError(self._shapes[0].fault)
            budget = self._budget()
            reserve_s = self._reserve_s(budget)
            search_budget = replace(budget, seconds=budget.seconds - reserve_s)
            end_of_survey = self._started + search_budget.seconds + _END_OF_SURVEY * reserve_s
            notes = _numpy_notes(shapes)
            self._serving = Serving(self._shapes, context.target, spans_widths=span.spans_widths)
            self._timer = SpanTimer(context, self._serving)
            self._proposer = Proposer(span, shapes, self._serving, settings, min(budget.max_trials, 8 * self._jobs))
            resumed = list({trial.key: trial for shape in shapes for trial in shape.trials.values()}.values())
            # However short the search is, the first proposal is checked. It may show that the knobs change the answer.
            self._search(self._proposer, search_budget, resumed, 1, progress)
            others = [number for number in numbers if number not in searched]
            self._start(others[:_FEWEST_SURVEYED])
            self._start(others[_FEWEST_SURVEYED:], until=end_of_survey)
            if others:
                self._survey(worth_survey(self._shapes, self._serving))
            conclusion = choose_rule(span, self._shapes, self._serving, context.threads)
            return conclude(span, self._shapes, conclusion, settings, len(resumed), notes)

    @property
    def _jobs(self) -> int:
        return self._context.builders.jobs

    def _start(self, numbers: Sequence[int], until: float = math.inf) -> list[SampledShape]:
        """Make the shapes of those samples. Gives those at which anything can be timed."""
        span, context = self._span, self._context
        starts: dict[SampledShape, Future[None]] = {}
        try:
            for number in numbers:
                if time.monotonic() > until:
                    break
                sample, place = span.samples[number], span.places[number]
                shape = SampledShape(context, span, sample, place, self._residents, self._settings)
                self._logs.enter_context(shape.log)
                self._shapes.append(shape)
                starts[shape] = context.threads.submit(shape.start)
        except Exception:
            # The tuner may go on to another study, which must have the GPU's worker to itself.
            wait(starts.values())
            raise
        wait(starts.values())
        for shape, start in starts.items():
            try:
                start.result()
            except (CardLostError, ClosedError):
                raise
            except RuntimeError as error:
                shape.fault = str(error)
        return [shape for shape in starts if not shape.fault]

    def _budget(self) -> Budget:
        """Its seconds are for the whole study."""
        span, settings = self._span, self._settings
        budget = settings.budget(self._jobs, measured=True)
        if settings.time_budget:
            # The start alone may take a short budget. The builders all work at once, so one round adds little to it.
            return replace(budget, min_trials=self._jobs)
        if settings.trials:
            return budget
        return budget.for_samples(len(span.samples)) if span.hulls else budget.for_shapes(len(set(span.places)))

    def _reserve_s(self, budget: Budget) -> float:
        """What the survey and the finals are likely to take, by the time that the first shapes took to start."""
        samples, started = len(self._span.samples), len(self._shapes)
        wanted_s = self._elapsed_s() / started * (_SURVEY_COST * (samples - started) + _FINALS_COST * samples)
        return min(wanted_s, _MOST_RESERVED * budget.seconds)

    @property
    def _parallelism(self) -> int:
        # While one half of the trials is being timed, the other keeps the builders busy.
        return 2 * self._jobs + 2

    def _submit(self, knobs: Knobs) -> Future[Trial]:
        shapes = self._serving.worth_timing(self._proposer.home_of[key_of(knobs)], knobs)

        def evaluate() -> Trial:
            trials = self._results[key_of(knobs)] = self._timer.evaluate(knobs, shapes)
            ratios = [trial.cost / shape.before.cost for shape, trial in trials.items() if trial.time_ms]
            if not ratios:
                return next(iter(trials.values()))
            return Trial(knobs=knobs, score=statistics.geometric_mean(ratios))

        return self._context.threads.submit(evaluate)

    def _record(self, trial: Trial) -> None:
        for shape, own in self._results.pop(trial.key).items():
            shape.note(replace(own, elapsed_s=trial.elapsed_s))

    def _abandon(self) -> None:
        self._timer.abandon()

    def _survey(self, leaders: Sequence[Knobs]) -> None:
        timer = SpanTimer(self._context, self._serving)
        orders = [(knobs, shapes) for knobs in leaders if (shapes := self._serving.left_to_time(knobs))]
        configurations = list(self._context.threads.map(lambda order: timer.build(*order), orders))
        timer.time(configurations)
        for trials in configurations:
            for shape, trial in trials.items():
                shape.note(trial)


def _numpy_notes(shapes: Sequence[SampledShape]) -> list[str]:
    items = max(_MOST_INTERPRETED, min(shape.case.items for shape in shapes))
    small = [shape for shape in shapes if shape.case.items <= items]
    ends = dict.fromkeys(pick(small, key=lambda each: each.place.width) for pick in (min, max))
    return list(dict.fromkeys(note for shape in ends if (note := shape.check_against_numpy())))
