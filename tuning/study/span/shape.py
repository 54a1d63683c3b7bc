"""One sampled shape of a span: its data on the GPU, what ran there before, and each configuration's time."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.results.regions import Place
from coopbench.results.rules import is_own_winner
from coopbench.tuning.measure.gpu_runner import GpuRunner
from coopbench.tuning.measure.runner import StudyContext
from coopbench.tuning.measure.timing import StopRule
from coopbench.tuning.measure.uploaded_cases import Residents
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.trial_log import TrialLog, study_identity
from coopbench.tuning.workload.span import Sample

#: Is equal for equal knobs.
Key = frozenset[tuple[str, object]]

# The search times each configuration at dozens of shapes, whose errors average out.
_SEARCH_STOP_RULE = StopRule(least=4, most=4, error=0, seconds=0)
_FINALS_STOP_RULE = StopRule(least=11, most=61, error=0.002, seconds=0.03)


def key_of(knobs: Knobs) -> Key:
    return frozenset(knobs.items())


class Shape(AbstractContextManager["Shape"]):
    """Making one starts the builds of what it runs now. Call `start` before anything is timed.

    Attributes:
        before: The timing of what ran here before this study.
        fault: Why nothing can be timed here, if that is so.
        trials: Each configuration's latest result.
        ratios: Its time over the time before, or infinity if it failed.
        finals: For the configurations of the latest finals, their timings there, side by side with `before`.
    """

    def __init__(
        self, context: StudyContext, sample: Sample, place: Place, residents: Residents, settings: Settings, mode: str
    ) -> None:
        self.sample = sample
        self.place = place
        self.space, self.case = context.space_and_case(sample.workload, sample.dtype, sample.size)
        self.workload = self.space.workload
        self.problem = self.workload.problem(sample.dtype, sample.size)
        self.runner = GpuRunner(context, self.space, self.case, residents)
        assert self.workload.call
        policy = context.policy(self.space, sample.size)
        entry = policy._entry
        self.has_own_winner = bool(
            entry and entry.gpu == context.target.gpu and is_own_winner(entry, sample.size, self.workload.call.size)
        )
        self.untuned = context.looked_up(self.space, sample.size, uses_winners=False)
        self.before = Trial(
            knobs=policy.knobs if entry and entry.region else context.looked_up(self.space, sample.size)
        )
        self._building = context.threads.submit(self.runner.ensure_built, self.before)
        self.fault: str | None = None
        self.ratios: dict[Key, float] = {}
        self.finals: dict[Key, Trial] = {}
        identity = study_identity(self.workload, self.problem, self.case, context.target, (mode, settings.seed))
        self.log = TrialLog(self.workload.name, identity, settings)
        self.trials = {trial.key: trial for trial in self.log.resumed if not trial.baseline}

    def __exit__(self, *error: object) -> None:
        self.log.__exit__(None)

    @property
    def has_say(self) -> bool:
        """In the choice of the rule."""
        return not (self.sample.is_held_out or self.has_own_winner or self.fault)

    def start(self, span: str) -> None:
        """Upload the data, and check and time what ran before. A RuntimeError says why that cannot be done."""
        before = self._building.result()
        if before.status != "ok":
            # A call passes over a winner that cannot be built too.
            before = self.runner.ensure_built(Trial(knobs=self.untuned))
        self.header = replace(self.runner.describe(self.problem), span=span, held_out=self.sample.is_held_out or None)
        self.log.ensure_open(self.header, None)
        if before.status == "ok" and (before := self.runner.verify(before)).status == "ok":
            (before,) = self.runner.time_together([before], _FINALS_STOP_RULE)
        self.before = before
        self.log.add(replace(before, baseline=True))
        if before.status != "ok":
            raise RuntimeError(f"what it runs now failed ({before.status}): {before.reason}")
        self.ratios = {key: trial.cost / before.cost for key, trial in self.trials.items()}

    def time(self, built: Sequence[Trial], elapsed_s: float) -> None:
        """Briefly, and with no check. Only what a rule would have here is checked, in the finals."""
        failed = [trial for trial in built if trial.status != "ok"]
        timed = self.runner.time_together([trial for trial in built if trial.status == "ok"], _SEARCH_STOP_RULE)
        for trial in (*timed, *failed):
            self._note(replace(trial, elapsed_s=round(elapsed_s, 2)))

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
            self._note(replace(self.finals[key], final=True))

    def fastest(self) -> Trial | None:
        best = min(self.ratios, key=self.ratios.__getitem__, default=None)
        return self.trials[best] if best and self.ratios[best] < math.inf else None

    def _note(self, trial: Trial) -> None:
        self.trials[trial.key] = trial
        self.ratios[trial.key] = trial.cost / self.before.cost if trial.status == "ok" else math.inf
        self.log.add(trial)
