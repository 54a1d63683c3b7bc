"""The call, and the shapes of its results."""

from typing import Any

from coopbench.ops.algorithms.keys import check_keys
from coopbench.ops.core.axes import parse_axis, parse_count, with_axis_last
from coopbench.ops.core.functions import parse_item_function
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.runtime.calls import Call

from .plan import plan_kth
from .tuning import WORKLOAD


def kth(x: Any, k: int, *, axis: int = -1, key: Any = None, out: Any = None, stream: Any = None) -> Any:
    """The item that `sort` would put at place ``k`` of each row along ``axis``, and its int64 index.

    Places count from 0. The results, ``values`` and ``indices``, lack that axis. ``out`` is a tuple of two arrays,
    and ``key`` is as for `sort`.
    """
    if type(k) is not int or type(axis) is not int:
        k = parse_count("k", k)
        axis = parse_axis(axis)
    key = None if key is None else parse_item_function("key", key)
    return {"x": x}, (k,), (axis, key), out, stream


def outputs(call: Call) -> list[Output]:
    x, k, axis = call["x"], call["k"], call["axis"]
    check_keys(call, "kth")
    *batch, width = with_axis_last(x, axis).shape
    if (k < 0) | (k >= width):
        raise ValueError(f"k={k} is not a place in rows of {width} items. Places count from 0.")
    return [Output(x.item, tuple(batch)), Output(INT64, tuple(batch))]


OPERATION = Operation(kth, outputs, plan_kth, (WORKLOAD,), count_names=("k",))
