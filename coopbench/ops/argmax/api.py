"""The call, and the shape of its result."""

import functools
from typing import Any

from coopbench.ops.core.axes import parse_axis
from coopbench.ops.core.offsets import check_offsets, offsets_input
from coopbench.ops.core.operation import Operation, Output, Parsed
from coopbench.ops.reduce.api import folds_nothing, reduced_shape
from coopbench.primitives.items.dtypes import BOOL, INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call

from .plan import plan_places


def argmax(
    x: Any, *, axis: int | None = None, keepdims: bool = False, offsets: Any = None, out: Any = None, stream: Any = None
) -> Any:
    """The int64 index of the first largest item: in the flattened array, along one axis, or in each segment.

    As in NumPy, the first NaN wins if there is one. An empty segment gives -1.
    """
    return parsed(x, axis, keepdims, offsets, out, stream)


def parsed(x: Any, axis: Any, keepdims: Any, offsets: Any, out: Any, stream: Any) -> Parsed:
    if (axis is not None and type(axis) is not int) or type(keepdims) is not bool:
        axis = None if axis is None else parse_axis(axis)
        keepdims = parse_flag("keepdims", keepdims)
    inputs = {"x": x}
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, (), (axis, keepdims), out, stream


def outputs(call: Call) -> list[Output]:
    item = call["x"].item
    check_offsets(call)
    if not (item.is_real or item == BOOL):
        raise ValueError(f"only bools, integers and floats have a largest and a least; got {item}. Pass one field.")
    shape = reduced_shape(call)
    if folds_nothing(call):
        raise ValueError("there are no items, so none is the largest or the least. Test the length first.")
    return [Output(INT64, shape)]


OPERATION = Operation(argmax, outputs, functools.partial(plan_places, largest=True), input_names=("x", "offsets"))
