"""Fills in the knobs that the user left out: from a policy, else the tables, else CUB's defaults."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from coopbench.primitives import frontends
from coopbench.primitives.build.needs import cluster_objection
from coopbench.primitives.machine.targets import Arch, Target, lookup_target, round_up
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, SHAPE_NAMES, THREADS, Knob, thread_count
from coopbench.primitives.policy.lookup import Lookup, Query
from coopbench.primitives.policy.shapes import BlockShape, moved_to_shape
from coopbench.results.entries import Entry
from coopbench.results.lookup import Ranking, TargetNames
from coopbench.results.policy import Knobs, Policy

from .primitive import Primitive

# With no target, a wrapper may be built for any GPU, so only what none could hold is refused early.
ROOMIEST = Arch(90)


def all_knobs(primitive: Primitive) -> tuple[Knob, ...]:
    return (*SHAPE_KNOBS, *(knob for member in primitive.pipeline() for knob in member.knobs))


def objection(primitives: Iterable[Primitive], knobs: Knobs, arch: Arch | None) -> str | None:
    """Why these primitives cannot work with these knobs on this architecture, or None if they can."""
    threads, blocks = thread_count(knobs), knobs[MIN_BLOCKS.name]
    where = str(arch) if arch else "a GPU"
    arch = arch or ROOMIEST
    if blocks > (most := arch.resident_blocks(threads, 0, 0)):
        return (
            f"min_blocks_per_sm={blocks} cannot be met: {where} holds at most {most} blocks of "
            f"{threads} threads on a multiprocessor. Use {most} or fewer."
        )
    for primitive in primitives:
        if primitive.lanes and threads % primitive.lanes:
            return (
                f"{threads} threads per block do not divide into warps of {primitive.lanes}. "
                f"Use {round_up(threads, primitive.lanes)} threads."
            )
        if reason := primitive.objection(knobs) or cluster_objection(primitive.blocks_per_cluster(knobs), arch):
            return reason
        if (needed := primitive.block_scratch_bytes(knobs)) > arch.shared_bytes_per_block:
            return (
                f"{primitive.name} of {threads} × {knobs[ITEMS.name]} {primitive.dtype} needs {needed:,} bytes "
                f"of shared memory, and {where} has at most {arch.shared_bytes_per_block:,} for a block. "
                "Use a smaller tile, or knobs that need less."
            )
    return None


def parse_tile(tile: Any) -> int | None:
    if tile is not None and (isinstance(tile, bool) or not isinstance(tile, Integral) or int(tile) < 1):
        raise ValueError(f"tile_size={tile!r} is not valid. Use a positive integer, such as 2048.")
    return None if tile is None else int(tile)


def resolve_policy(
    primitive: Primitive, given: Knobs, *, tile: Any = None, policy: Policy | None = None, arch: Any = None
) -> Policy:
    """The complete, valid policy for `primitive`, in which the `given` knobs stand."""
    if policy is not None and not isinstance(policy, Policy):
        raise TypeError(f"policy must be a Policy, such as another wrapper's .policy; got {policy!r}.")
    target = lookup_target(policy.arch if policy and arch is None else arch)
    given = _parsed(primitive, given)
    shape = BlockShape(
        thread_count(given) if THREADS.name in given else None, given.get(ITEMS.name), parse_tile(tile)
    ).completed()
    if policy is not None:
        return _TunableWrapper(primitive, target.arch if target else None, given, shape).inherit(policy)
    if target is None and frontends.is_simulating():
        # A kernel whose tile is too short on a GPU must not pass on the simulator.
        target = Target(ROOMIEST)
    if primitive.fixed_tile:
        shape = shape.with_default_tile()
    tunable = _TunableWrapper(primitive, target.arch if target else None, given, shape)
    problem = primitive.problem() if primitive.workload else None
    return Lookup(tunable, problem, target).policy(Query(shape.tile, pinned={**given, **shape.knobs}))


def default_policy(primitive: Primitive, tile: int | None, arch: Arch) -> Policy:
    """CUB's defaults, scaled to the tile."""
    tunable = _TunableWrapper(primitive, arch, {}, BlockShape(tile=parse_tile(tile)).completed())
    return Lookup(tunable, None, Target(arch)).policy(Query(tile))


