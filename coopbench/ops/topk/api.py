"""The call, and the shapes of its results."""

from typing import Any

from coopbench.ops.algorithms.keys import check_keys
from coopbench.ops.core.axes import axis_number, parse_axis, parse_count, with_axis_last
from coopbench.ops.core.functions import parse_item_function
from coopbench.ops.core.offsets import beside, check_offsets, offsets_input, on_host
from coopbench.ops.core.operation import Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import Shape, View

from .plan import plan_in_order_of_indices, plan_topk
from .tuning import WORKLOADS


def topk(
    x: Any,
    k: int,
    *,
    axis: int = -1,
    offsets: Any = None,
    largest: bool = True,
    sorted: bool = True,
    lengths: Any = None,
    key: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The ``k`` largest or smallest items of each row along ``axis``, best first, and their int64 indices.

    Of equal items the earlier comes first, and NaN counts as the largest. The result is a tuple of
    ``values`` and ``indices``, and so is ``out``.

    Args:
        offsets: For a 1-D ``x``, n + 1 rising integers that bound n segments. The results have a row for each,
            which is padded as with ``lengths``.
        sorted: If false, the same items come sooner, in an order that is unspecified but the same in every run.
        lengths: An array of integers, with the count of each row's items that are valid. A row with fewer than
            ``k`` ends in indices of -1, whose keys are the worst that the dtype has.
        key: As for `sort`. The results are then the items, and not their keys. Those at indices of -1 are zeros.
    """
    if type(k) is not int or type(axis) is not int or type(largest) is not bool or type(sorted) is not bool:
        k = parse_count("k", k)
        axis = parse_axis(axis)
        largest = parse_flag("largest", largest)
        sorted = parse_flag("sorted", sorted)
    key = None if key is None else parse_item_function("key", key)
    inputs = {"x": x} if lengths is None else {"x": x, "lengths": _lengths_input(x, lengths, axis)}
    if offsets is not None:
        inputs["offsets"] = offsets_input(x, offsets)
    return inputs, (k,), (axis, largest, sorted, key), out, stream


def outputs(call: Call) -> list[Output]:
    x, k, axis, lengths, offsets = (call[name] for name in ("x", "k", "axis", "lengths", "offsets"))
    check_offsets(call)
    check_keys(call, "topk")
    shape = _ragged_shape(offsets, k, lengths) if offsets else _dense_shape(x, k, axis, lengths)
    return [Output(x.item, shape), Output(INT64, shape)]


def _dense_shape(x: View, k: Size, axis: int, lengths: View | None) -> Shape:
    rows = with_axis_last(x, axis)
    if lengths:
        _check_lengths(rows.shape[:-1], lengths)
    if (k < 0) | (k > rows.shape[-1]):
        raise ValueError(f"k={k} is not from 0 to the rows' width, {rows.shape[-1]}.")
    if not x.shape and k == 1:
        return ()
    number = axis_number(x, axis)
    return *x.shape[:number], k, *x.shape[number + 1 :]


def _ragged_shape(offsets: View, k: Size, lengths: View | None) -> Shape:
    if lengths:
        raise ValueError("lengths= and offsets= both say where rows end. Pass only one.")
    if k < 0:
        raise ValueError(f"k={k} is not a count. Use 0 or more.")
    return offsets.shape[0] - 1, k


def _lengths_input(x: Any, lengths: Any, axis: int) -> Any:
    """Lengths on a GPU cannot be read without waiting for it, so the kernels check those."""
    counts = on_host(lengths)
    if counts is None:
        return lengths
    shape = getattr(x, "shape", ())
    if -len(shape) <= axis < len(shape) and counts.dtype.kind in "iu":
        width = shape[axis]
        least, most = int(counts.min(initial=0)), int(counts.max(initial=0))
        if least < 0 or most > width:
            wrong = least if least < 0 else most
            raise ValueError(f"lengths has {wrong}, which is not from 0 to the rows' width, {width}.")
    return beside(x, counts)


def _check_lengths(rows: Shape, lengths: View) -> None:
    if not lengths.item.is_integer or len(lengths.shape) != len(rows) or lengths.shape != rows:
        raise ValueError(
            f"lengths has dtype {lengths.item} and shape {lengths.shape}. Use an integer for each row: shape {rows}."
        )


OPERATION = Operation(
    topk,
    outputs,
    plan_topk,
    WORKLOADS,
    input_names=("x", "lengths", "offsets"),
    count_names=("k",),
    plan_to_check=lambda call: None if call["sorted"] or call["offsets"] else plan_in_order_of_indices,
)
