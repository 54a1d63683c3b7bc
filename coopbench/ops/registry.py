"""Finds the operations. Each is a folder beside this file, whose `api` module has an `OPERATION`."""

import functools
import importlib
from collections.abc import Mapping
from pathlib import Path

from .common.operation import Operation
from .common.row_tuning import RowWorkload


@functools.cache
def operations() -> Mapping[str, Operation]:
    folders = sorted(api.parent.name for api in Path(__file__).parent.glob("*/api.py"))
    return {folder: importlib.import_module(f"{__package__}.{folder}.api").OPERATION for folder in folders}


def workloads() -> dict[str, RowWorkload]:
    """The operations' kernels, by the names that `coopbench tune` takes."""
    return {workload.name: workload for operation in operations().values() for workload in operation.workloads}


def operation_of(workload_name: str) -> Operation:
    return next(each for each in operations().values() if workload_name in (w.name for w in each.workloads))
