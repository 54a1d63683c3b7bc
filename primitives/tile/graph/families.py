"""Tiles that meet item by item must have their items in the same threads. Such tiles make up a family."""

import functools
from dataclasses import dataclass, field

from coopbench.primitives.runtime.symbols import Size, maximum

from . import nodes
from .nodes import Line, Node
from .program import Program
from .ranges import Ranges


@dataclass(eq=False)
class Family:
    """
    Attributes:
        lengths: Those of its tiles.
        steps: The statements that make or take its tiles.
        is_resized: Whether one of its tiles is another with items dropped from its end, or added there.
    """

    lengths: list[Node] = field(default_factory=list)
    steps: list[nodes.Statement] = field(default_factory=list)
    is_resized: bool = False

    def having(self, *kinds: type[Node]) -> nodes.Statement | None:
        return next((step for step in self.steps if isinstance(step, kinds)), None)

    @property
    def is_ordered(self) -> bool:
        """Whether a step needs each thread's items to be consecutive."""
        has_own_operator = any(isinstance(step, nodes.Reduce) and not isinstance(step.op, str) for step in self.steps)
        has_ordered_step = bool(self.having(nodes.Scan, nodes.Sort, nodes.TopK, nodes.PerThread))
        return has_own_operator or has_ordered_step or self.is_resized

    @property
    def lines(self) -> list[Line]:
        """What its tiles are loaded from and stored to."""
        return [step.line for step in self.steps if isinstance(step, nodes.Load | nodes.Store)]

    def longest(self, ranges: Ranges) -> Size:
        return functools.reduce(maximum, (ranges.of(length).high for length in self.lengths))

    @property
    def depends_on_data(self) -> bool:
        return any(map(depends_on_data, self.lengths))


def depends_on_data(length: Node) -> bool:
    """Or on a float, whose value a plan does not know either."""
    used = nodes.sources(length)
    return any(isinstance(each, nodes.Statement | nodes.Variable) or each.dtype.kind not in "biu" for each in used)


def tiles_of(node: Node) -> list[Node]:
    """Its inputs that are tiles, and itself if it is one."""
    return [each for each in (node, *node.inputs) if each.length]


def find_families(program: Program) -> dict[Node, Family]:
    """The family of each length."""
    families: dict[Node, Family] = {}
    for node in nodes.sources(*program.statements()):
        lengths = [tile.length for tile in tiles_of(node) if tile.length]
        if not lengths:
            continue
        joined, *others = dict.fromkeys(families.setdefault(length, Family([length])) for length in lengths)
        for other in others:
            joined.lengths += other.lengths
            joined.steps = sorted(joined.steps + other.steps, key=lambda step: step.number)
            joined.is_resized |= other.is_resized
            families |= dict.fromkeys(other.lengths, joined)
        joined.is_resized |= isinstance(node, nodes.Apply) and node.function == "resized"
        if isinstance(node, nodes.Statement):
            joined.steps.append(node)
        if isinstance(node, nodes.ReduceRows):
            # The lowering may join the pieces of its rows as a tile.
            families.setdefault(node.line.length, Family([node.line.length]))
    return families
