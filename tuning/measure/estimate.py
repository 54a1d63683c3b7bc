"""Judges configurations for a GPU that is not here, from their builds and from earlier measurements."""

from collections.abc import Sequence
from dataclasses import replace

from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.prior import Prior
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Pool

from .cases import Case
from .runner import Contest, Runner, Verdict, versions


class EstimateRunner(Runner):
    """Builds each candidate and lets the prior score it. Nothing runs, so nothing is checked or timed."""

    def __init__(self, space_builder: SpaceBuilder, case: Case, target: Target, builders: Pool, prior: Prior) -> None:
        if prior.is_empty:
            name = space_builder.workload.name
            raise RuntimeError(f"there are no measurements of {name} to estimate from. Tune on the GPU itself.")
        super().__init__(space_builder, case, target, builders)
        self._prior = prior

    def describe(self, problem: Problem) -> Study:
        return Study(problem=problem, source="estimated", arch=self.target.arch.name, versions=versions(self.target))

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, candidate = self.build(knobs)
        if candidate is None:
            return trial
        if not trial.occupancy:
            return replace(trial, status="build_failed", reason=f"not one block fits on {self.target.arch}")
        return replace(trial, score=round(self._prior.predict_built(trial), 5))

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        """The best score wins. There are no finals, since scoring a trial again would give the same."""
        return Verdict([contest.contenders[0] if contest.contenders else None for contest in contests])
