"""How wide an access to some memory can be."""

import math
from collections.abc import Sequence

from coopbench.primitives.items import structs
from coopbench.primitives.runtime.views import VECTOR_BYTES

from .nodes import Constant, Line, ProgramId, sources
from .ranges import Ranges, divisor_of


def is_axis_dense(line: Line) -> bool:
    """Whether the axis that it runs along has no gaps."""
    view = line.memory.view
    return view is None or bool(view.strides[line.picks.index(None)] == view.item.size)


def takes_every_item(line: Line) -> bool:
    return isinstance(line.step, Constant) and bool(line.step.value == 1)


def is_dense(line: Line) -> bool:
    return takes_every_item(line) and is_axis_dense(line)


def first_alignment(line: Line, ranges: Ranges) -> int:
    """The bytes that its first item is aligned to, up to `VECTOR_BYTES`."""
    view = line.memory.view
    strides = view.strides if view else (line.memory.dtype.itemsize,)
    found = divisor_of(view.misalignment) if view else VECTOR_BYTES
    for pick, stride in zip(line.picks, strides, strict=True):
        if (of_stride := divisor_of(stride)) < found:
            found = min(found, of_stride * ranges.divisor(pick or line.start))
    return max(found, natural_alignment(line))


def item_alignment(line: Line, ranges: Ranges) -> int:
    """The bytes of the widest words that any of its items can be moved in."""
    size, natural = line.memory.dtype.itemsize, natural_alignment(line)
    if natural == size:
        return size
    view = line.memory.view
    stride = divisor_of(view.strides[line.picks.index(None)]) if view else size
    return max(math.gcd(size, stride, first_alignment(line, ranges)), natural)


def vector_items(line: Line, ranges: Ranges) -> int:
    """How many of its items one access can move."""
    size = line.memory.dtype.itemsize
    if size.bit_count() != 1 or not is_dense(line):
        return 1
    return max(first_alignment(line, ranges) // size, 1)


def is_own(line: Line) -> bool:
    """Whether it is a part of an array that differs from program to program, and not one such as a weight."""
    places = sources(*(each for each in (*line.picks, line.start) if each))
    return line.memory.view is not None and any(isinstance(each, ProgramId) for each in places)


def run_items(lines: Sequence[Line], ranges: Ranges) -> int:
    """The most consecutive items that a thread should have, of tiles that go to and from these lines.

    A line that cannot move a whole run at once is not coalesced. What all programs share comes from the cache, and so
    has no say.
    """
    deciding = [line for line in lines if is_own(line)] or lines
    vectors = [(vector_items(line, ranges), line.memory.dtype.itemsize) for line in deciding]
    narrow = [items for items, size in vectors if items * size < VECTOR_BYTES]
    return min(narrow) if narrow else max((items for items, _ in vectors), default=1)


def natural_alignment(line: Line) -> int:
    """A launch checks that its arrays have this much."""
    dtype = line.memory.dtype
    return math.gcd(dtype.itemsize, max(leaf.alignment for _, leaf in structs.leaves(dtype)))
