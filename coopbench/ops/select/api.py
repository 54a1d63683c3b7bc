"""The call, and the capacity of its result."""

from typing import Any

from coopbench.ops.core.counted import check_count
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.runtime.calls import Call

from .plan import plan_select
from .tuning import WORKLOAD


def select(x: Any, flags: Any, *, count: Any = None, out: Any = None, stream: Any = None) -> Any:
    """The items of ``x`` whose flag is not zero, in C order, as a 1-D array. It waits to learn their count.

    Args:
        flags: Bools or integers, in ``x``'s shape.
        count: An int64 or int32 array of one item. With it the call does not wait, and writes the count there. The
            result then has ``x.size`` items, of which those from the count on hold anything.
        out: A 1-D array of ``x.size`` items.
    """
    return {"x": x, "flags": flags, "count": count}, (), (), out, stream


def outputs(call: Call) -> list[Output]:
    x, flags = call["x"], call["flags"]
    if flags.item.kind not in "biu":
        raise ValueError(f"flags has dtype {flags.item}. Use bools or integers, such as flags != 0.")
    if len(flags.shape) != len(x.shape) or flags.shape != x.shape:
        raise ValueError(f"flags has shape {flags.shape}, and x has {x.shape}. Pass a flag for each item.")
    check_count(call)
    return [Output(x.item, (x.size,))]


OPERATION = Operation(select, outputs, plan_select, (WORKLOAD,), input_names=("x", "flags", "count"))
