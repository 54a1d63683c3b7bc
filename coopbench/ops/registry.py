"""Finds the operations. Each is a folder beside this file, whose `api` module has an `OPERATION`."""

import functools
import importlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from coopbench.primitives.runtime.runtime import Runtime
from coopbench.tuning.workload.workload import Workload

from .core.caller import OperationCaller
from .core.counted import CountingCaller
from .core.operation import Operation
from .core.whole_calls import WholeCallPlanner
from .workloads.rows import RowWorkload


@functools.cache
def operations() -> Mapping[str, Operation]:
    folders = sorted(api.parent.name for api in Path(__file__).parent.glob("*/api.py"))
    return {folder: importlib.import_module(f"{__package__}.{folder}.api").OPERATION for folder in folders}


def new_caller(operation: Operation, runtime: Runtime | None = None) -> OperationCaller:
    kind = CountingCaller if "count" in operation.input_names else OperationCaller
    return kind(operation, runtime)


@functools.cache
def callers() -> Mapping[str, OperationCaller]:
    """Those behind the functions of `cb.ops`."""
    return {name: new_caller(operation) for name, operation in operations().items()}


@functools.cache
def workloads() -> Mapping[str, RowWorkload]:
    """The operations' kernels, by the names that `coopbench tune` takes."""
    return {
        workload.name: _with_program(workload, operation)
        for operation in operations().values()
        for workload in operation.workloads
    }


def _with_program(workload: Workload, operation: Operation) -> RowWorkload:
    """A workload is declared before its operation is, so only here can it be told how to plan a whole call."""
    assert isinstance(workload, RowWorkload)
    if not (task := workload.tuned_whole):
        return workload
    return replace(workload, program=WholeCallPlanner(operation, (workload.name, *workload.stands_for), task.options))


def operation_of(workload_name: str) -> Operation:
    return next(each for each in operations().values() if workload_name in (w.name for w in each.workloads))
