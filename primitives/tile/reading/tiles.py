"""The functions that make a tile, or give it another shape or type."""

from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import parse_dtype, supported_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_narrow_float
from coopbench.primitives.tile.graph.nodes import FLOAT32, Node

from . import arrays, moves
from .builder import Builder
from .elementwise import converted, mapped
from .numbers import steps
from .scalars import as_count, as_index, as_node, python_integer
from .slices import count_of_steps, distance_between, index_in, is_rising
from .values import Array, Scalar, Span, Steps, Tile, UnsupportedError, describe, dtype_of, is_constant


def grid_axis(axis: Any) -> int:
    if type(axis) is not int or axis not in (0, 1, 2):
        raise ValueError(f"axis={describe(axis)} is not an axis of the grid. Use 0, 1 or 2.")
    return axis


def program_id(builder: Builder, axis: Any = 0) -> Scalar:
    builder.axes_read.add(grid_axis(axis))
    return Scalar(builder.program_ids[axis], is_python=True)


def num_programs(builder: Builder, axis: Any = 0) -> Scalar:
    return Scalar(builder.counts[grid_axis(axis)], is_python=True)


def dtype_of_constructor(callee: Any) -> DType | None:
    """The dtype that a type such as `np.float32` or `numba.int64` converts to."""
    is_numpys = isinstance(callee, type) and issubclass(callee, np.generic)
    is_numbas = type(callee).__module__.startswith("numba") and hasattr(callee, "bitwidth")
    item = supported_dtype(callee) if is_numpys or is_numbas else None
    return item.numpy if item else None


def construct(builder: Builder, dtype: DType, value: Any) -> Any:
    return dtype.type(value) if is_constant(value) else converted(builder, value, dtype)


def load(builder: Builder, a: Any, dtype: Any = None) -> Any:
    if not isinstance(a, Array | Tile) or not a.shape:
        is_item = isinstance(a, Scalar | Array)
        hint = "To read one item, use x[i] alone." if is_item else "Pass a row, such as x[row]."
        raise TypeError(f"tile.load takes a 1-D array; got {describe(a)}. {hint}")
    tile = moves.as_tile(builder, a, "tile.load")
    return astype(builder, tile, (FLOAT32 if is_narrow_float(a.dtype) else a.dtype) if dtype is None else dtype)


def astype(builder: Builder, x: Any, dtype: Any, *, copy: Any = True) -> Any:
    return converted(builder, x, parse_dtype(dtype).numpy)


def copy(builder: Builder, a: Any, dtype: Any = None) -> Any:
    wanted = None if dtype is None else parse_dtype(dtype).numpy
    if not (wanted and wanted.names):
        a = moves.from_list(builder, a, wanted)
    return converted(builder, a, wanted or dtype_of(a))


def as_array(builder: Builder, a: Any, dtype: Any = None) -> Any:
    return a if isinstance(a, Tile | Array) and dtype is None else copy(builder, a, dtype)


def view(builder: Builder, value: Any, dtype: Any) -> Any:
    """The same bits as another type."""
    wanted = parse_dtype(dtype).numpy
    if wanted.itemsize != value.dtype.itemsize or nodes.BOOL in (wanted, value.dtype):
        raise UnsupportedError(f"{value.dtype} cannot be viewed as {wanted} here. Use a type of the same size.")
    if isinstance(value, Array):
        return arrays.viewed_as(builder, value, wanted.name, wanted)
    return mapped(builder, value, "view", wanted)


def complex_part(builder: Builder, name: str, val: Any) -> Any:
    """`real` or `imag`."""
    if dtype_of(val).kind != "c":
        return val if name == "real" else full_like(builder, val, 0)
    real = np.finfo(val.dtype).dtype
    if isinstance(val, Array):
        return arrays.viewed_as(builder, val, name, real, real.itemsize if name == "imag" else 0)
    return mapped(builder, val, name, real)


def length(builder: Builder, value: Any) -> Any:
    if isinstance(value, tuple):
        return len(value)
    if not isinstance(value, Tile | Array) or not value.shape:
        raise TypeError(f"{describe(value)} has no len().")
    return python_integer(value.shape[0])


