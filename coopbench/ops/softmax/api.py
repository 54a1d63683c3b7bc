"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import axis_number, parse_axis
from coopbench.ops.core.offsets import offsets_input, split_offsets
from coopbench.ops.core.operation import Call, Operation, Output

from .plan import plan_softmax
from .tuning import LONG_WORKLOAD, WORKLOAD


class Softmax(Operation):
    name = "softmax"
    input_names = ("x", "offsets")
    workloads = (WORKLOAD, LONG_WORKLOAD)
    plan = staticmethod(plan_softmax)

    def softmax(self, x: Any, *, axis: int = -1, offsets: Any = None, out: Any = None, stream: Any = None) -> Any:
        """The softmax of each row along ``axis``, or of each segment. Half types are computed in float32."""
        if type(axis) is not int:
            axis = parse_axis(axis)
        inputs = (x,) if offsets is None else (x, offsets_input(x, offsets))
        return self._call((axis, offsets is not None), (), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        axis, is_ragged = call.options
        (x,), _ = split_offsets(call.inputs, is_ragged, axis)
        axis_number(x, axis)
        if x.item.kind != "f":
            raise ValueError(f"softmax needs an array of floats; got {x.item}.")
        return [Output(x.item, x.shape)]


OPERATION = Softmax()
