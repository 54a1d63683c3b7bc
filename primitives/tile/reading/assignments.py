"""Reads assignments: to names, to the items of arrays, and to tiles in place."""

import ast
from abc import ABC
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.tile.graph.nodes import Memory

from . import arrays, indexing
from .broadcasting import broadcast_to
from .builder import Builder
from .elementwise import converted
from .expressions import ExpressionReader
from .syntax import Function, is_set
from .values import Array, Tile, UnsupportedError, describe, dtype_of


class AssignmentReader(ExpressionReader, ABC):
    """`callers` are the readers of the functions that this one is read into, the kernel first."""

    def __init__(
        self, builder: Builder, function: Function, variables: dict[str, Any], callers: Sequence[ExpressionReader]
    ) -> None:
        super().__init__(builder, function, variables)
        self.callers = callers

    def set_variable(self, name: str, value: Any) -> None:
        self.variables[name] = value
        if is_set(name) in self.variables:
            self.variables[is_set(name)] = True

    def bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.set_variable(target.id, value)
            case ast.Tuple() | ast.List():
                if len(members := self.members(value)) != len(target.elts):
                    raise ValueError(f"{len(members)} values cannot be unpacked into {len(target.elts)} names.")
                for each, member in zip(target.elts, members, strict=True):
                    self.bind(each, member)
            case ast.Subscript():
                self._set_item(target, self.read(target.value), self.read(target.slice), value)
            case _:
                remedy = "Name each member." if isinstance(target, ast.Starred) else 'For a field, use a["name"][i].'
                raise UnsupportedError(f"{ast.unparse(target)} cannot be assigned to. {remedy}")

    def update(self, statement: ast.AugAssign) -> None:
        target = statement.target
        if isinstance(target, ast.Subscript):
            whole, index = self.read(target.value), self.read(target.slice)
            old = indexing.get_item(self.builder, whole, index)
            self._set_item(target, whole, index, self._updated(old, statement))
            return
        old = self.read(target)
        new = self._updated(old, statement)
        if isinstance(old, Array):
            arrays.set_item(self.builder, old, ..., new)
        elif isinstance(old, Tile) and isinstance(target, ast.Name):
            self._change_tile(target.id, replace(old, node=new.node))
        else:
            self.bind(target, new)

    def _updated(self, old: Any, statement: ast.AugAssign) -> Any:
        """A scalar is replaced. A tile or an array changes in place, and so keeps its type and its shape."""
        new = self.operate(statement.op, old, self.read(statement.value))
        if not isinstance(old, Tile | Array):
            return new
        if not np.can_cast(dtype_of(new), old.dtype, "same_kind"):
            raise TypeError(f"a result of {new.dtype} does not fit in {old.dtype}. Write it as t = t + u, or convert.")
        return broadcast_to(self.builder, converted(self.builder, new, old.dtype), old.shape)

    def _set_item(self, target: ast.Subscript, whole: Any, index: Any, value: Any) -> None:
        if isinstance(whole, Array):
            arrays.set_item(self.builder, whole, index, value)
        elif isinstance(whole, Tile) and isinstance(target.value, ast.Name):
            self._change_tile(target.value.id, indexing.with_item(self.builder, whole, index, value))
        else:
            remedy = 'Write a field as a["name"][i] = v.' if isinstance(index, str) else "Make a new one."
            raise UnsupportedError(f"the items of {describe(whole)} cannot be assigned to here. {remedy}")

    def _change_tile(self, name: str, changed: Tile) -> None:
        """NumPy changes an array in place, which shows through all its names and views."""

        def shares_memory(value: Any) -> bool:
            if isinstance(value, tuple):
                return any(map(shares_memory, value))
            return isinstance(value, Tile) and not value.memories.isdisjoint(changed.memories)

        others = [each.name for each in changed.memories if isinstance(each, Memory)]
        for reader in (*self.callers, self):
            sharing = (other for other, value in reader.variables.items() if shares_memory(value))
            others += [other for other in sharing if (reader, other) != (self, name)]
        if others:
            raise UnsupportedError(
                f"changing {name} in place would change {others[0]} too. Make a new one, as in {name} = {name} + 1."
            )
        self.variables[name] = changed
