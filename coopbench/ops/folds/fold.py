"""The arguments that `reduce` and `scan` share: the operator, the axis or offsets, the dtype and the initial value."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.axes import Axes
from coopbench.ops.core.offsets import offsets_input, split_offsets
from coopbench.ops.core.operation import Call, Operation
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG, size_for, widened, widest_short_row
from coopbench.ops.workloads.rows import first_guess
from coopbench.primitives.build.calls import Argument as KernelValue
from coopbench.primitives.build.identity import identify
from coopbench.primitives.items.dtypes import BOOL, ItemType, parse_dtype
from coopbench.primitives.runtime.arrays.library import DEVICE, DTYPE, item_of
from coopbench.primitives.runtime.plan import Argument
from coopbench.primitives.runtime.runtime import Reader
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import canonical_operator, parse_operator
from coopbench.results.policy import Policy
from coopbench.tuning.workload.workload import Workload

from .promotion import JAX, NUMPY, TORCH, Promotion, promotion_of, widens


class OwnOperator:
    """The user's function or `RawOp` in a cache's key. Two are equal while the code and what it reads are."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self._key = identify(function).key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnOperator) and self._key == other._key


#: The operator, the axis, whether there are offsets, and the result's dtype or what decides it.
#: A plain tuple is the quickest to make and to hash.
FoldOptions = tuple[str | OwnOperator, Axes, bool, ItemType | Promotion]


def fold_arguments(
    arrays: Reader, x: Any, op: Any, axis: Axes, offsets: Any, initial: Any, dtype: Any
) -> tuple[FoldOptions, tuple[Any, ...]]:
    """A call's options and its inputs."""
    if type(op) is not str:
        op = canonical_operator(op)
        op = op if isinstance(op, str) else OwnOperator(op)
    if dtype is not None:
        dtype = parse_dtype(dtype)
    inputs = (x,) if initial is None else (x, _initial_input(arrays, x, initial, dtype))
    if dtype is None:
        dtype = promotion_of(arrays.libraries[type(x)])
    if offsets is None:
        return (op, axis, False, dtype), inputs
    return (op, axis, True, dtype), (*inputs, offsets_input(x, offsets))


def _initial_input(arrays: Reader, x: Any, initial: Any, dtype: ItemType | None) -> Any:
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
        initial: The call's second input, if it has an initial value.
        work: The type to compute in.
    """

    x: View
    initial: Any
    offsets: View | None
    axis: Axes
    op: Any
    work: ItemType
    result: ItemType


def parse_fold(call: Call) -> Fold:
    """The first of the call's options are its `FoldOptions`."""
    op, axis, is_ragged, result = call.options[0]
    (x, *given_initial), offsets = split_offsets(call.inputs, is_ragged, axis)
    function = op.function if isinstance(op, OwnOperator) else canonical_operator(op)
    if isinstance(result, Promotion):
        result = result.result(function, x.item, call.out[0].item if call.out else None)
    if x.item != result and not ((x.item.is_real or x.item == BOOL) and result.is_real):
        raise ValueError(f"{x.item} does not convert to dtype={result.name!r}. That is for integers and floats.")
    work = result if isinstance(op, OwnOperator) else widened(result)
    parse_operator(function, work)
    return Fold(x, given_initial[0] if given_initial else None, offsets, axis, function, work, result)


class FoldOperation(Operation):
    input_names = ("x", "initial", "offsets")

    def usual_arguments(self, item: ItemType) -> Sequence[Mapping[str, Any]]:
        """A sum keeps its items' dtype if `out` has that."""
        results = item, *(promotion.result("+", item) for promotion in (NUMPY, TORCH, JAX))
        return [{"dtype": result} for result in dict.fromkeys(results)]

    def implied_arguments(self, call: Call) -> Mapping[str, Any]:
        fold = parse_fold(call)
        return {"dtype": fold.result} if widens(fold.op, fold.x.item) else {}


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


def plan_initial(planner: Planner, fold: Fold) -> Initial:
    if fold.initial is None:
        return NO_INITIAL
    if isinstance(fold.initial, View):
        return Initial(InitialKind.ARRAY, planner.input_rows(fold.initial, 0))
    return Initial(InitialKind.VALUE, converted(planner.plan, 1, fold.work, "initial"))


def initial_reader(kind: InitialKind) -> Any:
    """A device function from a kernel's parameter `initial` to what a scan takes as `initial=`."""
    readers = {
        InitialKind.ABSENT: lambda initial: None,
        InitialKind.VALUE: lambda initial: initial,
        InitialKind.ARRAY: lambda initial: initial[0, 0],
    }
    return cuda.jit(device=True)(readers[kind])


def folding_group(
    planner: Planner, x: View, work: ItemType, short: Workload, long: Workload, **facts: Any
) -> tuple[RowGroup, int]:
    """The group that holds these rows as `work`, from the workload for short ones or for long ones, and its size."""
    item = work if work.size > widened(x.item).size else x.item
    widest = widest_short_row(item.size)
    size = size_for(x.shape[-1], widest)
    if item.size in (1, 2, 4, 8):
        # A struct borrows the table of an integer of its width.
        policy = planner.policy(long if size == LONG else short, item if item.is_real else item.unsigned, size, **facts)
        return RowGroup(policy), size
    items_per_thread = min(max(128 // item.size, 1), 8)
    guess = Policy(first_guess(min(size, widest), items_per_thread, min_blocks_per_sm=0))
    return RowGroup(short.restricted(guess, facts)), size
