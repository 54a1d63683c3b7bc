"""Operators, ufuncs and `np.where`, with NumPy's types."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, INT64, UINT64, Node

from .broadcasting import broadcast, broadcast_to
from .builder import Builder
from .moves import as_operand
from .scalars import as_node, surely_fits
from .values import Scalar, Tile, UnsupportedError, dtype_of, is_python, sample_of, shape_of, shaped

# Up to this constant exponent, a power is a few products. CUDA's `pow` takes about a hundred instructions.
_MOST_FACTORS = 8


def call_ufunc(builder: Builder, ufunc: np.ufunc, *given: Any, dtype: Any = None) -> Any:
    name = ufunc.__name__
    if len(given) != ufunc.nin:
        raise TypeError(f"{name} takes {'one operand' if ufunc.nin == 1 else 'two operands'} here; got {len(given)}.")
    if name == "divmod":
        return call_ufunc(builder, np.floor_divide, *given), call_ufunc(builder, np.remainder, *given)
    values, shape = broadcast(builder, given)
    if ufunc.nout != 1 or ufunc.signature:
        raise UnsupportedError(f"np.{name} is not supported in a tile kernel. Build it from other ufuncs.")
    *types, result = _loop_of(builder, ufunc, values, dtype)
    operand_type = _computed_as(types[0])
    if not formulas.has_formula(name, operand_type) or (name == "nextafter" and operand_type != result):
        raise UnsupportedError(f"np.{name} of {types[0]} is not supported in a tile kernel. Convert with .astype.")
    typed = [as_node(builder, value, own) for value, own in zip(values, types, strict=True)]
    operands = [builder.cast(each, _computed_as(each.dtype)) for each in typed]
    if name in formulas.COMPARISONS:
        node = _compared(builder, name, *operands)
    elif name == "power":
        node = _power(builder, *operands)
    else:
        node = builder.apply(name, *operands, dtype=_computed_as(result))
    return shaped(builder.cast(node, result), shape)


def _computed_as(dtype: DType) -> DType:
    """NumPy computes a half or FP8 type as float32, and rounds the result."""
    return FLOAT32 if formulas.is_narrow_float(dtype) else dtype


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


def _compared(builder: Builder, name: str, first: Node, second: Node) -> Node:
    if first.dtype == second.dtype:
        return builder.apply(name, first, second)
    # One is an int64 and the other a uint64, which any negative number is less than.
    signed = first if first.dtype == INT64 else second
    if_negative = getattr(np, name)(*((-1, 0) if signed is first else (0, -1)))
    compared = builder.apply(name, builder.cast(first, UINT64), builder.cast(second, UINT64))
    return builder.apply("where", builder.apply("less", signed, 0), builder.constant(if_negative, BOOL), compared)


def _power(builder: Builder, base: Node, exponent: Node) -> Node:
    known: Any = exponent.value if isinstance(exponent, nodes.Constant) else None
    if known in range(1, _MOST_FACTORS + 1):
        return _product_of_copies(builder, base, int(known))
    if known in (0.5, -1) and base.dtype.kind == "f":
        return builder.apply("sqrt" if known == 0.5 else "reciprocal", base)
    if base.dtype.kind == "i":
        message = "an integer cannot be raised to a negative power. Convert it to a float."
        builder.require(builder.apply("greater_equal", exponent, 0), ValueError, message)
    return builder.apply("power", base, exponent)


def _product_of_copies(builder: Builder, base: Node, count: int) -> Node:
    if count == 1:
        return base
    root = _product_of_copies(builder, base, count // 2)
    square = builder.apply("multiply", root, root)
    return builder.apply("multiply", square, base) if count % 2 else square


def where(builder: Builder, condition: Any, *choices: Any) -> Any:
    if not choices:
        return builder.call(np.nonzero, [condition], {})
    if len(choices) != 2:
        raise ValueError("np.where takes a mask and two values: np.where(mask, if_true, if_false).")
    (mask, *values), shape = broadcast(builder, [condition, *choices])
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
            limit = _nearest_in(own, limit)
        if limit is not None:
            value = call_ufunc(builder, ufunc, value, limit)
    return value


def _nearest_in(dtype: DType, integer: int) -> int:
    return min(max(integer, int(np.iinfo(dtype).min)), int(np.iinfo(dtype).max))


def converted(builder: Builder, value: Any, dtype: DType) -> Scalar | Tile:
    """As `astype` does."""
    value = as_operand(builder, value)
    return shaped(as_node(builder, value, dtype), shape_of(value))


def mapped(builder: Builder, value: Scalar | Tile, function: str, dtype: DType, detail: Any = None) -> Scalar | Tile:
    """A part or a view of each item, which in NumPy would share the tile's memory."""
    node = builder.apply(function, value.node, dtype=dtype, detail=detail)
    return Tile(node, value.shape, value.memories) if isinstance(value, Tile) else Scalar(node)


def field(builder: Builder, value: Scalar | Tile, name: str) -> Scalar | Tile:
    return mapped(builder, value, "field", field_dtype(value.dtype, name), name)


def with_field(builder: Builder, tile: Tile, name: str, value: Any) -> Tile:
    field_dtype(tile.dtype, name)
    given = broadcast_to(builder, value, tile.shape)
    members = tuple(given if each == name else field(builder, tile, each) for each in tile.dtype.names or ())
    return replace(tile, node=builder.filled(as_node(builder, members, tile.dtype), tile.length))


def field_dtype(dtype: DType, name: str) -> DType:
    if name not in (dtype.names or ()):
        fields = f"Use {', '.join(map(repr, dtype.names))}." if dtype.names else "It is not a struct."
        raise ValueError(f"there is no field {name!r} in {'this struct' if dtype.names else dtype}. {fields}")
    if dtype[name].subdtype:
        raise UnsupportedError(f"the field {name!r} is an array, which a tile cannot hold. Give each item a field.")
    return dtype[name]
