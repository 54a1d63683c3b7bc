"""The call, and the shape of its result."""

from typing import Any

from coopbench.ops.common.folds import fold_options, initial_input, parse_fold
from coopbench.ops.common.operation import Call, Operation, Output
from coopbench.primitives.runtime.symbols import product

from .plan import plan_reduce
from .tuning import WORKLOAD

_HAVE_IDENTITIES = ("+", "*", "&", "|", "^")


class Reduce(Operation):
    name = "reduce"
    workloads = (WORKLOAD,)
    plan = staticmethod(plan_reduce)

    def reduce(
        self,
        x: Any,
        op: Any = "+",
        *,
        axis: int | None = None,
        initial: Any = None,
        dtype: Any = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """Fold a whole array, or each row along the last axis, from left to right.

        Args:
            op: A name such as ``"+"`` or ``"max"``, an associative Python function, or a `RawOp`.
            axis: None, or the last.
            initial: The leftmost operand: a number, a struct's fields, or an array of one item.
            dtype: The type to compute in and return. By default ``x``'s, in which integers wrap.
        """
        options = fold_options(op, axis, dtype)
        inputs = (x,) if initial is None else (x, initial_input(self._arrays, x, initial, options[2]))
        return self._call(options, (), inputs, out, stream)

    @staticmethod
    def outputs(call: Call) -> list[Output]:
        fold = parse_fold(call.inputs[0], call.options)
        has_initial = len(call.inputs) > 1
        if not has_initial and fold.op not in _HAVE_IDENTITIES and product(fold.x.shape[fold.split :]) == 0:
            raise ValueError("there are no items to fold, and the operator has no identity. Pass initial=.")
        return [Output(fold.result, fold.x.shape[: fold.split])]


OPERATION = Reduce()
