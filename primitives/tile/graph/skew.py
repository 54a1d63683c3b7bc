"""Finds the tiles that can be moved in vectors though their rows are not aligned, as those of an odd width are not.

The threads' runs are then skewed: they start at the row's first aligned item. The few items before that, which are
its head, and those after the last whole run, go to one more slot of the first threads.
"""

from coopbench.primitives.runtime.views import VECTOR_BYTES

from . import nodes
from .alignment import is_dense, is_own, natural_alignment
from .families import Family
from .nodes import Line, Node
from .program import Program
from .ranges import Ranges

# These steps do not care which thread has which item.
_INDIFFERENT = nodes.Load, nodes.Store, nodes.Gather, nodes.Scatter, nodes.Reduce, nodes.Check, nodes.Assign


def find_anchor(family: Family, program: Program, ranges: Ranges) -> Line | None:
    """The line whose head is as long as those of all the family's own lines, if any. It has the narrowest items."""
    own = [line for line in family.lines if is_own(line)]
    if not own or family.is_ordered or not all(map(_is_indifferent, family.steps)):
        return None
    anchor = min(own, key=lambda line: line.memory.dtype.itemsize)
    if not all(are_in_step(line, anchor, ranges) for line in own):
        return None
    placing = [pick for pick in anchor.picks if pick]
    if ranges.divisor(anchor.start) < widest_run(anchor):
        placing.append(anchor.start)
    return anchor if all(_is_fixed(node, family, program) for node in nodes.sources(*placing)) else None


def widest_run(anchor: Line) -> int:
    return VECTOR_BYTES // anchor.memory.dtype.itemsize


def are_in_step(line: Line, anchor: Line, ranges: Ranges) -> bool:
    """Whether the line is aligned for a run wherever the anchor is."""
    if not (_can_be_skewed(line) and _can_be_skewed(anchor) and len(line.picks) == len(anchor.picks)):
        return False
    places = zip((*line.picks, line.start), (*anchor.picks, anchor.start), strict=True)
    if not all(ranges.are_equal(*pair) for pair in places):
        return False
    view, other = line.memory.view, anchor.memory.view
    assert view and other
    strides = zip(view.strides, other.strides, strict=True)
    gaps = (first // view.item.size - second // other.item.size for first, second in strides)
    return all(gap % widest_run(anchor) == 0 for gap in gaps)


def _can_be_skewed(line: Line) -> bool:
    view, size = line.memory.view, line.memory.dtype.itemsize
    is_plain = natural_alignment(line) == size < VECTOR_BYTES
    return view is not None and is_plain and is_dense(line) and bool(view.misalignment == 0)


def _is_indifferent(step: nodes.Statement) -> bool:
    return isinstance(step, _INDIFFERENT) and not (isinstance(step, nodes.Scatter) and step.mode == "last")


def _is_fixed(node: Node, family: Family, program: Program) -> bool:
    """Whether it has one value in a program, which is known wherever a tile of the family is."""
    if isinstance(node, nodes.Statement):
        return node in program.body and all(node in nodes.sources(length) for length in family.lengths)
    is_users_function = isinstance(node, nodes.Apply) and node.function == "call"
    return not (is_users_function or isinstance(node, nodes.Variable | nodes.LoopIndex))
