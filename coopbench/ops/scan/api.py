"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import axis_numbers, parse_axis
from coopbench.ops.core.operation import Output
from coopbench.ops.folds.fold import fold_arguments, fold_operation, result_type
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call

from .plan import plan_scan
from .tuning import COLUMN_WORKLOAD, LONG_WORKLOAD, SEGMENT_WORKLOAD, SMALL_LONG_WORKLOAD, WORKLOAD


def scan(
    x: Any,
    op: Any = "+",
    *,
    axis: int | None = None,
    offsets: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Any = None,
    dtype: Any = None,
    map: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Running results over a whole array, along one axis, or in each segment.

    With ``axis=None`` the result is 1-D, as in NumPy. An ``exclusive`` scan leaves out each result's own item.
    A ``reverse`` one starts at the last item, so the operator's first argument has the later items. The
    other arguments are as for `reduce`.
    """
    if type(exclusive) is not bool or type(reverse) is not bool:
        exclusive = parse_flag("exclusive", exclusive)
        reverse = parse_flag("reverse", reverse)
    if axis is not None and type(axis) is not int:
        axis = parse_axis(axis)
    inputs, op, dtype, map = fold_arguments(x, op, offsets, initial, dtype, map)
    return inputs, (), (op, axis, exclusive, reverse, dtype, map), out, stream


def outputs(call: Call) -> list[Output]:
    x, axis = call["x"], call["axis"]
    result = result_type(call)
    axis_numbers(x, axis)
    if call["exclusive"] and call["initial"] is None and not isinstance(call["op"], str):
        raise ValueError("an exclusive scan with your own operator needs a first value. Pass initial=.")
    return [Output(result, (x.size,) if axis is None else x.shape)]


OPERATION = fold_operation(
    scan, outputs, plan_scan, (WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD, COLUMN_WORKLOAD, SEGMENT_WORKLOAD)
)
