"""Which thread has which item of each family's tiles."""

import math
from collections import Counter
from typing import NamedTuple

from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.tile import knobs
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.alignment import run_items
from coopbench.primitives.tile.graph.columns import is_column
from coopbench.primitives.tile.graph.families import Family, find_families, tiles_of
from coopbench.primitives.tile.graph.formulas import COMPARISONS
from coopbench.primitives.tile.graph.nodes import Line, Node
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import Ranges
from coopbench.primitives.tile.graph.skew import find_anchor, widest_run
from coopbench.primitives.tile.knobs import Team
from coopbench.primitives.tile.survey import held_length
from coopbench.results.policy import Knobs

#: No tile that must be held whole gets more of a thread's registers than this.
MOST_SLOTS = 64
# The compiler itself weighs keeping the results of these against computing them again.
_QUICK = {"add", "subtract", "multiply", "negative", "absolute", "square", "where", "cast", "identity", "within"}
_QUICK |= {"field", "pack", "view", "logical_and", "logical_or", "logical_not", "isnan", "resized", *COMPARISONS}


class Layout(NamedTuple):
    """Each thread has `slots` items, in runs of `run` consecutive ones that are striped over a block's threads.

    In an elastic team they are striped over each warp's threads.

    Attributes:
        is_long: Whether a tile may have more items than the team has slots, and so is worked on in passes.
        is_cut: Whether a tile could be longer than that, but must not be.
        fewer_slots: The most that the next shorter tiles would get.
        anchor: If the runs are skewed, the line that they are aligned to.
    """

    slots: int
    run: int
    is_long: bool = False
    is_cut: bool = False
    fewer_slots: int = 0
    anchor: Line | None = None

    @property
    def all_slots(self) -> int:
        """A thread's slots, and the one more that a skewed tile has for the items at its ends."""
        return self.slots + (self.anchor is not None)

    def has_arrangement_of(self, other: "Layout") -> bool:
        """Whether each place of a tile goes to the same thread."""
        return (self.slots, self.run, self.anchor) == (other.slots, other.run, other.anchor)


#: That of a scalar which one thread writes.
ONE_ITEM = Layout(1, 1)


