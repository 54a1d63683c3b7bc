"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import parse_count
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.runtime.calls import Call

from .plan import plan_bincount
from .tuning import WORKLOAD

#: The kernels hold a bin's number in 32 bits.
MOST_BINS = 1 << 31


def bincount(x: Any, bins: int, *, out: Any = None, stream: Any = None) -> Any:
    """How many items of ``x`` equal each integer from 0 to ``bins - 1``, as int64. Other items are not counted.

    ``x`` has bools or integers, in any shape.
    """
    if type(bins) is not int:
        bins = parse_count("bins", bins)
    return {"x": x}, (bins,), (), out, stream


def outputs(call: Call) -> list[Output]:
    x, bins = call["x"], call["bins"]
    if x.item.kind not in "biu":
        raise ValueError(f"bincount needs bools or integers; got {x.item}. Turn the items into bin numbers first.")
    if (bins < 0) | (bins > MOST_BINS):
        raise ValueError(f"bins={bins} is out of range. Use a count from 0 to {MOST_BINS:,}.")
    return [Output(INT64, (bins,))]


OPERATION = Operation(bincount, outputs, plan_bincount, (WORKLOAD,), count_names=("bins",))
