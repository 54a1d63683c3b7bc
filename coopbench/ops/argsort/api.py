"""The call, the shape of its result, and its launches."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms.keys import SortedRows, check_keys, key_map, plan_keys
from coopbench.ops.core.axes import parse_axis
from coopbench.ops.core.functions import parse_item_function
from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import Operation, Output
from coopbench.ops.core.planner import Planner
from coopbench.ops.sort.plan import plan_along
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View


def argsort(
    x: Any,
    *,
    axis: int = -1,
    offsets: Any = None,
    descending: bool = False,
    key: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The int64 indices that put each row along ``axis``, or each segment, in the order of `sort`."""
    if type(axis) is not int or type(descending) is not bool:
        axis = parse_axis(axis)
        descending = parse_flag("descending", descending)
    key = None if key is None else parse_item_function("key", key)
    inputs = {"x": x}
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, (), (axis, descending, key), out, stream


def outputs(call: Call) -> list[Output]:
    check_offsets(call)
    check_keys(call, "argsort")
    return [Output(INT64, call["x"].shape)]


def plan_argsort(planner: Planner, call: Call, results: Sequence[View]) -> None:
    """Its kernels are the sort's."""
    to = SortedRows(call["descending"], indices=results[0])
    plan_along(planner, call, plan_keys(planner, call["x"], key_map(call)), to)


OPERATION = Operation(argsort, outputs, plan_argsort, input_names=("x", "offsets"))
