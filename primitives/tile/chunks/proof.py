"""What a loop may do if the length of its chunks is to be a knob."""

import itertools

from coopbench.primitives.items.dtypes import kind_of
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Apply, Constant, Line, Node, Statement, Variable
from coopbench.primitives.tile.graph.program import Program, is_same_memory, may_overlap

from . import softmax
from .values import ChunkLoop, is_constant

_ATOMICS = {"add": "+", "sub": "+", "min": "min", "max": "max", "and_": "&", "or_": "|", "xor": "^"}


def suits_any_chunks(program: Program) -> bool:
    """False also if it cannot be told."""
    loops = [each for each in program.statements() if isinstance(each, nodes.Loop)]
    return all(_holds(ChunkLoop(program, each)) for each in loops if each.index and each.index.step is program.chunk)


def _holds(loop: ChunkLoop) -> bool:
    read_outside = {line.memory for each in loop.outside for line in nodes.lines_read(each)}
    if any(memory in read_outside for memory in loop.written if not memory.view):
        return False
    return all(_is_allowed(loop, each) for each in loop.inside) and _keeps_turns_apart(loop)


def _is_allowed(loop: ChunkLoop, statement: Statement) -> bool:
    """A statement that only gives a value, or fills a buffer, is judged where that is used."""
    match statement:
        case nodes.If(condition):
            return loop.is_fixed(condition)
        case nodes.Loop(index):
            return index is not None and loop.is_fixed(index)
        case nodes.Jump() | nodes.Print() | nodes.PerThread():
            return False
        case nodes.Check(condition):
            return loop.is_part_or_fixed(condition) or _is_check_of_lengths(loop, condition)
        case nodes.Assign(variable, value) if variable in loop.carried:
            is_total = loop.fold_into(variable) or softmax.top_of(loop, variable)
            return loop.is_fixed(value) or bool(is_total) or softmax.is_hidden_top(loop, variable)
        case _ if not any(memory.view for memory in nodes.memories_written(statement)):
            return True
        case nodes.Store(line, value):
            return loop.is_part(value) and (loop.is_part_of_line(line) or _appends(loop, line, value))
        case nodes.Scatter(line, nodes.Position(), value, "add") if loop.is_part_of_line(line):
            return loop.is_part_or_fixed(value)
        case nodes.Scatter(line, index, value, "add") if loop.is_fixed_line(line):
            if index.length:
                return loop.is_part(index) and loop.is_part_or_fixed(value)
            return loop.is_fixed(index) and bool(loop.fold_of(value, "+"))
        case nodes.Atomic(function, line, index, [value]) if function in _ATOMICS and loop.is_fixed_line(line):
            # An atomic minimum or maximum passes over a NaN, and with it over a whole chunk.
            drops_nan = function in ("min", "max") and kind_of(value.dtype) == "f"
            return loop.is_fixed(index) and not drops_nan and bool(loop.fold_of(value, _ATOMICS[function]))
    return False


def _is_check_of_lengths(loop: ChunkLoop, condition: Node) -> bool:
    """Whether it fails in some turn only if it would for the whole range."""
    match condition:
        case Apply("equal", lengths):
            stored = [(each.line.length, each.value.length) for each in loop.inside if isinstance(each, nodes.Store)]
            return lengths in stored or all(map(loop.start_of, lengths))
        case Apply("greater", (length, Constant(0))):
            return loop.is_chunks_length(length)
        case Apply("logical_and", (Apply("greater_equal", (index, Constant(0))), Apply("less", (same, length)))):
            return index is same and loop.is_last(index, length)
    return False


def _appends(loop: ChunkLoop, line: Line, value: Node) -> bool:
    """Whether a part is stored right after those of the turns before."""
    count = _unclipped(line, line.start)
    if not (isinstance(count, Variable) and value.length and is_constant(line.step, 1) and loop.is_fixed(*line.picks)):
        return False
    # A negative start would count from the array's end.
    is_from_start = bool(loop.ranges.of(count.assigned[0]).low >= 0)
    return is_from_start and loop.fold_into(count) == loop.fold_of(value.length, "+")


def _unclipped(line: Line, start: Node) -> Node:
    """Without a slice's rules for a start that is negative, or lies beyond the array's end."""
    assert line.memory.view
    match start:
        case Apply("minimum", (inner, nodes.Given(size=size))) if size is line.memory.view.shape[_axis(line)]:
            return _unclipped(line, inner)
        case Apply("maximum", (inner, Constant(0))):
            return _unclipped(line, inner)
        case Apply("where", (Apply("less", (tested, Constant(0))), _, inner)) if tested is inner:
            return inner
    return start


def _axis(line: Line) -> int:
    return line.picks.index(None)


def _keeps_turns_apart(loop: ChunkLoop) -> bool:
    """Whether no turn touches an argument's item that another turn writes, unless both add to it."""
    reads = [(each, line) for each in loop.inside for line in nodes.lines_read(each)]
    writes = [(each, line) for each in loop.inside for line in nodes.lines_written(each) if line.memory.view]
    # A store that these move along its own axis would reach into the next chunk.
    inner: set[Node | None] = {each.index for each in loop.inside if isinstance(each, nodes.Loop)}
    inner |= {each.variable for each in loop.inside if isinstance(each, nodes.Assign)} - loop.carried
    if any(inner.intersection(nodes.sources(line.start, line.step)) for _, line in writes):
        return False
    overlaps = loop.program.overlaps
    for (writer, line), (other, its_line) in itertools.product(writes, reads + writes):
        if other is writer or not may_overlap(line.memory, its_line.memory, overlaps):
            continue
        both_add = all(isinstance(each, nodes.Scatter) and each.mode == "add" for each in (writer, other))
        is_in_place = (
            all(isinstance(each, nodes.Load | nodes.Store) for each in (writer, other))
            and loop.is_part_of_line(line)
            and (_axis(line), line.start, line.step) == (_axis(its_line), its_line.start, its_line.step)
        )
        if not is_same_memory(line.memory, its_line.memory, overlaps) or not (both_add or is_in_place):
            return False
    return True
