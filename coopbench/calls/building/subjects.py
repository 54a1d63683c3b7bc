"""What can be built ahead: calls of an operation, or one of a kernel, recorded or on its own `inputs`."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from coopbench.calls.examples import load_example
from coopbench.calls.kernel_files import needs_call_error, rules_of
from coopbench.calls.loading import description_of
from coopbench.kernels.autotune import Autotuned
from coopbench.ops.core.operation import Operation
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.knobs import block_dim
from coopbench.primitives.runtime.arguments import map_leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.user_kernel import UserKernel, declaration_of
from coopbench.primitives.runtime.views import View
from coopbench.tile.calls import TileCall
from coopbench.tile.kernel import TileKernel
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.workload.workload import Workload

from .operation_kernels import OperationCalls

# Enough for several rows of any width that one block takes. Only the arrays' types and layouts count.
_EXAMPLE_ITEMS = 1 << 18
_MOST_MULTIPROCESSORS = 256


@dataclass(frozen=True)
class KernelCall:
    description: str
    call: Call

    @property
    def table(self) -> Path | None:
        """The kernel's own."""
        callee = self.call.callee
        if isinstance(callee, TileKernel):
            return callee._definition.table
        return callee._workload.table if isinstance(callee, Autotuned) else None

    def pieces(self, card: Target) -> Mapping[str, None]:
        return {f"call {id(self)}": None}

    def build(self, card: Target, piece: None) -> None:
        for each in _cards_told_apart(self.call, card):
            self.call.plan(each).build()


def _cards_told_apart(call: Call, card: Target) -> Iterable[Target]:
    """A tile kernel spreads few programs over the multiprocessors, so an unknown card stands for any count of those."""
    if not isinstance(call, TileCall) or card.multiprocessors or card.card:
        return [card]
    planner = cast(TileKernel, call.callee)._planner_now()
    program = planner.read(call)
    if (entry := planner.policy(call, program, card)._entry) and entry.region:
        return [card]
    cards = (replace(card, multiprocessors=count) for count in range(1, _MOST_MULTIPROCESSORS + 1))
    return {planner.policy(call, program, each): each for each in cards}.values()


#: Its `pieces` are its work, and can be pickled. Two pieces with one key, of any subjects, build the same.
Subject = OperationCalls | KernelCall


def of_recorded_call(call: Call) -> Subject:
    if not isinstance(call.callee, Operation):
        return KernelCall(description_of(call), call)
    # A real call is planned as if `out` lay apart, and once more if it then turns out to overlap an input.
    calls = [replace(call, overlaps=()), call] if call.overlaps else [call]
    return OperationCalls(description_of(call), calls)


def of_kernel(kernel: Autotuned | TileKernel, items: Sequence[ItemType], card: Target) -> list[Subject]:
    """A call for each entry of its rules, and for an autotuned kernel, those that its `inputs` show."""
    entries = [entry for rule, _ in rules_of(kernel, card) for entry in rule]
    examples = (each.example for each in entries if not items or each.problem.dtype in map(str, items))
    found = [of_recorded_call(load_example(text, kernel)) for text in dict.fromkeys(examples) if text]
    if isinstance(kernel, TileKernel):
        if not (found or rules_of(kernel, None)):
            raise needs_call_error(kernel)
        return found
    workload = kernel._workload
    lists_calls = workload.inputs and (items or workload.dtypes)
    return [*found, *_of_inputs(kernel, items, card)] if lists_calls or not found else found


def _of_inputs(kernel: Autotuned, items: Sequence[ItemType], card: Target) -> Iterator[Subject]:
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
                yield KernelCall(_describe(workload, item, size), Call(kernel, arguments))


def of_block_workload(workload: Workload, item: ItemType, size: int | None, card: Target) -> Subject:
    """Its own kernel, which `coopbench bench` runs. A user's kernel over the same wrappers is another."""
    policy = choose_policy(workload, item, size, card)
    kernel = UserKernel(declaration_of(workload.kernel(item, size, policy)), workload.name, block_dim(policy.knobs))
    return KernelCall(_describe(workload, item, size), Call(kernel, _example(workload, item, size, card)))


def _example(workload: Workload, item: ItemType, size: int | None, card: Target) -> dict[str, Any]:
    """Those of the workload's inputs that its kernel takes, with a `View` for each array."""
    given = Case(workload, item, size, _EXAMPLE_ITEMS).arguments
    kernel = workload.kernel(item, size, choose_policy(workload, item, size, card))
    parameters = inspect.signature(getattr(kernel, "py_func", kernel), follow_wrapped=False).parameters
    return {name: map_leaves(_without_data, given[name]) for name in parameters if name in given}


def _without_data(value: Any) -> Any:
    return View.of_numpy(value) if isinstance(value, np.ndarray) else value


def _describe(workload: Workload, item: ItemType, size: int | None) -> str:
    return f"{workload.name} of {item}" + (f" at size {size}" if size else "")
