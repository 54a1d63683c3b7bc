"""The call, and the capacity of its results."""

from typing import Any

from coopbench.ops.core.counted import check_count
from coopbench.ops.core.operation import Operation, Output
from coopbench.ops.core.results import ValuesAndOffsets
from coopbench.primitives.items.dtypes import BOOL, INT64
from coopbench.primitives.runtime.calls import Call

from .plan import plan_runs
from .tuning import WORKLOAD


def runs(x: Any, *, count: Any = None, out: Any = None, stream: Any = None) -> Any:
    """``(values, offsets)`` of the runs of equal neighbours in ``x``, in C order. It waits to learn their count.

    Run ``i`` is the items from ``offsets[i]`` up to ``offsets[i + 1]``, and ``values[i]`` is the first of them.
    The offsets are int64. As in `sort`, the two zeros are equal, and so are all NaNs.

    Args:
        count: An int64 or int32 array of one item. With it the call does not wait, and writes the count there. The
            results then have room for ``x.size`` runs. Those from the count on are empty, and have any value.
        out: A tuple of two 1-D arrays, of ``x.size`` and ``x.size + 1`` items.
    """
    return {"x": x, "count": count}, (), (), out, stream


def outputs(call: Call) -> list[Output]:
    x = call["x"]
    if not (x.item.is_real or x.item == BOOL):
        raise ValueError(f"runs needs bools, integers or floats; got {x.item}. Pass one field, or a key for each.")
    check_count(call)
    return [Output(x.item, (x.size,)), Output(INT64, (x.size + 1,))]


OPERATION = Operation(runs, outputs, plan_runs, (WORKLOAD,), input_names=("x", "count"), pair=ValuesAndOffsets)
