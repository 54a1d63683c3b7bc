"""Lists the kernels that calls of an operation launch, so that each can be built by itself.

A card's count of multiprocessors decides which kernels suit a shape, so the calls are planned for any that it may have.
"""

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from coopbench.ops.core.operation import Operation
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.plan import Launch, Plan
from coopbench.primitives.runtime.symbols import Size, Trace
from coopbench.tuning.space.policy_choice import choose_policy

from .any_shape import declared_calls

# From a small slice of a partitioned GPU to more than any card has.
_MULTIPROCESSOR_COUNTS = range(4, 257)
# An operation's calls are split into subjects of this many, so that processes can share their planning.
_CALLS_PER_SUBJECT = 1000

_cached_policy = functools.cache(choose_policy)


@dataclass(frozen=True)
class OperationCalls:
    """`multiprocessors` is the count that they are for. By default they are for any that the card may have."""

    description: str
    calls: Sequence[Call]
    multiprocessors: int | None = None

    def pieces(self, card: Target) -> Mapping[str, tuple[int, int, int]]:
        pieces = {}
        for number, call in enumerate(self.calls):
            for count in [self.multiprocessors] if self.multiprocessors else _counts_with_own_plans(call, card):
                for place, launch in enumerate(launches_of(call, card, count)):
                    pieces[kernel_key(launch)] = number, count, place
        return pieces

    def build(self, card: Target, piece: tuple[int, int, int]) -> None:
        number, count, place = piece
        launch = launches_of(self.calls[number], card, count)[place]
        launch.kernel.build_launch(launch, Plan(card, 0))


def of_operation(operation: Operation, item: ItemType, card: Target, *, all_axes: bool) -> Iterator[OperationCalls]:
    counts = _multiprocessor_counts(card)
    # Thresholds grow with the count, so a card between the least and the greatest has no kernel of its own.
    for count in {counts[0], counts[-1]}:
        calls = declared_calls(operation, item, replace(card, multiprocessors=count), all_axes=all_axes)
        for start in range(0, len(calls), _CALLS_PER_SUBJECT):
            yield OperationCalls(f"ops.{operation.name} of {item}", calls[start : start + _CALLS_PER_SUBJECT], count)


def launches_of(call: Call, card: Target, multiprocessors: Size) -> list[Launch]:
    """None of their kernels is built yet."""

    def policy(workload: Any, dtype: Any, size: Any, _: Target | None, call_size: Any) -> Any:
        # A policy does not depend on the count of multiprocessors, which may be a symbol here.
        return _cached_policy(workload, dtype, size, card, call_size)

    operation = replace(cast(Operation, call.callee), choose_policy=policy)
    return replace(call, callee=operation).plan(replace(card, multiprocessors=cast(int, multiprocessors))).launches


def kernel_key(launch: Launch) -> str:
    """Launches with one key take the same kernel, whichever calls make them, and in whichever process."""
    make, *parts = launch.kernel.key(launch)
    return hashlib.sha256(repr((make.__module__, make.__qualname__, parts)).encode()).hexdigest()


def _multiprocessor_counts(card: Target) -> Sequence[int]:
    return [card.multiprocessors] if card.multiprocessors else _MULTIPROCESSOR_COUNTS


def _counts_with_own_plans(call: Call, card: Target) -> Iterator[int]:
    """Of the counts of multiprocessors that the card may have, the first to get each plan."""
    plans = DecisionTree[int]()
    for count in _multiprocessor_counts(card):
        if plans.find([count]) is None:
            trace = Trace([count])
            launches_of(call, card, trace.inputs[0])
            plans.add(trace, count)
            yield count
