"""What can be built ahead: an operation at any shape, a recorded call, or a kernel on its own `inputs`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from coopbench.calls.loading import AutotunedCall, JitCall, OperationCall, RecordedCall
from coopbench.kernels.autotune import Autotuned
from coopbench.kernels.jit import JitKernel, declaration_of
from coopbench.ops.core.operation import Operation
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.workload.workload import Workload

from .any_shape import declared_calls
from .dry_runs import dry_runtime, stand_in
from .operation_kernels import counts_with_own_plans, kernels_of

# An operation's calls are split into subjects of this many, so that processes can share their planning.
_CALLS_PER_SUBJECT = 1000
# Enough for several rows of any width that one block takes. Only the arrays' types and layouts count.
_EXAMPLE_ITEMS = 1 << 18


class Subject(Protocol):
    @property
    def description(self) -> str: ...

    def pieces(self, card: Target) -> Mapping[str, Any]:
        """The work, in pieces that can be pickled. Two pieces with one key, of any subjects, build the same."""

    def build(self, card: Target, piece: Any) -> None: ...


@dataclass(frozen=True)
class _OperationCalls:
    """Each call is paired with the count of multiprocessors that it is for, or with None for any that the card has."""

    description: str
    calls: Sequence[tuple[OperationCall, int | None]]

    def pieces(self, card: Target) -> Mapping[str, tuple[int, int, int]]:
        pieces = {}
        for number, (call, given_count) in enumerate(self.calls):
            for count in [given_count] if given_count else counts_with_own_plans(call, card):
                for launch, kernel in enumerate(kernels_of(call, card, count)):
                    pieces[kernel.key] = number, count, launch
        return pieces

    def build(self, card: Target, piece: tuple[int, int, int]) -> None:
        number, count, launch = piece
        call, _ = self.calls[number]
        kernels_of(call, card, count)[launch].build()


@dataclass(frozen=True)
class KernelCall:
    """`make_call` calls the kernel on a runtime. `table` is the kernel's own."""

    description: str
    make_call: Callable[[Runtime], object]
    table: Path | None = None

    def pieces(self, card: Target) -> Mapping[str, None]:
        return {f"call {id(self)}": None}

    def build(self, card: Target, piece: None) -> None:
        self.make_call(dry_runtime(card))


def of_operation(operation: Operation, item: ItemType, card: Target, *, all_axes: bool) -> Iterator[Subject]:
    calls = list(declared_calls(operation, item, card, all_axes=all_axes))
    for start in range(0, len(calls), _CALLS_PER_SUBJECT):
        yield _OperationCalls(f"ops.{operation.name} of {item}", calls[start : start + _CALLS_PER_SUBJECT])


def of_recorded_call(call: RecordedCall) -> Subject:
    if isinstance(call, OperationCall):
        return _of_operation_call(call)
    arguments = {name: stand_in(argument) for name, argument in call.arguments.items()}
    if isinstance(call, AutotunedCall):
        return _of_autotuned_call(call.description, call.kernel, arguments)
    return _of_jit_call(call, arguments)


def _of_operation_call(call: OperationCall) -> Subject:
    """A real call is planned as if `out` lay apart, and once more if it then turns out to overlap an input."""
    calls = [replace(call, overlaps=None), call] if call.overlaps else [call]
    return _OperationCalls(call.description, [(each, None) for each in calls])


def _of_autotuned_call(description: str, kernel: Autotuned, arguments: Mapping[str, Any]) -> Subject:
    workload = kernel._workload
    return KernelCall(
        description, lambda runtime: Autotuned(workload, kernel._key, runtime)(**arguments), workload.table
    )


def _of_jit_call(call: JitCall, arguments: Mapping[str, Any]) -> Subject:
    bound = inspect.BoundArguments(inspect.signature(call.kernel.py_func, follow_wrapped=False), arguments)  # type: ignore[arg-type]

    def make_call(runtime: Runtime) -> None:
        kernel = JitKernel(declaration_of(call.kernel), runtime)
        kernel[1, call.block, None, call.shared_bytes](*bound.args, **bound.kwargs)

    return KernelCall(call.description, make_call)


def of_autotuned(kernel: Autotuned, items: Sequence[ItemType], card: Target) -> Iterator[Subject]:
    """For each dtype and listed size, a call on its `inputs`, and one with Python's numbers for NumPy's."""
    workload = kernel._workload
    if workload.inputs is None or not (items or workload.dtypes):
        raise ValueError(
            f"{workload.name} needs inputs= and a dtype to show how it is called. Or record a program's calls with "
            "COOPBENCH_RECORD, and build with --calls."
        )
    for item in items or workload.dtypes:
        for size in workload.sizes:
            example = _example(workload, item, size, card)
            plain = {name: value.item() if isinstance(value, np.number) else value for name, value in example.items()}
            has_numbers = any(isinstance(value, np.number) for value in example.values())
            for arguments in (example, plain) if has_numbers else (example,):
                yield _of_autotuned_call(_describe(workload, item, size), kernel, arguments)


def of_block_workload(workload: Workload, item: ItemType, size: int | None, card: Target) -> Subject:
    """Its own kernel, which `coopbench bench` runs. A user's kernel over the same wrappers is another."""
    arguments = _example(workload, item, size, card)

    def make_call(runtime: Runtime) -> None:
        policy = choose_policy(workload, item, size, card)
        kernel = JitKernel(declaration_of(workload.kernel(item, size, policy)), runtime)
        kernel[1, block_dim(policy.knobs)](**arguments)

    return KernelCall(_describe(workload, item, size), make_call)


def _example(workload: Workload, item: ItemType, size: int | None, card: Target) -> dict[str, Any]:
    """Stand-ins for those of the workload's inputs that its kernel takes."""
    given = Case(workload, item, size, _EXAMPLE_ITEMS).arguments
    kernel = workload.kernel(item, size, choose_policy(workload, item, size, card))
    parameters = inspect.signature(getattr(kernel, "py_func", kernel), follow_wrapped=False).parameters
    return {name: stand_in(given[name]) for name in parameters if name in given}


def _describe(workload: Workload, item: ItemType, size: int | None) -> str:
    return f"{workload.name} of {item}" + (f" at size {size}" if size else "")
