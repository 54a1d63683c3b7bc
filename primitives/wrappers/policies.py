"""Fills in the knobs that the user left out: from a policy, else the tables, else CUB's defaults."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from coopbench.primitives import frontends
from coopbench.primitives.build import toolchain
from coopbench.primitives.build.needs import cluster_objection
from coopbench.primitives.machine.targets import Arch, Target, lookup_target, round_up
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, THREADS, Knob, thread_count, tile_size
from coopbench.primitives.policy.shapes import BlockShape, moved_to_shape
from coopbench.results.entries import Entry
from coopbench.results.lookup import Request, ranked_entries
from coopbench.results.policy import Knobs, Policy

from .primitive import Primitive

# With no target, a wrapper may be built for any GPU, so only what none could hold is refused early.
ROOMIEST = Arch(90)
NO_TARGET = "there is no GPU, and neither arch= nor COOPBENCH_ARCH names a target"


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
    if policy is None:
        if target is None and frontends.is_simulating():
            # A kernel whose tile is too short on a GPU must not pass on the simulator.
            target = Target(ROOMIEST)
        return _Search(primitive, target, given, shape).from_tables()
    return _Search(primitive, target, given, shape).from_policy(policy)


def default_policy(primitive: Primitive, tile: int | None, arch: Arch) -> Policy:
    """CUB's defaults, scaled to the tile."""
    return _Search(primitive, Target(arch), {}, BlockShape(tile=parse_tile(tile)).completed()).from_defaults()


def _parsed(primitive: Primitive, knobs: Knobs) -> dict[str, Any]:
    return {knob.name: knob.parse(knobs[knob.name]) for knob in all_knobs(primitive) if knob.name in knobs}


@dataclass(frozen=True)
class _Search:
    primitive: Primitive
    target: Target | None
    given: Knobs
    shape: BlockShape

    def from_policy(self, policy: Policy) -> Policy:
        inherited = {**policy.knobs, **_parsed(self.primitive, policy.knobs)}
        own = [knob.name for knob in self.primitive.knobs]
        if THREADS.name in inherited and ITEMS.name in inherited:
            fitted = next(self._fitted(inherited))
            shaped = {knob.name: fitted[knob.name] for knob in SHAPE_KNOBS} | dict(self.given)
            if all(name in inherited or name in self.given for name in own) and not self._objection(
                fitted, [self.primitive]
            ):
                return replace(policy, knobs=fitted)
        else:
            shaped = {knob.name: inherited[knob.name] for knob in SHAPE_KNOBS if knob.name in inherited}
            shaped |= self.given
        # The policy lacks some of this primitive's knobs, or has ones that do not suit the given ones.
        arch = self.target and self.target.arch
        try:
            found = resolve_policy(self.primitive, shaped, tile=self.shape.tile, arch=arch)
        except ValueError as error:
            if THREADS.name in self.given:
                raise
            raise ValueError(
                f"{error} The shape came from policy=. Build this wrapper first, and give its policy to the others."
            ) from None
        settled = dict(found.knobs)
        for name, value in inherited.items():
            attempt = settled | {name: value}
            if name not in shaped and name not in (THREADS.name, ITEMS.name) and not self._objection(attempt):
                settled = attempt
        return replace(found, knobs=settled)

    def from_tables(self) -> Policy:
        if self.primitive.fixed_tile and not self.shape.tile:
            return replace(self, shape=self.shape.with_default_tile()).from_tables()
        if not self.primitive.workload:
            return self.from_defaults()
        if self.target is None:
            return self.from_defaults(NO_TARGET)
        shape = {THREADS.name: self.shape.threads, ITEMS.name: self.shape.items}
        pinned = {**self.given, **{name: value for name, value in shape.items() if value}}
        problem = self.primitive.problem()._replace(size=self.shape.tile)
        request = Request(problem, self.target.arch.name, self.target.gpu, pinned, self.target.aliases)
        members = self.primitive.pipeline()
        for entry, path in ranked_entries(request):
            try:
                measured = self._defaults() | _parsed(self.primitive, entry.knobs)
            except ValueError:
                continue  # A later release may store knob values that this one lacks.
            knobs = next(self._fitted(measured))
            fair = (m.carries_over(measured, knobs) or m.knobs[0].name in self.given for m in members)
            if all(fair) and not self._objection(knobs):
                return policy_from_entry(knobs, entry, path, request, _changed_knobs(entry, request, knobs))
        return self.from_defaults(f"no table has {problem.workload} for {problem.item_bytes}-byte items that fits")

    def from_defaults(self, why: str = "") -> Policy:
        objections = []
        for knobs in self._fitted(self._defaults()):
            if not (reason := self._objection(knobs)):
                return Policy(knobs, "default", why, self.target.arch.name if self.target else None)
            objections.append(reason)
        raise ValueError(objections[0])

    def _defaults(self) -> dict[str, Any]:
        return {knob.name: knob.default for knob in all_knobs(self.primitive)}

    def _fitted(self, knobs: Knobs) -> Iterator[dict[str, Any]]:
        """`knobs` under the given ones, at each shape that the request allows, the nearest first."""
        for threads, items in self.shape.near(thread_count(knobs), knobs[ITEMS.name]):
            yield moved_to_shape(self._defaults() | dict(knobs), threads, items) | dict(self.given)

    def _objection(self, knobs: Knobs, primitives: Iterable[Primitive] | None = None) -> str | None:
        arch = self.target.arch if self.target else None
        return objection(primitives or self.primitive.pipeline(), knobs, arch)


def policy_from_entry(knobs: Knobs, entry: Entry, table: Path, request: Request, notes: Iterable[str]) -> Policy:
    """For knobs fitted from an entry. Its `match` says how the GPU, types and toolchain differ, and has `notes`."""
    found = []
    names = [name for name in (request.gpu, *request.aliases) if name]
    if names and entry.arch == request.arch and entry.target not in (*names, request.arch):
        found.append(f"{'measured on' if entry.gpu else 'estimated for'} {entry.target}, not {names[0]}")
    if entry.arch != request.arch:
        found.append(f"{entry.source} for {entry.arch}, not {request.arch}")
    for field in ("dtype", "value_dtype", "operator"):
        if (have := getattr(entry.problem, field)) != (want := getattr(request.problem, field)):
            found.append(f"tuned for {field} {have}, not {want}")
    found += notes
    for tool, version in toolchain.found_versions().items():
        if entry.versions.get(tool, version) != version:
            found.append(f"tuned with {toolchain.LABELS[tool]} {entry.versions[tool]}, not {version}")
    return Policy(knobs, entry.source, "; ".join(found), request.arch, str(table), entry)


def _changed_knobs(entry: Entry, request: Request, knobs: Knobs) -> Iterator[str]:
    if entry.shape != (thread_count(knobs), knobs[ITEMS.name]):
        yield (
            f"tuned for {entry.shape[0]} × {entry.shape[1]} (tile size {entry.tile_size}), "
            f"not {thread_count(knobs)} × {knobs[ITEMS.name]} (tile size {tile_size(knobs)})"
        )
    for name, want in request.pinned.items():
        if name not in (THREADS.name, ITEMS.name) and entry.knobs.get(name) != want:
            yield f"tuned with {name} {entry.knobs.get(name)}, not {want}"
