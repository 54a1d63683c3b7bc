"""Sorts, top-k, selection and counts."""

from typing import Any

import numpy as np

from coopbench.primitives.block.ordinal import flipped_bits, ordinal_type
from coopbench.primitives.block.topk import MAX_K
from coopbench.primitives.items.dtypes import kind_of, parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile import language
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.alignment import takes_every_item
from coopbench.primitives.tile.graph.formulas import is_fp8, is_narrow_float
from coopbench.primitives.tile.graph.nodes import FLOAT32, INT32, INT64, Apply, Line, Node
from coopbench.primitives.tile.graph.program import may_overlap
from coopbench.primitives.tile.graph.ranges import whole_range

from . import composites, folds, moves
from .broadcasting import UNEQUAL
from .builder import Builder
from .scalars import as_flag, as_index, as_node
from .syntax import composed
from .values import Array, Scalar, Span, Tile, UnsupportedError, describe, shape_of, shaped

#: The detail of a "within" whose items all differ.
DISTINCT = "distinct"
# The state of a top-k that is handed tiles is a shared array, which has no room for more.
_MOST_K_FROM_TILES = 2048
# It holds any place in a tile that can be sorted.
_PLACE = np.dtype(np.int16)


def _keys(builder: Builder, given: Any, what: str) -> Node:
    """A half type that was only widened is ordered as it was, which is half the work."""
    keys = moves.as_tile(builder, given, what).node
    if kind_of(keys.dtype) not in "biuf":
        raise TypeError(f"{what} needs integers or floats; got {keys.dtype}. Pass a field as the keys.")
    if isinstance(keys, Apply) and keys.function == "cast" and keys.dtype == FLOAT32:
        keys = keys.operands[0] if is_narrow_float(keys.operands[0].dtype) else keys
    return builder.cast(keys, FLOAT32) if is_fp8(keys.dtype) else keys


def _indices(builder: Builder, found: Node, length: Node) -> Node:
    last = builder.apply("subtract", length, 1)
    return builder.apply("within", builder.cast(found, INT64), last, detail=DISTINCT)


def _sorted_with(builder: Builder, keys: Node, values: Node | None, is_descending: bool) -> tuple[Node, Node | None]:
    """With no `values`, there is only the first result."""
    sort = builder.add(nodes.Sort(keys, values, is_descending, dtype=keys.dtype, length=keys.length))
    return sort, values and builder.add(nodes.SortedValues(sort, dtype=values.dtype, length=keys.length))


def _sorted_with_order(builder: Builder, keys: Node, is_descending: bool) -> tuple[Node, Node]:
    assert keys.length
    sort, order = _sorted_with(builder, keys, builder.cast(builder.position(keys.length), _PLACE), is_descending)
    assert order
    return sort, _indices(builder, order, keys.length)


def sort(builder: Builder, keys: Any, *values: Any, descending: Any = False) -> Any:
    given, *others = (moves.as_tile(builder, each, "a sort") for each in (keys, *values))
    for other in others:
        builder.require_equal_lengths(given.length, other.length, UNEQUAL)
    narrow, is_descending = _keys(builder, given, "a sort"), as_flag(descending, "descending")
    # A wide value is cheaper to move once, by its index, than at each step of the sort.
    if len(others) > 1 or any(other.dtype.itemsize > 8 or is_fp8(other.dtype) for other in others):
        found, order = _sorted_with_order(builder, narrow, is_descending)
        moved = [moves.take(builder, other.node, order) for other in others]
    else:
        found, carried = _sorted_with(builder, narrow, others[0].node if others else None, is_descending)
        moved = [carried] if carried else []
    results = tuple(map(Tile.of, (builder.cast(found, given.dtype), *moved)))
    return results if others else results[0]


def argsort(builder: Builder, a: Any) -> Tile:
    return Tile.of(_sorted_with_order(builder, _keys(builder, a, "a sort"), False)[1])


