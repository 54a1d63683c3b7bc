"""Turns values into nodes of a given type, with the checks that Python and NumPy make."""

import operator
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import kind_of
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, FLOAT64, INT64, Node
from coopbench.primitives.tile.graph.ranges import whole_range

from .builder import Builder
from .values import Array, Method, Scalar, Tile, describe, dtype_of, is_constant, is_python


def as_node(builder: Builder, value: Any, dtype: DType | None = None) -> Node:
    """A number or a tile, converted as `astype` does. A Python integer must fit, and a tuple fills a struct."""
    if isinstance(value, tuple) and dtype and dtype.names and len(value) == len(dtype.names):
        members = [as_node(builder, member, dtype[name]) for member, name in zip(value, dtype.names, strict=True)]
        return builder.apply("pack", *members, dtype=dtype)
    own = dtype_of(value)
    dtype = dtype or own
    if not isinstance(value, Scalar | Tile):
        return builder.constant(value, dtype) if is_python(value) else builder.cast(builder.constant(value, own), dtype)
    if is_python(value) and own == INT64 and dtype.kind in "iu":
        require_fit(builder, value.node, dtype, "Convert the other operand to a wider type.")
    return builder.cast(value.node, dtype)


def require_fit(builder: Builder, number: Node, dtype: DType, remedy: str) -> None:
    """The check that NumPy makes of a Python number, or of a scalar that it turns into one, for an integer type."""
    low, high = whole_range(dtype)
    if number.dtype.kind in "iu":
        own = whole_range(number.dtype)
        fits = builder.is_between(number, int(max(low, own.low)), int(min(high, own.high)))
        builder.require(fits, OverflowError, f"an integer is out of bounds for {dtype}. {remedy}", integer=number)
    elif kind_of(number.dtype) == "f":
        whole = builder.apply("trunc", builder.cast(number, FLOAT64 if number.dtype == FLOAT64 else FLOAT32))
        fits = builder.is_between(whole, int(low), int(high) + 1, includes_high=False)
        builder.require(fits, ValueError, f"a float is NaN, or out of bounds for {dtype}. {remedy}")


def surely_fits(builder: Builder, value: Any, dtype: DType) -> bool:
    """Whether a Python integer is sure to be a value of that type."""
    low, high = builder.ranges.of(value.node) if isinstance(value, Scalar) else (value, value)
    return bool((low >= whole_range(dtype).low) & (high <= whole_range(dtype).high))


def as_index(builder: Builder, value: Any, what: str = "an index") -> Node:
    """An integer scalar as an int64."""
    if isinstance(value, Scalar) and value.dtype.kind in "iu":
        return builder.cast(value.node, INT64)
    if isinstance(value, int | np.integer):
        return builder.constant(operator.index(value))
    hint = " Use // to divide, or int()." if isinstance(value, Scalar | float) else ""
    if isinstance(value, Tile | Array):
        hint = " Pick one item of it, as in lengths[row]."
    raise TypeError(f"{what} must be an integer; got {describe(value)}.{hint}")


def as_count(builder: Builder, value: Any, what: str) -> int:
    """An integer that the kernel is compiled for. An argument gets a kernel for each of its values."""
    if (exact := builder.ranges.exact(as_index(builder, value, what))) is None:
        raise TypeError(f"{what} must be known before the launch. Use a constant, an integer argument or a length.")
    return operator.index(exact)


def as_flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{what} must be True or False, as a constant or a bool argument; got {describe(value)}.")
    return bool(value)


def truth(builder: Builder, value: Any) -> Node | bool:
    """As Python's `if` sees a value. It is a bool if the arguments of the call settle it."""
    if isinstance(value, Tile | Array):
        raise ValueError(
            "a tile is neither true nor false. Use np.where to choose for each item, & and | to combine masks, or "
            ".any() or .all()."
        )
    if isinstance(value, Method):
        raise TypeError(f"a condition is {describe(value)}.")
    if not isinstance(value, Scalar):
        return bool(value) if is_constant(value) or isinstance(value, tuple | list) else True
    node = value.node
    if node.dtype != BOOL:
        node = builder.apply("not_equal", node, 0) if node.dtype.kind in "iu" else builder.cast(node, BOOL)
    if builder.ranges.is_sure(node):
        return True
    return False if builder.ranges.is_impossible(node) else node


def python_integer(node: Node) -> Any:
    return int(node.value) if isinstance(node, nodes.Constant) else Scalar(node, is_python=True)