class Layouts:
    """For one program and one choice of knobs.

    Attributes:
        ranges: They know the length of a chunk.
        are_warps_converged: Whether all the lanes of a warp that have not returned make each of the kernel's calls.
        kept: The computed tiles that get a local array. Any other is computed anew by each step that needs it.
    """

    def __init__(self, program: Program, team: Team, chosen: Knobs) -> None:
        self._team = team
        self._vector: int = chosen[knobs.VECTOR.name]
        self._slots = round_up(chosen[knobs.ITEMS.name], self._vector)
        self.chunk = team.size * self._slots
        self.ranges = Ranges({program.chunk: self.chunk})
        self.families = find_families(program)
        self._program = program
        self._layouts = {family: self._lay_out(family) for family in dict.fromkeys(self.families.values())}
        self.are_warps_converged = team.threads >= 32 or all(map(self._is_alike_for_all, program.statements()))
        self.kept = _worth_keeping(program)

    def _is_alike_for_all(self, statement: nodes.Statement) -> bool:
        """Whether the programs that share a warp all take one path through it, or else end."""
        deciding = [tile.length for tile in tiles_of(statement) if tile.length and self.is_long(tile)]
        match statement:
            case nodes.If(body=[nodes.Jump(keyword="return")], orelse=[]):
                return True
            case nodes.If() | nodes.Loop(index=None) | nodes.Scatter(mode="last"):
                return False
            case nodes.Loop(index=nodes.LoopIndex() as index):
                deciding += index.inputs
        return all(self.ranges.exact(each) is not None for each in deciding)

    def of(self, length: Node) -> Layout:
        return self._layouts[self.families[length]]

    def is_long(self, node: Node) -> bool:
        return node.length is not None and self.of(node.length).is_long

    def stripe_after(self, sort: nodes.Sort) -> bool:
        """From the sort on, its family is striped, if all that follows only writes its results out."""
        assert sort.length
        family = self.families[sort.length]
        later = family.steps[family.steps.index(sort) + 1 :]
        if self._team.is_elastic or not all(_only_moves_results(step, sort) for step in later):
            return False
        self._layouts[family] = self._layouts[family]._replace(run=1)
        return True

    def threads_needed(self, ranges: Ranges) -> int:
        """For each block of an elastic team, in whole warps, if the tiles are as long as these `ranges` say."""
        warps: Size = 1
        for family, layout in self._layouts.items():
            warps = maximum(warps, ceil_div(family.longest(ranges), self._team.blocks * WARP * layout.slots))
        return int(minimum(WARP * warps, self._team.threads))

    def _lay_out(self, family: Family) -> Layout:
        threads, longest = self._team.size, family.longest(self.ranges)
        whole = family.having(nodes.Sort, nodes.PerThread) or (self._team.is_warp and family.having(nodes.TopK))
        held = held_length(family, self.ranges) if whole else longest
        run, anchor = self._runs(family, held)
        stripes = self._slots // run
        while whole and held > threads * run * stripes:
            if stripes * run >= MOST_SLOTS:
                raise ValueError(
                    f"{threads} threads cannot hold a tile of {held:,} items. Pin more of them.\n  {whole.place}"
                )
            stripes = min(2 * stripes, MOST_SLOTS // run)
        is_long = bool(held > threads * run * stripes)
        while stripes > 1 and held <= threads * run * math.ceil(stripes / 2):
            stripes = math.ceil(stripes / 2)
        slots = stripes * run
        if family.is_ordered:
            return Layout(slots, slots, is_long, bool(held < longest))
        return Layout(slots, run, is_long, False, math.ceil(stripes / 2) * run if stripes > 1 else 0, anchor)

    def _runs(self, family: Family, held: Size) -> tuple[int, Line | None]:
        """The length of a family's runs, and their anchor if a skew makes them longer."""
        # Neighbouring programs make a column's accesses coalesce, whatever the runs are.
        rows = [line for line in family.lines if not (self._team.is_interleaved and is_column(line, self.ranges))]
        # So do the programs of one thread, whose items are consecutive anyway.
        aligned = self._vector if self._team.size == 1 else min(self._vector, run_items(rows, self.ranges))
        anchor = find_anchor(family, self._program, self.ranges) if aligned < self._vector else None
        run = min(self._vector, widest_run(anchor)) if anchor else aligned
        # The items at a skewed tile's two ends need a thread each.
        while run > aligned and 2 * (run - 1) > self._team.threads:
            run //= 2
        while run > 1 and held <= self._team.size * run // 2:
            run //= 2
        return run, anchor if run > aligned else None

    def sure_slots(self, length: Node) -> int:
        """How many of each thread's first slots are valid in any tile of that length."""
        layout, shortest = self.of(length), self.ranges.of(length).low
        if layout.is_long:
            is_whole = (exact := self.ranges.exact(length)) is not None and exact % (
                self._team.size * layout.slots
            ) == 0
            return layout.slots if is_whole else 0
        if shortest >= self._team.size * layout.slots:
            return layout.slots
        is_striped_over_team = self._team.blocks == 1 and not self._team.is_elastic
        return layout.fewer_slots if is_striped_over_team and shortest >= self._team.size * layout.fewer_slots else 0


def _only_moves_results(step: nodes.Statement, sort: nodes.Sort) -> bool:
    """Whether it needs neither consecutive items in each thread, nor any tile from before the sort."""
    tiles = [each for each in nodes.sources(*step.inputs, through=_is_computed_tile) if each.length]
    are_new = all(each.number >= sort.number or isinstance(each, nodes.Position) for each in tiles)
    return are_new and isinstance(step, nodes.SortedValues | nodes.Gather | nodes.Store)


def _worth_keeping(program: Program) -> set[Node]:
    """The tiles that several statements need, and that take long to compute."""
    statements: Counter[Node] = Counter()
    for statement in program.statements():
        statements.update(nodes.sources(*statement.inputs, through=_is_computed_tile))
    takers = Counter(each for node in nodes.sources(*program.statements()) for each in set(node.inputs))

    def is_slow(tile: Node) -> bool:
        steps = filter(_is_computed_tile, nodes.sources(tile, through=_is_computed_tile))
        return any(isinstance(step, nodes.Apply) and step.function not in _QUICK for step in steps)

    return {tile for tile, count in statements.items() if count > 1 and takers[tile] > 1 and is_slow(tile)}


def _is_computed_tile(node: Node) -> bool:
    return isinstance(node, nodes.Apply) and node.length is not None
