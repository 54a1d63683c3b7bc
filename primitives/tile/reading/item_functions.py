"""Functions of single items: the operator of a fold, and what `np.vectorize` applies to each item of a tile."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Node
from coopbench.primitives.tile.graph.program import remove_dead_statements
from coopbench.primitives.tile.interpreter import users_function
from coopbench.primitives.wrappers.functions import RawOp
from coopbench.primitives.wrappers.operators import Operator, parse_operator

from .broadcasting import broadcast
from .builder import Builder, Scope
from .elementwise import field
from .scalars import as_node
from .values import Method, Reader, Scalar, Tile, UnsupportedError, describe, dtype_of, is_python, shaped

_ALLOWED = nodes.Assign, nodes.If, nodes.Loop, nodes.Jump, nodes.Check


def read_function(builder: Builder, dtypes: Sequence[DType], result_of: Callable[..., Node]) -> nodes.ItemFunction:
    """Its parameters end with the kernel's own scalars that it reads, if any."""
    outer = builder.scopes, builder.is_in_item_function
    scope = Scope(nodes.next_number(), False, [None])
    builder.scopes, builder.is_in_item_function = [scope], True
    parameters: list[Node] = [nodes.Given(f"item_{number}", dtype=dtype) for number, dtype in enumerate(dtypes)]
    try:
        result = result_of(*map(Scalar, parameters))
    finally:
        builder.scopes, builder.is_in_item_function = outer
    remove_dead_statements(scope.block, [result])
    statements = list(nodes.all_statements(scope.block))

    def is_within(node: Node) -> bool:
        return isinstance(node, nodes.Apply | nodes.Constant) or node.number > scope.first_number

    used = nodes.sources(result, *statements, through=is_within)
    if not all(isinstance(each, _ALLOWED) for each in statements) or any(each.length for each in used):
        raise UnsupportedError("a function of single items cannot use arrays or tiles. Pass their items to it.")
    return nodes.ItemFunction([*parameters, *(each for each in used if not is_within(each))], scope.block, result)


def as_callable(function: nodes.ItemFunction) -> Method:
    """A function that has been read already, for a kernel to call on tiles of its parameters' dtypes."""

    def applied(builder: Builder, *tiles: Tile) -> Scalar | Tile:
        values, shape = broadcast(builder, tiles)
        operands = (each.node for each in values)
        return shaped(builder.apply("call", *operands, dtype=function.result.dtype, detail=function), shape)

    return Method("the function", Reader(applied))


def own_operator(builder: Builder, op: Any, dtype: DType, *, takes_tuples: bool) -> nodes.Operator:
    """A function that goes beyond the tile language is left to Numba, as a wrapper's operator is."""
    if isinstance(op, RawOp | Operator):
        return op
    try:
        return _read_operator(builder, op, dtype, takes_tuples=takes_tuples)
    except UnsupportedError:
        if users_function(op) and not takes_tuples:
            with contextlib.suppress(ValueError):
                return parse_operator(op, parse_dtype(dtype))
        raise


def _read_operator(builder: Builder, op: Any, dtype: DType, *, takes_tuples: bool) -> nodes.ItemFunction:
    """With `takes_tuples`, the operator sees each struct as the tuple of its fields."""

    def seen(item: Scalar) -> Any:
        return tuple(field(builder, item, name) for name in dtype.names or ()) if takes_tuples else item

    def combined(first: Scalar, second: Scalar) -> Node:
        result = builder.call(op, [seen(first), seen(second)], {})
        is_struct = isinstance(result, Scalar) and result.dtype == dtype
        has_all_fields = isinstance(result, tuple) and len(result) == len(dtype.names or ())
        if dtype.names and not is_struct and not has_all_fields:
            raise TypeError(f"the operator returns {describe(result)}. Return a tuple of {len(dtype.names)} values.")
        if not dtype.names and (result is None or isinstance(result, tuple)):
            raise TypeError(f"the operator returns {describe(result)}. Return one number.")
        return as_node(builder, result, dtype)

    function = read_function(builder, [dtype, dtype], combined)
    if len(function.parameters) > 2:
        raise UnsupportedError(
            "an operator cannot read the kernel's variables. Fold a tuple, with np.full(len(t), value) as one member."
        )
    return function


def vectorized(builder: Builder, function: Any, otypes: Any, *given: Any) -> Any:
    """A call of ``np.vectorize(function, otypes=otypes)``. The function gets each item in the tile's own dtype."""
    values, shape = broadcast(builder, given)
    tiles = [each for each in values if isinstance(each, Tile)]
    gives_tuple = False

    def result_of(*items: Scalar) -> Node:
        nonlocal gives_tuple
        remaining = iter(items)
        result = builder.call(function, [next(remaining) if isinstance(each, Tile) else each for each in values], {})
        gives_tuple = isinstance(result, tuple)
        members = result if gives_tuple else (result,)
        dtypes = map(np.dtype, otypes) if otypes else map(dtype_of, members)
        struct = np.dtype([(f"f{number}", dtype) for number, dtype in enumerate(dtypes)], align=True)
        strong = tuple(Scalar(as_node(builder, each)) if is_python(each) else each for each in members)
        return as_node(builder, strong, struct) if gives_tuple else as_node(builder, strong[0], struct[0])

    read = read_function(builder, [tile.dtype for tile in tiles], result_of)
    if not read.parameters:
        return Scalar(read.result)
    operands = *(tile.node for tile in tiles), *read.parameters[len(tiles) :]
    result = shaped(builder.apply("call", *operands, dtype=read.result.dtype, detail=read), shape)
    return tuple(field(builder, result, name) for name in result.dtype.names or ()) if gives_tuple else result
