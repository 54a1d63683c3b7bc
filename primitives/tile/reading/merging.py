"""Variables whose values depend on a branch or a loop.

Where paths meet, a name gets `Variable`s whose type holds its value on each path, and each path assigns to those.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.arguments import make_tuple
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.formulas import is_narrow_float
from coopbench.primitives.tile.graph.nodes import INT64, UINT64, Node, Variable
from coopbench.primitives.tile.graph.ranges import Ranges

from .builder import Builder
from .scalars import as_node, surely_fits
from .values import NUMBERS, Listed, Scalar, Tile, Unusable, describe, dtype_of, is_constant, is_python, sample_of

_NUMERIC = (Scalar, Tile, *NUMBERS)


def common_dtype(builder: Builder, values: Sequence[Any]) -> DType | None:
    """As in arithmetic, a Python number takes the type of NumPy's. It is None if no type holds them all."""
    typed = [dtype_of(each) for each in values if not is_python(each)]
    if any(each.names for each in typed):
        return typed[0] if typed.count(typed[0]) == len(values) else None
    if UINT64 in typed and any(each.kind == "i" for each in typed):
        return None
    dtype = np.result_type(*(typed or map(dtype_of, values)))
    # A half type keeps its type beside a Python float, though ml_dtypes would widen it.
    if not is_narrow_float(dtype):
        dtype = np.result_type(dtype, *(sample_of(each) for each in values if is_python(each)))
    integers = [each for each in values if is_python(each) and dtype_of(each) == INT64]
    is_too_narrow = dtype.kind in "iu" and not all(surely_fits(builder, each, dtype) for each in integers)
    return INT64 if is_too_narrow and dtype.itemsize < 8 else dtype


