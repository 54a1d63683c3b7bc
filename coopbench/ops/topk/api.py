"""The call, and the shapes of its results."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms.keys import check_keys, parse_k
from coopbench.ops.core.axes import axis_number, parse_axis, with_axis_last
from coopbench.ops.core.offsets import beside, offsets_input, on_host, split_offsets
from coopbench.ops.core.operation import Call, Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import Shape, View

from .plan import plan_topk
from .tuning import CHUNKED_WORKLOAD, FEW_ROWS_WORKLOAD, LONG_WORKLOAD, WORKLOAD


class TopK(Operation):
    name = "topk"
    input_names = ("x", "lengths", "offsets")
    workloads = (WORKLOAD, LONG_WORKLOAD, FEW_ROWS_WORKLOAD, CHUNKED_WORKLOAD)
    plan = staticmethod(plan_topk)

    def topk(
        self,
        x: Any,
        k: int,
        *,
        axis: int = -1,
        offsets: Any = None,
        largest: bool = True,
        sorted: bool = True,
        lengths: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """The ``k`` largest or smallest items of each row along ``axis``, best first, and their int64 indices.

        Of equal items the earlier comes first, and NaN counts as the largest. ``out`` is a tuple of two arrays.

        Args:
            offsets: For a 1-D ``x``, n + 1 rising integers that bound n segments. The results have a row for each,
                which is padded as with ``lengths``.
            sorted: If false, the same items come sooner, in an order that is unspecified but the same in every run.
            lengths: An array of integers, with the count of each row's items that are valid. A row with fewer than
                ``k`` ends in indices of -1, whose keys are the worst that the dtype has.
        """
        if type(k) is not int or type(axis) is not int or type(largest) is not bool or type(sorted) is not bool:
            k = parse_k(k)
            axis = parse_axis(axis)
            largest = parse_flag("largest", largest)
            sorted = parse_flag("sorted", sorted)
        inputs: tuple[Any, ...] = (x,) if lengths is None else (x, _lengths_input(x, lengths, axis))
        if offsets is not None:
            inputs = *inputs, offsets_input(x, offsets)
        return self._call((axis, offsets is not None, largest, sorted), (k,), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        axis, is_ragged, _, _ = call.options
        (x, *given_lengths), offsets = split_offsets(call.inputs, is_ragged, axis)
        (k,) = call.counts
        check_keys(x, "topk", axis)
        shape = _ragged_shape(offsets, k, given_lengths) if offsets else _dense_shape(x, k, axis, given_lengths)
        return [Output(x.item, shape), Output(INT64, shape)]


def _dense_shape(x: View, k: Size, axis: int, given_lengths: Sequence[View]) -> Shape:
    rows = with_axis_last(x, axis)
    for lengths in given_lengths:
        _check_lengths(rows.shape[:-1], lengths)
    if (k < 0) | (k > rows.shape[-1]):
        raise ValueError(f"k={k} is not from 0 to the rows' width, {rows.shape[-1]}.")
    if not x.shape and k == 1:
        return ()
    number = axis_number(x, axis)
    return *x.shape[:number], k, *x.shape[number + 1 :]


def _ragged_shape(offsets: View, k: Size, given_lengths: Sequence[View]) -> Shape:
    if given_lengths:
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
        width = int(shape[axis])
        if (wrong := counts[(counts < 0) | (counts > width)]).size:
            raise ValueError(f"lengths has {wrong[0]}, which is not from 0 to the rows' width, {width}.")
    return beside(x, counts)


def _check_lengths(rows: Shape, lengths: View) -> None:
    if not lengths.item.is_integer or len(lengths.shape) != len(rows) or lengths.shape != rows:
        raise ValueError(
            f"lengths has dtype {lengths.item} and shape {lengths.shape}. Use an integer for each row: shape {rows}."
        )


OPERATION = TopK()
