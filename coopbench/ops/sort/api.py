"""The call, and the shapes of its results."""

from typing import Any

from coopbench.ops.algorithms.keys import check_keys
from coopbench.ops.core.axes import parse_axis
from coopbench.ops.core.offsets import offsets_input, split_offsets
from coopbench.ops.core.operation import Call, Operation, Output
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag

from .plan import plan_sort
from .tuning import INDEXED_WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD, SMALL_WORKLOAD, WORKLOAD


class Sort(Operation):
    name = "sort"
    input_names = ("x", "values", "offsets")
    workloads = (WORKLOAD, INDEXED_WORKLOAD, SMALL_WORKLOAD, LONG_WORKLOAD, SMALL_LONG_WORKLOAD)
    plan = staticmethod(plan_sort)

    def sort(
        self,
        x: Any,
        *,
        axis: int = -1,
        offsets: Any = None,
        values: Any = None,
        descending: bool = False,
        return_indices: bool = False,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """Sort each row along ``axis``, or each segment, stably. NaN counts as the largest key, and the zeros as equal.

        Returns:
            The sorted keys; then ``values``, which has their shape, in their order; then their int64 indices.
            With more than one result it is a tuple, and so is ``out``.
        """
        if type(axis) is not int or type(descending) is not bool or type(return_indices) is not bool:
            axis = parse_axis(axis)
            descending = parse_flag("descending", descending)
            return_indices = parse_flag("return_indices", return_indices)
        inputs: tuple[Any, ...] = (x,) if values is None else (x, values)
        if offsets is not None:
            inputs = *inputs, offsets_input(x, offsets)
        return self._call((axis, offsets is not None, descending, return_indices), (), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        axis, is_ragged, _, return_indices = call.options
        inputs, _ = split_offsets(call.inputs, is_ragged, axis)
        x = inputs[0]
        check_keys(x, "sort", axis)
        for values in inputs[1:]:
            if len(values.shape) != len(x.shape) or values.shape != x.shape:
                raise ValueError(
                    f"values has shape {values.shape}, and the keys have {x.shape}. They must be the same."
                )
        outputs = [Output(view.item, x.shape) for view in inputs]
        return [*outputs, Output(INT64, x.shape)] if return_indices else outputs


OPERATION = Sort()
