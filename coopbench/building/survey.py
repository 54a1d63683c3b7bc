"""Finds the kernels that a family of an operation's calls launches, without building them.

A family is the calls at the points of a grid, whose coordinates are lengths, `k` and the like. There are far too many
to plan each. So the search moves along one coordinate at a time, from each point that launches a new kernel.
As in a real process, the planner runs only for a point that answers its questions as no earlier one did.
"""

import contextlib
import functools
import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.ops.common.operation import Call, Operation
from coopbench.ops.common.planner import Kernel, KernelStore
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.symbols import Size, Trace
from coopbench.primitives.runtime.views import View
from coopbench.primitives.targets import Arch, Target
from coopbench.tuning.policy_choice import choose_policy

#: The last coordinate is the card's count of multiprocessors.
Point = tuple[int, ...]

_UNBUILT = BuiltKernel("unbuilt", Cubin(b""))


class WholeCall(NamedTuple):
    """What `Operation.plan_call` takes."""

    call: Call
    out: Sequence[View] = ()
    overlaps: tuple[Overlap, ...] | None = None


class Family(NamedTuple):
    """`call_at` takes a point's coordinates but the last. It raises a ValueError where there is no such call."""

    operation: Operation
    call_at: Callable[..., WholeCall]


class KernelPlace(NamedTuple):
    """A kernel, as the launch of this number in the call at this point."""

    point: Point
    launch: int


def find_kernels(
    family: Family, card: Target, coordinates: Sequence[Sequence[int]], starts: Iterable[Point]
) -> dict[str, KernelPlace]:
    """Each kernel, by a key that is the same in every family. `coordinates` has the values to try for each."""
    kernels: dict[str, KernelPlace] = {}
    plans = DecisionTree[tuple[str, ...]]()
    frontier: deque[Point] = deque()

    def visit(point: Point) -> None:
        if plans.find(point) is not None:
            return
        trace = Trace(point)
        store = _KeyNotes()
        with contextlib.suppress(ValueError):
            _plan(family, card, trace.inputs, store)
        keys = tuple(store.keys)
        plans.add(trace, keys)
        if not kernels.keys() >= set(keys):
            frontier.append(point)
            for launch, key in enumerate(keys):
                kernels.setdefault(key, KernelPlace(point, launch))

    for start in starts:
        visit(start)
    walked_lines = set()
    while frontier:
        point = frontier.popleft()
        for axis, values in enumerate(coordinates):
            before, after = point[:axis], point[axis + 1 :]
            if (before, after) not in walked_lines:
                walked_lines.add((before, after))
                for value in values:
                    visit((*before, value, *after))
    return kernels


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
