"""Plans a call of a tile kernel: it reads the kernel, looks up a policy, lowers the kernel, and builds it."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

from coopbench.primitives import frontends
from coopbench.primitives.build.compiler import BuildError
from coopbench.primitives.build.identity import fingerprint, identify
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.policy.lookup import Lookup, Query, blame_winner
from coopbench.primitives.runtime.arguments import leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.user_kernel import UserKernel
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.lowering.kernel import Lowered, lower
from coopbench.primitives.tile.policies import alignment_note
from coopbench.primitives.tile.reading.kernel import read_kernel
from coopbench.primitives.tile.survey import Survey
from coopbench.results.arguments import power_of_two
from coopbench.results.entries import CallSize, Problem
from coopbench.results.policy import Policy
from coopbench.tuning.space.any_width import RuledTunable, lower_for_any_width, width_note
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.workload import module_name

from .calls import TileCall

T = TypeVar("T")

_KEPT_KERNELS = 1024
_LONGEST_CHUNK = 1 << 40


@dataclass(frozen=True)
class Definition:
    """A tile kernel as its author wrote it.

    Attributes:
        pins: The values that some knobs may have.
        options: Those of `@cuda.jit`.
    """

    function: FunctionType
    pins: Mapping[str, Sequence[Any]]
    table: Path | None
    options: Mapping[str, Any]
    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None


class KernelMaker:
    """Lowers programs for one compiler. The `options` are those of its `@cuda.jit`."""

    def __init__(self, front_end: "frontends.FrontEnd", options: Mapping[str, Any]) -> None:
        self.cuda = front_end.cuda
        self._front_end = front_end
        self._options = options
        # Plans for other shapes often have the same lowered kernel.
        self._kernels: dict[Hashable, UserKernel] = {}

    def lower(self, program: Program, policy: Policy) -> tuple[Lowered, UserKernel]:
        lowered = lower_for_any_width(program, policy, self.cuda) or lower(program, policy, self.cuda)
        key = identify(lowered.function).key
        if key not in self._kernels:
            if len(self._kernels) >= _KEPT_KERNELS:
                self._kernels.clear()
            declaration = self._front_end.declare(lowered.function, None, self._options)
            self._kernels[key] = UserKernel(declaration, program.name)
        return lowered, self._kernels[key]

    def plan_with(self, program: Program, policy: Policy, target: Target | None, word_count: int) -> Plan:
        """The plan is built, unless it is for the simulator."""
        plan = Plan(target, word_count)
        lowered, kernel = self.lower(program, policy)
        lowered.add_launch(plan, kernel)
        return plan.build() if target else plan


class Planner(KernelMaker):
    """For the values that the kernel's globals had when it was made."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(frontends.of(definition.function), definition.options)
        self.definition = definition

    @functools.cached_property
    def _code(self) -> str:
        return fingerprint(self.definition.function)

    def read(self, call: TileCall) -> Program:
        grid = cast(tuple[Size, Size, Size], call.grid)
        return read_kernel(self.definition.function, call.arguments, grid, call.shared_memory)

    def problem(self, call: TileCall, program: Program) -> Problem:
        """The key of the call's winner. Its rows are the programs, and its width is the length of their tiles."""
        survey = Survey.of(program)
        item = next((view.item for view in call.views), INT64)
        arguments = describe_arguments(call.arguments.values(), with_lengths=False)
        arguments += _variant_note(call, program) + width_note(program) + alignment_note(survey)
        name = self.definition.function.__name__
        problem = Problem(name, item.name, item.size, size=survey.size, code=self._code)
        return problem.of_call(CallSize(survey.programs, survey.size, arguments))

    def policy(self, call: TileCall, program: Program, target: Target | None, *, uses_winners: bool = True) -> Policy:
        definition, problem = self.definition, self.problem(call, program)
        tunable = RuledTunable(Survey.of(program), definition.pins, target)
        asked = problem._replace(size=None, rows=None, width=None, arguments=None) if uses_winners else None
        lookup = Lookup(tunable, asked, target, definition.table, module_name(definition.function))
        return lookup.policy(Query(problem.size, CallSize(problem.rows or 1, problem.width or 1, problem.arguments)))

    def _plan(self, call: Call, target: Target | None) -> Plan:
        assert isinstance(call, TileCall)
        return self._attempt(call, target, functools.partial(self.plan_with, target=target, word_count=call.word_count))

    def full_policy(self, call: TileCall, target: Target | None) -> tuple[Policy, Lowered, UserKernel]:
        """With the knobs of its wrappers."""

        def lowered_with(program: Program, policy: Policy) -> tuple[Policy, Lowered, UserKernel]:
            lowered, kernel = self.lower(program, policy)
            return replace(policy, knobs=lowered.knobs), lowered, kernel

        return self._attempt(call, target, lowered_with)

    def _attempt(self, call: TileCall, target: Target | None, make: Callable[[Program, Policy], T]) -> T:
        """A winner with which `make` fails is passed over."""
        program = self.read(call)
        policy = self.policy(call, program, target)
        try:
            return make(program, policy)
        except (BuildError, ValueError) as error:
            blame_winner(policy, error, lambda: make(program, self.policy(call, program, target, uses_winners=False)))
        return self._attempt(call, target, make)


def _variant_note(call: TileCall, program: Program) -> str:
    """What gives a call other code than another has with the same types and width, and so a winner of its own."""
    notes = [str(each) for each in leaves(call.arguments.values()) if isinstance(each, bool)]
    notes += ["in place"] * ("same" in call.shared_memory.values())
    ranges = Ranges({program.chunk: _LONGEST_CHUNK})
    counts = [ranges.of(each.keys.length).high for each in program.statements() if isinstance(each, nodes.TopK)]
    return "".join(f"; {note}" for note in (*notes, *(f"top {power_of_two(count)}" for count in counts)))
