"""What `coopbench build` was asked for, and the subjects that this comes to."""

import fnmatch
from dataclasses import dataclass
from pathlib import Path

from coopbench.calls.kernel_files import find_kernel, split_kernel_name
from coopbench.calls.loading import load_calls
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target
from coopbench.results import calls
from coopbench.workloads.kernels import WORKLOADS

from . import subjects
from .any_shape import takes
from .operation_kernels import of_operation
from .subjects import Subject

#: With no dtype named, an operation is built for the first of these that it takes.
_USUAL_DTYPES = ("float32", "int32")


@dataclass(frozen=True)
class Order:
    """Names and paths only, since each card's process runs the user's files for itself.

    Attributes:
        operations: Each with a dtype.
        all_axes: Whether the operations are built for axes other than the last too.
        kernels: Block workloads, and autotuned kernels as `file.py:name`.
        dtypes: For the kernels. If there are none, each has its own.
    """

    operations: tuple[tuple[str, ItemType], ...]
    all_axes: bool
    kernels: tuple[str, ...]
    dtypes: tuple[ItemType, ...]
    calls_file: Path | None


def parse_order(names: list[str], dtypes: list[str], calls_file: Path | None, *, all_axes: bool) -> Order:
    """This refuses all that it can without running a file of the user's."""
    items = tuple(dict.fromkeys(map(parse_dtype, dtypes)))
    if calls_file:
        if items and not names:
            raise ValueError(
                "--dtype is for the workloads that are named, and recorded calls have theirs. Leave it out."
            )
        if not calls.read(calls_file).calls:
            raise ValueError(f"{calls_file} has no call to build. Run the program with COOPBENCH_RECORD set to it.")
    elif not names:
        names = ["ops.*"]
    operations = []
    kernels = []
    for name in dict.fromkeys(names):
        if name.startswith("ops.") and ".py" not in name:
            operations += _operations(name, items)
        elif name in WORKLOADS:
            kernels.append(name)
        else:
            split_kernel_name(name)
            kernels.append(name)
    return Order(tuple(dict.fromkeys(operations)), all_axes, tuple(kernels), items, calls_file)


def _operations(pattern: str, items: tuple[ItemType, ...]) -> list[tuple[str, ItemType]]:
    """The name of a kernel that `coopbench tune` takes, such as `ops.long_sort`, stands for its operation."""
    by_name = {name: registry.operation_of(name) for name in registry.workloads()}
    by_name |= {f"ops.{name}": operation for name, operation in registry.operations().items()}
    if not (matches := fnmatch.filter(by_name, pattern)):
        known = ", ".join(f"ops.{name}" for name in registry.operations())
        raise ValueError(f"{pattern!r} is not an operation. Use ops.*, or one of {known}.")
    found = []
    for operation in dict.fromkeys(by_name[name] for name in matches):
        taken = [item for item in items or map(parse_dtype, _USUAL_DTYPES) if takes(operation, item)]
        found += [(operation.name, item) for item in (taken if items else taken[:1])]
    if not found:
        raise ValueError(f"{pattern} does not take {' or '.join(map(str, items))}. Name another --dtype.")
    return found


def list_subjects(order: Order, card: Target) -> tuple[list[Subject], list[str]]:
    """The subjects, and notes on the recorded calls that were left out. This runs the user's files."""
    found: list[Subject] = []
    for name, item in order.operations:
        found += of_operation(registry.operations()[name], item, card, all_axes=order.all_axes)
    for name in order.kernels:
        if workload := WORKLOADS.get(name):
            problems = [(item, size) for item in order.dtypes or workload.dtypes for size in workload.sizes]
            found += [subjects.of_block_workload(workload, item, size, card) for item, size in problems]
        else:
            found += subjects.of_kernel(find_kernel(name), order.dtypes, card)
    recorded, notes = load_calls(order.calls_file) if order.calls_file else ([], [])
    if not (found or recorded):
        raise ValueError(f"{order.calls_file} has no call that can be built. {notes[-1]}")
    return [*found, *(subjects.of_recorded_call(call) for call, _ in recorded)], notes
