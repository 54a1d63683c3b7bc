"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import axis_number, parse_axis
from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.runtime.calls import Call

from .plan import plan_softmax
from .tuning import COLUMN_WORKLOAD, LONG_WORKLOAD, SEGMENT_WORKLOAD, WORKLOAD


def softmax(x: Any, *, axis: int = -1, offsets: Any = None, out: Any = None, stream: Any = None) -> Any:
    """The softmax of each row along ``axis``, or of each segment. Half types are computed in float32."""
    if type(axis) is not int:
        axis = parse_axis(axis)
    inputs = {"x": x}
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, (), (axis,), out, stream


def outputs(call: Call) -> list[Output]:
    x = call["x"]
    check_offsets(call)
    axis_number(x, call["axis"])
    if x.item.kind != "f":
        raise ValueError(f"softmax needs an array of floats; got {x.item}.")
    return [Output(x.item, x.shape)]


OPERATION = Operation(
    softmax,
    outputs,
    plan_softmax,
    (WORKLOAD, LONG_WORKLOAD, COLUMN_WORKLOAD, SEGMENT_WORKLOAD),
    input_names=("x", "offsets"),
)
