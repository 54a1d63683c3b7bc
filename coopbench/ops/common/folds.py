"""The arguments that `reduce` and `scan` share: the operator, the axis, the dtype and the initial value."""

import math
from collections.abc import Sequence
from enum import Enum
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.primitives.build.calls import Argument as KernelValue
from coopbench.primitives.build.identity import identify
from coopbench.primitives.dtypes import BOOL, UINT8, ItemType, parse_dtype
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.runtime.arrays.library import DEVICE, DTYPE, item_of
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.runtime import Reader
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy
from coopbench.tuning.workload import Workload

from .planner import Planner
from .row_groups import RowGroup
from .row_sizes import LONG, size_for, widened, widest_short_row
from .row_tuning import first_guess


class OwnOperator:
    """The user's function or `RawOp` in a cache's key. Two are equal while the code and what it reads are."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._key = identify(function).key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnOperator) and self._key == other._key


#: The operator, the axis and the result's dtype. A plain tuple is the quickest to make and to hash.
FoldOptions = tuple[str | OwnOperator, int | None, ItemType | None]


def fold_options(op: Any, axis: Any, dtype: Any) -> FoldOptions:
    if type(axis) is not int and axis is not None:
        if isinstance(axis, bool) or not isinstance(axis, Integral):
            raise ValueError(f"axis={axis!r} is not the last of the axes. Use -1, or None for all.")
        axis = int(axis)
    return op if isinstance(op, str) else OwnOperator(op), axis, None if dtype is None else parse_dtype(dtype)


def initial_input(arrays: Reader, x: Any, initial: Any, dtype: ItemType | None) -> Any:
    """`initial` as one of a call's inputs. One that lies on `x`'s GPU is read there, so the call need not wait."""
    if isinstance(initial, int | float | complex | tuple | np.generic | np.ndarray):
        return Untyped(initial)
    try:
        layout: Any
        layout_of_x: Any
        layout, layout_of_x = (arrays.by_class[type(array)](array)[1] for array in (initial, x))
    except (TypeError, ValueError):
        layout = layout_of_x = None  # A tensor on the host, for one.
    if layout and layout_of_x and layout[DEVICE] == layout_of_x[DEVICE] and math.prod(initial.shape) == 1:
        result = dtype or item_of(layout_of_x[DTYPE])
        if KernelValue("initial", item_of(layout[DTYPE])).converts_to(result.numpy):
            return initial
    return Untyped(initial.tolist() if hasattr(initial, "tolist") else initial)


class Fold(NamedTuple):
    """What to compute.

    Attributes:
        x: As it is to be read.
        split: The first of the axes that are folded.
        work: The type to compute in.
    """

    x: View
    split: int
    op: Any
    work: ItemType
    result: ItemType


def parse_fold(x: View, options: FoldOptions) -> Fold:
    op, axis, dtype = options
    last = len(x.shape) - 1
    if axis is not None and (axis not in (-1, last) or not x.shape):
        raise ValueError(f"axis={axis!r} is not the last of {len(x.shape)} axes. Use -1, or None for all.")
    result = dtype or x.item
    if x.item == BOOL and result != BOOL:
        x = x.seen_as(UINT8)
    if x.item != result and not (x.item.is_real and result.is_real):
        raise ValueError(f"{x.item} does not convert to dtype={result.name!r}. That is for integers and floats.")
    split = 0 if axis is None else last
    if isinstance(op, OwnOperator):
        parse_operator(op.function, result)
        return Fold(x, split, op.function, result, result)
    parse_operator(op, widened(result))
    return Fold(x, split, op, widened(result), result)


class InitialKind(Enum):
    """What a kernel's parameter `initial` holds."""

    ABSENT = "absent"
    VALUE = "value"
    #: A matrix of one item.
    ARRAY = "array"


class Initial(NamedTuple):
    kind: InitialKind
    argument: Argument


NO_INITIAL = Initial(InitialKind.ABSENT, 0)


def plan_initial(planner: Planner, inputs: Sequence[Any], work: ItemType) -> Initial:
    """The initial value is a call's second input, if it has one."""
    if len(inputs) == 1:
        return NO_INITIAL
    if isinstance(inputs[1], View):
        return Initial(InitialKind.ARRAY, planner.input_rows(inputs[1], 0))
    return Initial(InitialKind.VALUE, converted(planner.plan, 1, work, "initial"))


def initial_reader(kind: InitialKind) -> Any:
    """A device function from a kernel's parameter `initial` to what a scan takes as `initial=`."""
    readers = {
        InitialKind.ABSENT: lambda initial: None,
        InitialKind.VALUE: lambda initial: initial,
        InitialKind.ARRAY: lambda initial: initial[0, 0],
    }
    return cuda.jit(device=True)(readers[kind])


def folding_group(planner: Planner, x: View, work: ItemType, short: Workload, long: Workload) -> tuple[RowGroup, int]:
    """The group that folds these rows, from the workload for short ones or that for long ones, and its size."""
    item = work if work.size > widened(x.item).size else x.item
    widest = widest_short_row(item.size)
    size = size_for(x.shape[1], widest)
    if item.size in (1, 2, 4, 8):
        # A struct borrows the table of an integer of its width.
        policy = planner.policy(long if size == LONG else short, item if item.is_real else item.unsigned, size)
        return RowGroup(policy), size
    items_per_thread = min(max(128 // item.size, 1), 8)
    return RowGroup(Policy(first_guess(min(size, widest), items_per_thread, min_blocks_per_sm=0))), size
