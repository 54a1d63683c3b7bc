"""Lowers a whole program, and plans its launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.launch_config import MAX_GRID
from coopbench.primitives.runtime.plan import Argument, Plan
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.user_kernel import UserKernel
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.knobs import Team
from coopbench.primitives.tile.survey import team_of
from coopbench.primitives.wrappers.probe import WrapperUse
from coopbench.results.policy import Knobs, Policy

from .buffers import Temporary
from .source import carrier, define
from .statements import StatementWriter
from .writer import Slab, Writer

_INDICES = "threadIdx.x", "blockIdx.x", "blockIdx.y", "blockIdx.z"


@dataclass(frozen=True)
class Lowered:
    """A kernel over the wrappers.

    Attributes:
        knobs: Those that it was given, and those of its wrappers that were looked up.
        uses: Its wrappers that have knobs.
        launched_threads: Those that a block needs for this call, if it can do without the others.
        buffer_bytes: The shared memory of its buffers.
    """

    program: Program
    team: Team
    source: str
    function: FunctionType
    temporaries: list[Temporary]
    knobs: Knobs
    uses: list[WrapperUse]
    launched_threads: int | None
    buffer_bytes: int

    def add_launch(self, plan: Plan, kernel: UserKernel) -> None:
        """`kernel` is made from this function, or from an equal one."""
        program, team = self.program, self.team
        arguments: dict[str, Argument] = {
            name: each._replace(item=carrier(each.item.numpy)) if isinstance(each, View) else each
            for name, each in program.arguments.items()
        }
        arguments |= {f"programs_{axis}": count for axis, count in enumerate(program.grid)}
        arguments |= {
            each.name: plan.temporary(each.item, (program.program_count, each.width)) for each in self.temporaries
        }
        x, y, z = program.grid
        blocks = ceil_div(x, team.per_block) * team.blocks
        if blocks > MAX_GRID[0]:
            raise ValueError(
                f"{program.name} would need {blocks:,} blocks. Launch fewer programs along the first axis."
            )
        call = Call(kernel, arguments, grid=(blocks, y, z), block=(team.block_threads, 1, 1))
        kernel.add_launch(plan, call, self.launched_threads)


def lower(
    program: Program,
    policy: Policy,
    cuda: Any,
    hidden: Mapping[nodes.Node, Size] | None = None,
    *,
    is_in_slab: bool = False,
) -> Lowered:
    """`cuda` is the module of the compiler that is to build it. The policy has all of a tile kernel's own knobs.

    `hidden` has the values of the nodes that stand for a call's width. They decide the launch, and none of the code.
    With `is_in_slab`, it is a device function for a kernel that has the arrays in shared memory, as `Slab` says.
    """
    team = team_of(program, policy.knobs, for_any_width=bool(hidden))
    writer = Writer(program, team, policy)
    source = writer.source
    if is_in_slab:
        writer.slab = Slab(*map(source.names.new, Slab._fields))
    source.head += _preamble(program, team)
    StatementWriter(writer).write_block(program.body)
    temporaries = writer.buffers.temporaries
    parameters = [*program.arguments, *(f"programs_{axis}" for axis in range(3)), *(each.name for each in temporaries)]
    text = source.text(source.names.new(program.name), [*parameters, *(writer.slab or ())])
    function = define(text, source.scope | {"cuda": cuda})
    function.__name__ = function.__qualname__ = program.name
    # Its accesses are as wide as the arrays' alignment allows, so no finding is to blame the user for them.
    function.has_settled_accesses = True  # type: ignore[attr-defined]
    threads = None
    if hidden and not writer.needs_all_warps:
        threads = writer.layouts.threads_needed(Ranges({program.chunk: writer.layouts.chunk, **hidden}))
    buffer_bytes = writer.buffers.used_shared_bytes
    return Lowered(program, team, text, function, temporaries, writer.knobs, writer.probe.uses, threads, buffer_bytes)


def _preamble(program: Program, team: Team) -> list[str]:
    """Finds a thread's program."""
    # As unsigned numbers, the compiler knows that these need none of Python's rules for negative ones.
    thread, block, y, z = (f"np.int64(np.uint32(cuda.{each}))" for each in _INDICES)
    if team.per_block > 1:
        own = f"% {team.per_block}" if team.is_interleaved else f">> {team.threads.bit_length() - 1}"
        lines = [f"team = {thread} {own}", f"program_0 = {block} * {team.per_block} + team"]
        lines += ["if program_0 >= programs_0:", "    return"]
    elif team.blocks > 1:
        lines = [f"program_0 = {block} // {team.blocks}", f"block_rank = {block} % {team.blocks}"]
        if team.is_elastic:
            lines.append("block_threads = np.int64(np.uint32(cuda.blockDim.x))")
    else:
        lines = [f"program_0 = {block}"]
    lines += [f"program_1 = {y}", f"program_2 = {z}"]
    if any(isinstance(each, nodes.Atomic | nodes.Print) for each in program.statements()):
        is_first = f"< {team.per_block}" if team.is_interleaved else f"% {team.threads} == 0"
        lines.append(f"is_leader = cuda.threadIdx.x {is_first}{' and block_rank == 0' * (team.blocks > 1)}")
    return lines
