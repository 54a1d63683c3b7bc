"""Operators, ufuncs and `np.where`, with NumPy's types and its broadcasting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, Node

from .builder import Builder
from .moves import as_operand, take
from .scalars import as_node, surely_fits
from .values import Scalar, Tile, UnsupportedError, dtype_of, is_python, sample_of

Shape = tuple[Node, ...]
# Up to this constant exponent, a power is a few products. CUDA's `pow` takes about a hundred instructions.
_MOST_FACTORS = 8
UNEQUAL = "tiles of different lengths cannot be combined. Slice them to one length."


def shaped(node: Node, shape: Shape) -> Scalar | Tile:
    return Tile(node, shape) if shape else Scalar(node)


def broadcast(builder: Builder, values: Sequence[Any], shape: Shape | None = None) -> tuple[list[Any], Shape]:
    """The values, with each tile in the shape of the result, or else as its only item. `shape` is one that is given."""
    tiles = [each for each in values if isinstance(each, Tile)]
    axes = max(map(len, [shape or (), *(tile.shape for tile in tiles)]))
    one = builder.constant(1)

    def padded(own: Shape) -> Shape:
        return (one,) * (axes - len(own)) + own

    def is_one(length: Node) -> bool:
        return builder.ranges.are_equal(length, one)

    if shape is None:
        along_axes = zip(*(padded(tile.shape) for tile in tiles), strict=True)
        shape = tuple(
            lengths[0]
            if all(builder.ranges.are_equal(lengths[0], each) for each in lengths)
            else next(each for each in lengths if not is_one(each))
            for lengths in along_axes
        )
    if len(shape) < axes:
        raise ValueError("a 2-D tile does not fit a 1-D one. Use .ravel() first.")

    def repeats(tile: Tile) -> list[bool]:
        pairs = zip(padded(tile.shape), shape, strict=True)
        return [not builder.ranges.are_equal(own, wanted) and is_one(own) for own, wanted in pairs]

    whole = next((tile.length for tile in tiles if not any(repeats(tile))), None)

    def spread(tile: Tile) -> Scalar | Tile:
        is_repeated = repeats(tile)
        for own, wanted, skips in zip(padded(tile.shape), shape, is_repeated, strict=True):
            if not skips:
                builder.require_equal_lengths(wanted, own, UNEQUAL)
        if not any(is_repeated):
            return tile
        if all(is_repeated):
            return Scalar(take(builder, tile.node, builder.constant(0)))
        position = builder.position(whole or size_of(builder, shape))
        index = builder.apply("remainder" if is_repeated[0] else "floor_divide", position, shape[1])
        return Tile(take(builder, tile.node, index), shape)

    return [spread(each) if isinstance(each, Tile) else each for each in values], shape


def size_of(builder: Builder, shape: Shape) -> Node:
    size = builder.constant(1)
    for length in shape:
        size = builder.apply("multiply", size, length)
    return size


def call_ufunc(builder: Builder, ufunc: np.ufunc, *given: Any, dtype: Any = None, **others: Any) -> Any:
    name = ufunc.__name__
    if others or len(given) != ufunc.nin:
        raise UnsupportedError(f"np.{name} takes only its {ufunc.nin} operands and dtype= here. Assign its result.")
    if name == "divmod":
        return call_ufunc(builder, np.floor_divide, *given), call_ufunc(builder, np.remainder, *given)
    values, shape = broadcast(builder, [as_operand(builder, each) for each in given])
    if ufunc.nout != 1 or ufunc.signature:
        raise UnsupportedError(f"np.{name} is not supported in a tile kernel. Build it from other ufuncs.")
    *types, result = _loop_of(builder, ufunc, values, dtype)
    # NumPy computes a half or FP8 type as float32, and rounds the result.
    computed = [FLOAT32 if formulas.is_narrow_float(each) else each for each in (*types, result)]
    if not formulas.has_formula(name, computed[0]) or (name == "nextafter" and computed[0] != result):
        raise UnsupportedError(f"np.{name} of {types[0]} is not supported in a tile kernel. Convert with .astype.")
    operands = [
        builder.cast(as_node(builder, *pair), wide) for *pair, wide in zip(values, types, computed, strict=False)
    ]
    node = builder.cast(_applied(builder, name, operands, computed[-1]), result)
    return shaped(node, shape)


def _loop_of(builder: Builder, ufunc: np.ufunc, values: Sequence[Any], dtype: Any) -> tuple[DType, ...]:
    """The types of its operands and of its result."""
    has_type = not all(map(is_python, values))
    is_weak = [has_type and is_python(each) and dtype_of(each) != BOOL for each in values]
    types = [type(sample_of(each)) if weak else dtype_of(each) for each, weak in zip(values, is_weak, strict=True)]
    signature = (*[None] * ufunc.nin, dtype and np.dtype(dtype))
    try:
        loop: tuple[DType, ...] = ufunc.resolve_dtypes((*types, None), signature=signature)
    except TypeError:
        names = " and ".join(str(dtype_of(each)) for each in values)
        hint = 'Pick a field, as in t["name"].' if dtype_of(values[0]).names else "Convert with .astype."
        raise TypeError(f"NumPy has no {ufunc.__name__} for {names}. {hint}") from None
    if ufunc.__name__ in formulas.COMPARISONS and loop[0].kind in "iu":
        # NumPy compares integers with any Python integer, even one that their type cannot hold.
        for value, weak, own in zip(values, is_weak, loop, strict=False):
            if weak and not surely_fits(builder, value, own):
                first, second = (UINT64 if dtype_of(each) == UINT64 else INT64 for each in values)
                return first, second, BOOL
    return loop


def _applied(builder: Builder, name: str, operands: list[Node], result: DType) -> Node:
    first, second = operands[0], operands[-1]
    if name in formulas.COMPARISONS and first.dtype != second.dtype:
        # One is an int64 and the other a uint64, which any negative number is less than.
        signed = first if first.dtype == INT64 else second
        if_negative = getattr(np, name)(*(-1 if each is signed else 0 for each in operands))
        compared = builder.apply(name, builder.cast(first, UINT64), builder.cast(second, UINT64))
        return builder.apply("where", builder.apply("less", signed, 0), builder.constant(if_negative, BOOL), compared)
    if name == "power":
        exponent: Any = second.value if isinstance(second, nodes.Constant) else None
        if exponent in range(1, _MOST_FACTORS + 1):
            half = _applied(builder, name, [first, builder.constant(exponent // 2, result)], result)
            square = builder.apply("multiply", half, half)
            return first if exponent == 1 else builder.apply("multiply", square, first) if exponent % 2 else square
        if exponent in (0.5, -1) and result.kind == "f":
            return builder.apply("sqrt" if exponent == 0.5 else "reciprocal", first)
        if result.kind == "i":
            message = "an integer cannot be raised to a negative power. Convert it to a float."
            builder.require(builder.apply("greater_equal", second, 0), ValueError, message)
    return builder.apply(name, *operands, dtype=result)


def call_operator(builder: Builder, ufunc: np.ufunc, *values: Any) -> Any:
    """Between Python's own numbers, an operator follows Python's rules and gives one of those."""
    if not all(map(is_python, values)):
        return call_ufunc(builder, ufunc, *values)
    name = ufunc.__name__
    dtype = np.result_type(*map(dtype_of, values))
    if dtype == BOOL and not name.startswith("bitwise"):
        dtype = INT64
    if name == "power" and isinstance(values[1], int) and values[1] < 0:
        dtype = np.result_type(dtype, FLOAT64)
    if name in formulas.COMPARISONS:
        return Scalar(call_ufunc(builder, ufunc, *values).node, is_python=True)
    operands = [Scalar(as_node(builder, each, dtype)) for each in values]
    if name in ("divide", "floor_divide", "remainder"):
        is_valid = builder.apply("not_equal", operands[1].node, 0)
        builder.require(is_valid, ZeroDivisionError, "a Python number is divided by zero.")
    return Scalar(call_ufunc(builder, ufunc, *operands).node, is_python=True)


def where(builder: Builder, condition: Any, *choices: Any) -> Scalar | Tile:
    if len(choices) != 2:
        raise UnsupportedError("np.where takes a mask and two values here. For indices, use tile.arange(n)[mask].")
    (mask, *values), shape = broadcast(builder, [as_operand(builder, each) for each in (condition, *choices)])
    dtype = np.where(True, *map(sample_of, values)).dtype
    operands = [as_node(builder, mask, BOOL), *(as_node(builder, each, dtype) for each in values)]
    return shaped(builder.apply("where", *operands), shape)


def clip(builder: Builder, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    value = as_operand(builder, a)
    limits = [(np.maximum, a_min if min is None else min), (np.minimum, a_max if max is None else max)]
    own = dtype_of(value)
    for ufunc, limit in limits:
        if type(limit) is int and own.kind in "iu":
            # A Python integer beyond the type's range limits nothing.
            limit = sorted([int(np.iinfo(own).min), limit, int(np.iinfo(own).max)])[1]
        if limit is not None:
            value = call_ufunc(builder, ufunc, value, limit)
    return value


def converted(builder: Builder, value: Any, dtype: DType) -> Scalar | Tile:
    """As `astype` does."""
    value = as_operand(builder, value)
    return shaped(as_node(builder, value, dtype), value.shape if isinstance(value, Tile) else ())


def mapped(builder: Builder, value: Scalar | Tile, function: str, dtype: DType, detail: Any = None) -> Scalar | Tile:
    """A part or a view of each item, which in NumPy would share the tile's memory."""
    node = builder.apply(function, value.node, dtype=dtype, detail=detail)
    return Tile(node, value.shape, value.memories) if isinstance(value, Tile) else Scalar(node)


def field(builder: Builder, value: Scalar | Tile, name: str) -> Scalar | Tile:
    return mapped(builder, value, "field", field_dtype(value.dtype, name), name)


def field_dtype(dtype: DType, name: str) -> DType:
    if name not in (dtype.names or ()):
        raise ValueError(f"there is no field {name!r} in {dtype}.")
    if dtype[name].subdtype:
        raise UnsupportedError(f"the field {name!r} is an array, which a tile cannot hold. Give each item a field.")
    return dtype[name]
