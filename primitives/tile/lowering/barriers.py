"""Finds where a program's threads must wait for each other, so that memory behaves as if one thread ran the program."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from coopbench.primitives.tile.graph.nodes import Line, Memory
from coopbench.primitives.tile.graph.program import Overlaps, is_same_memory, may_overlap
from coopbench.primitives.tile.graph.ranges import Ranges

from .layouts import Layout


class Access(NamedTuple):
    """
    Attributes:
        by: The one thread that makes it, or the line and layout that give each item a thread. None if not known.
    """

    memory: Memory
    kind: Literal["read", "write", "add"]
    by: tuple[Line, Layout] | Literal["leader"] | None = None


class Barriers:
    """
    Attributes:
        pending: The accesses that may have been made since the last barrier.
        made: All the accesses so far.
    """

    def __init__(self, overlaps: Overlaps, ranges: Ranges) -> None:
        self._overlaps = overlaps
        self._ranges = ranges
        self.pending: list[Access] = []
        self.made: list[Access] = []

    def is_needed(self, earlier: Iterable[Access], later: Access) -> bool:
        return any(self._may_race(each, later) for each in earlier)

    def _may_race(self, first: Access, second: Access) -> bool:
        can_swap = first.kind == second.kind and first.kind in ("read", "add")
        if can_swap or not may_overlap(first.memory, second.memory, self._overlaps):
            return False
        if not (isinstance(first.by, tuple) and isinstance(second.by, tuple)):
            return (first.by, second.by) != ("leader", "leader")
        (line, layout), (other, other_layout) = first.by, second.by
        return not (layout.has_arrangement_of(other_layout) and start_alike(line, other, self._overlaps, self._ranges))

    def end_loop(self, first_made: int, keeps_threads: Callable[[Line], bool]) -> bool:
        """Whether each turn must start with a barrier. The loop's accesses are those from `first_made` on.

        `keeps_threads` tells of a line whether no item of it goes to another thread in another turn.
        """
        within = [
            each._replace(by=None) if isinstance(each.by, tuple) and not keeps_threads(each.by[0]) else each
            for each in self.made[first_made:]
        ]
        self.made[first_made:] = within
        self.pending += within
        return any(self.is_needed(within, each) for each in within)


def start_alike(first: Line, second: Line, overlaps: Overlaps, ranges: Ranges) -> bool:
    """Whether their items of equal indices are the same bytes."""
    pairs = zip((*first.picks, first.start, first.step), (*second.picks, second.start, second.step), strict=False)
    return is_same_memory(first.memory, second.memory, overlaps) and all(ranges.are_equal(*pair) for pair in pairs)
