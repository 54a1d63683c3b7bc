"""Looks for a program that is sure to fail a check, so that the call can be refused before its launch.

It tries the first and the last value of each program id, loop index and position in a tile. A fault that lies between
those, or that depends on data, is left for the kernel to find.
"""

from collections.abc import Iterator, Sequence

from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Node
from coopbench.primitives.tile.graph.ranges import LONGEST_CHUNK, Ranges

# Each index doubles the cases. Past this many, only an index's first value is tried.
_MOST_INDICES = 6


def find_violation(condition: Node, path: Sequence[Node | None], chunk: Node) -> Ranges | None:
    """The values in a case that meets all the conditions of the `path`, and fails this one."""
    conditions = [each for each in path if each]
    if len(conditions) < len(path):
        return None
    used = nodes.sources(condition, *conditions)
    indices = [each for each in used if isinstance(each, nodes.ProgramId | nodes.LoopIndex | nodes.Position)]
    for case in _cases(indices, {chunk: LONGEST_CHUNK}):
        is_reached = all(map(case.is_sure, conditions))
        has_items = condition.length is None or case.of(condition.length).low > 0
        if is_reached and has_items and case.is_impossible(condition):
            return case
    return None


def _cases(indices: Sequence[Node], fixed: dict[Node, Size]) -> Iterator[Ranges]:
    """An index's values may depend on the indices before it."""
    ranges = Ranges(fixed)
    if not indices:
        yield ranges
        return
    index, *later = indices
    ends = _ends(index, ranges)[: 2 if len(fixed) <= _MOST_INDICES else 1]
    for value in ends:
        yield from _cases(later, fixed | {index: value})
    if not ends:
        yield from _cases(later, fixed)


def _ends(index: Node, ranges: Ranges) -> list[Size]:
    """Those of its first and last values that are known."""
    if not isinstance(index, nodes.LoopIndex):
        limit = index.count if isinstance(index, nodes.ProgramId) else index.length
        count = ranges.exact(limit) if limit else None
        return [0] if count is None else [0, count - 1]
    start, stop, step = map(ranges.exact, (index.start, index.stop, index.step))
    if start is None:
        return []
    if stop is None or step is None or not index.runs_to_end or step == 0:
        return [start]
    steps = (stop - start - 1) // step if step > 0 else (start - stop - 1) // -step
    return [start, start + steps * step]