def next_best_knobs(primitive: Primitive, policy: Policy) -> Iterator[Knobs]:
    """For a wrapper whose entry the compiler refuses: what the next entries say, and then CUB's defaults.

    The kernel is already sized by the shape, so only the primitive's own knobs change, where the entry gave them.
    """
    entry = policy._entry
    if entry is None or entry.problem.code or policy.arch is None:
        return
    from_entry = [knob for knob in primitive.knobs if entry.knobs.get(knob.name) == policy.knobs[knob.name]]
    shape = {THREADS.name: thread_count(policy.knobs), ITEMS.name: policy.knobs[ITEMS.name]}
    ranking = Ranking(entry.problem, TargetNames(policy.arch, entry.gpu))
    others = [other.knobs for other, _ in ranking.best_first(entry.problem.size, shape)]
    tried = [policy.knobs]
    for other in (*others, {}):
        changes = {knob.name: other.get(knob.name, knob.default) for knob in from_entry}
        knobs = {**policy.knobs, **changes}
        is_known = all(changes[knob.name] in knob.values for knob in from_entry)
        if is_known and knobs not in tried and not primitive.objection(knobs):
            tried.append(knobs)
            yield knobs


def _parsed(primitive: Primitive, knobs: Knobs) -> dict[str, Any]:
    return {knob.name: knob.parse(knobs[knob.name]) for knob in all_knobs(primitive) if knob.name in knobs}


@dataclass(frozen=True)
class _TunableWrapper:
    """A primitive whose factory was `given` some knobs, which with the tile make up `shape`."""

    primitive: Primitive
    arch: Arch | None
    given: Knobs
    shape: BlockShape

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        try:
            measured = self._defaults() | _parsed(self.primitive, entry.knobs)
        except ValueError:
            return None  # A later release may store knob values that this one lacks.
        knobs = next(self._at_each_shape(measured))
        members = self.primitive.pipeline()
        is_fair = all(each.carries_over(measured, knobs) or each.knobs[0].name in self.given for each in members)
        return knobs if is_fair and not self._objection(knobs) else None

    def guess(self, query: Query) -> Knobs:
        objections = []
        for knobs in self._at_each_shape(self._defaults()):
            if not (reason := self._objection(knobs)):
                return knobs
            objections.append(reason)
        raise ValueError(objections[0])

    def inherit(self, policy: Policy) -> Policy:
        """From the factory's `policy=`. Only what that leaves open is looked up."""
        inherited = {**policy.knobs, **_parsed(self.primitive, policy.knobs)}
        if THREADS.name in inherited and ITEMS.name in inherited:
            fitted = next(self._at_each_shape(inherited))
            shaped = {knob.name: fitted[knob.name] for knob in SHAPE_KNOBS} | dict(self.given)
            is_complete = all(knob.name in inherited or knob.name in self.given for knob in self.primitive.knobs)
            if is_complete and not objection([self.primitive], fitted, self.arch):
                return replace(policy, knobs=fitted)
        else:
            shaped = {knob.name: inherited[knob.name] for knob in SHAPE_KNOBS if knob.name in inherited}
            shaped |= self.given
        # The policy lacks some of this primitive's knobs, or has ones that do not suit the given ones.
        try:
            found = resolve_policy(self.primitive, shaped, tile=self.shape.tile, arch=self.arch)
        except ValueError as error:
            if THREADS.name in self.given:
                raise
            raise ValueError(
                f"{error} The shape came from policy=. Build this wrapper first, and give its policy to the others."
            ) from None
        settled = dict(found.knobs)
        for name, value in inherited.items():
            attempt = settled | {name: value}
            if name not in shaped and name not in SHAPE_NAMES and not self._objection(attempt):
                settled = attempt
        return replace(found, knobs=settled)

    def _defaults(self) -> dict[str, Any]:
        return {knob.name: knob.default for knob in all_knobs(self.primitive)}

    def _at_each_shape(self, knobs: Knobs) -> Iterator[dict[str, Any]]:
        """`knobs` under the given ones, at each shape that is left, the nearest first."""
        for threads, items in self.shape.near(thread_count(knobs), knobs[ITEMS.name]):
            yield moved_to_shape(self._defaults() | dict(knobs), threads, items) | dict(self.given)

    def _objection(self, knobs: Knobs) -> str | None:
        return objection(self.primitive.pipeline(), knobs, self.arch)
