"""Spans of made-up calls, for a workload that knows its own inputs: an operation's, or an autotuned kernel's."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.kernels.autotune import Autotuned
from coopbench.ops import registry
from coopbench.ops.core.operation import Operation
from coopbench.ops.workloads.samples import RowTask
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.arguments import map_leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.workload.axes import SampledPoint
from coopbench.tuning.workload.workload import Workload

from .made_up_data import operation_arguments, without_data
from .samples import MakeArguments, Member, Sampler

#: The rows of the calls, unless the user names others.
USUAL_ROWS = range(1, 16_385)
# A larger call has the knobs of one of this size, and its data would take long to make.
_MOST_ITEMS = 1 << 27

#: What makes calls of any size: an autotuned kernel that has `inputs`, or an operation with its task.
Source = Autotuned | tuple[Operation, RowTask]


def source_of(workload: Workload) -> Source | None:
    """For one of an operation's workloads. None if its calls have no rows of a width to choose."""
    kernel = registry.workloads()[workload.name]
    task = kernel.benchmarked or kernel.tuned_whole
    return (registry.operation_of(workload.name), task) if task else None


def members_of(source: Source, dtype: ItemType, points: Sequence[SampledPoint], samples: Sampler) -> Iterator[Member]:
    """Each point has a `size` and its `rows`."""
    for values, stretch, is_held_out in points:
        size = values["size"]
        rows = min(values["rows"], max(_MOST_ITEMS // size, 1))
        fields: dict[str, Any] = {"point": {**values, "rows": rows}, "stretch": stretch, "is_held_out": is_held_out}
        if isinstance(source, Autotuned):
            call, make_arguments = _kernels_call(source, dtype, rows, size)
            yield from samples.members(call, make_arguments, **fields)
            continue
        operation, task = source
        options = task.options(size)
        if options.get("k", 0) <= size:
            call = operation.describe({"x": View.dense(dtype, (rows, size)), **options})
            yield from samples.members(call, functools.partial(_operations_data, operation, task, call), **fields)


def _kernels_call(kernel: Autotuned, dtype: ItemType, rows: int, size: int) -> tuple[Call, MakeArguments]:
    given = Case(kernel._workload, dtype, size, rows * size).arguments
    described = {name: map_leaves(without_data, value) for name, value in given.items()}
    return Call(kernel, kernel._caller_for(described.values()).by_name(described)), lambda: given


def _operations_data(operation: Operation, task: RowTask, call: Call) -> Mapping[str, Any]:
    x = call["x"]
    made = task.inputs(np.random.default_rng(0), x.item.numpy, int(x.shape[1]), int(x.size))
    return operation_arguments(operation, call, {"x": made["x"]})
