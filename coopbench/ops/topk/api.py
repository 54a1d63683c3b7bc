"""The call, and the shapes of its results."""

from numbers import Integral
from typing import Any

from coopbench.ops.common.keys import check_keys
from coopbench.ops.common.operation import Call, Operation, Output
from coopbench.primitives.dtypes import INT64
from coopbench.primitives.knobs import parse_flag

from .plan import plan_topk
from .tuning import WORKLOAD


class TopK(Operation):
    name = "topk"
    workloads = (WORKLOAD,)
    plan = staticmethod(plan_topk)

    def topk(self, x: Any, k: int, *, largest: bool = True, out: Any = None, stream: Any = None) -> Any:
        """The ``k`` largest or smallest items of each row along the last axis, best first, and their int64 indices.

        Of equal items the earlier comes first, and NaN counts as the largest. ``out`` is a tuple of two arrays.
        """
        if type(k) is not int or type(largest) is not bool:
            if isinstance(k, bool) or not isinstance(k, Integral):
                raise TypeError(f"k={k!r} is not a count. Use an integer.")
            k = int(k)
            largest = parse_flag("largest", largest)
        return self._call(largest, (k,), (x,), out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        (x,) = call.inputs
        (k,) = call.counts
        check_keys(x, "topk")
        if (k < 0) | (k > x.shape[-1]):
            raise ValueError(f"k={k} is not from 0 to the rows' width, {x.shape[-1]}.")
        shape = *x.shape[:-1], k
        return [Output(x.item, shape), Output(INT64, shape)]


OPERATION = TopK()
