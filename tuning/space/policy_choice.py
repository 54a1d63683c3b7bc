"""Finds the policy that a workload's kernel gets without tuning."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, Protocol

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import ITEMS, SHAPE_KNOBS, THREADS
from coopbench.primitives.wrappers.policies import NO_TARGET, ROOMIEST, policy_from_entry, resolve_policy
from coopbench.results.entries import CallSize
from coopbench.results.lookup import KernelWinners, Request
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.workload.tile_need import NO_NEED, TileNeed
from coopbench.tuning.workload.workload import Workload

from .builder import SpaceBuilder
from .remembered_knobs import remembered_knobs

_KEPT_SPACES = 64


class ChoosePolicy(Protocol):
    """The type of `choose_policy`. The tuner has another, which gives a candidate, and a benchmark has a third."""

    def __call__(
        self, workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None, /
    ) -> Policy: ...


class StaleWarning(UserWarning):
    """A kernel has changed since it was tuned."""


def choose_policy(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    """From the tables as they are now."""
    if workload.collective:
        return resolve_policy(workload.collective(dtype), {}, tile=size, arch=target)
    return PolicyChooser(workload, dtype, target).policy(size, call)


def choose_untuned_policy(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    """As if the workload had no winners."""
    return PolicyChooser(workload, dtype, target, uses_winners=False).policy(size)


def previous_knobs(workload: Workload, dtype: ItemType, size: int | None, target: Target) -> Knobs:
    """What the call of a study gets before that study has ended."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StaleWarning)
        return choose_policy(workload, dtype, size, target, workload.call.size if workload.call else None).knobs


