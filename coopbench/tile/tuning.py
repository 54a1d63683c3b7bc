"""Makes a study of a tile kernel's call. The builders get its program, since they may lack the kernel's source."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from coopbench.kernels.caller import KernelCaller
from coopbench.kernels.studies import refuse_simulator, tune_here
from coopbench.primitives import frontends
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.snapshots import take_snapshot
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.program import Program
from coopbench.results.entries import CallSize
from coopbench.results.policy import Policy
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Job
from coopbench.tuning.workload.call_arguments import describe_briefly
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.candidate import CandidateProgram, CaseLayout
from coopbench.tuning.workload.tile_workload import TileWorkload
from coopbench.tuning.workload.workload import ServedCalls

from .calls import TileCall, call_on_host
from .planner import KernelMaker, Planner

# A builder keeps these, so that a kernel which serves many shapes is analysed once.
_makers: dict[tuple[str, str], KernelMaker] = {}


def tune_launch(
    planner: Planner,
    caller: KernelCaller,
    grid: Dim,
    arguments: Sequence[Any],
    stream: Any,
    settings: Settings,
    builders: int | None,
) -> Policy:
    """Gives the policy that the launch has afterwards."""
    runtime = caller.runtime
    refuse_simulator(runtime, caller.name)
    if 0 in grid:
        raise ValueError(f"{caller.name} has no programs in this call, so there is nothing to time. Tune a larger one.")
    # As in a Numba launch, a stream of 0 names none.
    snapshot = take_snapshot(runtime, caller.lend(arguments), None if type(stream) is int and not stream else stream)
    copies = dict(zip(caller.parameters, snapshot.arguments, strict=True))
    call = call_on_host(planner, copies, grid)
    tune_here(runtime, [job_for(planner, call, lambda: copies)], settings, builders, snapshot.device)
    return planner.full_policy(call, runtime.device(snapshot.device).target)[0]


def job_for(planner: Planner, call: TileCall, make_arguments: Callable[[], Mapping[str, Any]]) -> Job:
    """The call is one on the host, and `make_arguments` gives arguments with data that it describes."""
    definition = planner.definition
    program = planner.read(call)
    key = planner.problem(call, program)
    size = CallSize(key.rows or 1, key.width or 1, key.arguments)
    compiler = frontends.MLIR if planner.cuda.__name__.startswith("numba_cuda_mlir") else frontends.NUMBA_CUDA
    workload = TileWorkload(
        name=key.workload,
        make=Callback(key.workload, _made_by_lowering, skip=1),
        inputs=Callback("inputs", make_arguments),
        reference=None,
        grid=None,
        program=_CandidatePlanner(program, compiler, definition.options),
        call=ServedCalls(describe_briefly(key.workload, call.arguments), size),
        pin=definition.pins,
        rtol=definition.rtol,
        atol=definition.atol,
        table=definition.table,
        function=definition.function,
        tile_program=program,
        arguments=call.arguments,
        key=key,
        look_up=functools.partial(planner.policy, call, program),
    )
    return workload, next((view.item for view in call.views), INT64), key.size


def _made_by_lowering(policy: Policy) -> None:
    raise TypeError("a tile kernel's candidates are lowered from its program")


class _CandidatePlanner:
    """The `PlanCall` of one program. It is pickled."""

    def __init__(self, program: Program, compiler: str, options: Mapping[str, Any]) -> None:
        # With each node's inputs pickled before it, a long chain of them does not overflow the stack.
        self._nodes = nodes.sources(*program.statements())
        self._program = program
        self._compiler = compiler
        self._options = options
        self._unused_number = nodes.next_number()

    def __call__(
        self, policy: Policy, dtype: ItemType, size: int | None, case: CaseLayout, target: Target
    ) -> CandidateProgram:
        # The nodes that the lowering adds must get higher numbers than those that another process has made.
        while nodes.next_number() < self._unused_number:
            pass
        key = self._compiler, repr(self._options)
        if key not in _makers:
            _makers[key] = KernelMaker(frontends.load(self._compiler), self._options)
        maker = _makers[key]
        return CandidateProgram(maker.plan_with(self._program, policy, target, len(case.arrays)), case.arrays)
