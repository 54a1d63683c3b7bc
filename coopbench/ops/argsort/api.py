"""The call, the shape of its result, and its launches."""

from collections.abc import Sequence
from typing import Any

from coopbench.ops.algorithms.keys import SortedRows, check_keys
from coopbench.ops.core.axes import parse_axis
from coopbench.ops.core.offsets import offsets_input, split_offsets
from coopbench.ops.core.operation import Call, Operation, Output
from coopbench.ops.core.planner import Planner
from coopbench.ops.sort.plan import plan_along
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.primitives.runtime.views import View


class Argsort(Operation):
    name = "argsort"
    input_names = ("x", "offsets")
    # Its kernels are the sort's.
    workloads = ()

    def argsort(
        self,
        x: Any,
        *,
        axis: int = -1,
        offsets: Any = None,
        descending: bool = False,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """The int64 indices that put each row along ``axis``, or each segment, in the order of `sort`."""
        if type(axis) is not int or type(descending) is not bool:
            axis = parse_axis(axis)
            descending = parse_flag("descending", descending)
        inputs = (x,) if offsets is None else (x, offsets_input(x, offsets))
        return self._call((axis, offsets is not None, descending), (), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        axis, is_ragged, _ = call.options
        (x,), _ = split_offsets(call.inputs, is_ragged, axis)
        check_keys(x, "argsort", axis)
        return [Output(INT64, x.shape)]

    @staticmethod
    def plan(planner: Planner, call: Call, results: Sequence[View]) -> None:
        axis, is_ragged, descending = call.options
        (x,), offsets = split_offsets(call.inputs, is_ragged, axis)
        plan_along(planner, x, SortedRows(descending, indices=results[0]), axis, offsets)


OPERATION = Argsort()
