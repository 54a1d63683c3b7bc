"""NumPy's broadcasting, for tiles of one or two axes."""

from collections.abc import Sequence
from typing import Any

from coopbench.primitives.tile.graph.nodes import Node

from .builder import Builder
from .moves import as_operand, take
from .values import Scalar, Tile

Shape = tuple[Node, ...]
UNEQUAL = "tiles of different lengths cannot be combined. Slice them to one length."


def broadcast(builder: Builder, given: Sequence[Any]) -> tuple[list[Any], Shape]:
    """The values and the shape of their result. Each tile gets that shape, or else becomes its only item."""
    values = [as_operand(builder, each) for each in given]
    tiles = [each for each in values if isinstance(each, Tile)]
    axes = max((len(tile.shape) for tile in tiles), default=0)
    along_axes = zip(*(_padded(builder, tile.shape, axes) for tile in tiles), strict=True)
    shape = tuple(_common_length(builder, lengths) for lengths in along_axes)
    whole = next((tile.length for tile in tiles if not any(_repeats(builder, tile, shape))), None)
    return [_spread(builder, each, shape, whole) if isinstance(each, Tile) else each for each in values], shape


def broadcast_to(builder: Builder, given: Any, shape: Shape) -> Any:
    """A value that is assigned to items of that shape."""
    value = as_operand(builder, given)
    if not isinstance(value, Tile):
        return value
    if not shape:
        raise ValueError("a tile cannot be assigned to one item. Reduce it, or use tile.store(out[row], t).")
    if len(value.shape) > len(shape):
        raise ValueError("a 2-D tile does not fit a 1-D one. Use .ravel() first.")
    return _spread(builder, value, shape, None)


def _padded(builder: Builder, shape: Shape, axes: int) -> Shape:
    return (builder.constant(1),) * (axes - len(shape)) + shape


def _is_one(builder: Builder, length: Node) -> bool:
    return builder.ranges.are_equal(length, builder.constant(1))


def _common_length(builder: Builder, lengths: Sequence[Node]) -> Node:
    if all(builder.ranges.are_equal(lengths[0], each) for each in lengths):
        return lengths[0]
    return next(each for each in lengths if not _is_one(builder, each))


def _repeats(builder: Builder, tile: Tile, shape: Shape) -> list[bool]:
    """For each axis of the shape, whether the tile is repeated along it."""
    pairs = zip(_padded(builder, tile.shape, len(shape)), shape, strict=True)
    return [not builder.ranges.are_equal(own, wanted) and _is_one(builder, own) for own, wanted in pairs]


def _spread(builder: Builder, tile: Tile, shape: Shape, size: Node | None) -> Scalar | Tile:
    """`size` is the length of another tile that has the shape."""
    repeats = _repeats(builder, tile, shape)
    for own, wanted, is_repeated in zip(_padded(builder, tile.shape, len(shape)), shape, repeats, strict=True):
        if not is_repeated:
            builder.require_equal_lengths(wanted, own, UNEQUAL)
    if not any(repeats):
        return tile
    if all(repeats):
        return Scalar(take(builder, tile.node, builder.constant(0)))
    position = builder.position(size or builder.size_of(shape))
    index = builder.apply("remainder" if repeats[0] else "floor_divide", position, shape[1])
    return Tile(take(builder, tile.node, index), shape)
