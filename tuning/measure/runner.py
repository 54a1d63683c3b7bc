"""What a study needs from whatever judges its configurations: `GpuRunner` measures, and `EstimateRunner` predicts."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from coopbench.primitives.build import toolchain
from coopbench.primitives.machine.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Pool, Recipe
from coopbench.tuning.workload.candidate import Candidate

from .cases import Case


@dataclass(frozen=True)
class Contest:
    """The choice of one winner.

    Attributes:
        contenders: The successful trials that may win, best first.
        incumbent: The trial of the configuration that a lookup gave before this study, if that succeeded.
    """

    contenders: Sequence[Trial]
    incumbent: Trial | None


@dataclass(frozen=True)
class Verdict:
    """Each contest's winner or None, in the contests' order, and the trials that were judged again to find them."""

    winners: Sequence[Trial | None]
    finals: Sequence[Trial] = ()


class Runner(ABC):
    """Builds and judges a study's candidates. The arguments of `case` give the types that they are built for."""

    def __init__(self, space_builder: SpaceBuilder, case: Case, target: Target, builders: Pool) -> None:
        parameters = [name for branch in space_builder.branches for name in branch.parameters]
        missing = [name for name in parameters if name not in case.arguments]
        # An operation's call has other arguments than the kernel whose knobs are searched.
        if missing and not (space_builder.workload.grid and space_builder.workload.program):
            kernel = f"{space_builder.workload.name}'s kernel"
            given = ", ".join(map(str, case.arguments))
            raise ValueError(f"{kernel} takes {missing[0]!r}, but inputs gave only {given}.")
        self.space_builder = space_builder
        self.target = target
        self._builders = builders
        self._recipe = Recipe.of(space_builder.workload, space_builder.dtype, space_builder.size, [case.layout], target)
        self._abandoned = threading.Event()

    @property
    def parallelism(self) -> int:
        """How many calls of `evaluate` should be under way at once."""
        return self._builders.jobs

    def abandon(self) -> None:
        """Cut short the evaluations that are under way. Their results mean nothing."""
        self._abandoned.set()
        self._builders.interrupt()

    def build(self, knobs: Knobs, abandoned: threading.Event | None = None) -> tuple[Trial, Candidate | None]:
        """Build a candidate, unless `abandoned` is set or, by default, `abandon` is called. A failure gives None."""
        return self._builders.build(self._recipe, knobs, abandoned or self._abandoned)

    @abstractmethod
    def describe(self, problem: Problem) -> Study:
        """The header of the study's records."""

    @abstractmethod
    def evaluate(self, knobs: Knobs) -> Trial:
        """Judge one configuration. Several threads call this at once."""

    @abstractmethod
    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        """Pick the winners. `baseline` is the trial of CUB's defaults, if it succeeded."""


def versions(target: Target) -> dict[str, str]:
    """The versions that a result depends on: the toolchain's, and for a measurement the driver's."""
    driver = {"driver": target.driver} if target.gpu else {}
    return driver | toolchain.found_versions()
