"""Runs the study of a span.

Each configuration is built once, and timed at all the sampled shapes that it may suit. A rule is chosen from those
times. Then what it gives each shape is checked and timed again, also at the shapes that had no say in it.
"""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack

import numpy as np

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.results.regions import Region
from coopbench.tuning.measure.gpu_worker import CardLostError
from coopbench.tuning.measure.interpreted import check_against_numpy
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.measure.uploaded_cases import Residents
from coopbench.tuning.search.effort import Budget, Settings
from coopbench.tuning.search.rule_choice import Evidence, RuleChooser
from coopbench.tuning.study.outcome import Progress
from coopbench.tuning.workers.fork_server import ClosedError
from coopbench.tuning.workload.candidate import Built
from coopbench.tuning.workload.span import Span
from coopbench.tuning.workload.tile_workload import TileWorkload

from .conclusion import Conclusion, conclude
from .outcome import SpanOutcome
from .proposals import Proposal, Proposer
from .serving import Serving
from .shape import Key, Shape, key_of

# The builds that a search has under way at most, for each builder.
_BUILDS_PER_JOB = 2.5
# Once a build has ended, the others that end within this time are timed together with it.
_GATHERING_S = 0.25
_MOST_FIRST_PROPOSALS = 64
# The finals may change the rule, whose new choices then need finals too.
_FINALS_ROUNDS = 3
_FINALS_S_PER_SHAPE = 0.04
# NumPy runs a tile kernel at the narrowest and the widest of the shapes that have no more items than this.
_MOST_INTERPRETED = 1 << 21


