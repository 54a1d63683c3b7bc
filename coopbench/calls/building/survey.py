"""Finds the kernels that a family of an operation's calls launches, without building them.

A family is the calls at the points of a grid, whose coordinates are lengths, `k` and the like. There are far too many
to plan each. So the search moves along one coordinate at a time, from the first points that launch each kernel.
As in a real process, the planner runs only for a point that answers its questions as no earlier one did.
"""

import bisect
import contextlib
import functools
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.ops.core.operation import Call, Operation
from coopbench.ops.core.planner import Kernel, KernelStore
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.symbols import Size, Trace
from coopbench.tuning.space.policy_choice import choose_policy

#: The last coordinate is the card's count of multiprocessors.
Point = tuple[int, ...]

_UNBUILT = BuiltKernel("unbuilt", Cubin(b""))
# A length keeps its alignment while it is bisected, since that too changes the kernels.
_BISECTION_STEP = 16
_MOST_CHANGES_BETWEEN_VALUES = 8
# The search moves on from this many of the points that launch a kernel, each of which has a plan of its own.
_POINTS_PER_KERNEL = 3


class WholeCall(NamedTuple):
    """What `Operation.plan_call` takes."""

    call: Call
    overlaps: tuple[Overlap, ...] | None = None


class Family(NamedTuple):
    """`call_at` takes a point's coordinates but the last.

    `gaps` are the errors which mean that there is no call at a point. Any other means that a call cannot be built.
    """

    operation: Operation
    call_at: Callable[..., WholeCall]
    gaps: tuple[type[Exception], ...] = ()


class KernelPlace(NamedTuple):
    """A kernel, as the launch of this number in the call at this point."""

    point: Point
    launch: int


def find_kernels(
    family: Family, card: Target, coordinates: Sequence[Sequence[int]], starts: Iterable[Point]
) -> dict[str, KernelPlace]:
    """Each kernel, by a key that is the same in every family. `coordinates` has the values to try for each."""
    search = _Search(family, card)
    for start in starts:
        search.visit(start)
    walked_lines = set()
    while search.frontier:
        point = search.frontier.popleft()
        for axis, values in enumerate(coordinates):
            line = point[:axis], point[axis + 1 :]
            if line not in walked_lines:
                walked_lines.add(line)
                search.walk(*line, values)
    return search.kernels


class _Search:
    """`frontier` has the points that the search has yet to move on from."""

    def __init__(self, family: Family, card: Target) -> None:
        self.kernels: dict[str, KernelPlace] = {}
        self.frontier: deque[Point] = deque()
        self._family = family
        self._card = card
        self._plans_by_kernel = Counter[str]()
        self._plans = DecisionTree[tuple[str, ...]]()

    def visit(self, point: Point) -> tuple[str, ...]:
        """The keys of the kernels that the call at a point launches."""
        if (keys := self._plans.find(point)) is not None:
            return keys
        trace = Trace(point)
        notes = _KeyNotes()
        with contextlib.suppress(*self._family.gaps):
            _plan(self._family, self._card, trace.inputs, notes)
        keys = tuple(notes.keys)
        self._plans.add(trace, keys)
        self._plans_by_kernel.update(set(keys))
        if any(self._plans_by_kernel[key] <= _POINTS_PER_KERNEL for key in keys):
            self.frontier.append(point)
            for launch, key in enumerate(keys):
                self.kernels.setdefault(key, KernelPlace(point, launch))
        return keys

    def walk(self, before: Point, after: Point, values: Sequence[int]) -> None:
        """Visit these values of one coordinate, and the places between them at which the kernels change.

        A kernel may serve only a short stretch at such a place: rows of just 24 tiles, say, whose totals fill a tile.
        """

        def keys_at(value: int) -> tuple[str, ...]:
            return self.visit((*before, value, *after))

        for (low, low_keys), (high, high_keys) in itertools.pairwise((value, keys_at(value)) for value in values):
            between = range(low + _BISECTION_STEP, high, _BISECTION_STEP)
            for _ in range(_MOST_CHANGES_BETWEEN_VALUES):
                if low_keys == high_keys or not between:
                    break
                between = between[_first_change(between, keys_at, low_keys) :]
                low_keys = keys_at(between[0]) if between else high_keys


def _first_change(values: range, keys_at: Callable[[int], object], earlier_keys: object) -> int:
    return bisect.bisect_left(values, True, key=lambda value: keys_at(value) != earlier_keys)


def build_kernel(family: Family, card: Target, place: KernelPlace) -> None:
    """Build that one of the call's kernels, so that other processes can build the others meanwhile."""
    with contextlib.suppress(_Built):
        _plan(family, card, place.point, _OneKernel(place.launch))


def _plan(family: Family, card: Target, point: Sequence[Size], store: KernelStore) -> None:
    *coordinates, multiprocessors = point

    def policy(workload: Any, dtype: Any, size: Any, _: Target | None, *more: Any) -> Any:
        # A policy does not depend on the count of multiprocessors, which may be a symbol here.
        return _cached_policy(workload, dtype, size, card, *more)

    target = replace(card, multiprocessors=multiprocessors)  # type: ignore[arg-type]
    family.operation.plan_call(*family.call_at(*coordinates), target, policy, store)


_cached_policy = functools.cache(choose_policy)


class _KeyNotes(KernelStore):
    def __init__(self) -> None:
        self.keys: list[str] = []

    def build(self, kernel: Kernel, signature: Signature, arch: Arch) -> BuiltKernel:
        make = kernel.make
        parts = make.__module__, make.__qualname__, *kernel.options, identify(*kernel.options.values()).key, signature
        self.keys.append(hashlib.sha256(repr(parts).encode()).hexdigest())
        return _UNBUILT


class _Built(Exception):
    """Stops a planner once the wanted kernel is built."""


class _OneKernel(KernelStore):
    def __init__(self, launch: int) -> None:
        super().__init__()
        self._launches_to_skip = launch

    def build(self, kernel: Kernel, signature: Signature, arch: Arch) -> BuiltKernel:
        if self._launches_to_skip:
            self._launches_to_skip -= 1
            return _UNBUILT
        super().build(kernel, signature, arch)
        raise _Built
