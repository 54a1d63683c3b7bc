"""Finds the policy that a workload's kernel gets without tuning."""

import contextlib
import warnings
from typing import Any

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.knobs import ITEMS, SHAPE_KNOBS, THREADS
from coopbench.primitives.policies import NO_TARGET, ROOMIEST, differences, resolve_policy
from coopbench.primitives.targets import Target
from coopbench.results.lookup import Request, ranked_winners
from coopbench.results.policy import Knobs, Policy

from .space.builder import SpaceBuilder
from .workload import Workload


class StaleWarning(UserWarning):
    """A kernel has changed since it was tuned."""


def choose_policy(workload: Workload, dtype: ItemType, size: int | None, target: Target | None) -> Policy:
    """The most fitting winner, moved to the nearest valid configuration if it has to be. Else `_untuned`."""
    if workload.collective:
        return resolve_policy(workload.collective(dtype), {}, tile=size, arch=target)
    space_builder = SpaceBuilder(workload, dtype, size, target.arch if target else ROOMIEST)
    if target is None:
        knobs = space_builder.nearest(workload.guess(dtype, size) if workload.guess else {})
        return Policy(knobs, match=NO_TARGET)
    request = Request(workload.problem(dtype, size), target.arch.name, target.gpu, {})
    winners = ranked_winners(request, workload.table)
    if not winners:
        return _untuned(space_builder, f"{workload.name} has not been tuned for {dtype.size}-byte items")
    entry, path = winners[0]
    if entry.problem.code != request.problem.code:
        stale = f"{workload.name}'s code has changed since it was tuned"
        warnings.warn(f"{stale}, so the winners in {path} do not apply. Tune it again.", StaleWarning, stacklevel=2)
        return _untuned(space_builder, stale)
    rescale, tuned = workload.rescale, entry.problem.size
    knobs = space_builder.nearest(
        rescale(entry.knobs, tuned, size) if rescale and size and tuned and size != tuned else entry.knobs
    )
    notes = [f"tuned for size {entry.problem.size}, not {size}"] * (entry.problem.size != size)
    notes += [
        f"tuned with {name} {was}, not {knobs[name]}"
        for name, was in entry.knobs.items() - knobs.items()
        if name in knobs
    ]
    return Policy(knobs, entry.source, differences(entry, request, sorted(notes)), request.arch, str(path), entry)


def from_wrappers_tables(space_builder: SpaceBuilder, shape: Knobs) -> dict[str, Any]:
    """What the tables say for the kernel's wrappers at one shape, or at their own best. Empty if they have nothing.

    A sort has the last word, then any other collective but a load or store.
    """
    uses = [use for use in space_builder.branches[0].uses if use.primitive.workload]
    knobs: dict[str, Any] = {}
    for use in sorted(uses, key=lambda use: (use.primitive.fixed_tile, use.primitive.workload != "copy")):
        # The shape may be for another of the kernel's branches.
        with contextlib.suppress(ValueError):
            policy = resolve_policy(use.primitive, {**shape, **use.given}, tile=use.tile, arch=space_builder.arch)
            # A reduction's table has a load too, but for items of its own width.
            own = {knob.name for knob in (*SHAPE_KNOBS, *use.primitive.knobs)}
            keeps = own if use.primitive.dtype.size != space_builder.dtype.size else policy.knobs
            knobs |= {name: policy.knobs[name] for name in keeps if policy.source != "default"}
    return knobs


def _untuned(space_builder: SpaceBuilder, why: str) -> Policy:
    if guess := space_builder.workload.guess:
        return Policy(
            space_builder.nearest(guess(space_builder.dtype, space_builder.size)),
            match=why,
            arch=space_builder.arch.name,
        )
    start = space_builder.nearest(from_wrappers_tables(space_builder, {}))
    shape = {name: start[name] for name in (THREADS.name, ITEMS.name)}
    return Policy(
        space_builder.nearest(from_wrappers_tables(space_builder, shape) | shape),
        match=why,
        arch=space_builder.arch.name,
    )