class SpanDriver:
    def __init__(self, context: StudyContext, span: Span, settings: Settings) -> None:
        self._context = context
        self._span = span
        self._settings = settings
        self._chooser = RuleChooser(span.hulls, span.width_bits, span.most_kernels)
        self._shapes: list[Shape] = []
        #: Every configuration that has been proposed.
        self._configurations: dict[Key, Knobs] = {}
        self._building: dict[Future[list[Built]], list[Shape]] = {}
        self._abandoned = threading.Event()
        self._notes: list[str] = []

    def run(self, started: float, progress: Progress) -> SpanOutcome:
        """`started` is the `time.monotonic()` from which the study's time counts."""
        span, context, residents = self._span, self._context, Residents()
        mode = "widths" if span.spans_widths else "shapes"
        with ExitStack() as stack:
            stack.callback(self._abandon)
            for sample, place in zip(span.samples, span.places, strict=True):
                self._shapes.append(stack.enter_context(Shape(context, sample, place, residents, self._settings, mode)))
            resumed = [trial for shape in self._shapes for trial in shape.trials.values()]
            self._configurations = {trial.key: trial.knobs for trial in resumed}
            resumed_count = len(self._configurations)
            # The time of the run that is resumed counts too.
            started -= max((trial.elapsed_s or 0 for trial in resumed), default=0)
            self._serving = Serving(self._shapes, context.target, spans_widths=span.spans_widths)
            self._search(lambda: time.monotonic() - started, progress)
            self._abandon()
            wait(self._building)
            rule, withdrawn = self._choose_rule()
            conclusion = Conclusion(rule, {shape: self._given(rule, shape) for shape in self._timed}, withdrawn)
            return conclude(span, self._shapes, conclusion, self._settings, resumed_count, self._notes)

    @property
    def _timed(self) -> list[Shape]:
        return [shape for shape in self._shapes if not shape.fault]

    def _abandon(self) -> None:
        """Cut short the builds that are under way."""
        if not self._abandoned.is_set():
            self._abandoned.set()
            for shape in self._shapes:
                shape.runner.abandon()

    def _budget(self) -> Budget:
        span = self._span
        share = len(span.samples) / 8 if span.hulls else len(set(span.places))
        budget = self._settings.budget(self._context.builders.jobs, measured=True)
        if self._settings.time_budget:
            reserve_s = min(_FINALS_S_PER_SHAPE * len(span.samples), budget.seconds / 3)
            return Budget(budget.min_trials, budget.max_trials, budget.seconds - reserve_s)
        return budget if self._settings.trials else budget.for_span(share, is_continuous=bool(span.hulls))

    def _search(self, elapsed_s: Callable[[], float], progress: Progress) -> None:
        budget, jobs = self._budget(), self._context.builders.jobs
        proposer = Proposer(
            self._context, self._shapes, self._serving, self._settings, is_continuous=bool(self._span.hulls)
        )
        known = self._configurations
        first_count = min(_MOST_FIRST_PROPOSALS, 4 * jobs, budget.max_trials // 2 + 1)
        for proposal in proposer.first():
            if len(known) < first_count and key_of(proposal.knobs) not in known:
                self._build(proposal)
        # However short the search is, the first proposal is checked. It may show that the knobs change the answer.
        required = list(self._building)[:1]
        self._start_shapes()
        wait(required)

        def finished() -> int:
            return len(known) - len(self._building)

        while finished() < budget.min_trials or elapsed_s() < budget.seconds:
            if len(self._building) <= jobs:
                room = min(math.ceil(_BUILDS_PER_JOB * jobs) - len(self._building), budget.max_trials - len(known))
                keys, evidence = self._evidence()
                kept = {keys[each]: known[keys[each]] for each in self._chooser.kept(evidence)}
                for proposal in proposer.more(room, kept, known):
                    self._build(proposal)
            if not self._building:
                return
            # A slow build does not hold up the end.
            left_s = max(budget.seconds - elapsed_s(), 0) if finished() >= budget.min_trials else None
            wait(self._building, left_s, FIRST_COMPLETED)
            for trial in self._time(wait(self._building, _GATHERING_S).done, elapsed_s):
                progress(trial, budget.share_spent(finished(), budget.max_trials, elapsed_s()))

    def _build(self, proposal: Proposal) -> None:
        home, knobs = proposal
        shapes = self._serving.worth_timing(home, knobs)
        self._configurations[key_of(knobs)] = knobs

        def build() -> list[Built]:
            return self._context.builders.build_each([(each.runner.recipe, knobs) for each in shapes], self._abandoned)

        self._building[self._context.threads.submit(build)] = shapes

    def _start_shapes(self) -> None:
        """A shape at which nothing can be timed stays as it was, unless that holds for all."""
        for shape in self._shapes:
            try:
                shape.start(self._span.name)
            except (CardLostError, ClosedError):
                raise
            except RuntimeError as error:
                shape.fault = str(error)
        if not self._timed:
            raise RuntimeError(self._shapes[0].fault)
        by_items = sorted(self._timed, key=lambda shape: shape.case.items)
        small = [shape for shape in by_items if shape.case.items <= _MOST_INTERPRETED] or by_items[:1]
        for shape in dict.fromkeys(pick(small, key=lambda each: each.place.width) for pick in (min, max)):
            if isinstance(shape.workload, TileWorkload):
                note = check_against_numpy(shape.workload, shape.case, shape.runner.untuned_items)
                self._notes += [note] if note and note not in self._notes else []

    def _time(self, done: Iterable[Future[list[Built]]], elapsed_s: Callable[[], float]) -> list[Trial]:
        """Each shape times all its new configurations in one turn. Gives a trial of each."""
        firsts, batches = [], dict[Shape, list[Trial]]()
        for future in [each for each in self._building if each in done]:
            pairs = zip(self._building.pop(future), future.result(), strict=True)
            if trials := self._checked({shape: shape.runner.keep(built) for shape, built in pairs if not shape.fault}):
                firsts.append(next(iter(trials.values())))
            for shape, trial in trials.items():
                batches.setdefault(shape, []).append(trial)
        for shape in self._shapes:
            if shape in batches:
                shape.time(batches[shape], elapsed_s())
        return firsts

    def _checked(self, trials: dict[Shape, Trial]) -> dict[Shape, Trial]:
        """Those of one configuration. If it fails, it is tried nowhere else, since a fault costs the GPU its data."""
        for shape in self._serving.to_check(list(trials), next(iter(trials.values())).knobs) if trials else ():
            trial = shape.runner.verify(trials[shape]) if trials[shape].status == "ok" else trials[shape]
            if trial.status != "ok":
                return {shape: trial}
        return trials

    def _evidence(self) -> tuple[list[Key], Evidence]:
        shapes = [shape for shape in self._shapes if shape.has_say]
        unsound = self._unsound()
        keys = list({key: None for shape in shapes for key in shape.ratios if key not in unsound})
        ratios = np.array([[shape.ratios.get(key, np.nan) for shape in shapes] for key in keys])
        limits = [self._serving.limits(self._configurations[key]) for key in keys]
        return keys, Evidence([shape.place for shape in shapes], ratios, limits)

    def _unsound(self) -> set[Key]:
        """The configurations that were wrong or faulted anywhere."""
        trials = itertools.chain.from_iterable(shape.trials.values() for shape in self._shapes)
        return {trial.key for trial in trials if trial.status in ("wrong_output", "run_failed")}

    def _given(self, rule: Sequence[tuple[Region, Knobs]], shape: Shape) -> Knobs | None:
        """What a lookup would take from the rule."""
        knobs = next((knobs for region, knobs in rule if region.holds(shape.place)), None)
        return knobs if knobs and not shape.has_own_winner and self._serving.serves(shape, knobs) else None

    def _choose_rule(self) -> tuple[list[tuple[Region, Knobs]], dict[Shape, float]]:
        """The rule, and the shapes around which it was withdrawn, each with its time over the time before."""
        for _ in range(_FINALS_ROUNDS):
            keys, evidence = self._evidence()
            rule = [(region, self._configurations[keys[each]]) for region, each in self._chooser.rule(evidence)]
            if not self._hold_finals(rule, [shape for shape in self._shapes if shape.has_say]):
                break
        self._hold_finals(rule, self._timed)
        given = {shape: key_of(knobs) for shape in self._timed if (knobs := self._given(rule, shape))}
        ratios = {shape: shape.ratios[key] for shape, key in given.items()}
        withdrawn = {shape: ratio for shape, ratio in ratios.items() if self._chooser.is_slower(ratio)}
        for shape in (*withdrawn, *(each for each in self._shapes if each.fault)):
            hole = self._chooser.surroundings(shape.place)
            rule = [(piece, knobs) for region, knobs in rule for piece in region.without(hole)]
        # A configuration stays only if it has been checked and timed at a shape that it still serves.
        sound = {key for shape, key in given.items() if self._given(rule, shape)} - self._unsound()
        return [(region, knobs) for region, knobs in rule if key_of(knobs) in sound], withdrawn

    def _hold_finals(self, rule: Sequence[tuple[Region, Knobs]], shapes: Sequence[Shape]) -> bool:
        """At each shape, for what the rule gives it and for its fastest. False if they have all been held already."""
        pairs = []
        for shape in shapes:
            given, fastest = self._given(rule, shape), shape.fastest()
            if not shape.finals or (given and key_of(given) not in shape.finals):
                pairs += [(shape, Trial(knobs=knobs)) for knobs in (given, fastest and fastest.knobs) if knobs]
                pairs.append((shape, shape.before))
        built = list(self._context.threads.map(lambda pair: pair[0].runner.ensure_built(pair[1]), pairs))
        for shape, group in itertools.groupby(zip(pairs, built, strict=True), lambda each: each[0][0]):
            shape.hold_finals([trial for _, trial in group][:-1])
        return bool(pairs)
