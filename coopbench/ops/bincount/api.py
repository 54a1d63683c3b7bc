"""The call, and the shape of its result."""

from numbers import Integral
from typing import Any

from coopbench.ops.core.operation import Call, Operation, Output
from coopbench.primitives.items.dtypes import INT64

from .plan import plan_bincount
from .tuning import WORKLOAD

#: The kernels hold a bin's number in 32 bits.
MOST_BINS = 1 << 31


class Bincount(Operation):
    name = "bincount"
    workloads = (WORKLOAD,)
    plan = staticmethod(plan_bincount)

    def bincount(self, x: Any, bins: int, *, out: Any = None, stream: Any = None) -> Any:
        """How many items of ``x`` equal each integer from 0 to ``bins - 1``, as int64. Other items are not counted.

        ``x`` has bools or integers, in any shape.
        """
        if type(bins) is not int:
            if isinstance(bins, bool) or not isinstance(bins, Integral):
                raise TypeError(f"bins={bins!r} is not a count. Use an integer.")
            bins = int(bins)
        return self._call(None, (bins,), (x,), out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        (x,) = call.inputs
        (bins,) = call.counts
        if x.item.kind not in "biu":
            raise ValueError(f"bincount needs bools or integers; got {x.item}. Turn the items into bin numbers first.")
        if (bins < 0) | (bins > MOST_BINS):
            raise ValueError(f"bins={bins} is out of range. Use a count from 0 to {MOST_BINS:,}.")
        return [Output(INT64, (bins,))]


OPERATION = Bincount()