class PolicyChooser:
    """Chooses for one kernel, dtype and target at any size, from the tables as they were when it was made.

    The most fitting winner is moved to the nearest valid configuration if it has to be. With no winner, the
    workload's own guess is, or else what the tables say for the kernel's wrappers.
    """

    def __init__(
        self, workload: Workload, dtype: ItemType, target: Target | None, *, uses_winners: bool = True
    ) -> None:
        self._workload = workload
        self._dtype = dtype
        self._target = target
        self._arch = target.arch if target else ROOMIEST
        self._space = functools.lru_cache(_KEPT_SPACES)(self._build_space)
        self._wrappers_knobs = functools.lru_cache(_KEPT_SPACES**2)(_wrappers_knobs)
        self._winners: KernelWinners | None = None
        self._why_untuned = NO_TARGET
        if target and uses_winners:
            self._request = Request(workload.problem(dtype, None), target.arch.name, target.gpu, {}, target.aliases)
            self._find_winners()

    @property
    def tells_arguments_apart(self) -> bool:
        """Whether a call's `arguments` can change what it gets."""
        return bool(self._winners and self._winners.tell_arguments_apart)

    def knobs(self, size: int | None, call: CallSize | None = None, need: TileNeed = NO_NEED) -> Knobs:
        """Once a near size has been seen, this takes microseconds. The result must not be changed."""
        workload = self._workload
        if winner := self._winners and self._winners.nearest(size, call):
            entry, _ = winner
            tuned = entry.problem.size
            rescale = workload.rescale
            if rescale and size and tuned and size != tuned:
                return self._nearest_to(size, tuned, rescale(entry.knobs, tuned, size), need)
            return self._nearest_to(size, tuned, entry.knobs, need)
        declared = min(workload.sizes, key=lambda each: abs(math.log2(each / size)) if each and size else 0)
        if size and not declared:
            # Sizes may change from call to call, so those of one octave share a space.
            declared = CallSize.of((size,)).width
        if guess := workload.guess:
            return self._nearest_to(size, declared, guess(self._dtype, size), need)
        if self._target is None:
            return self._nearest(size, declared, lambda _: {}, need)
        start = self._nearest(size, declared, self._wrappers_knobs, need)
        threads, items = start[THREADS.name], start[ITEMS.name]
        return self._nearest(size, declared, lambda space: self._wrappers_knobs(space, threads, items), need)

    def policy(self, size: int | None, call: CallSize | None = None, need: TileNeed = NO_NEED) -> Policy:
        knobs = self.knobs(size, call, need)
        winner = self._winners and self._winners.nearest(size, call)
        if not winner:
            return Policy(knobs, match=self._why_untuned, arch=self._arch.name if self._target else None)
        entry, path = winner
        notes = [
            f"tuned with {name} {was}, not {knobs[name]}"
            for name, was in entry.knobs.items() - knobs.items()
            if name in knobs
        ]
        if entry.problem.size != size:
            notes.append(f"tuned for size {entry.problem.size}, not {size}")
        if entry.problem.rows and call and not call.is_near(entry.problem):
            notes.append(f"tuned on a call of up to {entry.problem.rows:,} rows of {entry.problem.width:,}")
        return policy_from_entry(knobs, entry, path, self._request, sorted(notes))

    def _find_winners(self) -> None:
        name = self._workload.name
        self._winners = KernelWinners(self._request, self._workload.table, self._workload.module)
        self._why_untuned = f"{name} has not been tuned for such calls on {self._dtype.size}-byte items"
        if path := self._winners.stale_table:
            self._why_untuned = f"{name}'s code has changed since it was tuned"
            message = f"{self._why_untuned}, so the winners in {path} do not apply. Tune it again."
            warnings.warn(message, StaleWarning, stacklevel=3)

    def _nearest_to(self, size: int | None, near_size: int | None, wanted: Knobs, need: TileNeed) -> Knobs:
        find = functools.partial(self._nearest, size, near_size, lambda _: wanted, need)
        # Only the package's own workloads have a fixed `code`.
        if not self._workload.code or self._target is None:
            return find()
        return remembered_knobs(self._workload, self._dtype, self._arch, (size, near_size, wanted), find)

    def _nearest(
        self, size: int | None, near_size: int | None, wanted: Callable[[SpaceBuilder], Knobs], need: TileNeed
    ) -> Knobs:
        """Unless the kernel's function takes the size, the space of `near_size` serves for other sizes too."""
        if "size" not in self._workload.make.names and (space := self._space(near_size or size)):
            knobs = space.nearest_at(wanted(space), size, need)
            if knobs is not None:
                return knobs
        space = self._space(size) or SpaceBuilder(self._workload, self._dtype, size, self._arch)
        return space.nearest(wanted(space), need)

    def _build_space(self, size: int | None) -> SpaceBuilder | None:
        """None if it cannot be built. That is an error only for the size that was asked for."""
        try:
            return SpaceBuilder(self._workload, self._dtype, size, self._arch)
        except ValueError:
            return None


def _wrappers_knobs(space: SpaceBuilder, *threads_and_items: int) -> Knobs:
    shape = dict(zip((THREADS.name, ITEMS.name), threads_and_items, strict=False))
    return from_wrappers_tables(space, shape) | shape


def from_wrappers_tables(space: SpaceBuilder, shape: Knobs) -> dict[str, Any]:
    """What the tables say for the kernel's wrappers at one shape, or at their own best. Empty if they have nothing.

    A sort has the last word, then any other collective but a load or store.
    """
    uses = [use for use in space.branches[0].uses if use.primitive.workload]
    knobs: dict[str, Any] = {}
    for use in sorted(uses, key=lambda use: (use.primitive.fixed_tile, use.primitive.workload != "copy")):
        # The shape may be for another of the kernel's branches.
        with contextlib.suppress(ValueError):
            policy = resolve_policy(use.primitive, {**shape, **use.given}, tile=use.tile, arch=space.arch)
            # A reduction's table has a load too, but for items of its own width.
            own = {knob.name for knob in (*SHAPE_KNOBS, *use.primitive.knobs)}
            kept = own if use.primitive.dtype.size != space.dtype.size else policy.knobs
            knobs |= {name: policy.knobs[name] for name in kept if policy.source != "default"}
    return knobs
