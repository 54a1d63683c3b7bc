"""Reads and writes the parts of a kernel's arrays."""

from dataclasses import replace
from typing import Any

from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import kind_of, parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import FLOAT32, INT64, Apply, Line, Memory, Node

from . import moves, orders
from .broadcasting import broadcast_to
from .builder import Builder
from .elementwise import field_dtype
from .scalars import as_index, as_node, require_fit
from .slices import checked_index, index_in, span_in, span_of
from .values import Array, Listed, Scalar, Span, Tile, UnsupportedError, describe, is_mask, shape_of, shaped


def one_for_each_axis(index: Any, axes: int, what: str) -> list[Any]:
    """The parts of an index, with its ellipsis spelled out. A None, which adds an axis, stays."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(each, Listed | list) for each in (index, *parts)):
        raise UnsupportedError("a list cannot be an index in a kernel. Use a slice, or a tile such as tile.arange(n).")
    missing = axes - sum(part is not None and part is not ... for part in parts)
    if missing < 0:
        raise IndexError(f"there are too many indices for {what}, which has {axes} {'axis' if axes == 1 else 'axes'}.")
    at = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def checked(builder: Builder, index: Any, length: Node, what: str) -> Scalar | Tile:
    """An index or a tile of them, counted from the start, or else a mask."""
    index = moves.as_operand(builder, index)
    if not isinstance(index, Tile):
        return Scalar(checked_index(builder, as_index(builder, index), length, what))
    if is_mask(index):
        return moves.as_tile(builder, index, "a selection")
    if index.dtype.kind not in "iu":
        raise IndexError(f"a tile of indices must have integers or bools; got {index.dtype}. Use .astype(np.int64).")
    return Tile(checked_index(builder, builder.cast(index.node, INT64), length, what), index.shape)


def _narrowed(builder: Builder, array: Array, index: Any) -> tuple[Array, Any]:
    """Applies the slices, and all indices but one if no slice is left. That one, or a tile of them, is given back."""
    name = array.memory.name
    parts = one_for_each_axis(index, len(array.order), name)
    if any(part is None for part in parts):
        raise UnsupportedError("an array cannot get a new axis here. Load it first, as in tile.load(a)[:, None].")
    tiles = [place for place, part in enumerate(parts) if shape_of(part)]
    has_slice = any(isinstance(part, slice) for part in parts)
    if len(tiles) + has_slice > 1:
        raise UnsupportedError(
            "a tile can index one axis of an array, and integers must index the others. Loop over the indices to "
            "load whole rows, or pass the array flattened."
        )
    kept = None if has_slice else next(iter(tiles), len(parts) - 1)
    axes = list(array.axes)
    for place, (axis, span, part) in enumerate(zip(array.order, array.spans, parts, strict=True)):
        if isinstance(part, slice):
            axes[axis] = span_in(builder, span, span_of(builder, part, span.length))
        elif place != kept:
            axes[axis] = index_in(builder, span, checked(builder, part, span.length, f"axis {axis} of {name}").node)
    order = tuple(axis for axis in array.order if isinstance(axes[axis], Span))
    return Array(array.memory, tuple(axes), order), None if kept is None else parts[kept]


def locate(builder: Builder, array: Array, index: Any) -> tuple[Line, Scalar | Tile | None]:
    """The line that an index picks from, and the checked indices or the mask within it. None stands for all of it."""
    if not array.order:
        one_for_each_axis(index, 0, array.memory.name)
        return moves.only_line(builder, array), Scalar(builder.constant(0))
    narrowed, last = _narrowed(builder, array, index)
    line = moves.line_of(narrowed)
    what = f"axis {narrowed.order[0]} of {array.memory.name}"
    return line, None if last is None else checked(builder, last, line.length, what)


def get_item(builder: Builder, array: Array, index: Any) -> Any:
    if isinstance(index, str):
        dtype = field_dtype(array.dtype, index)
        (offset,) = (offset for name, _, offset in structs.fields(array.dtype) if name == index)
        return viewed_as(builder, array, index, dtype, offset)
    parts = one_for_each_axis(index, len(array.order), array.memory.name)
    if any(isinstance(part, slice) for part in parts):
        return _narrowed(builder, array, index)[0]
    line, at = locate(builder, array, index)
    assert at
    if is_mask(at):
        return Tile.of(orders.select(builder, moves.load(builder, line), at.node))
    return shaped(moves.gather(builder, line, at.node), shape_of(at))


def viewed_as(builder: Builder, array: Array, name: str, dtype: DType, offset: int = 0) -> Array:
    """A field of each item, or all its bytes as another type. The lowered kernel takes that as an array of its own."""
    whole, view = array.memory, array.memory.view
    assert view
    misalignment = (view.misalignment + offset) % VECTOR_BYTES
    view = view._replace(item=parse_dtype(dtype), offset=view.offset + offset, misalignment=misalignment)
    memory: Memory = builder.once((whole, name, dtype), Memory("", dtype, view, whole.argument))
    if not memory.name:
        memory.name = builder.names.new(f"{whole.name}_{name}")
        builder.arguments[memory.name] = view
    return replace(array, memory=memory)


def store(builder: Builder, a: Any, t: Any) -> None:
    if not isinstance(a, Array):
        hint = "Pass a part of the array first, as in tile.store(out[row], t), with no offsets added to it."
        if isinstance(a, Scalar):
            hint = "To write one item, use out[row] = s."
        raise TypeError(f"tile.store writes to a 1-D part of an argument; got {describe(a)}. {hint}")
    line, t = moves.line_of(a), moves.from_list(builder, t)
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


def prefetch(builder: Builder, a: Any) -> None:
    if not isinstance(a, Array):
        raise TypeError(f"tile.prefetch takes a 1-D part of an argument, such as x[row]; got {describe(a)}.")
    builder.add(nodes.Prefetch(moves.line_of(a)))


def assigned(builder: Builder, value: Any, dtype: DType, shape: tuple[Node, ...]) -> Node:
    """A value that is assigned to items of that type and shape."""
    fitted = broadcast_to(builder, value if dtype.names else moves.from_list(builder, value, dtype), shape)
    if isinstance(fitted, Scalar) and not shape and dtype.kind == "i":
        require_fit(builder, fitted.node, dtype, "Use an array of a wider type, or convert with .astype.")
    return as_node(builder, fitted, dtype)


def set_item(builder: Builder, array: Array, index: Any, value: Any) -> None:
    if isinstance(index, str):
        array, index = get_item(builder, array, index), ...
    line, at = locate(builder, array, index)
    if at is None:
        items = assigned(builder, value, array.dtype, (line.length,))
        builder.add(nodes.Store(line, builder.filled(items, line.length)))
        return
    if is_mask(at):
        at = Tile.of(orders.select(builder, builder.position(line.length), at.node))
    scatter(builder, line, at, value)


def scatter(builder: Builder, line: Line, at: Scalar | Tile, value: Any, *, are_distinct: bool = False) -> None:
    items = assigned(builder, value, line.memory.dtype, shape_of(at))
    may_collide = items.length and not (are_distinct or _are_distinct(builder, at.node))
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


def atomic_add(builder: Builder, a: Any, t: Any, at: Any = None) -> None:
    if not isinstance(a, Array):
        raise TypeError(f"tile.atomic_add adds to a 1-D array; got {describe(a)}. For one item, pass at=.")
    least_bytes = {"i": 4, "u": 4, "f": 2}.get(kind_of(a.dtype))
    if least_bytes is None or a.dtype.itemsize < least_bytes:
        raise TypeError(f"a GPU has no atomic addition for {a.dtype}. Use floats, or 32-bit or 64-bit integers.")
    line = moves.line_of(a)
    index = Tile.of(builder.position(line.length)) if at is None else checked(builder, at, line.length, a.memory.name)
    if is_mask(index):
        raise IndexError("at= takes indices, and not a mask. Use np.where(mask, t, 0), or t[mask].")
    addend = as_node(builder, broadcast_to(builder, t, shape_of(index)), a.dtype)
    builder.add(nodes.Scatter(line, index.node, addend, "add"))
