"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import axis_numbers, parse_axes
from coopbench.ops.core.operation import Output
from coopbench.ops.folds.fold import fold_arguments, fold_operation, operator_of, result_type
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import Shape

from .plan import plan_reduce
from .tuning import COLUMN_WORKLOAD, SEGMENT_WORKLOAD, WORKLOAD

_HAVE_IDENTITIES = ("+", "*", "&", "|", "^")


def reduce(
    x: Any,
    op: Any = "+",
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    offsets: Any = None,
    initial: Any = None,
    dtype: Any = None,
    map: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Fold a whole array, or along some of its axes, or each of its segments. The items go in C order.

    Args:
        op: A name such as ``"+"`` or ``"max"``, an associative Python function, or a `RawOp`.
        axis: One, a tuple of them, or None for all.
        keepdims: The folded axes stay in the result, with one item each.
        offsets: For a 1-D ``x``, n + 1 rising integers that bound n segments.
        initial: The leftmost operand: a number, a struct's fields, or an array of one item.
        dtype: The type to compute in and return. By default it is ``x``'s. But a sum or a product of bools or
            integers gets that of ``out``, or else widens as it does in ``x``'s own library.
        map: A function that is applied to each item as it is read, written as in a tile kernel. ``x`` may then be a
            tuple of arrays of one shape, of each of which it takes an item.
    """
    if (axis is not None and type(axis) is not int) or type(keepdims) is not bool:
        axis = parse_axes(axis)
        keepdims = parse_flag("keepdims", keepdims)
    inputs, op, dtype, map = fold_arguments(x, op, offsets, initial, dtype, map)
    return inputs, (), (op, axis, keepdims, dtype, map), out, stream


def outputs(call: Call) -> list[Output]:
    result = result_type(call)
    has_empty_result = call["initial"] is not None or operator_of(call) in _HAVE_IDENTITIES
    shape = reduced_shape(call)
    if not has_empty_result and folds_nothing(call):
        raise ValueError("there are no items to fold, and the operator has no identity. Pass initial=.")
    return [Output(result, shape)]


def reduced_shape(call: Call) -> Shape:
    x, offsets, keepdims = call["x"], call["offsets"], call["keepdims"]
    if offsets:
        if keepdims:
            raise ValueError("keepdims= does not go with offsets=, which folds no axis. Leave it out.")
        return (offsets.shape[0] - 1,)
    folded = axis_numbers(x, call["axis"])
    return tuple(
        1 if axis in folded else length for axis, length in enumerate(x.shape) if keepdims or axis not in folded
    )


def folds_nothing(call: Call) -> bool:
    """Whether the folded axes have no items. Segments may be empty."""
    return not call["offsets"] and bool(call["x"].permuted(axis_numbers(call["x"], call["axis"])).size == 0)


OPERATION = fold_operation(reduce, outputs, plan_reduce, (WORKLOAD, COLUMN_WORKLOAD, SEGMENT_WORKLOAD))