def numpy_sort(
    builder: Builder, gives_order: bool, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    """`np.sort` or `np.argsort`, which are always stable here."""
    tile = moves.as_tile(builder, a, "a sort", is_flat=False)
    if folds.is_along_rows(tile, axis):
        return composed(builder, composites.argsort_rows if gives_order else composites.sort_rows, tile)
    return (argsort if gives_order else sort)(builder, Tile.of(tile.node))


def ordinal(builder: Builder, t: Any, *, descending: Any = False) -> Scalar | Tile:
    given = moves.as_operand(builder, t)
    keys = as_node(builder, given)
    key = parse_dtype(keys.dtype)
    if key.kind not in "biuf" or key.is_fp8:
        raise TypeError(f"tile.ordinal needs integers, or floats of 16 bits or more; got {key}. Use .astype.")
    keys = builder.cast(keys, key.unsigned.numpy) if key.kind == "b" else keys
    rising = builder.apply("ordinal", keys, dtype=ordinal_type(key).numpy)
    flipped = flipped_bits(key, as_flag(descending, "descending"))
    return shaped(builder.apply("bitwise_xor", rising, flipped) if flipped else rising, shape_of(given))


def topk(builder: Builder, t: Any, k: Any, *, largest: Any = True, out: Any = None) -> tuple[Tile, Tile]:
    tile, count = moves.as_tile(builder, t, "tile.topk"), as_index(builder, k, "k")
    keys, is_largest = _keys(builder, tile, "tile.topk"), as_flag(largest, "largest")
    message = "k is not from 0 to the tile's length. Use min(k, len(t))."
    builder.require(builder.is_between(count, 0, tile.length), ValueError, message, k=count, length=tile.length)
    count = builder.least(builder.most(count, 0), tile.length)
    lines = _lines_of_results(builder, out, count)
    if builder.ranges.of(count).high <= MAX_K:
        if lines and _can_write_directly(builder, tile.dtype, keys, *lines):
            (for_keys, for_indices), out = lines, None
        else:
            for_keys = builder.new_buffer("best", keys.dtype, count)
            for_indices = builder.new_buffer("best_indices", _index_type(builder, keys), count)
        builder.add(nodes.TopK(keys, _source_for_topk(builder, keys, count), count, for_keys, for_indices, is_largest))
        best, found = (moves.load(builder, line._replace(length=count)) for line in (for_keys, for_indices))
    elif builder.ranges.exact(count) is None:
        raise UnsupportedError(f"k depends on data, and so needs a bound of at most {MAX_K:,}. Use min(k, 256).")
    else:
        first = Span(builder.constant(0), builder.constant(1), count)
        best, found = (moves.part(builder, each, first) for each in _sorted_with_order(builder, keys, is_largest))
    results = Tile.of(builder.cast(best, tile.dtype)), Tile.of(_indices(builder, found, tile.length))
    for array, result in zip(out or (), results, strict=False):
        builder.call(language.store, [array, result], {})
    return results


def _index_type(builder: Builder, tile: Node) -> DType:
    assert tile.length
    return INT32 if builder.ranges.of(tile.length).high <= whole_range(INT32).high else INT64


def _lines_of_results(builder: Builder, out: Any, count: Node) -> list[Line]:
    if out is None:
        return []
    if not isinstance(out, tuple) or len(out) != 2 or not all(isinstance(each, Array) for each in out):
        raise TypeError(f"out= takes two 1-D arrays, as in out=(values[row], indices[row]); got {describe(out)}.")
    lines = [moves.line_of(each) for each in out]
    for line in lines:
        builder.require_equal_lengths(line.length, count, "an array of out= does not have k items. Slice it.")
    return lines


def _can_write_directly(builder: Builder, dtype: Any, keys: Node, for_keys: Line, for_indices: Line) -> bool:
    """Whether a wrapper takes these arrays, and the results can be read back from them as they were."""
    has_keys = for_keys.memory.dtype == keys.dtype and not is_fp8(dtype)
    has_indices = for_indices.memory.dtype in (INT64, _index_type(builder, keys))
    take_every_item = for_keys.step is for_indices.step is builder.constant(1)
    are_apart = not may_overlap(for_keys.memory, for_indices.memory, builder.overlaps)
    return has_keys and has_indices and take_every_item and are_apart


def _source_for_topk(builder: Builder, keys: Node, count: Node) -> Line | None:
    """Memory that holds the keys, if there is any or if so many can be selected only from there."""
    assert keys.length
    # Bools in memory may be any bytes, which the top-k would tell apart.
    line: Line | None = None if keys.dtype == nodes.BOOL else builder.recall(("line", keys))
    if builder.ranges.of(count).high > _MOST_K_FROM_TILES and not (line and takes_every_item(line)):
        line = builder.new_buffer("keys", keys.dtype, keys.length)
        builder.add(nodes.Store(line, keys))
    return line


def select(builder: Builder, tile: Node, mask: Node) -> Node:
    """The items whose mask is true, in order."""
    assert tile.length and mask.length
    builder.require_equal_lengths(tile.length, mask.length, "a mask must be as long as what it selects from.")
    if (found := builder.recall(("places", mask))) is None:
        flags = Tile.of(mask)
        found = folds.fold(builder, "+", flags).node, folds.scan(builder, flags, exclusive=True).node
        builder.remember(("places", mask), found)
    count, places = found
    line = builder.new_buffer("selected", tile.dtype, tile.length)
    builder.add(nodes.Scatter(line, places, tile, mask=mask))
    kept = moves.load(builder, line._replace(length=count))
    return _indices(builder, kept, tile.length) if isinstance(tile, nodes.Position) else kept


def bincount(builder: Builder, t: Any, bins: Any) -> Tile:
    tile, count = moves.as_tile(builder, t, "tile.bincount"), as_index(builder, bins, "bins")
    if tile.dtype.kind not in "biu":
        raise TypeError(f"tile.bincount needs bools or integers; got {tile.dtype}. Turn the items into bin numbers.")
    builder.require(builder.apply("greater_equal", count, 0), ValueError, "bins cannot be negative.")
    counter = _index_type(builder, tile.node)
    line = builder.new_buffer("counts", counter, builder.most(count, 0))
    builder.add(nodes.Store(line, builder.filled(builder.constant(0, counter), line.length)))
    index = builder.cast(tile.node, INT64)
    # As an unsigned number, a negative one is too large.
    is_counted = builder.apply("less", builder.cast(index, nodes.UINT64), builder.cast(count, nodes.UINT64))
    builder.add(nodes.Scatter(line, index, builder.constant(1, counter), "add", is_counted))
    return Tile.of(builder.cast(moves.load(builder, line), INT64))
