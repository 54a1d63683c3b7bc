"""Judges configurations for a GPU that is not here, from their builds and from measurements on other GPUs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from coopbench.primitives.machine.gpu_models import find_card
from coopbench.results.policy import Knobs
from coopbench.results.records import Trial
from coopbench.tuning.search.estimator.evidence import (
    SMALL_BYTES,
    gather_samples,
    is_built_in,
    relevant_records,
    workload_records,
)
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.configurations import Space
from coopbench.tuning.workload.candidate import Candidate
from coopbench.tuning.workload.workload import CHECKED_ITEMS

from .cases import Case
from .runner import Contest, Runner, StudyContext, StudySpace, Verdict


class EstimateRunner(Runner):
    """Builds each candidate and lets an `Estimator` score it. Nothing runs, so nothing is checked or timed."""

    def __init__(self, context: StudyContext, space_builder: StudySpace, case: Case) -> None:
        workload = space_builder.workload
        problem = workload.problem(space_builder.dtype, space_builder.size)
        self._card = context.target.card or find_card(context.target.arch.number)
        records = workload_records(problem) if context.past_studies is None else context.past_studies
        records = relevant_records(records, problem, has_small_data=_is_small(case))
        self._samples = gather_samples(records, self._card)
        # Other workloads say nothing of a user's own knobs, nor whether the kernel is right with any knobs.
        if not is_built_in(problem) and not any(sample.problem.is_like(problem) for sample in self._samples):
            raise RuntimeError(
                f"there are no measurements of {workload.name} to estimate from, for calls of about this size. "
                "Tune on the GPU itself, or on another first."
            )
        super().__init__(context, space_builder, case)

    def start_estimator(self, space: Space) -> Estimator:
        """Call this before `evaluate`."""
        # A tile kernel is tuned only on a real call, which has a GPU.
        assert isinstance(self._space_builder, SpaceBuilder)
        self._estimator = Estimator(self._space_builder, space, self._card, self._samples)
        return self._estimator

    def evaluate(self, knobs: Knobs) -> Trial:
        trial, candidate = self.build(knobs, self._abandoned)
        if candidate is None:
            return trial
        if reason := self._misfit(candidate, knobs):
            return replace(trial, status="build_failed", reason=reason)
        return replace(trial, score=round(float(self._estimator.predict_builds([trial])[0]), 5))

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


def _is_small(case: Case) -> bool:
    """Whether a GPU would time the workload on small data. Inputs that grow with `items` would be made to fill it."""
    if case.items > CHECKED_ITEMS / 2:
        # Some inputs use `items` only to choose their data, so a larger count shows whether these grow.
        larger = case.with_items(2 * max(case.items, CHECKED_ITEMS))
        if larger.items > case.items:
            return False
    return sum(array.nbytes for array in case.arrays.values()) <= SMALL_BYTES
