"""A benchmark's data and right answers, and our own two entrants."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops import registry
from coopbench.ops.workloads.samples import random_rows
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.shapes import DEFAULT_TILE
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.results.policy import Knobs, Policy
from coopbench.tuning.measure.bench import Bench
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import ChoosePolicy, choose_policy
from coopbench.tuning.workers.builders import Recipe, build
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import Workload

from .work import Entrant, Memory, Work

OURS, DEFAULTS = "coopbench", "defaults"
#: The peers' operation for each block workload that has one.
_TILE_OPERATIONS = {
    "copy": "copy",
    "reduce": "reduce",
    "scan": "scan",
    "sort": "sort",
    "radix_sort": "sort",
    "merge_sort": "sort",
}


def make_task(workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> "Task":
    """It takes seconds, but needs no GPU."""
    kind = Task
    if workload.code == "ops" and registry.workloads()[workload.name].whole_call:
        kind = OperationTask
    elif workload.collective and workload.name in _TILE_OPERATIONS:
        kind = TileTask
    return kind(workload, dtype, size, items, target)


class Task:
    """A kernel that has no peers, such as a user's."""

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self.workload, self.dtype, self.size, self.target = workload, dtype, size, target
        if workload.reference is None:
            raise ValueError(f"a benchmark checks its entrants, so {workload.name} needs inputs= and reference=.")
        self.case = Case(workload, dtype, size, items)
        self.knobs = self._tuned()
        self.case.expected(self.knobs)

    def entrants(self, bench: Bench) -> list[Entrant]:
        recipe = Recipe.of(self.workload, self.dtype, self.size, [self.case.layout], self.target)
        defaults = _defaults(self.workload, self.dtype, self.size, self.target).knobs
        return [
            Entrant(name, bench.launcher(self.case.program(build(recipe, knobs)[1], knobs)), knobs=knobs)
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
        operation = _TILE_OPERATIONS[self.workload.name]
        shape = self.case.arrays["src"].size // self.size, self.size
        out = Memory(
            bench.buffers["dst"].address, View.dense(self.dtype, shape[:1] if operation == "reduce" else shape)
        )
        return Work(operation, Memory(bench.buffers["src"].address, View.dense(self.dtype, shape)), [out], self.target)


class OperationTask(Task):
    """A whole call of `cb.ops` on rows of any width, whichever kernels that takes."""

    size: int

    def __init__(self, workload: Workload, dtype: ItemType, size: int | None, items: int, target: Target) -> None:
        self._operation = registry.operation_of(workload.name)
        call = registry.workloads()[workload.name].whole_call
        assert call
        self._call = call
        size = min(size or items, items)
        x = random_rows(np.random.default_rng(0), dtype.numpy, size, items, has_exact_sums=self._call.has_exact_sums)
        right = self._call.reference(x)
        self._outputs = list(right)
        inputs = Callback("inputs", lambda: {"x": x, **{name: np.empty_like(each) for name, each in right.items()}})
        # The outputs are not among the reference's parameters, so they are poisoned before each check.
        whole_call = replace(workload, inputs=inputs, reference=Callback("reference", lambda: right))
        super().__init__(whole_call, dtype, size, items, target)

    def entrants(self, bench: Bench) -> list[Entrant]:
        work = self.work(bench)
        x, *out = map(_as_numba, (work.x, *work.outputs))
        return [self._entrant(OURS, choose_policy, x, out), self._entrant(DEFAULTS, _defaults, x, out)]

    def work(self, bench: Bench) -> Work:
        buffers = (bench.buffers[name] for name in ("x", *self._outputs))
        x, *outputs = (Memory(buffer.address, buffer.view) for buffer in buffers)
        return Work(self._call.work, x, outputs, self.target)

    def _entrant(self, name: str, choose: ChoosePolicy, x: Any, out: list[Any]) -> Entrant:
        """Its knobs are those of the call's first kernel, and are filled in when it first runs."""
        knobs: dict[str, Any] = {}

        def choose_and_note(*problem: Any) -> Policy:
            policy = choose(*problem)
            if not knobs:
                knobs.update(policy.knobs)
            return policy

        function = registry.new_caller(replace(self._operation, choose_policy=choose_and_note)).function
        return Entrant(name, lambda: self._call.run(function, x, out), knobs=knobs)

    def _tuned(self) -> Knobs:
        return {}


def _defaults(
    workload: Workload, dtype: ItemType, size: int | None, target: Target | None, call: CallSize | None = None
) -> Policy:
    assert target
    return Policy(SpaceBuilder(workload, dtype, size, target.arch).nearest({}), arch=target.arch.name)


def _as_numba(memory: Memory) -> Any:
    owner = cuda.as_cuda_array(memory).gpu_data
    return cuda.devicearray.DeviceNDArray(memory.shape, memory.view.strides, memory.item.numpy, gpu_data=owner)
