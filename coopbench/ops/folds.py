"""The arguments that `reduce` and `scan` share."""

import functools
from dataclasses import dataclass
from numbers import Integral
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from coopbench.primitives.dtypes import BOOL, UINT8, ItemType, parse_dtype
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy
from coopbench.tuning.workload import Workload

from . import rows
from .plans import Plan
from .rows import Group, widened
from .views import View


@dataclass(frozen=True, eq=False)
class Fold:
    """What to compute. `fold` gives the same one while the operator's code and the values that it reads stay."""

    op: Any
    axis: Any
    initial: Any
    dtype: Any

    def split(self, x: View) -> int:
        """The first of the axes that are folded."""
        if self.axis is None:
            return 0
        if (
            isinstance(self.axis, bool)
            or not isinstance(self.axis, Integral)
            or self.axis not in (-1, len(x.shape) - 1)
            or not x.shape
        ):
            raise ValueError(f"axis={self.axis!r} is not the last of {len(x.shape)} axes. Use -1, or None for all.")
        return len(x.shape) - 1

    def types(self, x: View) -> tuple[View, ItemType, ItemType]:
        """`x` as it is to be read, the type to compute in, and the result's."""
        result = x.item if self.dtype is None else parse_dtype(self.dtype)
        x = x.seen_as(UINT8) if x.item == BOOL != result else x
        if x.item != result and not (x.item.is_real and result.is_real):
            raise ValueError(f"{x.item} does not convert to dtype={result.name!r}. That is for integers and floats.")
        work = widened(result) if isinstance(self.op, str) else result
        parse_operator(self.op, work)
        return x, work, result

    def start(self, work: ItemType) -> bytes | None:
        return None if self.initial is None else work.encode("initial", self.initial)


_in_use: WeakValueDictionary[object, Fold] = WeakValueDictionary()


def fold(op: Any, axis: Any, initial: Any, dtype: Any) -> Fold:
    if initial is None and dtype is None and type(op) is str and (axis is None or type(axis) is int):
        return _plain(op, axis)
    key = _snapshot(op, 8), repr(axis), _snapshot(initial, 8), str(dtype)
    return _in_use.setdefault(key, Fold(op, axis, initial, dtype))


@functools.lru_cache(64)
def _plain(op: str, axis: int | None) -> Fold:
    return Fold(op, axis, None, None)


def group_for(plan: Plan, workloads: tuple[Workload, Workload], x: View, work: ItemType) -> tuple[Group, int]:
    """The group that folds these rows, from the workload for short ones or that for long ones, and its size."""
    item = work if work.size > widened(x.item).size else x.item
    size = rows.size_for(x.shape[1], most := rows.longest(item.size))
    if item.size in (1, 2, 4, 8):
        # A struct borrows the table of an integer of its width.
        return Group(plan.policy(workloads[size == rows.LONG], item if item.is_real else item.unsigned, size)), size
    knobs = rows.first_guess(min(size, most), min(max(128 // item.size, 1), 8), min_blocks_per_sm=0)
    return Group(Policy(knobs)), size


def decoded(initial: bytes | None, work: ItemType) -> Any:
    return None if initial is None else np.frombuffer(initial, work.numpy)[0]


def _snapshot(value: Any, depth: int) -> object:
    """Hashable, and different once a function's closure, globals, helpers or modules' attributes have changed."""
    function = getattr(value, "py_func", value)
    if isinstance(function, FunctionType) and depth:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        names = _names(function.__code__)
        parts = [*cells, *map(function.__globals__.get, names), function.__defaults__]
        modules = [part for part in parts if isinstance(part, ModuleType)]
        for module in modules:
            parts += (attributes := [*map(vars(module).get, names)])
            modules += [part for part in attributes if isinstance(part, ModuleType) and part not in modules]
        return function.__code__, function is value or value, *(_snapshot(part, depth - 1) for part in parts)
    if isinstance(value, tuple | list):
        return tuple(_snapshot(part, depth) for part in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    return repr(value) if isinstance(value, int | float | complex) else value if value.__hash__ else id(value)


@functools.lru_cache(256)
def _names(code: CodeType) -> tuple[str, ...]:
    return *code.co_names, *(name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part))
