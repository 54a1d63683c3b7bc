"""Lists the kernels that a call of an operation launches, so that each can be built by itself."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from coopbench.calls.loading import OperationCall
from coopbench.ops.core.planner import Kernel, KernelStore
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel, Cubin
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.decision_tree import DecisionTree
from coopbench.primitives.runtime.symbols import Size, Trace
from coopbench.tuning.space.policy_choice import choose_policy

from .cards import multiprocessor_counts

_cached_policy = functools.cache(choose_policy)


class PlannedKernel(NamedTuple):
    """Kernels with one `key` are the same, whichever calls launch them."""

    key: str
    build: Callable[[], BuiltKernel]


class _KernelList(KernelStore):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[PlannedKernel] = []

    def build(self, kernel: Kernel, signature: Signature, arch: Arch) -> BuiltKernel:
        make = kernel.make
        parts = make.__module__, make.__qualname__, *kernel.options, identify(*kernel.options.values()).key, signature
        key = hashlib.sha256(repr(parts).encode()).hexdigest()
        self.kernels.append(PlannedKernel(key, functools.partial(super().build, kernel, signature, arch)))
        return BuiltKernel(make.__name__, Cubin(b""))


def kernels_of(call: OperationCall, card: Target, multiprocessors: Size) -> list[PlannedKernel]:
    """The kernel of each launch. None is built yet."""

    def policy(workload: Any, dtype: Any, size: Any, _: Target | None, *more: Any) -> Any:
        # A policy does not depend on the count of multiprocessors, which may be a symbol here.
        return _cached_policy(workload, dtype, size, card, *more)

    store = _KernelList()
    target = replace(card, multiprocessors=multiprocessors)  # type: ignore[arg-type]
    call.operation.plan_call(call.parsed(), call.overlaps, target, policy, store)
    return store.kernels


def counts_with_own_plans(call: OperationCall, card: Target) -> Iterator[int]:
    """Of the counts of multiprocessors that the card may have, the first to get each plan."""
    plans = DecisionTree[int]()
    for count in multiprocessor_counts(card):
        if plans.find([count]) is None:
            trace = Trace([count])
            kernels_of(call, card, trace.inputs[0])
            plans.add(trace, count)
            yield count
