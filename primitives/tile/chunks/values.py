"""The fixed values, the parts and the running totals of one loop over chunks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coopbench.primitives.items.dtypes import kind_of
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Apply, Constant, Line, Node, Statement, Variable
from coopbench.primitives.tile.graph.program import Program, may_overlap
from coopbench.primitives.tile.graph.ranges import Range, Ranges, fits
from coopbench.primitives.tile.operators import UFUNCS

_FUNCTIONS = {op: ufunc.__name__ for op, ufunc in UFUNCS.items()}
_OF_BOOLS = {"logical_or": "bitwise_or", "logical_and": "bitwise_and", "logical_xor": "bitwise_xor"}
_DEEPEST_CHAIN = 6


class Fold(NamedTuple):
    """An operator and the part that it folds."""

    op: nodes.Operator
    part: Node


class ChunkLoop:
    """A "no" or None from any of its methods may also mean that it cannot be told.

    Attributes:
        carried: The variables that go from one turn to the next, and on beyond the loop.
    """

    def __init__(self, program: Program, loop: nodes.Loop) -> None:
        assert loop.index
        self.program = program
        self.index = loop.index
        self.ranges = Ranges()
        self.inside = list(nodes.all_statements(loop.body))
        self.outside = set(program.statements()) - {loop, *self.inside}
        self.written = [memory for each in self.inside for memory in nodes.memories_written(each)]
        self._assigns = [each for each in self.inside if isinstance(each, nodes.Assign)]
        # A loop's own variables are made before its index is.
        self.carried = {each.variable for each in self._assigns if each.variable.number < self.index.number}
        used = nodes.sources(*self.inside)
        self._changing = self._find_changing(used)
        self._parts: dict[Node, bool] = {}
        # With each tile's inputs judged before it, a long chain of them does not overflow the stack.
        for tile in (each for each in used if each.length):
            self.is_part(tile)

    def _find_changing(self, used: list[Node]) -> set[Node]:
        changing: set[Node] = {self.index, self.program.chunk, *self.carried}
        changing |= {each for each in self.inside if any(map(self._is_written, nodes.lines_read(each)))}
        while found := [each for each in used if each not in changing and not changing.isdisjoint(each.inputs)]:
            changing |= {*found, *(each.variable for each in found if each in self._assigns)}
        return changing

    def _is_written(self, line: Line) -> bool:
        return any(may_overlap(line.memory, each, self.program.overlaps) for each in self.written)

    def _writers_of(self, line: Line) -> list[Statement]:
        return [each for each in self.program.statements() if line.memory in nodes.memories_written(each)]

    def is_fixed(self, *values: Node | None) -> bool:
        return self._changing.isdisjoint(values)

    def is_fixed_line(self, line: Line) -> bool:
        return self.is_fixed(*line.picks, line.start, line.step, line.length)

    def is_chunks_length(self, length: Node | None) -> bool:
        """That is never zero."""
        match length:
            case Apply("minimum", (inner, self.program.chunk)) | Apply("maximum", (inner, Constant(0))):
                return self.is_chunks_length(inner)
            case Apply("subtract", (stop, self.index)):
                return self._is_stop(stop)
        return False

    def _is_stop(self, node: Node) -> bool:
        match node:
            case Apply("minimum", (Apply("add", (self.index, self.program.chunk)), self.index.stop)):
                return True
        return False

    def start_of(self, length: Node | None) -> Node | None:
        """Where the chunk starts, if this is its length, or that of its slice of an axis that may be too short."""
        match length:
            case Apply("minimum", (inner, self.program.chunk)):
                return self.start_of(inner)
            case Apply("maximum", (Apply("subtract", (Apply("minimum", (stop, limit)), start)), Constant(0))):
                is_start = start is self.index or operands_of(start, "minimum") == (self.index, limit)
                if is_start and self._is_stop(stop) and self.is_fixed(limit):
                    return start
        return self.index if self.is_chunks_length(length) else None

    def is_last(self, index: Node, length: Node) -> bool:
        """Whether it is that of the chunk's last item."""
        match index:
            case Apply("add", (Constant(-1), counted)) | Apply("subtract", (counted, Constant(1))):
                return counted is length and self.is_chunks_length(length)
        return False

    def is_part_of_line(self, line: Line) -> bool:
        """Whether it is the chunk's slice of a fixed line."""
        start = self.start_of(line.length)
        if start is None or not self.is_fixed(*line.picks, line.step):
            return False
        offsets = [each for each in terms_of(line.start, "add") if not self.is_fixed(each)]
        if is_constant(line.step, 1):
            return offsets == [start]
        return [operands_of(each, "multiply") for each in offsets] == [(start, line.step)]

    def is_part_or_fixed(self, value: Node) -> bool:
        """Only a scalar may be fixed."""
        return self.is_part(value) if value.length else self.is_fixed(value)

    def is_part(self, tile: Node) -> bool:
        if tile not in self._parts:
            # An inner loop may compute a variable from itself. That is taken for a part until it turns out not to be.
            known = dict(self._parts) if isinstance(tile, Variable) else self._parts
            self._parts[tile] = isinstance(tile, Variable)
            if not (found := self._find_if_part(tile)):
                self._parts = known
            self._parts[tile] = found
        return self._parts[tile]

    def _find_if_part(self, tile: Node) -> bool:
        # The lengths of the parts must add up to that of the whole.
        if not tile.length or not self.fold_of(tile.length, "+"):
            return False
        match tile:
            case nodes.Load(line) if line.memory.view or not self._is_written(line):
                return self.is_part_of_line(line)
            case nodes.Load(line):
                return self._is_selection(line)
            case nodes.Gather(line, index):
                return self.is_fixed_line(line) and not self._is_written(line) and self.is_part(index)
            case Variable():
                return tile not in self.carried and all(map(self.is_part, tile.assigned))
            case Apply() if all(map(self.is_part_or_fixed, tile.operands)):
                return True
        return self._is_counted_from_start(tile) or self._is_carried_scan(tile)

    def _is_selection(self, line: Line) -> bool:
        """Whether it holds `t[mask]` of two parts."""
        match self._writers_of(line), self.fold_of(line.length, "+"):
            case [nodes.Scatter(mode="any", value=value, mask=mask)], Fold(part=Apply("cast", (counted,))):
                return counted is mask and is_constant(line.start, 0) and self.is_part(value)
        return False

    def _is_counted_from_start(self, tile: Node) -> bool:
        """Whether it is ``part.start + tile.arange(len(t))``."""
        match [each for each in terms_of(tile, "add") if not self.is_part_or_fixed(each)]:
            case [start, nodes.Position() as position] | [nodes.Position() as position, start]:
                return start is self.start_of(position.length)
        return False

    def _is_carried_scan(self, tile: Node) -> bool:
        """Whether it is the scan of a part, which goes on from the total of the turns before."""
        for scan, others in self._scans_in(tile):
            match [each for each in others if not self.is_part_or_fixed(each)]:
                case [Variable() as total] if self.fold_into(total) == (scan.op, scan.value):
                    return True
        return False

    def _scans_in(self, tile: Node) -> Iterator[tuple[nodes.Scan, list[Node]]]:
        """A scan that makes the tile, with all else that its operator combines there, such as its `initial`."""
        if isinstance(tile, nodes.Scan) and not isinstance(tile.op, str):
            yield tile, [tile.initial] if tile.initial else []
        for op, function in _FUNCTIONS.items():
            terms = terms_of(tile, function)
            for number, term in enumerate(terms):
                if isinstance(scan := self.unconverted(term, op), nodes.Scan) and scan.op == op:
                    initial = terms_of(scan.initial, function) if scan.initial else []
                    yield scan, [*terms[:number], *terms[number + 1 :], *initial]

    def unconverted(self, node: Node, op: nodes.Operator) -> Node:
        """Without the conversions that could as well come after all of a fold."""
        match node:
            case Apply("within", (inner, _)):
                return self.unconverted(inner, op)
            case Apply("cast", (inner,)):
                total = self.unconverted(inner, op)
                is_rounding = kind_of(inner.dtype) == kind_of(node.dtype) == "f"
                keeps_order = op in ("min", "max") and np.can_cast(inner.dtype, node.dtype)
                if is_rounding or keeps_order or (op == "+" and self._never_wraps(total, node)):
                    return total
        return node

    def _never_wraps(self, total: Node, converted: Node) -> bool:
        if self.start_of(total):
            return fits(self.ranges.of(total), converted.dtype)
        if not isinstance(total, nodes.Reduce | nodes.Scan) or total.dtype.kind not in "iu" or not total.value.length:
            return False
        (low, high), count = self.ranges.of(total.value), self.ranges.of(total.value.length).high
        return all(fits(Range(low * count, high * count), each.dtype) for each in (total, converted))

    def fold_of(self, node: Node, op: nodes.Operator) -> Fold | None:
        """If it is the fold of a part by that operator. A chunk's length counts as a sum, and stands for its part."""
        total = self.unconverted(node, op)
        if isinstance(total, nodes.Reduce):
            return Fold(op, total.value) if total.op == op and self.is_part(total.value) else None
        return Fold(op, total) if op == "+" and self.start_of(total) else None

    def update_of(self, variable: Variable) -> Node | None:
        """What a carried scalar is in the next turn. That holds only in a loop with no `break` or `continue`."""
        match [each.value for each in self._assigns if each.variable is variable]:
            case _ if variable.length or variable not in self.carried:
                return None
            case [Variable(assigned=[value]) as copy] if copy.number > self.index.number:
                return value
            case [value]:
                return value
        return None

    def fold_into(self, variable: Variable) -> Fold | None:
        """What each turn folds into it, if it is a running total."""
        if (update := self.update_of(variable)) is None:
            return None
        if isinstance(update, nodes.Gather) and self.is_last(update.index, update.line.length):
            match self._writers_of(update.line):
                case [nodes.Store(line, tile)] if line == update.line and not line.memory.view:
                    for scan, others in self._scans_in(tile):
                        if others == [variable] and not scan.is_exclusive and self.is_part(scan.value):
                            return Fold(scan.op, scan.value)
        for op, function in _FUNCTIONS.items():
            match terms_of(update, function):
                case [first, second] if variable in (first, second):
                    return self.fold_of(second if first is variable else first, op)
        return None


def is_constant(node: Node, value: int) -> bool:
    return isinstance(node, Constant) and bool(node.value == value)


def operands_of(node: Node | None, function: str) -> tuple[Node, ...]:
    """There are none if it is not that function's result."""
    return node.operands if isinstance(node, Apply) and node.function == function else ()


def terms_of(node: Node, function: str, depth: int = _DEEPEST_CHAIN) -> list[Node]:
    """All that a chain of one associative function combines."""
    if not isinstance(node, Apply) or not depth:
        return [node]
    of_bools = _OF_BOOLS.get(node.function) if node.operands[0].dtype == nodes.BOOL else None
    if function not in (node.function, of_bools):
        return [node]
    return [term for each in node.operands for term in terms_of(each, function, depth - 1)]
