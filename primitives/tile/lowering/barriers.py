"""Finds where a program's threads must wait for each other, so that memory behaves as if one thread ran the program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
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


@dataclass
class _Loop:
    """
    Attributes:
        earlier: The accesses that were pending when it began.
        first_made: The count of the accesses before it.
    """

    earlier: list[Access]
    first_made: int
    has_barrier_before: bool = False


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
        self._loops: list[_Loop] = []

    def is_needed_before(self, access: Access) -> bool:
        """If it only has to wait for what came before its loop, the barrier goes there instead."""
        if not self._is_needed(self.pending, access):
            return False
        earlier = {id(each) for loop in self._loops[-1:] for each in loop.earlier}
        within = [each for each in self.pending if id(each) not in earlier]
        if self._is_needed(within, access):
            return True
        self.pending, self._loops[-1].has_barrier_before = within, True
        return False

    def _is_needed(self, earlier: Iterable[Access], later: Access) -> bool:
        return any(self._may_race(each, later) for each in earlier)

    def _may_race(self, first: Access, second: Access) -> bool:
        can_swap = first.kind == second.kind and first.kind in ("read", "add")
        if can_swap or not may_overlap(first.memory, second.memory, self._overlaps):
            return False
        if not (isinstance(first.by, tuple) and isinstance(second.by, tuple)):
            return (first.by, second.by) != ("leader", "leader")
        (line, layout), (other, other_layout) = first.by, second.by
        return not (layout.has_arrangement_of(other_layout) and start_alike(line, other, self._overlaps, self._ranges))

    def start_loop(self) -> None:
        self._loops.append(_Loop(list(self.pending), len(self.made)))

    def end_loop(self, keeps_threads: Callable[[Line], bool]) -> tuple[bool, bool]:
        """Whether a barrier must come before the loop, and whether each turn must start with one.

        `keeps_threads` tells of a line whether no item of it goes to another thread in another turn.
        """
        loop = self._loops.pop()
        within = [
            each._replace(by=None) if isinstance(each.by, tuple) and not keeps_threads(each.by[0]) else each
            for each in self.made[loop.first_made :]
        ]
        self.made[loop.first_made :] = within
        self.pending = within if loop.has_barrier_before else loop.earlier + within
        return loop.has_barrier_before, any(self._is_needed(within, each) for each in within)


def start_alike(first: Line, second: Line, overlaps: Overlaps, ranges: Ranges) -> bool:
    """Whether their items of equal indices are the same bytes."""
    pairs = zip((*first.picks, first.start, first.step), (*second.picks, second.start, second.step), strict=False)
    return is_same_memory(first.memory, second.memory, overlaps) and all(ranges.are_equal(*pair) for pair in pairs)
