"""One sampled shape of a span: what ran there before, and each configuration's time over that."""

import math
from collections.abc import Sequence
from dataclasses import replace

from coopbench.results.entries import Key
from coopbench.results.records import Trial
from coopbench.results.regions import Place
from coopbench.results.rules import is_own_winner
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.measure.timing import StopRule
from coopbench.tuning.measure.uploaded_cases import Residents
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.shape import Shape
from coopbench.tuning.workload.span import Sample, Span

# In a continuous span, a configuration is timed at dozens of shapes, whose errors average out. A long call's time
# varies least. A listed call has only its own timings to go by.
_BRIEF_STOP_RULE = StopRule(least=3, most=3, error=0, seconds=0, is_brief=True)
_LONG_CALLS_STOP_RULE = replace(_BRIEF_STOP_RULE, least=1, most=1)
_LISTED_CALLS_STOP_RULE = replace(_BRIEF_STOP_RULE, least=5, most=15, error=0.003, seconds=0.01)
_LONG_CALL_MS = 0.1
_FINALS_STOP_RULE = StopRule(least=11, most=61, error=0.002, seconds=0.02)


class SampledShape(Shape):
    """Call `start` before anything is timed, and close the `log` at the end.

    Attributes:
        before: The timing of what ran here before this study.
        fault: Why nothing can be timed here, if that is so.
        trials: Each configuration's latest result.
        ratios: Its time over the time before, or infinity if it failed.
        finals: For the configurations of the latest finals, their timings there, side by side with `before`.
    """

    runner: GpuRunner

    def __init__(
        self, context: StudyContext, span: Span, sample: Sample, place: Place, residents: Residents, settings: Settings
    ) -> None:
        super().__init__(context, sample.workload, sample.dtype, sample.size, residents)
        self._span_name = span.name
        self.sample = sample
        self.place = place
        assert self.workload.call
        policy = context.policy(self.space_builder, sample.size)
        entry = policy._entry
        self.has_own_winner = bool(
            entry and entry.gpu == context.target.gpu and is_own_winner(entry, sample.size, self.workload.call.size)
        )
        self.untuned = context.looked_up(self.space_builder, sample.size, uses_winners=False)
        is_from_rule = entry and entry.region
        self.before = Trial(knobs=policy.knobs if is_from_rule else context.looked_up(self.space_builder, sample.size))
        self.fault: str | None = None
        self.ratios: dict[Key, float] = {}
        self.finals: dict[Key, Trial] = {}
        self.log = self.open_log(("widths" if span.spans_widths else "shapes", settings.seed), settings)
        self.trials = {trial.key: trial for trial in self.log.resumed if not trial.baseline}

    @property
    def has_say(self) -> bool:
        """Whether its timings count in the choice of the rule."""
        return not (self.sample.is_held_out or self.has_own_winner or self.fault)

    def start(self) -> None:
        """Upload the data, and check and time what ran before. A RuntimeError says why that cannot be done."""
        before = self.runner.ensure_built(self.before)
        if before.status != "ok":
            # A call passes over a winner that cannot be built too.
            before = self.runner.ensure_built(Trial(knobs=self.untuned))
        held_out = self.sample.is_held_out or None
        self.header = replace(self.runner.describe(self.problem), span=self._span_name, held_out=held_out)
        self.log.ensure_open(self.header, None)
        if before.status == "ok" and (before := self.runner.verify(before)).status == "ok":
            (before,) = self.runner.time_together([before], replace(_FINALS_STOP_RULE, is_brief=True))
        self.before = before
        self.log.add(replace(before, baseline=True))
        if before.status != "ok":
            raise RuntimeError(f"what it runs now failed ({before.status}): {before.reason}")
        self.ratios = {key: trial.cost / before.cost for key, trial in self.trials.items()}

    def time_briefly(self, built: Sequence[Trial]) -> list[Trial]:
        """Time some configurations with no check. Only what a rule would have here is checked, in the finals."""
        stop_rule = _LONG_CALLS_STOP_RULE if self.before.cost > _LONG_CALL_MS else _BRIEF_STOP_RULE
        if self.sample.stretch is None:
            stop_rule = _LISTED_CALLS_STOP_RULE
        timed = self.runner.time_together([trial for trial in built if trial.status == "ok"], stop_rule)
        return [*timed, *(trial for trial in built if trial.status != "ok")]

    def hold_finals(self, built: Sequence[Trial]) -> None:
        """Check some configurations, and time them at length beside what ran before."""
        others = {trial.key: trial for trial in built if trial.key != self.before.key}.values()
        checked = [self.runner.verify(trial) if trial.status == "ok" else trial for trial in others]
        passed = [trial for trial in checked if trial.status == "ok"]
        timed = self.runner.time_together([self.before, *passed], _FINALS_STOP_RULE)
        self.finals = {trial.key: trial for trial in (*checked, *timed)}
        if (before := self.finals[self.before.key]).status != "ok":
            raise RuntimeError(f"what {self.workload.name} runs now failed in the finals: {before.reason}")
        self.before = before
        for key in {trial.key for trial in built}:
            self.note(replace(self.finals[key], final=True))

    def fastest(self) -> Trial | None:
        best = min(self.ratios, key=self.ratios.__getitem__, default=None)
        return self.trials[best] if best and self.ratios[best] < math.inf else None

    def note(self, trial: Trial) -> None:
        self.trials[trial.key] = trial
        self.ratios[trial.key] = trial.cost / self.before.cost if trial.status == "ok" else math.inf
        self.log.add(trial)
