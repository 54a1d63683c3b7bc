"""Reductions and scans."""

from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import kind_of, parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile import operators
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_narrow_float
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Node
from coopbench.primitives.tile.graph.ranges import whole_range

from . import composites, moves
from .broadcasting import UNEQUAL, broadcast
from .builder import Builder
from .elementwise import call_ufunc, converted, field
from .item_functions import own_operator
from .scalars import as_count, as_flag, as_node
from .slices import span_of
from .syntax import composed
from .values import Scalar, Tile, UnsupportedError, describe, shape_of, shaped

_LARGEST_INT32 = whole_range(INT32).high
_LOGICAL = {"logical_and": np.bitwise_and, "logical_or": np.bitwise_or, "logical_xor": np.bitwise_xor}
# The ufuncs that can fold a tile in any grouping, beside those that have a name as an operator.
_ASSOCIATIVE = "fmin", "fmax", "logaddexp", "logaddexp2"


def is_along_rows(tile: Tile, axis: Any) -> bool:
    """False if the whole tile is folded."""
    axes = len(tile.shape)
    if axis is not None and (type(axis) is not int or not -axes <= axis < axes):
        raise ValueError(f"axis={describe(axis)} is not an axis of a {axes}-D tile. Leave it out, or use -1.")
    if axes == 2 and axis in (0, -2):
        raise UnsupportedError("a 2-D tile is worked on along axis=1, or as a whole. Loop over its rows for axis=0.")
    return axes == 2 and axis is not None


def _working_dtype(builder: Builder, op: str, node: Node, dtype: DType) -> DType:
    """Half types are added up as float32, and integers whose sum is sure to fit as int32."""
    if is_narrow_float(dtype):
        return FLOAT32
    if op == "+" and dtype.kind in "iu" and dtype.itemsize == 8 and node.dtype.kind in "biu" and node.length:
        low, high = builder.ranges.of(node)
        count = builder.ranges.of(node.length).high
        if (high * count <= _LARGEST_INT32) & (-low * count <= _LARGEST_INT32):
            return INT32
    return dtype


def _result_dtype(op: str, tile: Tile, dtype: Any) -> DType:
    kinds = {"+": "biufc", "*": "biufc", "min": "biuf", "max": "biuf"}.get(op, "biu")
    if kind_of(tile.dtype) not in kinds:
        raise TypeError(f"{op!r} cannot fold {tile.dtype}. Pick a field, convert the tile, or pass a function.")
    return operators.folded_dtype(op, tile.dtype) if dtype is None else parse_dtype(dtype).numpy


def _working_items(builder: Builder, tile: Tile, result: DType, working: DType) -> Node:
    return builder.cast(tile.node if working == INT32 else builder.cast(tile.node, result), working)


