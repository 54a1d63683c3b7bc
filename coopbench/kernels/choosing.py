"""Chooses the variant of an autotuned kernel that a call gets: the best one that covers the call's arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

from coopbench.primitives.build.compiler import BuildError
from coopbench.primitives.build.identity import identify, watch
from coopbench.primitives.frontends.analysis import Shortfall
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.primitives.policy.lookup import Query, blame_winner
from coopbench.primitives.policy.tile_need import NO_NEED, TileNeed
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.tracing import LaunchSequence
from coopbench.primitives.runtime.user_kernel import UserKernel, declaration_of
from coopbench.results.entries import CallSize
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.space.covering import find_need
from coopbench.tuning.space.policy_choice import lookup_for
from coopbench.tuning.workload.workload import TILE, Workload, names_for

from .callbacks import BoundCallback, bind_callback
from .variant import Variant

_KEPT_VARIANTS = 1024
_KEPT_SIZES = 1024


class Choice(NamedTuple):
    """The variant for some knobs, with the user's functions that give its launch."""

    variant: Variant
    knobs: Knobs
    grid: BoundCallback
    shared_bytes: BoundCallback | None


class _HasShortfalls(Protocol):
    @property
    def shortfalls(self) -> Sequence[Shortfall]: ...


Attempt = TypeVar("Attempt", bound=_HasShortfalls)


class Chooser:
    """For one workload, dtype and target, by the tables as they were when it was made."""

    def __init__(
        self, runtime: Runtime, workload: Workload, parameters: Sequence[str], dtype: ItemType, target: Target | None
    ) -> None:
        self._runtime = runtime
        self._workload = workload
        self._parameters = parameters
        self._dtype = dtype
        self._target = target
        self._choices: dict[object, Choice] = {}
        self._look_up_anew()

    def choose(
        self, size: int | None, call: CallSize | None, attempt: Callable[[Choice, bool], Attempt]
    ) -> tuple[Attempt, Attempt]:
        """The attempt with the best knobs, and the one with the nearest that cover the call. They may be one.

        `attempt(choice, is_tunable)` plans and builds the call.
        """
        try:
            return self._covering(size, call, attempt)
        except BuildError as error:
            policy = self.lookup.policy(Query(size, call))
            self._look_up_anew(uses_winners=False)
            try:
                blame_winner(policy, error, lambda: self._covering(size, call, attempt))
            finally:
                self._look_up_anew()
        return self.choose(size, call, attempt)

    def _look_up_anew(self, *, uses_winners: bool = True) -> None:
        self.lookup = lookup_for(self._workload, self._dtype, self._target, uses_winners=uses_winners)
        self._best = functools.lru_cache(_KEPT_SIZES)(self._find_best)

    def _covering(
        self, size: int | None, call: CallSize | None, attempt: Callable[[Choice, bool], Attempt]
    ) -> tuple[Attempt, Attempt]:
        with_best = attempt(self._best(size, call, NO_NEED), True)
        if not with_best.shortfalls:
            return with_best, with_best
        tried: list[Choice] = []

        def knobs_for(need: TileNeed) -> Knobs:
            tried.append(self._best(size, call, need))
            return tried[-1].knobs

        def shortfalls_of(knobs: Knobs) -> Sequence[Shortfall]:
            return attempt(next(each for each in tried if each.knobs == knobs), True).shortfalls

        need = find_need(self._workload, knobs_for, shortfalls_of)
        return with_best, attempt(self._best(size, call, need), False)

    def _find_best(self, size: int | None, call: CallSize | None, need: TileNeed) -> Choice:
        query = Query(size, call, need)
        knobs = self.lookup.knobs(query)
        # Sizes that get the same knobs share a variant, unless the size is compiled into it.
        key = size if "size" in self._workload.make.names else None, *knobs.items()
        if (choice := self._choices.get(key)) is None:
            if len(self._choices) >= _KEPT_VARIANTS:
                self._choices.clear()
            choice = self._choices[key] = self._make(size, self.lookup.policy(query))
        return choice

    def _make(self, size: int | None, policy: Policy) -> Choice:
        workload = self._workload
        is_pinned = len(workload.pin.get(TILE, ())) == 1
        made = workload.kernel(self._dtype, size, replace(policy, _is_tile_given=is_pinned))
        names = names_for(self._dtype, size, policy.knobs)
        callee: UserKernel | LaunchSequence
        if workload.grid:
            callee = UserKernel(declaration_of(made), workload.name, block_dim(policy.knobs))
            grid = bind_callback(workload.grid, names, self._parameters)
        else:
            # A function of several launches gives each its own grid.
            callee, grid = LaunchSequence(made), lambda *_: 1
        shared_bytes = bind_callback(workload.shared_bytes, names, self._parameters) if workload.shared_bytes else None
        variant = Variant(self._runtime, callee, self._parameters, watch(identify(made)))
        return Choice(variant, policy.knobs, grid, shared_bytes)
