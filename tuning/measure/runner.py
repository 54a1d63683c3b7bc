"""What a study needs from whatever judges its configurations: `GpuRunner` measures, and `EstimateRunner` predicts."""

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.lookup import StaleWarning
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs, Policy
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.prior import PastStudies
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.covering import covering_space
from coopbench.tuning.space.policy_choice import choose_policy, choose_untuned_policy
from coopbench.tuning.space.tile_space import TileSpace
from coopbench.tuning.workers.builders import Pool, Recipe
from coopbench.tuning.workload.candidate import Built
from coopbench.tuning.workload.tile_workload import TileWorkload
from coopbench.tuning.workload.workload import CHECKED_ITEMS, Workload

from .cases import Case
from .gpu_worker import GpuWorker

#: What knows a study's configurations.
StudySpace = SpaceBuilder | TileSpace


@dataclass(frozen=True)
class StudyContext:
    """What a `Tuner` lends to a study. Without a `gpu` the study is an estimate."""

    target: Target
    builders: Pool
    gpu: GpuWorker | None
    threads: Executor
    run_name: str
    past_studies: PastStudies | None

    def space_and_case(self, workload: Workload, dtype: ItemType, size: int | None) -> tuple[StudySpace, Case]:
        """The inputs that every candidate is checked on, and the part of the space that covers them."""
        if isinstance(workload, TileWorkload):
            return TileSpace(workload, dtype, size, self.target), Case(workload, dtype, size, CHECKED_ITEMS)
        whole_space = SpaceBuilder(workload, dtype, size, self.target.arch)
        case = Case(workload, dtype, size, CHECKED_ITEMS)
        return covering_space(whole_space, case.layout.arguments, case.grid), case

    def looked_up(self, space: StudySpace, size: int | None, *, uses_winners: bool = True) -> Knobs:
        """The configuration that a study's call gets before that study has ended, or with no winners at all."""
        if isinstance(space, TileSpace):
            return space.looked_up(uses_winners=uses_winners)
        return self.policy(space, size, uses_winners=uses_winners).knobs

    def policy(self, space: StudySpace, size: int | None, *, uses_winners: bool = True) -> Policy:
        """The same as the lookup gives it, with its entry."""
        workload = space.workload
        if isinstance(workload, TileWorkload):
            return workload.look_up(self.target, uses_winners=uses_winners)
        choose = choose_policy if uses_winners else choose_untuned_policy
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", StaleWarning)
            return choose(workload, space.dtype, size, self.target, workload.call.size if workload.call else None)


@dataclass(frozen=True)
class Contest:
    """The choice of one winner.

    Attributes:
        contenders: The successful trials that may win, best first.
        incumbent: The trial of the configuration that a lookup gave before this study, if that succeeded.
        least_gain: The incumbent stays unless another is this many times as fast.
    """

    contenders: Sequence[Trial]
    incumbent: Trial | None
    least_gain: float = 1


@dataclass(frozen=True)
class Verdict:
    """Each contest's winner or None, in the contests' order, and the trials that were judged again to find them."""

    winners: Sequence[Trial | None]
    finals: Sequence[Trial] = ()


class Runner(ABC):
    """Builds and judges a study's candidates. The arguments of `case` give the types that they are built for."""

    def __init__(self, context: StudyContext, space_builder: StudySpace, case: Case) -> None:
        workload = space_builder.workload
        missing = [name for name in space_builder.parameters if name not in case.arguments]
        # An operation's call has other arguments than the kernel whose knobs are searched.
        if missing and not (workload.grid and workload.program):
            given = ", ".join(map(str, case.arguments))
            raise ValueError(f"{workload.name}'s kernel takes {missing[0]!r}, but inputs gave only {given}.")
        self._context = context
        self._space_builder = space_builder
        self._workload = workload
        self._case = case
        self._recipe = Recipe.of(workload, space_builder.dtype, space_builder.size, [case.layout], context.target)
        self._abandoned = threading.Event()

    @property
    def parallelism(self) -> int:
        """How many calls of `evaluate` should be under way at once."""
        return self._context.builders.jobs

    @property
    def recipe(self) -> Recipe:
        return self._recipe

    def abandon(self) -> None:
        """Cut short the evaluations that are under way. Their results mean nothing."""
        self._abandoned.set()
        self._context.builders.interrupt()

    def build(self, knobs: Knobs, abandoned: threading.Event) -> Built:
        """Build a candidate, unless `abandoned` is set. A failure gives None."""
        return self._context.builders.build(self.recipe, knobs, abandoned)

    def describe(self, problem: Problem) -> Study:
        """The header of the study's records."""
        target = self._context.target
        return Study(
            problem=problem,
            source="measured" if target.gpu else "estimated",
            arch=target.arch.name,
            gpu=target.gpu,
            estimated_for=target.card.name if target.card and not target.gpu else None,
            versions=versions(target),
            run=self._context.run_name,
        )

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
