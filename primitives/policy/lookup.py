"""The policy lookup of wrappers, autotuned kernels and operations: the best entry that fits, or else a guess."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from coopbench.primitives.build import toolchain
from coopbench.primitives.machine.targets import Target
from coopbench.results import tables
from coopbench.results.entries import CallSize, Entry, Problem
from coopbench.results.lookup import Ranking, Stored, TargetNames
from coopbench.results.policy import Knobs, Policy

from .knobs import ITEMS, SHAPE_NAMES, thread_count, tile_size
from .tile_need import NO_NEED, TileNeed


class Query(NamedTuple):
    """What a lookup is asked.

    Attributes:
        size: A wrapper's tile, or a kernel's size. None if it is free.
        call: Picks among the winners of real calls, and tells a guess how many rows there are.
        need: What the call's arrays ask of the block shape.
        pinned: The knobs that a wrapper's caller fixed, with threads as a count.
        facts: What else is known of the call's arrays, such as their alignment, by the names that a kernel's
            restrictions take. With none, no knob is restricted.
    """

    size: int | None
    call: CallSize | None = None
    need: TileNeed = NO_NEED
    pinned: Knobs = MappingProxyType({})
    facts: Mapping[str, Any] = MappingProxyType({})


class Tunable(Protocol):
    """Knows which knobs a wrapper or a kernel can be built with."""

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        """The valid knobs that are most like an entry's, or None if the entry is of no use."""

    def guess(self, query: Query) -> Knobs:
        """Valid knobs for when no entry is of use. Raises a ValueError if there are none."""


class StaleWarning(UserWarning):
    """A kernel has changed since it was tuned."""


class Lookup:
    """Answers queries about one problem on one target, from the tables as they were when it was made.

    With no `problem`, it reads no tables. `own_table` and `module` are those of a user's kernel.
    """

    def __init__(
        self,
        tunable: Tunable,
        problem: Problem | None,
        target: Target | None,
        own_table: Path | None = None,
        module: str | None = None,
    ) -> None:
        self._tunable = tunable
        self._problem = problem
        self._arch = target.arch.name if target else None
        self._ranking: Ranking | None = None
        if problem and target:
            names = TargetNames(target.arch.name, target.gpu, target.aliases)
            self._ranking = Ranking(problem, names, own_table, module)
            if table := self._ranking.stale_table:
                message = f"{self._why_untuned()}, so the winners in {table} do not apply. Tune it again."
                warnings.warn(message, StaleWarning, stacklevel=2)

    @property
    def tells_arguments_apart(self) -> bool:
        """Whether a call's `arguments` can change what it gets."""
        return bool(self._ranking and self._ranking.tells_arguments_apart)

    def policy(self, query: Query) -> Policy:
        knobs, stored = self._find(query)
        if not stored:
            return Policy(knobs, "default", self._why_untuned(), self._arch)
        assert self._ranking
        entry, table = stored
        match = "; ".join(_differences(entry, self._ranking, query, knobs))
        return Policy(knobs, entry.source, match, self._arch, str(table), entry)

    def knobs(self, query: Query) -> Knobs:
        """The policy's, and not to be changed. Once a kernel has met a near size, this takes microseconds."""
        return self._find(query)[0]

    def _find(self, query: Query) -> tuple[Knobs, Stored | None]:
        if self._ranking:
            for entry, table in self._ranking.best_first(query.size, query.pinned, query.call):
                if knobs := self._tunable.fit(entry, query):
                    return knobs, (entry, table)
        return self._tunable.guess(query), None

    def _why_untuned(self) -> str:
        problem = self._problem
        if problem is None:
            return ""
        if self._ranking is None:
            return "there is no GPU, and neither arch= nor COOPBENCH_ARCH names a target"
        if self._ranking.stale_table:
            return f"{problem.workload}'s code has changed since it was tuned"
        if problem.code:
            return f"{problem.workload} has not been tuned for such calls on {problem.item_bytes}-byte items"
        return f"no table has {problem.workload} for {problem.item_bytes}-byte items that fits"


def blame_winner(policy: Policy, error: Exception, build_untuned: Callable[[], object]) -> None:
    """For a call that could not be built. This passes over its policy's entry if that is at fault, or else raises."""
    if policy._entry is None:
        raise error
    # If the call cannot be built untuned either, the winner is not to blame, and this raises.
    build_untuned()
    pass_over_winner(policy, error)


def pass_over_winner(policy: Policy, error: Exception) -> None:
    """Warn that the compiler refuses a policy's entry, and keep that entry out of this process's later lookups.

    Other knobs must have built first, or the fault may be the kernel's own.
    """
    entry = policy._entry
    assert entry
    message = (
        f"the installed compiler refuses the stored knobs of {entry.problem.workload} for {entry.problem.dtype} in "
        f"{policy.table}, so the next best are used. Tune it again. {error}"
    )
    warnings.warn(message, stacklevel=2)
    tables.pass_over(entry)


def _differences(entry: Entry, ranking: Ranking, query: Query, knobs: Knobs) -> Iterator[str]:
    """How an entry differs from what was asked, and from the knobs that were fitted from it."""
    arch, gpu, aliases = ranking.target
    names = [name for name in (gpu, *aliases) if name]
    if entry.arch != arch:
        yield f"{entry.source} for {entry.arch}, not {arch}"
    elif names and entry.target not in (*names, arch):
        yield f"{'measured on' if entry.gpu else 'estimated for'} {entry.target}, not {names[0]}"
    for field in ("dtype", "value_dtype", "operator"):
        if (have := getattr(entry.problem, field)) != (want := getattr(ranking.problem, field)):
            yield f"tuned for {field} {have}, not {want}"
    if entry.problem.code:
        yield from sorted(_kernels_differences(entry, query, knobs))
    else:
        yield from _wrappers_differences(entry, query, knobs)
    for tool, version in toolchain.found_versions().items():
        if entry.versions.get(tool, version) != version:
            yield f"tuned with {toolchain.LABELS[tool]} {entry.versions[tool]}, not {version}"


def _kernels_differences(entry: Entry, query: Query, knobs: Knobs) -> Iterator[str]:
    tuned = entry.problem
    for name, was in entry.knobs.items():
        if knobs.get(name, was) != was:
            yield f"tuned with {name} {was}, not {knobs[name]}"
    if tuned.size != query.size:
        yield f"tuned for size {tuned.size}, not {query.size}"
    if tuned.rows and query.call and not query.call.is_near(tuned):
        yield f"tuned on a call of up to {tuned.rows:,} rows of {tuned.width:,}"


def _wrappers_differences(entry: Entry, query: Query, knobs: Knobs) -> Iterator[str]:
    if entry.shape != (thread_count(knobs), knobs[ITEMS.name]):
        yield (
            f"tuned for {entry.shape[0]} × {entry.shape[1]} (tile size {entry.tile_size}), "
            f"not {thread_count(knobs)} × {knobs[ITEMS.name]} (tile size {tile_size(knobs)})"
        )
    for name, want in query.pinned.items():
        if name not in SHAPE_NAMES and entry.knobs.get(name) != want:
            yield f"tuned with {name} {entry.knobs.get(name)}, not {want}"
