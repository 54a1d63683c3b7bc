"""Moves items between memory and tiles, and between the places of a tile.

A thread holds only its own items of a tile. To get at others, the tile is read again from its array if that is
unchanged, and otherwise goes through a buffer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Apply, Line, Node
from coopbench.primitives.tile.survey import LONGEST_HELD

from .builder import Builder
from .scalars import as_index, as_node
from .slices import index_in, known_difference, span_in
from .values import Array, Scalar, Span, Tile, UnsupportedError, describe, dtype_of, shape_of

# Functions that cost next to nothing, and so are applied again rather than their results kept.
_CHEAP = ("cast", "field", "view", "identity", "within")
_LONGEST_LIST = 64
_NEGATIVE_PAD = "np.pad cannot add a negative count of items. To drop items, use a slice."


def line_of(array: Array) -> Line:
    if len(array.order) != 1:
        raise UnsupportedError(
            f"a tile comes from, or goes to, a 1-D array; got {describe(array)}. Pick a row, as in x[row], or reshape "
            "the array before the launch."
        )
    picks = tuple(None if isinstance(each, Span) else each for each in array.axes)
    return Line(array.memory, picks, *array.spans[0])


def only_line(builder: Builder, array: Array) -> Line:
    """The lowered kernel has an array with no axes as one of one item."""
    zero, one = builder.constant(0), builder.constant(1)
    return Line(array.memory, (None,), zero, one, one)


def load(builder: Builder, line: Line) -> Node:
    tile: Node = builder.add(nodes.Load(line, dtype=line.memory.dtype, length=line.length))
    if tile.dtype == nodes.BOOL:
        # In memory any byte but zero is true, and the wrappers take the bytes as they are.
        tile = builder.apply("not_equal", tile, 0)
    builder.remember(("line", tile), line)
    return tile


def gather(builder: Builder, line: Line, index: Node) -> Node:
    return builder.add(nodes.Gather(line, index, dtype=line.memory.dtype, length=index.length))


def as_operand(builder: Builder, value: Any) -> Any:
    """An array that is computed with is loaded as it is, as NumPy would read it."""
    if not isinstance(value, Array):
        return value
    if not value.order:
        return Scalar(gather(builder, only_line(builder, value), builder.constant(0)))
    return Tile.of(load(builder, line_of(value)))


def from_list(builder: Builder, value: Any, dtype: DType | None = None) -> Any:
    """A list or a tuple of numbers becomes a tile, as in `np.array`. Any other value stays as it is."""
    if not isinstance(value, tuple | list):
        return value
    if any(isinstance(each, Tile | Array | tuple | list) for each in value):
        raise UnsupportedError("only a flat list of numbers can be a tile. To join tiles, use np.stack.")
    if len(value) > _LONGEST_LIST:
        raise UnsupportedError(f"a list that is a tile takes up to {_LONGEST_LIST} numbers. Pass an array instead.")
    dtype = dtype or np.result_type(*map(dtype_of, value or [0.0]))
    length = builder.constant(len(value))
    items, *later = (as_node(builder, each, dtype) for each in value or [0])
    for place, item in enumerate(later, 1):
        items = builder.apply("where", builder.apply("equal", builder.position(length), place), item, items)
    return Tile.of(builder.filled(items, length))


def as_view(builder: Builder, value: Any, what: str) -> Tile:
    """A tile that is about to get another shape. Of an array, NumPy makes a view, which shows later writes."""
    tile = as_tile(builder, value, what, is_flat=False)
    return replace(tile, memories=frozenset([value.memory]), array=value) if isinstance(value, Array) else tile


def up_to_date(builder: Builder, value: Any) -> Any:
    """A view of an array is loaded again if that may have been written."""
    if isinstance(value, Tile) and value.array and builder.recall(("line", value.node)) is None:
        return replace(value, node=load(builder, line_of(value.array)))
    return value


def as_tile(builder: Builder, value: Any, what: str, *, is_flat: bool = True) -> Tile:
    tile = as_operand(builder, value)
    if not isinstance(tile, Tile):
        raise TypeError(f"{what} takes a tile; got {describe(value)}.")
    if is_flat and len(tile.shape) != 1:
        raise UnsupportedError(f"{what} takes a 1-D tile; got {describe(value)}. Use .ravel() first.")
    return tile


def take(builder: Builder, tile: Node, index: Node) -> Node:
    """The item at an index, or the items at a tile of them. They must lie in the tile."""
    taken = _moved(builder, tile, index, lambda line: gather(builder, line, index))
    return builder.filled(taken, index.length) if index.length else taken


def part(builder: Builder, tile: Node, span: Span) -> Node:
    def read(line: Line) -> Node:
        whole = Span(line.start, line.step, line.length)
        return load(builder, Line(line.memory, line.picks, *span_in(builder, whole, span)))

    is_prefix = (span.start, span.step) == (builder.constant(0), builder.constant(1))
    if is_prefix and _is_sorted(tile):
        return builder.apply("resized", tile, length=span.length)
    index = index_in(builder, span, builder.position(span.length))
    return builder.filled(_moved(builder, tile, index, read), span.length)


def _is_sorted(tile: Node) -> bool:
    """Whether it is a result of a sort, whose threads have the tile whole, and so keep its first items as they are."""
    while isinstance(tile, Apply) and tile.function in _CHEAP:
        tile = tile.operands[0]
    return isinstance(tile, nodes.Sort | nodes.SortedValues)


def pad(builder: Builder, array: Any, pad_width: Any, *, constant_values: Any = 0) -> Any:
    """`np.pad`. Items that are added to the end of a short tile leave the others in their threads."""
    tile = as_tile(builder, array, "np.pad")
    widths = pad_width if isinstance(pad_width, tuple | list) else (pad_width, pad_width)
    if len(widths) != 2 or shape_of(constant_values) or isinstance(constant_values, tuple | list):
        raise UnsupportedError("np.pad takes counts and one number here, as in np.pad(t, (0, 3), constant_values=1).")
    before, after = (as_index(builder, each, "pad_width") for each in widths)
    builder.require(builder.apply("greater_equal", builder.least(before, after), 0), ValueError, _NEGATIVE_PAD)
    fill, length = as_node(builder, constant_values, tile.dtype), builder.apply("add", tile.length, after)
    length = known_difference(builder, length, builder.constant(0)) or length
    calls = [each.detail for each in nodes.sources(tile.node) if isinstance(each, Apply) and each.function == "call"]
    may_fail = any(each.may_fail for each in calls)
    if before is not builder.constant(0) or may_fail or builder.ranges.of(length).high > LONGEST_HELD:
        parts = Tile.of(builder.filled(fill, before)), tile, Tile.of(builder.filled(fill, after))
        return builder.call(np.concatenate, [parts], {})
    is_own = builder.apply("less", builder.position(length), tile.length)
    return Tile.of(builder.apply("where", is_own, builder.apply("resized", tile.node, length=length), fill))


def _moved(builder: Builder, node: Node, index: Node, read: Callable[[Line], Node]) -> Node:
    if node.length is None:
        return node
    if isinstance(node, nodes.Position):
        return index
    if isinstance(node, Apply) and (node.function in _CHEAP or _is_of_positions(node)):
        operands = [_moved(builder, each, index, read) for each in node.operands]
        # Items that all differ may be taken more than once.
        detail = None if node.function == "within" else node.detail
        return builder.apply(node.function, *operands, dtype=node.dtype, detail=detail)
    return read(line_with(builder, node))


def _is_of_positions(node: Node) -> bool:
    """Whether it is computed from nothing but positions and scalars."""
    tiles = [each for each in nodes.sources(node, through=lambda each: isinstance(each, Apply)) if each.length]
    return all(isinstance(each, Apply | nodes.Position) for each in tiles)


def line_with(builder: Builder, tile: Node) -> Line:
    """Memory that holds the tile."""
    assert tile.length
    line: Line | None = builder.recall(("line", tile))
    if line is None:
        line = builder.new_buffer("buffer", tile.dtype, tile.length)
        # A tile from before a loop is stored once, before that loop.
        scopes = builder.scopes
        loops = [depth for depth, scope in enumerate(scopes) if scope.is_loop and tile.number < scope.first_number]
        scope = scopes[loops[0] - 1] if loops else scopes[-1]
        builder.add(nodes.Store(line, tile), scope)
        scope.known["line", tile] = line
    return line
