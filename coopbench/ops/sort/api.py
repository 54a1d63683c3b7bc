"""The call, and the shapes of its results."""

from typing import Any

from coopbench.ops.algorithms.keys import check_keys
from coopbench.ops.core.axes import parse_axis
from coopbench.ops.core.functions import parse_item_function
from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call

from .plan import plan_sort
from .tuning import INDEXED_WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD, SMALL_WORKLOAD, WORKLOAD


def sort(
    x: Any,
    *,
    axis: int = -1,
    offsets: Any = None,
    values: Any = None,
    descending: bool = False,
    return_indices: bool = False,
    key: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Sort each row along ``axis``, or each segment, stably. NaN counts as the largest key, and the zeros as equal.

    Args:
        key: A function of each item, written as in a tile kernel. The items are sorted by what it gives.

    Returns:
        The sorted keys; then ``values``, which has their shape, in their order; then their int64 indices.
        With more than one result it is a tuple, and so is ``out``. Its fields are ``values`` and ``indices``, as in
        PyTorch, or else ``keys``, ``values`` and ``indices`` if you pass ``values``.
    """
    if type(axis) is not int or type(descending) is not bool or type(return_indices) is not bool:
        axis = parse_axis(axis)
        descending = parse_flag("descending", descending)
        return_indices = parse_flag("return_indices", return_indices)
    key = None if key is None else parse_item_function("key", key)
    inputs = {"x": x} if values is None else {"x": x, "values": values}
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, (), (axis, descending, return_indices, key), out, stream


def outputs(call: Call) -> list[Output]:
    x, values = call["x"], call["values"]
    check_offsets(call)
    check_keys(call, "sort")
    results = [Output(x.item, x.shape)]
    if values:
        if len(values.shape) != len(x.shape) or values.shape != x.shape:
            raise ValueError(f"values has shape {values.shape}, and the keys have {x.shape}. They must be the same.")
        results.append(Output(values.item, x.shape))
    if call["return_indices"]:
        results.append(Output(INT64, x.shape))
    return results


_WORKLOADS = WORKLOAD, INDEXED_WORKLOAD, SMALL_WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD
OPERATION = Operation(sort, outputs, plan_sort, _WORKLOADS, input_names=("x", "values", "offsets"))
