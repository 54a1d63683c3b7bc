"""The interface of whatever judges a study's configurations."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from coopbench.primitives.build import toolchain
from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.candidate import Candidate
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Pool, Recipe

from .cases import Case


@dataclass(frozen=True)
class Contest:
    """The choice of one winner.

    Attributes:
        contenders: The successful trials that may win, best first.
        incumbent: What a lookup gives today, if it is among them.
    """

    contenders: Sequence[Trial]
    incumbent: Trial | None


@dataclass(frozen=True)
class Verdict:
    """A winner for each contest that has one, and the trials that were judged again to find them."""

    winners: Sequence[Trial | None]
    finals: Sequence[Trial] = ()


class Runner(ABC):
    """`case` has the types of the kernel's arguments."""

    def __init__(self, space_builder: SpaceBuilder, case: Case, target: Target, builders: Pool) -> None:
        for name in (
            name for branch in space_builder.branches for name in branch.parameters if name not in case.arguments
        ):
            given = ", ".join(map(str, case.arguments))
            raise ValueError(f"{space_builder.workload.name}'s kernel takes {name!r}, but inputs gave only {given}.")
        self.space_builder, self.target = space_builder, target
        self._builders = builders
        self._recipe = Recipe.of(
            space_builder.workload, space_builder.dtype, space_builder.size, case.arguments, space_builder.arch
        )
        self._abandoned = threading.Event()

    @property
    def parallelism(self) -> int:
        return self._builders.jobs

    def abandon(self) -> None:
        """Cut short the evaluations that are under way. Their results mean nothing."""
        self._abandoned.set()
        self._builders.interrupt()

    def build(self, knobs: Knobs, abandoned: threading.Event | None = None) -> tuple[Trial, Candidate | None]:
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
    return ({"driver": target.driver} if target.gpu else {}) | toolchain.found_versions()
