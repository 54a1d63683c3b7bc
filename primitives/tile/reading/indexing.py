"""``value[index]`` for any value, and assignments to the items of a tile."""

from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Node

from . import arrays, moves, orders
from .arrays import checked, one_for_each_axis
from .builder import Builder
from .elementwise import call_ufunc, converted, field, where, with_field
from .slices import index_in, span_of
from .values import Array, Scalar, Tile, UnsupportedError, describe, is_constant, is_mask, is_python, shape_of, shaped

_MASK = "a mask must have the shape of what it selects from."


def get_item(builder: Builder, value: Any, index: Any) -> Any:
    if isinstance(value, Array):
        gets_axis = len(value.shape) == 1 and isinstance(index, tuple) and any(part is None for part in index)
        if not gets_axis:
            return arrays.get_item(builder, value, index)
        value = moves.as_view(builder, value, "a new axis")
    if isinstance(value, Scalar | Tile) and isinstance(index, str):
        return field(builder, value, index)
    if isinstance(value, Tile):
        return _of_tile(builder, value, index)
    if isinstance(value, Scalar):
        raise TypeError(f"{describe(value)} cannot be indexed. Does its array have fewer axes than you meant?")
    if isinstance(value, tuple | list) and not is_constant(index):
        return _of_tuple(builder, value, index)
    if not is_constant(index) or not hasattr(value, "__getitem__"):
        kind = "a global array" if isinstance(value, np.ndarray) else describe(value)
        raise UnsupportedError(f"{kind} cannot be indexed in a kernel. Pass an array as an argument, and index that.")
    return value[index]


def _of_tuple(builder: Builder, members: Any, index: Any) -> Any:
    """A small table, by an index that is no constant."""
    if not members or shape_of(index) or any(isinstance(each, Array | tuple) for each in members):
        raise UnsupportedError("this tuple needs a constant index. Loop over its members, or pass it as an array.")
    place = checked(builder, index, builder.constant(len(members)), "the tuple")
    chosen = members[0]
    for number, member in enumerate(members[1:], 1):
        chosen = where(builder, call_ufunc(builder, np.equal, place, number), member, chosen)
    return replace(chosen, is_python=True) if len(members) > 1 and all(map(is_python, members)) else chosen


def _is_all(part: Any) -> bool:
    return isinstance(part, slice) and is_constant(part) and part == slice(None)


def _of_tile(builder: Builder, tile: Tile, index: Any) -> Scalar | Tile:
    if is_mask(index) and len(index.shape) == 2:
        _require_shape(builder, index, tile.shape)
        return Tile.of(orders.select(builder, tile.node, index.node))
    parts = one_for_each_axis(index, len(tile.shape), "a tile")
    taken = [part for part in parts if part is not None]
    if len(taken) < len(parts):
        return _with_new_axis(builder, _of_tile(builder, tile, tuple(taken)), parts)
    if all(map(_is_all, parts)):
        return replace(tile)
    if len(parts) == 2:
        return _of_rows(builder, tile, *parts)
    if isinstance(parts[0], slice):
        span = span_of(builder, parts[0], tile.length)
        return Tile(moves.part(builder, tile.node, span), (span.length,), tile.memories)
    at = checked(builder, parts[0], tile.length, "the tile")
    if is_mask(at):
        return Tile.of(orders.select(builder, tile.node, at.node))
    return shaped(moves.take(builder, tile.node, at.node), shape_of(at))


def _require_shape(builder: Builder, mask: Tile, shape: tuple[Node, ...]) -> None:
    if len(mask.shape) != len(shape):
        raise IndexError(_MASK)
    for length, own in zip(shape, mask.shape, strict=True):
        builder.require_equal_lengths(length, own, _MASK)


def _with_new_axis(builder: Builder, value: Scalar | Tile, parts: list[Any]) -> Tile:
    if not isinstance(value, Tile) or len(value.shape) != 1 or len(parts) != 2:
        raise UnsupportedError("a tile has one or two axes. Use t[:, None] or t[None, :] on a 1-D tile.")
    shape = value.length, builder.constant(1)
    return replace(value, shape=shape[::-1] if parts[0] is None else shape)


def _of_rows(builder: Builder, tile: Tile, of_rows: Any, of_columns: Any) -> Scalar | Tile:
    """The items of a 2-D tile are taken by their places in it."""
    height, width = tile.shape
    rows, columns = _indices(builder, of_rows, height), _indices(builder, of_columns, width)
    slices = [part for part in (of_rows, of_columns) if isinstance(part, slice)]
    if slices and isinstance(rows, Tile) and isinstance(columns, Tile):
        if len(rows.shape) + len(columns.shape) > 2:
            raise UnsupportedError("a tile has one or two axes. Index the rows with a 1-D tile.")
        rows = replace(rows, shape=(rows.length, builder.constant(1)))
    places = call_ufunc(builder, np.add, call_ufunc(builder, np.multiply, rows, Scalar(width)), columns)
    taken = moves.take(builder, tile.node, places.node)
    is_view = not shape_of(of_rows) and not shape_of(of_columns)
    return Tile(taken, places.shape, tile.memories) if slices and is_view else shaped(taken, shape_of(places))


def _indices(builder: Builder, part: Any, length: Node) -> Scalar | Tile:
    """What one part of an index takes of an axis."""
    if isinstance(part, slice):
        span = span_of(builder, part, length)
        return Tile.of(index_in(builder, span, builder.position(span.length)))
    at = checked(builder, part, length, "the tile")
    return Tile.of(orders.select(builder, builder.position(length), at.node)) if is_mask(at) else at


def with_item(builder: Builder, tile: Tile, index: Any, value: Any) -> Tile:
    """The tile after ``tile[index] = value``."""
    if isinstance(index, str):
        return with_field(builder, tile, index, value)
    index = moves.as_operand(builder, index)
    if not shape_of(value) and (mask := _as_mask(builder, tile, index)):
        filler = converted(builder, value, tile.dtype)
        return replace(tile, node=where(builder, mask, filler, tile).node)
    places = _of_tile(builder, Tile(builder.position(tile.length), tile.shape), index)
    line = builder.new_buffer("changed", tile.dtype, tile.length)
    builder.add(nodes.Store(line, tile.node))
    arrays.scatter(builder, line, places, value, are_distinct=not _has_index_tile(index))
    return replace(tile, node=moves.load(builder, line))


def _has_index_tile(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(shape_of(part) and not is_mask(part) for part in parts)


def _as_mask(builder: Builder, tile: Tile, index: Any) -> Tile | None:
    """For a mask of the tile's own shape, or the index of one item."""
    if is_mask(index) and len(index.shape) == len(tile.shape):
        _require_shape(builder, index, tile.shape)
        return Tile(index.node, tile.shape)
    if len(tile.shape) == 1 and isinstance(index, Scalar | int | np.integer):
        at = checked(builder, index, tile.length, "the tile")
        return Tile.of(builder.apply("equal", builder.position(tile.length), at.node))
    return None


def flipped(builder: Builder, m: Any, axis: Any = None) -> Any:
    """`np.flip`."""
    axes = range(len(shape_of(m)))
    chosen = axes if axis is None else [axes[axis]]
    return get_item(builder, m, tuple(slice(None, None, -1 if each in chosen else 1) for each in axes))