def arange(builder: Builder, *bounds: Any, dtype: Any = None) -> Any:
    given = steps(builder, *bounds)
    if is_rising(builder, given.step):
        count = count_of_steps(builder, distance_between(builder, given.start, given.stop), given.step)
    else:
        distance = distance_between(builder, given.stop, given.start)
        count = count_of_steps(builder, distance, builder.apply("absolute", given.step))
    tile = Tile.of(index_in(builder, Span(given.start, given.step, count), builder.position(count)))
    return tile if dtype is None else astype(builder, tile, dtype)


def chunks(builder: Builder, n: Any) -> Steps:
    zero, count = builder.constant(0), as_index(builder, n, "the length for tile.chunks")
    if builder.has_one_chunk:
        return Steps(zero, builder.apply("minimum", count, 1), builder.constant(1), covered=builder.most(count, 0))
    return Steps(zero, count, builder.chunk, covered=count)


def _shape(builder: Builder, given: Any) -> tuple[Node, ...]:
    shape = tuple(as_index(builder, each, "a length") for each in (given if isinstance(given, tuple) else (given,)))
    if len(shape) not in (1, 2):
        raise UnsupportedError(f"a tile has one or two axes; got {len(shape)}.")
    for each in shape:
        builder.require(builder.apply("greater_equal", each, 0), ValueError, "a length cannot be negative.")
    return tuple(builder.most(each, 0) for each in shape)


def full(builder: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> Tile:
    if isinstance(fill_value, Tile | Array):
        raise UnsupportedError("a tile is filled with a scalar. To repeat a tile, broadcast it against t[:, None].")
    lengths = _shape(builder, shape)
    item = as_node(builder, fill_value, None if dtype is None else parse_dtype(dtype).numpy)
    return Tile(builder.filled(item, builder.size_of(lengths)), lengths)


def full_like(builder: Builder, a: Any, fill_value: Any, dtype: Any = None) -> Scalar | Tile:
    if not isinstance(a, Tile | Array):
        return converted(builder, fill_value, dtype_of(a) if dtype is None else parse_dtype(dtype).numpy)
    return full(builder, tuple(map(Scalar, a.shape)), fill_value, a.dtype if dtype is None else dtype)


def ravel(builder: Builder, a: Any) -> Any:
    if isinstance(a, Array) and len(a.shape) == 1:
        return a
    tile = moves.as_tile(builder, a, "ravel", is_flat=False)
    return replace(tile, shape=(tile.length,))


def reshape(builder: Builder, a: Any, *shape: Any) -> Any:
    """One length may be -1. That of the rows is compiled into the kernel."""
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    tile = moves.as_view(builder, a, "reshape")
    if len(lengths) not in (1, 2):
        raise UnsupportedError("a tile has one or two axes. Use t.reshape(-1, g), or t.ravel().")
    rows, *rest = lengths
    is_open = [isinstance(each, int) and each == -1 for each in lengths]
    if is_open == [True, True]:
        raise ValueError("only one length can be -1. Give that of the rows, as in t.reshape(-1, 128).")
    width = 1
    if rest and is_open[1]:
        size = as_count(builder, Scalar(tile.length), "the length of the rows")
        width = size // max(as_count(builder, rows, "the count of rows"), 1)
    elif rest:
        width = as_count(builder, rest[0], "the length of the rows")
    if width < 1:
        raise ValueError(f"a tile cannot have rows of {width} items. Use a length of 1 or more.")
    message = f"the tile's length does not fit rows of {width}. Pad the array, or slice the tile."
    count = builder.apply("floor_divide", tile.length, width)
    whole_rows = builder.apply("multiply", count if is_open[0] else as_index(builder, rows, "a length"), width)
    if whole_rows is not tile.length:
        builder.require(builder.apply("equal", whole_rows, tile.length), ValueError, message, length=tile.length)
    return replace(tile, shape=(count, builder.constant(width)) if rest else (tile.length,))
