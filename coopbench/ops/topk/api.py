"""The call, and the shapes of its results."""

from numbers import Integral
from typing import Any

import numpy as np

from coopbench.ops.common.keys import check_keys
from coopbench.ops.common.operation import Call, Operation, Output
from coopbench.primitives.dtypes import INT64
from coopbench.primitives.knobs import parse_flag
from coopbench.primitives.runtime.views import View

from .plan import plan_topk
from .tuning import FEW_ROWS_WORKLOAD, LONG_WORKLOAD, WORKLOAD


class TopK(Operation):
    name = "topk"
    workloads = (WORKLOAD, LONG_WORKLOAD, FEW_ROWS_WORKLOAD)
    plan = staticmethod(plan_topk)

    def topk(
        self,
        x: Any,
        k: int,
        *,
        largest: bool = True,
        sorted: bool = True,
        lengths: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """The ``k`` largest or smallest items of each row along the last axis, best first, and their int64 indices.

        Of equal items the earlier comes first, and NaN counts as the largest. ``out`` is a tuple of two arrays.

        Args:
            sorted: If false, the same items come sooner, in an order that is unspecified but the same in every run.
            lengths: An array of integers, with the count of each row's items that are valid. A row with fewer than
                ``k`` ends in indices of -1, whose keys are the worst that the dtype has.
        """
        if type(k) is not int or type(largest) is not bool or type(sorted) is not bool:
            if isinstance(k, bool) or not isinstance(k, Integral):
                raise TypeError(f"k={k!r} is not a count. Use an integer.")
            k = int(k)
            largest = parse_flag("largest", largest)
            sorted = parse_flag("sorted", sorted)
        inputs = (x,) if lengths is None else (x, _checked_on_host(x, lengths))
        return self._call((largest, sorted), (k,), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        x = call.inputs[0]
        (k,) = call.counts
        check_keys(x, "topk")
        for lengths in call.inputs[1:]:
            _check_lengths(x, lengths)
        if (k < 0) | (k > x.shape[-1]):
            raise ValueError(f"k={k} is not from 0 to the rows' width, {x.shape[-1]}.")
        shape = *x.shape[:-1], k
        return [Output(x.item, shape), Output(INT64, shape)]


def _checked_on_host(x: Any, lengths: Any) -> Any:
    """Lengths on a GPU cannot be read without waiting for it, so the kernels keep those within the row instead."""
    if not isinstance(x, np.ndarray) or not isinstance(lengths, np.ndarray | list | tuple | Integral):
        return lengths
    counts = np.asarray(lengths)
    if x.ndim and counts.dtype.kind in "iu" and (wrong := counts[(counts < 0) | (counts > x.shape[-1])]).size:
        raise ValueError(f"lengths has {wrong[0]}, which is not from 0 to the rows' width, {x.shape[-1]}.")
    return counts


def _check_lengths(x: View, lengths: View) -> None:
    rows = x.shape[:-1]
    if not lengths.item.is_integer or len(lengths.shape) != len(rows) or lengths.shape != rows:
        raise ValueError(
            f"lengths has dtype {lengths.item} and shape {lengths.shape}. Use an integer for each row: shape {rows}."
        )


OPERATION = TopK()
