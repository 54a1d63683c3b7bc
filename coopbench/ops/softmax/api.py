"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.common.operation import Call, Operation, Output

from .plan import plan_softmax
from .tuning import LONG_WORKLOAD, WORKLOAD


class Softmax(Operation):
    name = "softmax"
    workloads = (WORKLOAD, LONG_WORKLOAD)
    plan = staticmethod(plan_softmax)

    def softmax(self, x: Any, *, out: Any = None, stream: Any = None) -> Any:
        """The softmax of each row along the last axis. Half types are computed in float32."""
        return self._call(None, (), (x,), out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        (x,) = call.inputs
        if x.item.kind != "f" or not x.shape:
            raise ValueError(f"softmax needs an array of floats with an axis; got {x.item} of shape {x.shape}.")
        return [Output(x.item, x.shape)]


OPERATION = Softmax()
