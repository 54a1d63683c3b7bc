"""Judges configurations for a GPU that is not here, from their builds and from measurements on other GPUs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from coopbench.primitives.machine.gpu_models import find_card
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.estimator.evidence import (
    SMALL_BYTES,
    gather_samples,
    is_built_in,
    relevant_records,
    workload_records,
)
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.search.prior import PastStudies
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.workload.candidate import Candidate
from coopbench.tuning.workload.workload import CHECKED_ITEMS

from .cases import Case
from .runner import Contest, Runner, StudyContext, Verdict, versions


class EstimateRunner(Runner):
    """Builds each candidate and lets its `estimator` score it. Nothing runs, so nothing is checked or timed.

    Args:
        records: The measurements to estimate from. None stands for the shipped ones and the user's.
    """

    def __init__(
        self, context: StudyContext, space_builder: SpaceBuilder, case: Case, space: Space, records: PastStudies | None
    ) -> None:
        workload = space_builder.workload
        problem = workload.problem(space_builder.dtype, space_builder.size)
        card = context.target.card or find_card(context.target.arch.number)
        if records is None:
            records = workload_records(problem)
        records = relevant_records(records, problem, has_small_data=_is_small(space_builder, case))
        samples = gather_samples(records, card)
        # Other workloads say nothing of a user's own knobs, nor whether the kernel is right with any knobs.
        if not is_built_in(problem) and not any(sample.problem.is_like(problem) for sample in samples):
            raise RuntimeError(
                f"there are no measurements of {workload.name} to estimate from, for calls of about this size. "
                "Tune on the GPU itself, or on another first."
            )
        super().__init__(context, space_builder, case)
        self.estimator = Estimator(space_builder, space, card, samples)

    def describe(self, problem: Problem) -> Study:
        target = self._context.target
        return Study(
            problem=problem,
            source="estimated",
            arch=target.arch.name,
            versions=versions(target),
            estimated_for=target.card.name if target.card else None,
        )

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, candidate = self.build(knobs, self._abandoned)
        if candidate is None:
            return trial
        if reason := self._misfit(candidate, knobs):
            return replace(trial, status="build_failed", reason=reason)
        return replace(trial, score=round(float(self.estimator.predict_builds([trial])[0]), 5))

    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        """The best score wins. There are no finals, since scoring a trial again would give the same."""
        return Verdict([contest.contenders[0] if contest.contenders else None for contest in contests])

    def _misfit(self, candidate: Candidate, knobs: Knobs) -> str | None:
        """Why the target could not launch it. On a GPU the launch itself would tell."""
        arch = self._context.target.arch
        for launch in self._case.program(candidate, knobs).plan.launches:
            threads = math.prod(launch.block)
            registers = launch.kernel.cubin.registers
            shared_bytes = launch.kernel.cubin.static_shared_bytes + int(launch.shared_bytes)
            if not arch.resident_blocks(threads, registers, shared_bytes):
                return (
                    f"not one block fits on {arch}: it has {threads} threads of {registers} registers, "
                    f"and {shared_bytes:,} bytes of shared memory"
                )
        return None


def _is_small(space_builder: SpaceBuilder, case: Case) -> bool:
    """Whether a GPU would time the workload on small data. Inputs that grow with `items` would be made to fill it."""
    workload = space_builder.workload
    if workload.inputs and "items" in workload.inputs.names and case.items > CHECKED_ITEMS / 2:
        # Some inputs use `items` only to choose their data, so a larger count shows whether these grow.
        larger = Case(workload, space_builder.dtype, space_builder.size, 2 * max(case.items, CHECKED_ITEMS))
        if larger.items > case.items:
            return False
    return sum(array.nbytes for array in case.arrays.values()) <= SMALL_BYTES