def fold(
    builder: Builder,
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    """A reduction with a named operator, as NumPy's `sum` and `max` are."""
    tile = moves.as_tile(builder, a, "a reduction", is_flat=False)
    result = _result_dtype(op, tile, dtype)
    items = _working_items(builder, tile, result, _working_dtype(builder, op, tile.node, result))
    keeps_axes, one = as_flag(keepdims, "keepdims"), builder.constant(1)
    if is_along_rows(tile, axis):
        rows, _ = tile.shape
        totals = builder.cast(_row_totals(builder, items, op, tile.shape), result)
        found = shaped(totals, (rows, one) if keeps_axes else (rows,))
    else:
        if op in ("min", "max") and initial is None:
            _require_items(builder, tile.length, f"an empty tile has no {op}. Pass initial=, or test its length first.")
        total = builder.cast(reduced(builder, items, op), result)
        if op == "+" and tile.dtype == BOOL and result == INT64:
            total = builder.apply("within", total, tile.length)
        found = Tile(builder.filled(total, one), (one,) * len(tile.shape)) if keeps_axes else Scalar(total)
    # An initial value that changes no maximum would hide a log-sum-exp from the lowering.
    if initial is None or (op == "max" and isinstance(initial, float) and initial == -np.inf and result.kind == "f"):
        return found
    return call_ufunc(builder, operators.UFUNCS[op], converted(builder, initial, result), found)


def _row_totals(builder: Builder, items: Node, op: str, shape: tuple[Node, ...]) -> Node:
    rows, columns = shape
    width = as_count(builder, Scalar(columns), "the length of a 2-D tile's rows")
    if width < 1:
        raise UnsupportedError("rows of no items cannot be reduced. Test their length first.")
    totals: Node | None = builder.recall(("rows", items, op, width))
    if totals is None:
        line = builder.new_buffer("row_totals", items.dtype, rows)
        builder.add(nodes.ReduceRows(line, items, op, width))
        builder.remember(("rows", items, op, width), totals := moves.load(builder, line))
    return totals


def _require_items(builder: Builder, length: Node, message: str) -> None:
    builder.require(builder.apply("greater", length, 0), ValueError, message)


def reduced(builder: Builder, items: Node, op: Any) -> Node:
    """Equal reductions are made once, as for the mean that `var` needs too."""
    total: Node | None = builder.recall(("total", items, op))
    if total is None:
        builder.remember(("total", items, op), total := builder.add(nodes.Reduce(items, op, dtype=items.dtype)))
    return total


def _count(tile: Tile, axis: Any) -> Scalar:
    return Scalar(tile.shape[1] if is_along_rows(tile, axis) else tile.length, is_python=True)


def _float_types(tile: Tile, dtype: Any) -> tuple[DType, DType]:
    """The type that a mean is computed in, and that of its result."""
    usual = FLOAT64 if tile.dtype.kind in "biu" else tile.dtype
    result = usual if dtype is None else parse_dtype(dtype).numpy
    return FLOAT32 if is_narrow_float(result) else result, result


def mean(builder: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    tile = moves.as_tile(builder, a, "mean", is_flat=False)
    working, result = _float_types(tile, dtype)
    total = fold(builder, "+", tile, axis, working, keepdims=keepdims)
    return converted(builder, call_ufunc(builder, np.divide, total, _count(tile, axis)), result)


def var(builder: Builder, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    tile = moves.as_tile(builder, a, "var", is_flat=False)
    working, result = _float_types(tile, dtype)
    centre = mean(builder, tile, axis, working, keepdims=is_along_rows(tile, axis))
    distances = call_ufunc(builder, np.subtract, converted(builder, tile, working), centre)
    if working.kind == "c":
        distances = call_ufunc(builder, np.absolute, distances)
        result = distances.dtype
    squares = fold(builder, "+", call_ufunc(builder, np.multiply, distances, distances), axis, keepdims=keepdims)
    freedom = call_ufunc(builder, np.maximum, call_ufunc(builder, np.subtract, _count(tile, axis), ddof), 0)
    return converted(builder, call_ufunc(builder, np.divide, squares, Scalar(freedom.node, is_python=True)), result)


def std(builder: Builder, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return call_ufunc(builder, np.sqrt, var(builder, a, axis, dtype, ddof=ddof, keepdims=keepdims))


def position_of(builder: Builder, op: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`argmin` or `argmax`: the first item that equals the extreme, which is a NaN if there is one."""
    tile = moves.as_tile(builder, a, f"arg{op}", is_flat=False)
    by_rows = is_along_rows(tile, axis)
    is_best = call_ufunc(builder, np.equal, tile, fold(builder, op, tile, axis, keepdims=by_rows))
    if kind_of(tile.dtype) == "f":
        is_best = call_ufunc(builder, np.logical_or, is_best, call_ufunc(builder, np.isnan, tile))
    count = _count(tile, axis).node
    position = builder.position(tile.length)
    position = builder.apply("remainder", position, count) if by_rows else position
    narrow = INT32 if builder.ranges.of(count).high <= _LARGEST_INT32 else INT64
    candidates = builder.apply("where", is_best.node, builder.cast(position, narrow), int(whole_range(narrow).high))
    first = fold(builder, "min", Tile(candidates, tile.shape), axis, keepdims=keepdims)
    index = builder.apply("within", builder.cast(first.node, INT64), builder.apply("subtract", count, 1))
    return shaped(index, shape_of(first))


def fold_truths(builder: Builder, op: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`any`, `all` or `count_nonzero`."""
    return fold(builder, op, converted(builder, a, BOOL), axis, keepdims=keepdims)


def dot(builder: Builder, a: Any, b: Any) -> Any:
    if len(shape_of(a)) > 1 or len(shape_of(b)) > 1:
        raise UnsupportedError("a tile kernel has no product of matrices. Use (rows * v).sum(axis=1), or a library's.")
    first, second = (moves.as_tile(builder, each, "a dot product") for each in (a, b))
    builder.require_equal_lengths(first.length, second.length, UNEQUAL)
    result = np.result_type(first.dtype, second.dtype)
    products = call_ufunc(builder, np.multiply, first, second, dtype=FLOAT32 if is_narrow_float(result) else None)
    return converted(builder, fold(builder, "+", products, None, products.dtype), result)


def running(builder: Builder, op: str, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """`cumsum` or `cumprod`."""
    tile = moves.as_tile(builder, a, "a scan", is_flat=False)
    result = _result_dtype(op, tile, dtype)
    if is_along_rows(tile, axis):
        return composed(builder, composites.scan_rows, converted(builder, tile, result), operators.UFUNCS[op])
    return Tile.of(_named_scan(builder, op, tile, result, False, None))


def of_ufunc(
    builder: Builder, method: str, ufunc: np.ufunc, array: Any, axis: Any = 0, *, keepdims: Any = False
) -> Any:
    """Its `reduce` or `accumulate`."""
    name = ufunc.__name__
    if name in _LOGICAL:
        array, ufunc = converted(builder, array, BOOL), _LOGICAL[name]
    if op := operators.operator_name(ufunc):
        return (
            fold(builder, op, array, axis, keepdims=keepdims)
            if method == "reduce"
            else running(builder, op, array, axis)
        )
    if name not in _ASSOCIATIVE or keepdims:
        raise UnsupportedError(f"np.{name}.{method} is not supported here. Give tile.reduce an associative operator.")
    tile = moves.as_tile(builder, array, f"np.{name}.{method}")
    items = converted(builder, tile, ufunc.resolve_dtypes((tile.dtype, tile.dtype, None))[-1])
    return (reduce if method == "reduce" else scan)(builder, items, ufunc)


def _named_scan(builder: Builder, op: str, tile: Tile, result: DType, is_exclusive: bool, initial: Any) -> Node:
    working = _working_dtype(builder, op if initial is None else "", tile.node, result)
    items = _working_items(builder, tile, result, working)
    if is_exclusive and initial is None:
        initial = operators.identity(op, result)
    start = None if initial is None else builder.cast(_start(builder, initial, result), working)
    scanned = builder.add(nodes.Scan(items, op, is_exclusive, start, dtype=working, length=tile.length))
    return builder.cast(scanned, result)


def _start(builder: Builder, initial: Any, dtype: DType) -> Node:
    start = as_node(builder, initial, dtype)
    if start.length:
        raise TypeError("initial= takes scalars, and not tiles. Pick one item, as in h[row].")
    return start


def _as_items(builder: Builder, t: Any, what: str) -> Tile:
    """A tuple of tiles becomes a tile of structs."""
    if not isinstance(t, tuple):
        return moves.as_tile(builder, t, what)
    tiles = [moves.as_tile(builder, each, what) for each in t]
    for tile in tiles:
        builder.require_equal_lengths(tiles[0].length, tile.length, UNEQUAL)
    dtype = np.dtype([(f"f{number}", tile.dtype) for number, tile in enumerate(tiles)], align=True)
    return Tile.of(builder.apply("pack", *(tile.node for tile in broadcast(builder, tiles)[0]), dtype=dtype))


def _unpacked(builder: Builder, result: Scalar | Tile, like: Any) -> Any:
    if not isinstance(like, tuple):
        return result
    members = [field(builder, result, name) for name in result.dtype.names or ()]
    return tuple(shaped(each.node, shape_of(each)) for each in members)


def _converted(builder: Builder, t: Any, dtype: Any) -> Any:
    if isinstance(t, tuple):
        return tuple(_converted(builder, each, dtype) for each in t)
    return t if dtype is None else converted(builder, t, parse_dtype(dtype).numpy)


def reduce(builder: Builder, t: Any, op: Any = "+", *, dtype: Any = None) -> Any:
    if name := operators.operator_name(op):
        if isinstance(t, tuple):
            return tuple(reduce(builder, each, name, dtype=dtype) for each in t)
        return fold(builder, name, moves.as_tile(builder, t, "tile.reduce"), None, dtype)
    tile = _as_items(builder, _converted(builder, t, dtype), "tile.reduce")
    _require_items(builder, tile.length, "an empty tile cannot be reduced by your own operator. Test its length first.")
    own = own_operator(builder, op, tile.dtype, takes_tuples=isinstance(t, tuple))
    return _unpacked(builder, Scalar(reduced(builder, tile.node, own)), t)


def scan(
    builder: Builder,
    t: Any,
    op: Any = "+",
    *,
    exclusive: Any = False,
    reverse: Any = False,
    initial: Any = None,
    dtype: Any = None,
) -> Any:
    is_exclusive = as_flag(exclusive, "exclusive")
    if as_flag(reverse, "reverse"):
        return _flipped(
            builder, scan(builder, _flipped(builder, t), op, exclusive=exclusive, initial=initial, dtype=dtype)
        )
    name = operators.operator_name(op)
    if name and isinstance(t, tuple):
        if initial is not None and not (isinstance(initial, tuple) and len(initial) == len(t)):
            raise ValueError(f"initial= needs a value for each tile. Pass a tuple of {len(t)}.")
        pairs = zip(t, initial or [None] * len(t), strict=True)
        return tuple(
            scan(builder, each, name, exclusive=exclusive, initial=start, dtype=dtype) for each, start in pairs
        )
    tile = _as_items(builder, t if name else _converted(builder, t, dtype), "tile.scan")
    if name:
        return Tile.of(_named_scan(builder, name, tile, _result_dtype(name, tile, dtype), is_exclusive, initial))
    if is_exclusive and initial is None:
        raise ValueError(operators.NEEDS_INITIAL)
    start = None if initial is None else _start(builder, initial, tile.dtype)
    own = own_operator(builder, op, tile.dtype, takes_tuples=isinstance(t, tuple))
    scanned = builder.add(nodes.Scan(tile.node, own, is_exclusive, start, dtype=tile.dtype, length=tile.length))
    return _unpacked(builder, Tile.of(scanned), t)


def _flipped(builder: Builder, t: Any) -> Any:
    if isinstance(t, tuple):
        return tuple(_flipped(builder, each) for each in t)
    tile = moves.as_tile(builder, t, "tile.scan")
    return Tile.of(moves.part(builder, tile.node, span_of(builder, slice(None, None, -1), tile.length)))
