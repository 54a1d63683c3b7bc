"""``value[index]``, to read and to write, for arrays and for tiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, INT64, Apply, Line, Memory, Node

from . import moves, orders
from .builder import Builder
from .elementwise import broadcast, call_ufunc, converted, field, field_dtype, shaped, size_of, where
from .scalars import as_index, as_node
from .slices import checked_index, index_in, span_in, span_of
from .values import Array, Scalar, Span, Tile, UnsupportedError, describe, is_constant

_ALL = slice(None)


def get_item(builder: Builder, value: Any, index: Any) -> Any:
    if isinstance(value, Array):
        return _of_array(builder, value, index)
    if isinstance(value, Scalar | Tile) and isinstance(index, str):
        return field(builder, value, index)
    if isinstance(value, Tile):
        return _of_tile(builder, value, index)
    if isinstance(value, Scalar):
        raise TypeError(f"{describe(value)} cannot be indexed. Does its array have fewer axes than you meant?")
    if is_constant(index):
        return value[index]
    return _of_tuple(builder, value, index)


def _of_tuple(builder: Builder, members: Any, index: Any) -> Any:
    """A small table, by an index that is no constant."""
    if not isinstance(members, tuple | list) or not members or any(isinstance(m, Array | tuple) for m in members):
        raise UnsupportedError(
            f"{describe(members)} needs a constant index. Loop over its members, or pass it as an array argument."
        )
    place = Scalar(checked_index(builder, as_index(builder, index), builder.constant(len(members)), "the tuple"))
    chosen = members[0]
    for number, member in enumerate(members[1:], 1):
        chosen = where(builder, call_ufunc(builder, np.equal, place, number), member, chosen)
    return replace(chosen, is_python=True) if all(type(m) in (int, float) for m in members[1:] or [None]) else chosen


def _one_for_each_axis(index: Any, axes: int, what: str) -> list[Any]:
    """Ellipses are spelled out. A None, which adds an axis, stays."""
    parts = list(index) if isinstance(index, tuple) else [index]
    missing = axes - sum(part is not None and part is not ... for part in parts)
    if missing < 0:
        raise IndexError(f"there are too many indices for {what}, which has {axes} {'axis' if axes == 1 else 'axes'}.")
    at = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *[_ALL] * missing, *parts[at + 1 :]]


def _narrowed(builder: Builder, array: Array, index: Any) -> tuple[Array, Any]:
    """Applies the slices, and all indices but one if no slice is left. That one, or a tile of them, is given back."""
    name = array.memory.name
    parts = _one_for_each_axis(index, len(array.order), name)
    if any(part is None for part in parts):
        raise UnsupportedError("an array cannot get a new axis here. Load it first, as in tile.load(a)[:, None].")
    tiles = [place for place, part in enumerate(parts) if isinstance(part, Tile | Array)]
    has_slice = any(isinstance(part, slice) for part in parts)
    if len(tiles) + has_slice > 1:
        raise UnsupportedError("a tile can index one axis, and integers the others. Pass the array flattened.")
    kept = tiles[0] if tiles else None if has_slice else len(parts) - 1
    axes = list(array.axes)
    for place, (axis, span, part) in enumerate(zip(array.order, array.spans, parts, strict=True)):
        if isinstance(part, slice):
            axes[axis] = span_in(builder, span, span_of(builder, part, span.length))
        elif place != kept:
            chosen = checked_index(builder, as_index(builder, part), span.length, f"axis {axis} of {name}")
            axes[axis] = index_in(builder, span, chosen)
    order = tuple(axis for axis in array.order if isinstance(axes[axis], Span))
    return Array(array.memory, tuple(axes), order), None if kept is None else parts[kept]


def locate(builder: Builder, array: Array, index: Any) -> tuple[Line, Scalar | Tile | None]:
    """The line that an index picks from, and the checked indices or the mask within it. None stands for all of it."""
    if not array.order:
        # The lowered kernel has an array with no axes as one of one item.
        _one_for_each_axis(index, 0, array.memory.name)
        zero, one = builder.constant(0), builder.constant(1)
        return Line(array.memory, (None,), zero, one, one), Scalar(zero)
    narrowed, last = _narrowed(builder, array, index)
    line = moves.line_of(narrowed)
    what = f"axis {narrowed.order[0]} of {array.memory.name}"
    return line, None if last is None else _checked(builder, last, line.length, what)


def _checked(builder: Builder, index: Any, length: Node, what: str) -> Scalar | Tile:
    index = moves.as_operand(builder, index)
    if not isinstance(index, Tile):
        return Scalar(checked_index(builder, as_index(builder, index), length, what))
    if index.dtype == BOOL:
        return moves.as_tile(builder, index, "a selection")
    if index.dtype.kind not in "iu":
        raise IndexError(f"a tile of indices must have integers or bools; got {index.dtype}. Use .astype(np.int64).")
    return Tile(checked_index(builder, builder.cast(index.node, INT64), length, what), index.shape)


def _of_array(builder: Builder, array: Array, index: Any) -> Any:
    if isinstance(index, str):
        return replace(array, memory=_field_memory(builder, array.memory, index))
    parts = _one_for_each_axis(index, len(array.order), array.memory.name)
    if any(isinstance(part, slice) for part in parts):
        return _narrowed(builder, array, index)[0]
    line, at = locate(builder, array, index)
    assert at
    if isinstance(at, Tile) and at.dtype == BOOL:
        return Tile.of(orders.select(builder, moves.load(builder, line), at))
    return shaped(moves.gather(builder, line, at.node), getattr(at, "shape", ()))


def _field_memory(builder: Builder, memory: Memory, name: str) -> Memory:
    """One field of an array of structs, which the lowered kernel takes as an array of its own."""
    dtype, view = field_dtype(memory.dtype, name), memory.view
    assert view
    (offset,) = (offset for each, _, offset in structs.fields(memory.dtype) if each == name)
    misalignment = (view.misalignment + offset) % VECTOR_BYTES
    view = view._replace(item=parse_dtype(dtype), offset=view.offset + offset, misalignment=misalignment)
    found: Memory = builder.once((memory, name), Memory("", dtype, view, memory.argument))
    if not found.name:
        found.name = builder.names.new(f"{memory.name}_{name}")
        builder.arguments[found.name] = view
    return found


def _of_tile(builder: Builder, tile: Tile, index: Any) -> Scalar | Tile:
    parts = _one_for_each_axis(index, len(tile.shape), "a tile")
    taken = [part for part in parts if part is not None]
    if len(taken) < len(parts):
        return _with_new_axis(builder, _of_tile(builder, tile, tuple(taken)), parts)
    if all(isinstance(part, slice) and is_constant(part) and part == _ALL for part in parts):
        return replace(tile)
    if len(parts) == 2:
        return _of_rows(builder, tile, *parts)
    if isinstance(parts[0], slice):
        span = span_of(builder, parts[0], tile.length)
        return Tile(moves.part(builder, tile.node, span), (span.length,), tile.memories)
    at = _checked(builder, parts[0], tile.length, "the tile")
    if isinstance(at, Tile) and at.dtype == BOOL:
        return Tile.of(orders.select(builder, tile.node, at))
    return shaped(moves.take(builder, tile.node, at.node), getattr(at, "shape", ()))


def _with_new_axis(builder: Builder, value: Scalar | Tile, parts: list[Any]) -> Tile:
    if not isinstance(value, Tile) or len(value.shape) != 1 or len(parts) != 2:
        raise UnsupportedError("a tile has one or two axes. Use t[:, None] or t[None, :] on a 1-D tile.")
    shape = value.length, builder.constant(1)
    return replace(value, shape=shape[::-1] if parts[0] is None else shape)


def _of_rows(builder: Builder, tile: Tile, *parts: Any) -> Scalar | Tile:
    """Integers and slices of a 2-D tile."""
    one, (_, width) = builder.constant(1), tile.shape
    rows, columns = (
        span_of(builder, part, length)
        if isinstance(part, slice)
        else Span(checked_index(builder, as_index(builder, part), length, "the tile"), one, one)
        for part, length in zip(parts, tile.shape, strict=True)
    )
    shape = tuple(span.length for span, part in zip((rows, columns), parts, strict=True) if isinstance(part, slice))
    position = builder.position(size_of(builder, shape)) if shape else builder.constant(0)
    row = builder.apply("floor_divide", position, columns.length)
    column = builder.apply("remainder", position, columns.length)
    row_start = builder.apply("multiply", index_in(builder, rows, row), width)
    taken = moves.take(builder, tile.node, builder.apply("add", row_start, index_in(builder, columns, column)))
    return Tile(taken, shape, tile.memories) if shape else Scalar(taken)


def store(builder: Builder, a: Any, t: Any) -> None:
    if not isinstance(a, Array):
        hint = "To write one item, use out[row] = s." if isinstance(a, Scalar) else "The array comes first."
        raise TypeError(f"tile.store writes to a 1-D part of an argument; got {describe(a)}. {hint}")
    line = moves.line_of(a)
    if not isinstance(t, Tile | Array):
        raise ValueError(f"tile.store takes a tile; got {describe(t)}. To store a scalar, use out[row] = s.")
    tile = moves.as_tile(builder, t, "tile.store")
    message = "a tile is stored in an array of another length. Slice the array, or the tile, to make them equal."
    builder.require_equal_lengths(line.length, tile.length, message)
    if formulas.is_fp8(a.dtype) and tile.dtype != a.dtype:
        wide = tile.node if tile.dtype == nodes.FLOAT64 else builder.cast(tile.node, FLOAT32)
        builder.add(nodes.Store(line, builder.apply("saturate", wide, dtype=a.dtype)))
    else:
        builder.add(nodes.Store(line, builder.cast(tile.node, a.dtype)))


def _fitted(builder: Builder, value: Any, line: Line, shape: tuple[Node, ...]) -> Node:
    """A value that is assigned to items of that shape."""
    value = moves.as_operand(builder, value)
    if isinstance(value, Tile) and not shape:
        raise ValueError("a tile cannot be assigned to one item. Reduce it, or use tile.store(out[row], t).")
    (value,), _ = broadcast(builder, [value], shape)
    return as_node(builder, value, line.memory.dtype)


def set_item(builder: Builder, array: Array, index: Any, value: Any) -> None:
    if isinstance(index, str):
        array, index = _of_array(builder, array, index), ...
    line, at = locate(builder, array, index)
    if at is None:
        builder.add(nodes.Store(line, builder.filled(_fitted(builder, value, line, (line.length,)), line.length)))
        return
    if isinstance(at, Tile) and at.dtype == BOOL:
        at = Tile.of(orders.select(builder, builder.position(line.length), at))
    items = _fitted(builder, value, line, getattr(at, "shape", ()))
    may_collide = items.length and not _are_distinct(builder, at.node)
    builder.add(nodes.Scatter(line, at.node, items, "last" if may_collide else "any"))


def _are_distinct(builder: Builder, indices: Node) -> bool:
    if not isinstance(indices, Apply):
        return isinstance(indices, nodes.Position)
    tiles = [each for each in indices.operands if each.length]
    if indices.function == "multiply" and len(tiles) == 1:
        (factor,) = (each for each in indices.operands if each.length is None)
        return builder.ranges.is_sure(builder.apply("not_equal", factor, 0)) and _are_distinct(builder, tiles[0])
    if indices.function in ("add", "subtract") and len(tiles) == 1:
        return _are_distinct(builder, tiles[0])
    return indices.function == "within" and indices.detail == orders.DISTINCT


def with_item(builder: Builder, tile: Tile, index: Any, value: Any) -> Tile:
    """The tile after ``tile[index] = value``, for a mask and a scalar, or for one item."""
    index = moves.as_operand(builder, index)
    is_mask = isinstance(index, Tile) and index.dtype == BOOL
    is_item = len(tile.shape) == 1 and not isinstance(index, Tile | slice | tuple | str)
    if isinstance(value, Tile | Array) or not (is_mask or is_item):
        raise UnsupportedError("only t[mask] = scalar and t[i] = scalar change a tile. Use t = np.where(mask, u, t).")
    if is_item:
        at = _checked(builder, index, tile.length, "the tile")
        index = Tile.of(builder.apply("equal", builder.position(tile.length), at.node))
    (mask,), _ = broadcast(builder, [index], tile.shape)
    return replace(tile, node=where(builder, mask, converted(builder, value, tile.dtype), tile).node)


def atomic_add(builder: Builder, a: Any, t: Any, at: Any = None) -> None:
    if not isinstance(a, Array):
        raise TypeError(f"tile.atomic_add adds to a 1-D array; got {describe(a)}. For one item, pass at=.")
    if not (a.dtype.kind in "iu" and a.dtype.itemsize >= 4) and not (
        parse_dtype(a.dtype).kind == "f" and a.dtype.itemsize > 1
    ):
        raise TypeError(f"a GPU has no atomic addition for {a.dtype}. Use floats, or 32-bit or 64-bit integers.")
    line = moves.line_of(a)
    index = Tile.of(builder.position(line.length)) if at is None else _checked(builder, at, line.length, a.memory.name)
    if index.dtype == BOOL:
        raise IndexError("at= takes indices, and not a mask. Use np.where(mask, t, 0), or t[mask].")
    builder.add(nodes.Scatter(line, index.node, _fitted(builder, t, line, getattr(index, "shape", ())), "add"))
