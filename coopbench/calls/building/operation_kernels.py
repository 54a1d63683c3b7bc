"""Lists the kernels that a call of an operation launches, so that each can be built by itself."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from coopbench.ops.core.operation import Operation
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.plan import Launch
from coopbench.primitives.runtime.symbols import Size, Trace
from coopbench.tuning.space.policy_choice import choose_policy

from .cards import multiprocessor_counts

_cached_policy = functools.cache(choose_policy)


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


def counts_with_own_plans(call: Call, card: Target) -> Iterator[int]:
    """Of the counts of multiprocessors that the card may have, the first to get each plan."""
    plans = DecisionTree[int]()
    for count in multiprocessor_counts(card):
        if plans.find([count]) is None:
            trace = Trace([count])
            launches_of(call, card, trace.inputs[0])
            plans.add(trace, count)
            yield count
