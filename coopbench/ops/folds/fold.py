"""The arguments that `reduce` and `scan` share: the operator, the axis or offsets, the dtype and the initial value."""

import functools
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import Operation
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widened
from coopbench.primitives.build.calls import Argument as KernelValue
from coopbench.primitives.build.identity import identify
from coopbench.primitives.items.dtypes import BOOL, ItemType, parse_dtype
from coopbench.primitives.runtime.arrays.library import device_of, view_of
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.runtime import default_runtime
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import canonical_operator, parse_operator

from .promotion import Promotion, promotion_of, widens

_ON_HOST = int, float, complex, tuple, np.generic, np.ndarray


class OwnOperator:
    """The user's function or `RawOp` in a cache's key. Two are equal while the code and what it reads are."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._key = identify(function).key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnOperator) and self._key == other._key


def fold_arguments(
    x: Any, op: Any, offsets: Any, initial: Any, dtype: Any
) -> tuple[dict[str, Any], str | OwnOperator, ItemType | Promotion]:
    """A call's inputs, its operator, and the result's dtype or what decides it."""
    if type(op) is not str:
        op = canonical_operator(op)
        op = op if isinstance(op, str) else OwnOperator(op)
    if dtype is not None:
        dtype = parse_dtype(dtype)
    inputs = {"x": x}
    if initial is not None:
        inputs["initial"] = _initial_input(x, initial, dtype)
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, op, promotion_of(type(x)) if dtype is None else dtype


def _initial_input(x: Any, initial: Any, dtype: ItemType | None) -> Any:
    """`initial` as one of a call's inputs. One that lies on `x`'s GPU is read there, so the call need not wait."""
    if isinstance(initial, View):
        return initial
    if isinstance(initial, _ON_HOST):
        return Untyped(initial)
    layout, layout_of_x = _layout_of(initial), _layout_of(x)
    if layout and layout_of_x and device_of(layout) == device_of(layout_of_x) and math.prod(initial.shape) == 1:
        result = dtype or view_of(layout_of_x).item
        if KernelValue("initial", view_of(layout).item).converts_to(result.numpy):
            return initial
    return Untyped(initial.tolist() if hasattr(initial, "tolist") else initial)


def _layout_of(array: Any) -> Any:
    try:
        _, layout, _ = default_runtime().arrays.by_class[type(array)](array)
    except (TypeError, ValueError):
        return None  # A tensor on the host, for one.
    return layout


def operator_of(call: Call) -> Any:
    """A canonical name, or the user's own function or `RawOp`."""
    op = call["op"]
    return op.function if isinstance(op, OwnOperator) else canonical_operator(op)


def result_type(call: Call) -> ItemType:
    """This refuses a fold that cannot work."""
    check_offsets(call)
    item, op = call["x"].item, operator_of(call)
    result: ItemType | Promotion = call["dtype"]
    if isinstance(result, Promotion):
        result = result.result(op, item, call.out[0].item if call.out else None)
    if item != result and not ((item.is_real or item == BOOL) and result.is_real):
        raise ValueError(f"{item} does not convert to dtype={result.name!r}. That is for integers and floats.")
    parse_operator(op, _work_type(op, result))
    return result


def _work_type(op: Any, result: ItemType) -> ItemType:
    return widened(result) if isinstance(op, str) else result


def _stated_options(call: Call) -> Mapping[str, Any]:
    """A record has to state a dtype that the arrays' library decided."""
    op = operator_of(call)
    has_dtype = isinstance(call["dtype"], ItemType) or widens(op, call["x"].item)
    return {"op": op, "dtype": result_type(call) if has_dtype else None}


fold_operation = functools.partial(Operation, input_names=("x", "initial", "offsets"), stated_options=_stated_options)


class InitialKind(Enum):
    """What a kernel's parameter `initial` holds."""

    ABSENT = "absent"
    VALUE = "value"
    #: A matrix of one item.
    ARRAY = "array"


class Fold(NamedTuple):
    """What a kernel computes. `work` is the type to compute in, and `initial` is its argument of that name."""

    op: Any
    work: ItemType
    initial_kind: InitialKind = InitialKind.ABSENT
    initial: Argument = 0

    @property
    def options(self) -> dict[str, Any]:
        return {"op": self.op, "work": self.work, "initial_kind": self.initial_kind}

    def without_initial(self) -> "Fold":
        """For the parts of a row, whose totals are folded again."""
        return Fold(self.op, self.work)


def plan_fold(planner: Planner, call: Call, result: ItemType) -> Fold:
    op, initial = operator_of(call), call["initial"]
    work = _work_type(op, result)
    if initial is None:
        return Fold(op, work)
    if isinstance(initial, View):
        return Fold(op, work, InitialKind.ARRAY, planner.input_rows(initial, 0))
    return Fold(op, work, InitialKind.VALUE, converted(planner.plan, initial.slot, work, "initial"))


def initial_reader(kind: InitialKind) -> Any:
    """A device function from a kernel's parameter `initial` to what a scan takes as `initial=`."""
    readers = {
        InitialKind.ABSENT: lambda initial: None,
        InitialKind.VALUE: lambda initial: initial,
        InitialKind.ARRAY: lambda initial: initial[0, 0],
    }
    return cuda.jit(device=True)(readers[kind])
