"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.core.axes import axis_numbers, parse_axes
from coopbench.ops.core.operation import Call, Output
from coopbench.ops.folds.fold import FoldOperation, fold_arguments, parse_fold
from coopbench.primitives.policy.knobs import parse_flag

from .plan import plan_reduce
from .tuning import WORKLOAD

_HAVE_IDENTITIES = ("+", "*", "&", "|", "^")


class Reduce(FoldOperation):
    name = "reduce"
    workloads = (WORKLOAD,)
    plan = staticmethod(plan_reduce)

    def reduce(
        self,
        x: Any,
        op: Any = "+",
        *,
        axis: int | tuple[int, ...] | None = None,
        keepdims: bool = False,
        offsets: Any = None,
        initial: Any = None,
        dtype: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """Fold a whole array, or along some of its axes, or each of its segments. The items go in C order.

        Args:
            op: A name such as ``"+"`` or ``"max"``, an associative Python function, or a `RawOp`.
            axis: One, a tuple of them, or None for all.
            keepdims: The folded axes stay in the result, with one item each.
            offsets: For a 1-D ``x``, n + 1 rising integers that bound n segments.
            initial: The leftmost operand: a number, a struct's fields, or an array of one item.
            dtype: The type to compute in and return. By default it is ``x``'s. But a sum or a product of bools or
                integers gets that of ``out``, or else widens as it does in ``x``'s own library.
        """
        if (axis is not None and type(axis) is not int) or type(keepdims) is not bool:
            axis = parse_axes(axis)
            keepdims = parse_flag("keepdims", keepdims)
        options, inputs = fold_arguments(self._arrays, x, op, axis, offsets, initial, dtype)
        return self._call((options, keepdims), (), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        _, keepdims = call.options
        fold = parse_fold(call)
        if fold.offsets:
            if keepdims:
                raise ValueError("keepdims= does not go with offsets=, which folds no axis. Leave it out.")
            return [Output(fold.result, (fold.offsets.shape[0] - 1,))]
        folded = axis_numbers(fold.x, fold.axis)
        if fold.initial is None and fold.op not in _HAVE_IDENTITIES and fold.x.permuted(folded).size == 0:
            raise ValueError("there are no items to fold, and the operator has no identity. Pass initial=.")
        shape = [
            1 if axis in folded else length
            for axis, length in enumerate(fold.x.shape)
            if keepdims or axis not in folded
        ]
        return [Output(fold.result, tuple(shape))]


OPERATION = Reduce()
