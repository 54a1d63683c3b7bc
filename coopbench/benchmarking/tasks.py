"""A benchmark's data and right answers, and our own two entrants."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numba import cuda

from coopbench import ops
from coopbench.ops import calling, plans, rows, scanning, selecting, softmaxing, sorting
from coopbench.ops.views import dense_strides
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.shapes import DEFAULT_TILE
from coopbench.primitives.targets import Target
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.callbacks import Callback
from coopbench.tuning.measure.bench import Bench
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.policy_choice import choose_policy
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.workers.builders import Recipe, build
from coopbench.tuning.workload import Workload

from .work import Entrant, Memory, Operation, Work

OURS, DEFAULTS = "coopbench", "defaults"


def make_task(workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> "Task":
    """It takes seconds, but needs no GPU."""
    kind = OperationTask if workload.code == "ops" else TileTask if workload.collective else Task
    return kind(workload, dtype, size, items, target)


class Task:
    """A user's kernel. No peer knows what it computes."""

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self.workload, self.dtype, self.size, self.target = workload, dtype, size, target
        self.case = Case(workload, dtype, size, items)
        self.knobs = self._tuned()
        self.case.expected(self.knobs)

    def entrants(self, bench: Bench) -> list[Entrant]:
        recipe = Recipe.of(self.workload, self.dtype, self.size, self.case.arguments, self.target.arch)
        defaults = _defaults(self.workload, self.dtype, self.size, self.target).knobs
        return [
            Entrant(name, bench.launcher((build(recipe, knobs)[1], self.case.grid(knobs))), knobs=knobs)
            for name, knobs in ((OURS, self.knobs), (DEFAULTS, defaults))
        ]

    def work(self, bench: Bench) -> Work | None:
        return None

    def _tuned(self) -> Knobs:
        return choose_policy(self.workload, self.dtype, self.size, self.target).knobs


class TileTask(Task):
    """A block workload. Its tile is fixed, so that all do the same work: to a peer, each tile is a row."""

    size: int

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        size = size or DEFAULT_TILE
        super().__init__(workload, dtype, size, max(items // size, 1) * size, target)

    def work(self, bench: Bench) -> Work:
        operation = cast(Operation, self.workload.name.rpartition("_")[2])
        shape = self.case.arrays["src"].size // self.size, self.size
        out = Memory(bench.buffers["dst"].address, self.dtype, shape[:1] if operation == "reduce" else shape)
        return Work(operation, Memory(bench.buffers["src"].address, self.dtype, shape), [out], self.target)


def _sums(x: Any) -> dict[str, Any]:
    return rows.for_each_row(x, lambda x: {"out": rows.widened_array(x).sum(1).astype(x.dtype)})


_OPERATIONS: Mapping[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "reduce": (functools.partial(ops.reduce, axis=-1), _sums),
    "scan": (functools.partial(ops.scan, axis=-1), scanning.reference),
    "sort": (ops.sort, sorting.reference),
    "argsort": (functools.partial(ops.sort, return_indices=True), sorting.indexed_reference),
    "topk": (lambda x, out: ops.topk(x, out[0].shape[1], out=out), selecting.reference),
    "softmax": (ops.softmax, softmaxing.reference),
}


class OperationTask(Task):
    """A whole call of `cb.ops` on rows of any width, whichever kernels that takes."""

    size: int

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self.operation = cast(Operation, workload.name.removeprefix("ops.").removeprefix("long_"))
        self._call, reference = _OPERATIONS[self.operation]
        size = min(size or items, items)
        x = rows.random_rows(np.random.default_rng(0), dtype.numpy, size, items, small=reference in _OF_SUMS)
        right = reference(x)
        self._outputs = list(right)
        inputs = Callback("inputs", lambda: {"x": x, **{name: np.empty_like(each) for name, each in right.items()}})
        # The outputs are not among the reference's parameters, so they are poisoned before each check.
        whole_call = replace(workload, inputs=inputs, reference=Callback("reference", lambda: right))
        super().__init__(whole_call, dtype, size, items, target)

    def entrants(self, bench: Bench) -> list[Entrant]:
        work = self.work(bench)
        x, *out = map(_as_numba, (work.x, *work.outputs))
        return [self._entrant(*pair, x, out) for pair in ((OURS, choose_policy), (DEFAULTS, _defaults))]

    def work(self, bench: Bench) -> Work:
        x, *outputs = (
            Memory(bench.buffers[name].address, parse_dtype((array := self.case.arrays[name]).dtype), array.shape)
            for name in ("x", *self._outputs)
        )
        return Work(self.operation, x, outputs, self.target)

    def _entrant(self, name: str, choose: plans.Chooser, x: Any, out: list[Any]) -> Entrant:
        knobs: dict[str, Any] = {}

        def noting(*problem: Any) -> Policy:
            policy = choose(*problem)
            knobs.update({} if knobs else policy.knobs)
            return policy

        def run() -> None:
            token = calling.chooser.set(noting)
            try:
                self._call(x, out=out)
            finally:
                calling.chooser.reset(token)

        return Entrant(name, run, knobs=knobs)

    def _tuned(self) -> Knobs:
        return {}


_OF_SUMS = _sums, scanning.reference


def _defaults(workload: Workload, dtype: ItemType, size: int | None, target: Target | None) -> Policy:
    assert target
    return Policy(SpaceBuilder(workload, dtype, size, target.arch).nearest({}), arch=target.arch.name)


def _as_numba(memory: Memory) -> Any:
    strides, owner = dense_strides(memory.shape, memory.item.size), cuda.as_cuda_array(memory).gpu_data
    return cuda.devicearray.DeviceNDArray(memory.shape, strides, memory.item.numpy, gpu_data=owner)
