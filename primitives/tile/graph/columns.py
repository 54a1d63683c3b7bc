"""Finds the programs that take columns: lines that lie nearer to the next program's than their own items do.

Such programs run side by side, with neighbouring threads in neighbouring programs, so that their accesses coalesce.
They then share their block's barriers, and so must all take one path through the kernel.
"""

from collections.abc import Sequence

from coopbench.primitives.runtime.symbols import maximum

from . import nodes
from .families import Family, depends_on_data, tiles_of
from .nodes import Line, Node, Statement
from .program import Program
from .ranges import Ranges

# These move by one wherever one of their operands does, but for a rare jump.
_FOLLOWING = "add", "subtract", "remainder", "within", "cast", "where"
# These steps need a warp's or a block's own wrappers.
_OF_NEIGHBOURS = nodes.Sort, nodes.TopK, nodes.PerThread, nodes.ReduceRows


def is_column(line: Line, ranges: Ranges) -> bool:
    if (view := line.memory.view) is None:
        return False
    distances = [maximum(stride, -stride) for stride in view.strides]
    step = ranges.of(line.step)
    own_distance = distances[line.picks.index(None)] * maximum(step.low, -step.high)
    pairs = zip(line.picks, distances, strict=True)
    return any(_follows_program(pick or line.start) and distance < own_distance for pick, distance in pairs)


def _follows_program(index: Node) -> bool:
    if isinstance(index, nodes.Apply):
        return index.function in _FOLLOWING and any(map(_follows_program, index.operands))
    return isinstance(index, nodes.ProgramId) and index.axis == 0


def takes_columns(program: Program, family: Family, ranges: Ranges) -> bool:
    """Whether the family's tiles are loaded from columns or stored to them, by programs that can run side by side."""
    return all(map(_keeps_in_step, program.statements())) and any(is_column(line, ranges) for line in family.lines)


def _keeps_in_step(statement: Statement) -> bool:
    """Whether neighbouring programs come to the same barriers in it."""
    match statement:
        case nodes.If():
            return _are_alike([statement.condition]) or _has_no_barrier([*statement.body, *statement.orelse])
        case nodes.Loop(index=index):
            return index is None or _are_alike(index.inputs)
        case nodes.Scatter(mode="last"):
            return False
    lengths = [tile.length for tile in tiles_of(statement) if tile.length]
    return not isinstance(statement, _OF_NEIGHBOURS) and _are_alike(lengths)


def _are_alike(values: Sequence[Node]) -> bool:
    """In programs that differ only along the grid's first axis."""
    has_id = any(isinstance(each, nodes.ProgramId) and each.axis == 0 for each in nodes.sources(*values))
    return not has_id and not any(map(depends_on_data, values))


def _has_no_barrier(block: Sequence[Statement]) -> bool:
    """No barrier waits for a program that has returned."""
    return all(
        each.keyword == "return"
        if isinstance(each, nodes.Jump)
        else isinstance(each, nodes.If | nodes.Assign | nodes.Check) and not tiles_of(each)
        for each in nodes.all_statements(block)
    )