class Merged:
    """The variables of some names. `first_number` is that of the first node within the branches or the loop."""

    def __init__(self, builder: Builder, samples: Mapping[str, Sequence[Any]], first_number: int) -> None:
        self._builder = builder
        self._first_number = first_number
        self._variables: list[Variable] = []
        self.values = {name: self._declare(name, values) for name, values in samples.items() if values}

    def _declare(self, name: str, values: Sequence[Any]) -> Any:
        first = values[0]
        if unusable := [each for each in values if isinstance(each, Unusable)]:
            return unusable[0]
        if all(isinstance(each, _NUMERIC) for each in values):
            return self._declare_numeric(name, values)
        if all(_are_alike_tuples(first, each) for each in values):
            members = [self._declare(name, each) for each in zip(*values, strict=True)]
            return next((each for each in members if isinstance(each, Unusable)), make_tuple(type(first), members))
        if all(_is_same(first, each) for each in values) and self._is_from_before(first):
            return first
        return _unusable(name, values)

    def _declare_numeric(self, name: str, values: Sequence[Any]) -> Any:
        if (dtype := common_dtype(self._builder, values)) is None:
            return _unusable(name, values)
        if not (tiles := [each for each in values if isinstance(each, Tile)]):
            return Scalar(self._variable(name, dtype), is_python=all(map(is_python, values)))
        memories = frozenset().union(*(tile.memories for tile in tiles))
        for tile in tiles:
            if all(self._have_one_shape(tile, other) for other in tiles) and self._is_from_before(tile.shape):
                return Tile(self._variable(name, dtype, tile.length), tile.shape, memories)
        if any(not isinstance(each, Tile) or len(each.shape) != 1 for each in values):
            return _unusable(name, values)
        length = self._variable(f"{name}_length", INT64)
        return Tile(self._variable(name, dtype, length), (length,), memories)

    def _variable(self, name: str, dtype: DType, length: Node | None = None) -> Variable:
        self._variables.append(Variable(name, dtype=dtype, length=length))
        return self._variables[-1]

    def _have_one_shape(self, first: Tile, second: Tile) -> bool:
        is_as_deep = len(first.shape) == len(second.shape)
        return is_as_deep and all(map(self._builder.ranges.are_equal, first.shape, second.shape))

    def _is_from_before(self, value: Any) -> bool:
        """Whether it has one value on all the paths, and can be computed outside them."""
        used = nodes.sources(*_nodes_of(value))
        changing = (each for each in used if isinstance(each, nodes.Statement | Variable | nodes.LoopIndex))
        return all(each.number < self._first_number for each in changing)

    def misfits(self, variables: Mapping[str, Any], names: Sequence[str]) -> list[str]:
        """Those of these names whose values, on one path, the variables cannot hold."""
        return [
            name
            for name in names
            if name in variables and (name not in self.values or not self._holds(self.values[name], variables[name]))
        ]

    def _holds(self, merged: Any, value: Any) -> bool:
        if isinstance(merged, tuple):
            return _are_alike_tuples(merged, value) and all(map(self._holds, merged, value))
        if not isinstance(merged, Scalar | Tile):
            return isinstance(merged, Unusable) or _is_same(merged, value)
        if not isinstance(value, _NUMERIC) or common_dtype(self._builder, [merged, value]) != merged.dtype:
            return False
        if isinstance(merged, Scalar):
            return not isinstance(value, Tile) and (is_python(value) or not merged.is_python)
        if merged.length in self._variables:
            return isinstance(value, Tile) and len(value.shape) == 1
        return not isinstance(value, Tile) or self._have_one_shape(merged, value)

    def assign(self, variables: Mapping[str, Any]) -> None:
        """End a path on which the names have these values. All the variables change at once."""
        builder = self._builder
        pairs = [
            (variable, value)
            for name, merged in self.values.items()
            if name in variables
            for variable, value in self._pairs(merged, variables[name])
            if value is not variable
        ]
        changed = {variable for variable, _ in pairs}
        for place, (variable, value) in enumerate(pairs):
            if any(each in changed and each is not variable for each in nodes.sources(value)):
                pairs[place] = variable, self._copy(variable.name, value)
        for variable, value in pairs:
            variable.assigned.append(value)
            builder.add(nodes.Assign(variable, value))

    def _copy(self, name: str, value: Node) -> Node:
        length = value.length
        if length and not self._is_from_before(length):
            length = self._copy(f"{name}_length", length)
        copy = Variable(f"next_{name}", [value], True, dtype=value.dtype, length=length)
        self._builder.add(nodes.Assign(copy, value))
        return copy

    def _pairs(self, merged: Any, value: Any) -> Iterator[tuple[Variable, Node]]:
        if isinstance(merged, tuple):
            for member, given in zip(merged, value, strict=True):
                yield from self._pairs(member, given)
        elif isinstance(merged, Scalar | Tile):
            variable, node = merged.node, as_node(self._builder, value, merged.dtype)
            assert isinstance(variable, Variable)
            if isinstance(variable.length, Variable) and variable.length in self._variables:
                yield variable.length, value.length
            yield variable, self._builder.filled(node, variable.length) if variable.length else node

    def complete(self) -> None:
        """Say that every path has ended, so that the ranges of the variables can be worked out."""
        for variable in self._variables:
            variable.is_complete = bool(variable.assigned)
        self._builder.ranges = Ranges()


def _nodes_of(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, slice):
        yield from _nodes_of((value.start, value.stop, value.step))
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _nodes_of(member)
    elif not is_constant(value):
        yield from _nodes_of(list(vars(value).values()))


def _are_alike_tuples(first: Any, second: Any) -> bool:
    kinds = {type(first), type(second)}
    is_one_kind = kinds <= {tuple, Listed} or (len(kinds) == 1 and isinstance(first, tuple))
    return is_one_kind and len(first) == len(second)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, str | np.dtype) and type(first) is type(second) and first == second)


def _unusable(name: str, values: Sequence[Any]) -> Unusable:
    kinds = " or ".join(dict.fromkeys(map(describe, values)))
    remedy = "Only numbers and tiles can depend on a branch or a loop. Use it within, or choose an index there."
    if all(isinstance(each, _NUMERIC) for each in values):
        remedy = "Give it one dtype on all paths, and one shape if it is 2-D or starts as a number."
    elif any(each is None for each in values):
        remedy = "Start it as a number or a tile, such as np.zeros(n, np.float32)."
    return Unusable(f"{name} is {kinds}, depending on the path. {remedy}")
