"""The interface of whatever judges a study's configurations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Target
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial

from .builders import Builders
from .workload import Workload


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
    def __init__(self, workload: Workload, dtype: ItemType, target: Target, builders: Builders) -> None:
        self.workload, self.dtype, self.target, self.builders = workload, dtype, target, builders

    @property
    def parallelism(self) -> int:
        return self.builders.jobs

    @abstractmethod
    def describe(self, problem: Problem) -> Study:
        """The header of the study's records."""

    @abstractmethod
    def evaluate(self, knobs: Knobs) -> Trial:
        """Judge one configuration. Several threads call this at once."""

    @abstractmethod
    def decide(self, contests: Sequence[Contest], baseline: Trial | None) -> Verdict:
        """Pick the winners. `baseline` is the trial of CUB's defaults, if it succeeded."""
