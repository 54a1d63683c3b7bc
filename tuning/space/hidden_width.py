"""Hides a call's width from the lowering, so that one kernel serves all the widths of a rule's region.

The lowering fits a kernel to what the arguments tell of its tiles. Here the width is restated as a value of which they
tell only a bound and a divisor. Its value stays as it is, so no answer changes.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from coopbench.primitives.runtime.symbols import Size, maximum
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.families import Family, find_families
from coopbench.primitives.tile.graph.nodes import INT64, Line, Memory, Node
from coopbench.primitives.tile.graph.program import Program
from coopbench.primitives.tile.graph.ranges import LONGEST_CHUNK, Ranges
from coopbench.primitives.tile.graph.skew import find_anchor

_Part = Node | Memory | nodes.ItemFunction


class HiddenWidth(NamedTuple):
    """In the `program`, the `node` stands for the `width`."""

    program: Program
    node: Node
    width: Size


@functools.lru_cache(256)
def with_hidden_width(program: Program, widest: int, vector: int, *, is_skewed: bool) -> HiddenWidth | None:
    """None unless the longest tiles' length is that of an argument, a multiple of `vector`, and at most `widest`."""
    width, longest_families = _longest(program)
    if not (width > 0) & (width <= widest) & (width % vector == 0):
        return None
    lines = [line for family in longest_families for line in family.lines]
    lengths = [*(length for family in longest_families for length in family.lengths), *(line.length for line in lines)]
    # A length that is computed from a chunk's has no one value.
    unchunked = Ranges()
    equal = [node for node in nodes.sources(*lengths) if _is_always(node, width, unchunked)]
    given = next((node for node in equal if isinstance(node, nodes.Given)), None)
    if given is None:
        return None

    bounded = _bounded(given.text, widest, vector)
    replaced: dict[_Part, _Part] = dict.fromkeys(equal, bounded)
    # A program that is known to be the only one would get code for the first row alone.
    two = nodes.Constant(INT64.type(2), dtype=INT64, number=-1)
    ids = [node for node in nodes.sources(*program.statements()) if isinstance(node, nodes.ProgramId)]
    replaced |= {node: replace(node, count=two) for node in ids if unchunked.of(node.count).high == 1}
    # Rows that are aligned better than the knobs need get the same code.
    views = _with_odd_strides(program, lines) if is_skewed else _aligned_to(vector, lines)
    replaced |= {memory: replace(memory, view=view) for memory, view in views.items()}
    body, chunk = _copied([program.body, program.chunk], replaced)
    return HiddenWidth(replace(program, body=body, chunk=chunk), bounded, width)


def width_divisor(program: Program, most: int) -> int:
    """The greatest power of two, up to `most`, that divides the length of its longest tiles."""
    width = _longest(program)[0]
    while width % most != 0:
        most //= 2
    return most


def can_be_skewed(program: Program) -> bool:
    return any(find_anchor(family, program, Ranges({program.chunk: LONGEST_CHUNK})) for family in _longest(program)[1])


def _aligned_to(items: int, lines: Iterable[Line]) -> dict[Memory, View]:
    """Such views are never skewed."""
    return {
        line.memory: view._replace(misalignment=view.misalignment | items * view.item.size)
        for line in lines
        if (view := line.memory.view) and view.item.size.bit_count() == 1
    }


def _with_odd_strides(program: Program, lines: Sequence[Line]) -> dict[Memory, View]:
    """Views that are skewed as those of an odd width are. A kernel reads the true strides when it runs.

    Either all the rows' strides move or none does, since a skew relies on the gaps between them. For the same reason,
    the other arrays lose theirs.
    """
    all_lines = [line for family in find_families(program).values() for line in family.lines]
    views = _aligned_to(VECTOR_BYTES, all_lines)
    views |= {line.memory: line.memory.view for line in lines if line.memory.view}
    picked = {(line.memory, axis) for line in lines if line.memory.view for axis, pick in enumerate(line.picks) if pick}
    if all(views[memory].strides[axis] % (2 * views[memory].item.size) == 0 for memory, axis in picked):
        for memory, axis in picked:
            strides, size = list(views[memory].strides), views[memory].item.size
            strides[axis] = strides[axis] % (VECTOR_BYTES * size) + (VECTOR_BYTES + 1) * size
            views[memory] = views[memory]._replace(strides=tuple(strides))
    return views


def _longest(program: Program) -> tuple[Size, list[Family]]:
    """The length of the longest tiles that the arguments show, and their families. A loop's chunks count together."""
    ranges = Ranges({program.chunk: LONGEST_CHUNK})
    families = [each for each in dict.fromkeys(find_families(program).values()) if not each.depends_on_data]
    width: Size = 0
    for family in families:
        width = maximum(width, family.longest(ranges))
    return width, [each for each in families if each.longest(ranges) == width]


def _is_always(node: Node, value: Size, ranges: Ranges) -> bool:
    if not isinstance(node, nodes.Given | nodes.Apply) or node.length or node.dtype != INT64:
        return False
    exact = ranges.exact(node)
    return exact is not None and bool(exact == value)


def _bounded(text: str, widest: int, vector: int) -> Node:
    """Equal to `text`, if that is a multiple of `vector` up to `widest`."""
    # A node's inputs must have lower numbers than it has.
    numbers = iter(range(-8, 0))
    node: Node = nodes.Given(text, dtype=INT64, number=next(numbers))
    steps = [("within", widest), ("floor_divide", vector), ("multiply", vector)]
    for function, operand in steps if vector > 1 else steps[:1]:
        constant = nodes.Constant(INT64.type(operand), dtype=INT64, number=next(numbers))
        node = nodes.Apply(function, (node, constant), dtype=INT64, number=next(numbers))
    return node


def _copied(roots: list[Any], replaced: dict[_Part, _Part]) -> Any:
    """A copy of a graph, with some parts replaced. It does not recurse along nodes, since their chains may be long."""
    copies = dict(replaced)
    unfilled: list[_Part] = []

    def copy(value: Any) -> Any:
        if isinstance(value, _Part):
            if value not in copies:
                copies[value] = object.__new__(type(value))
                unfilled.append(value)
            return copies[value]
        if isinstance(value, Line):
            return Line(*map(copy, value))
        return type(value)(map(copy, value)) if type(value) in (list, tuple) else value

    result = copy(roots)
    while unfilled:
        part = unfilled.pop()
        vars(copies[part]).update({each.name: copy(getattr(part, each.name)) for each in fields(part)})
    return result
