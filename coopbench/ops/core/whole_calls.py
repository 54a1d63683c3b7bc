"""Plans a whole call of an operation with a candidate's policy, so that the tuner can check and time all of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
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
        overlaps: How each output lies to the inputs. None if they all lie apart.
        waits: Whether the call waits for its `count`. It then has only that array's address.
    """

    operation: Operation
    replaced: Collection[str]
    options: Callable[[int | None], Mapping[str, Any]]
    overlaps: tuple[Overlap, ...] | None = None
    waits: bool = False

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

        inputs = [name for name in self.operation.input_names if name in case.arguments]
        names = [*inputs, *(name for name in case.arrays if name not in inputs)]
        values: list[Any] = [case.arguments[name] for name in names]
        values = [each._replace(slot=slot) if isinstance(each, View) else each for slot, each in enumerate(values)]
        if self.waits:
            values[inputs.index("count")] = None
        call = self.operation.parse(**dict.fromkeys(inputs, object()), **self.options(size))
        call = call._replace(inputs=values[: len(inputs)], out=values[len(inputs) :])
        plan = self.operation.plan_call(call, self.overlaps, target, choose)

        words: list[str | int] = [0 if isinstance(case.arguments[name], Constant) else name for name in names]
        for position, encode in plan.conversions:
            words += [names[position]] if values[position] is None else encode(decode(*values[position]))
        plan.conversions = []
        return CandidateProgram(plan, tuple(words))
