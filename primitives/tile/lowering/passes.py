"""Decides how tiles that are too long to hold are worked on.

Such a tile is never kept. Each statement that takes it makes a pass over it, and computes it again window by window.
Only if what it was loaded from is overwritten meanwhile is it first copied to a buffer.
"""

from collections.abc import Callable, Sequence

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.families import tiles_of
from coopbench.primitives.tile.graph.log_sum_exp import maximum_within
from coopbench.primitives.tile.graph.nodes import Line, Node, Statement
from coopbench.primitives.tile.graph.program import Program, may_overlap

from .barriers import start_alike
from .layouts import Layouts


class Passes:
    """`takes_tile` tells whether a statement is handed its tile, as all are but some of the top-ks."""

    def __init__(self, program: Program, layouts: Layouts, takes_tile: Callable[[Statement], bool]) -> None:
        self._program = program
        self._layouts = layouts
        self._takes_tile = takes_tile
        self._statements = list(program.statements())
        #: The loads and gathers that are copied to a buffer where they stand.
        self.copied: set[Node] = set()
        for statement in self._statements:
            if self.is_put_off(statement) and nodes.lines_read(statement) and self._is_overwritten(statement):
                self.copied.add(statement)

    def is_put_off(self, node: Node) -> bool:
        """Whether it is computed within each pass that needs it."""
        is_repeatable = isinstance(node, nodes.Load | nodes.Gather | nodes.Scan | nodes.Apply)
        is_long = node.length in self._layouts.families and self._layouts.is_long(node)
        return is_repeatable and is_long and node not in self.copied

    def length_of_pass(self, statement: Statement) -> Node | None:
        """The length of the long tile that a statement takes, if any."""
        tiles = [statement.value] if isinstance(statement, nodes.Assign) else tiles_of(statement)
        return tiles[0].length if tiles and self._takes_tile(statement) and self._layouts.is_long(tiles[0]) else None

    def _reads_of(self, statement: Statement) -> list[Node]:
        """The loads and gathers that its pass makes."""
        used = nodes.sources(statement, through=lambda node: node is statement or self.is_put_off(node))
        return [node for node in used if nodes.lines_read(node) and self.is_put_off(node)]

    def _is_overwritten(self, read: Statement) -> bool:
        """Whether its memory may be written before the last pass that needs it has read it."""
        (line,) = nodes.lines_read(read)
        order = self._statements
        for user in order[order.index(read) + 1 :]:
            # A later load that is copied makes a pass of its own, which is not known yet.
            is_user = self.length_of_pass(user) and (not self.is_put_off(user) or isinstance(user, nodes.Gather))
            if not is_user or read not in self._reads_of(user):
                continue
            between = order[order.index(read) + 1 : order.index(user)]
            repeated = self._loop_around(user, without=read)
            if any(self._writes(each, line) for each in (*between, *repeated)):
                return True
            if self._writes(user, line) and not self._is_in_place(read, user):
                return True
        return False

    def _is_in_place(self, read: Statement, user: Statement) -> bool:
        """Whether each item is stored where it was loaded from, and so only after that."""
        if not isinstance(read, nodes.Load) or not isinstance(user, nodes.Store):
            return False
        return start_alike(read.line, user.line, self._program.overlaps, self._layouts.ranges)

    def _loop_around(self, statement: Statement, *, without: Statement) -> list[Statement]:
        """The statements of the outermost loop that has the one and not the other."""
        for loop in self._statements:
            if isinstance(loop, nodes.Loop):
                within = list(nodes.all_statements(loop.body))
                if statement in within and without not in within:
                    return within
        return []

    def _writes(self, statement: Statement, line: Line) -> bool:
        return any(may_overlap(each, line.memory, self._program.overlaps) for each in nodes.memories_written(statement))

    def can_share_pass(self, earlier: Sequence[Statement], statement: Statement) -> bool:
        """Reductions and stores of one length can, unless one needs what another finds or overwrites."""
        if not all(isinstance(each, nodes.Reduce | nodes.Store) for each in (*earlier, statement)):
            return False
        length, other = self.length_of_pass(statement), self.length_of_pass(earlier[0])
        if not length or not other or self._layouts.families[length] is not self._layouts.families[other]:
            return False

        def disturbs(writer: Statement, user: Statement) -> bool:
            read = [line for node in self._reads_of(user) for line in nodes.lines_read(node)]
            return any(self._writes(writer, line) for line in (*read, *nodes.lines_written(user)))

        top = maximum_within(statement)
        needed = nodes.sources(top.value if top and top in earlier else statement)
        is_apart = not any(each in needed or disturbs(each, statement) or disturbs(statement, each) for each in earlier)
        return is_apart and self._layouts.ranges.are_equal(length, other)
