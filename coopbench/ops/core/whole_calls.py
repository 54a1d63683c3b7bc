"""Plans a whole call of an operation with a candidate's policy, so that the tuner can check and time all of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import Constant
from coopbench.primitives.runtime.scalars import decode
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.results.policy import Policy
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.workload.candidate import CandidateProgram, CaseLayout
from coopbench.tuning.workload.workload import Workload

from .operation import Operation


@dataclass(frozen=True)
class WholeCallPlanner:
    """A workload's `program`. A case has the operation's inputs under its own names for them, and then the outputs.

    The call takes the path of any other, and differs only in the policy that its lookup gives.

    Attributes:
        replaced: The workloads that get the candidate's policy at the study's size. All else is from the tables.
        options: Gives the operation's other arguments, from the study's size.
        overlaps: How each output lies to the inputs. Empty if they all lie apart.
    """

    operation: Operation
    replaced: Collection[str]
    options: Callable[[int | None], Mapping[str, Any]]
    overlaps: tuple[Overlap, ...] = ()

    def __call__(
        self, policy: Policy, dtype: ItemType, size: int | None, case: CaseLayout, target: Target
    ) -> CandidateProgram:
        def choose(
            workload: Workload, item: ItemType, its_size: int | None, gpu: Target | None, call: CallSize | None
        ) -> Policy:
            # Items that are neither integers nor floats borrow the table of an integer.
            is_its_dtype = item == dtype or (not dtype.is_real and item.size == dtype.size)
            is_replaced = workload.name in self.replaced and is_its_dtype and its_size == size
            return policy if is_replaced else choose_policy(workload, item, its_size, gpu, call)

        inputs = {name: case.arguments[name] for name in self.operation.input_names if name in case.arguments}
        outputs = [name for name in case.arrays if name not in inputs]
        arguments = {**inputs, **self.options(size)}
        out = [cast(View, case.arguments[name]) for name in outputs]
        operation = replace(self.operation, choose_policy=choose)
        call = operation.describe(arguments, out, self.overlaps)
        names = [*inputs, *outputs]
        program = _program(call, names, case, target)
        if in_fixed_order := operation.plan_to_check(call):
            to_check = replace(call, callee=replace(operation, plan=in_fixed_order))
            return program._replace(to_check=_program(to_check, names, case, target))
        return program


def _program(call: Call, names: Sequence[str], case: CaseLayout, target: Target) -> CandidateProgram:
    """`names` has the case's name for the argument in each slot."""
    plan = call.plan(target).build()
    words: list[str | int] = [0 if isinstance(case.arguments[name], Constant) else name for name in names]
    for slot, encode in plan.conversions:
        value = case.arguments[names[slot]]
        words += encode(decode(*value)) if isinstance(value, Constant) else [names[slot]]
    plan.conversions = []
    return CandidateProgram(plan, tuple(words))
