"""The call, and the shapes of its results."""

from typing import Any

from coopbench.ops.algorithms.keys import check_keys, parse_k
from coopbench.ops.core.axes import parse_axis, with_axis_last
from coopbench.ops.core.operation import Call, Operation, Output
from coopbench.primitives.items.dtypes import INT64

from .plan import plan_kth
from .tuning import WORKLOAD


class Kth(Operation):
    name = "kth"
    workloads = (WORKLOAD,)
    plan = staticmethod(plan_kth)

    def kth(self, x: Any, k: int, *, axis: int = -1, out: Any = None, stream: Any = None) -> Any:
        """The item that `sort` would put at place ``k`` of each row along ``axis``, and its int64 index.

        Places count from 0. The results lack that axis, and ``out`` is a tuple of two arrays.
        """
        if type(k) is not int or type(axis) is not int:
            k = parse_k(k)
            axis = parse_axis(axis)
        return self._call(axis, (k,), (x,), out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        (x,) = call.inputs
        (k,) = call.counts
        check_keys(x, "kth", call.options)
        *batch, width = with_axis_last(x, call.options).shape
        if (k < 0) | (k >= width):
            raise ValueError(f"k={k} is not a place in rows of {width} items. Places count from 0.")
        return [Output(x.item, tuple(batch)), Output(INT64, tuple(batch))]


OPERATION = Kth()
