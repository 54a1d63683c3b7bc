"""Writes a graph's statements in order."""

from collections.abc import Callable, Sequence

import numpy as np

from coopbench.primitives.tile import knobs
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.families import tiles_of
from coopbench.primitives.tile.graph.log_sum_exp import maximum_within
from coopbench.primitives.tile.graph.nodes import Line, Node, Statement

from . import collectives, own_items, transfers
from .collectives import Phases
from .log_sum_exp import sum_of_powers
from .passes import Passes
from .writer import Writer

_GUARDS = nodes.Check, nodes.If, nodes.Loop, nodes.Assign
# The statements that `Writer.value` writes, since they give a value in one go.
_COMPUTED = nodes.Load, nodes.Gather, nodes.Scan, nodes.Sort, nodes.SortedValues, nodes.PerThread, nodes.Atomic
_TOO_LONG = (
    "a tile whose length depends on data has more than {:,} items, which is all that this step can hold. Bound its "
    "length, as in x[start:stop][:8192], or use cb.ops with offsets=."
)


class StatementWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._source = writer.source
        self._passes = Passes(writer.program, writer.layouts, self._takes_tile)
        self._used = {each for node in nodes.sources(*writer.program.statements()) for each in node.inputs}
        writer.compute = self._compute
        writer.write_statements = self.write_block
        collectives.prepare_topks(writer)
        variables = [each for each in self._used if isinstance(each, nodes.Variable)]
        for variable in sorted(variables, key=lambda each: each.number):
            self._declare(variable)

    def _takes_tile(self, statement: Statement) -> bool:
        return not (isinstance(statement, nodes.TopK) and collectives.reads_array(self._writer, statement))

    def _declare(self, variable: nodes.Variable) -> None:
        writer = self._writer
        if variable.length is None:
            zero = nodes.Constant(np.zeros((), variable.dtype)[()], dtype=variable.dtype)
            writer.names[variable] = self._source.assign(variable.name, writer.value(zero))
        elif writer.layouts.is_long(variable):
            writer.homes[variable] = collectives.new_buffer(writer, variable.name, variable.dtype, variable.length)
        else:
            writer.names[variable] = writer.new_tile(variable.name, variable.dtype, variable.length)

    def _compute(self, node: Node) -> str:
        writer = self._writer
        if node.length and node in writer.homes:
            return transfers.load(writer, writer.homes[node], node.length)
        match node:
            case nodes.Load():
                return transfers.load(writer, node.line, node.line.length)
            case nodes.Gather():
                return transfers.gather(writer, node)
            case nodes.Scan():
                return collectives.scan(writer, node)
            case nodes.Sort():
                return collectives.sort(writer, node)
            case nodes.SortedValues():
                return writer.names[node.sort, "values"]
            case nodes.PerThread():
                return collectives.per_thread(writer, node)
            case nodes.Atomic():
                return collectives.atomic(writer, node, is_used=node in self._used)
        if node.length:
            return own_items.compute_tile(writer, node, writer.new_tile("items", node.dtype, node.length))
        return self._source.assign("value", own_items.compute_scalar(writer, node))

    def write_block(self, statements: Sequence[Statement]) -> None:
        waiting: list[Statement] = []
        for statement in self._with_early_loads(statements):
            if self._passes.is_put_off(statement):
                continue
            if waiting and not self._passes.can_share_pass(waiting, statement):
                self._work_on_tiles(waiting)
                waiting = []
            if self._passes.length_of_pass(statement):
                waiting.append(statement)
            else:
                self._write(statement)
        if waiting:
            self._work_on_tiles(waiting)

    def _with_early_loads(self, statements: Sequence[Statement]) -> list[Statement]:
        """A load of what is never written moves up to the last statement that it needs, or that may guard it."""
        ordered: list[Statement] = []
        for statement in statements:
            place = len(ordered)
            if self._writer.knobs[knobs.EARLY_LOADS.name] and self._reads_constant_memory(statement):
                needed = nodes.sources(statement)
                while place and ordered[place - 1] not in needed and not self._holds_back_loads(ordered[place - 1]):
                    place -= 1
            ordered.insert(place, statement)
        return ordered

    def _holds_back_loads(self, statement: Statement) -> bool:
        """The early loads also keep their own order."""
        return isinstance(statement, _GUARDS) or self._reads_constant_memory(statement)

    def _reads_constant_memory(self, statement: Statement) -> bool:
        return isinstance(statement, nodes.Load) and not self._writer.program.may_write(statement.line.memory)

    def _write(self, statement: Statement) -> None:
        writer = self._writer
        self._source.note(statement.place)
        self._check_lengths(statement)
        match statement:
            case nodes.If():
                self._if(statement)
            case nodes.Loop():
                self._loop(statement)
            case nodes.Jump():
                self._source.add(statement.keyword)
            case nodes.Prefetch():
                transfers.prefetch(writer, statement.line)
            case nodes.Print():
                parts = [repr(each) if isinstance(each, str) else writer.value(each) for each in statement.parts]
                with self._source.block("if is_leader"):
                    self._source.add(f"print({', '.join(parts)})")
            case _ if isinstance(statement, _COMPUTED):
                writer.value(statement)
            case _:
                for _ in self._phases(statement):
                    pass

    def _check_lengths(self, statement: Statement) -> None:
        writer = self._writer
        for tile in tiles_of(statement):
            if tile.length and (layout := writer.layouts.of(tile.length)).is_cut:
                capacity = writer.team.size * layout.slots
                message = f"{writer.program.name}: {_TOO_LONG.format(capacity)}"
                own_items.check_at_most(writer, tile.length, str(capacity), message)

    def _work_on_tiles(self, statements: Sequence[Statement]) -> None:
        """One pass over long tiles, for all these statements."""
        writer = self._writer
        length = self._passes.length_of_pass(statements[0])
        assert length
        self._source.note(statements[0].place)
        phases = [self._phases(each) for each in statements]
        for each in phases:
            next(each)
        stride = writer.team.size * writer.layouts.of(length).slots
        writer.pass_start = self._source.names.new("start")
        with writer.loop(f"for {writer.pass_start} in range(0, {writer.value(length)}, {stride})"):
            for statement, each in zip(statements, phases, strict=True):
                self._source.note(statement.place)
                next(each)
        writer.pass_start = None
        for each in phases:
            next(each, None)

    def _phases(self, statement: Statement) -> Phases:
        writer = self._writer
        match statement:
            case nodes.Reduce() if (top := maximum_within(statement)) and top not in writer.names:
                return sum_of_powers(writer, statement, top)
            case nodes.Reduce():
                return collectives.reduce(writer, statement)
            case nodes.ReduceRows():
                return collectives.reduce_rows(writer, statement)
            case nodes.TopK():
                return collectives.topk(writer, statement)
            case nodes.Store():
                return self._store(statement.line, statement.value)
            case nodes.Scatter():
                transfers.check_room(writer, statement.line)
                scatter = collectives.scatter_in_order if statement.mode == "last" else transfers.scatter
                return _on_each_window(scatter, writer, statement)
            case nodes.Check():
                return _on_each_window(own_items.check, writer, statement.condition, statement.message)
            case nodes.Assign(value=value) if statement.variable in writer.homes:
                assert value.length
                return self._store(writer.homes[statement.variable]._replace(length=value.length), value)
            case nodes.Assign():
                return _on_each_window(self._assign, statement.variable, statement.value)
        return self._copy_to_buffer(statement)

    def _store(self, line: Line, tile: Node) -> Phases:
        transfers.check_room(self._writer, line)
        return _on_each_window(transfers.store, self._writer, line, tile)

    def _copy_to_buffer(self, tile: Node) -> Phases:
        assert tile.length
        home = collectives.new_buffer(self._writer, "copy", tile.dtype, tile.length)
        yield from self._store(home, tile)
        self._writer.homes[tile] = home

    def _assign(self, variable: nodes.Variable, value: Node) -> None:
        writer = self._writer
        if variable.length:
            own_items.compute_tile(writer, value, writer.names[variable])
        else:
            # To the compilers, a struct is a view. A step's result has memory of its own.
            text = own_items.compute_scalar(writer, value) if variable.dtype.names else writer.value(value)
            self._source.add(f"{writer.names[variable]} = {text}")

    def _if(self, statement: nodes.If) -> None:
        writer, barriers = self._writer, self._writer.barriers
        header, before = f"if {writer.value(statement.condition)}", list(barriers.pending)
        with writer.block(header):
            self.write_block(statement.body)
        after, barriers.pending = barriers.pending, before
        if statement.orelse:
            with writer.block("else"):
                self.write_block(statement.orelse)
        barriers.pending += after

    def _loop(self, loop: nodes.Loop) -> None:
        writer, index = self._writer, loop.index
        header = "while True"
        if index:
            writer.names[index] = self._source.names.new(index.name)
            bounds = ", ".join(map(writer.value, (index.start, index.stop, index.step)))
            header = f"for {writer.names[index]} in range({bounds})"
        within = list(nodes.all_statements(loop.body))
        changing = {index, *within, *(each.variable for each in within if isinstance(each, nodes.Assign))}
        changing |= {each.index for each in within if isinstance(each, nodes.Loop)}

        def keeps_threads(line: Line) -> bool:
            """It is the same line in each turn, or the turn's own chunk, which ends before the next begins."""
            ranges = writer.ranges
            longest_chunk = ranges.of(index.step).low if index else 0
            is_chunk = line.start is index and ranges.exact(line.step) == 1
            is_chunk = bool(is_chunk and ranges.of(line.length).high <= longest_chunk)
            placing = [each for each in (*line.picks, line.step, None if is_chunk else line.start) if each]
            return changing.isdisjoint(nodes.sources(*placing))

        with writer.loop(header, keeps_threads):
            self.write_block(loop.body)


def _on_each_window(work: Callable[..., object], *arguments: object) -> Phases:
    yield
    work(*arguments)
    yield
