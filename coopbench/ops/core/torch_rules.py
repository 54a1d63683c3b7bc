"""How an operation behaves under PyTorch's autograd, autocast and vmap.

An operation states that in a module `torch_rules` in its folder, as a class `Rules`. Those modules and this
one import PyTorch, so only `coopbench.torch` loads them.
"""

import functools
import importlib
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from coopbench.primitives.items.dtypes import ItemType

from .operation import Operation

#: A call's public arguments by name, defaults included, without `out` and `stream`.
Arguments = Mapping[str, Any]

HALF_DTYPES = torch.float16, torch.bfloat16


def torch_dtype(item: ItemType) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, item.name)
    return dtype


class TorchRules:
    """These defaults suit an operation that has no gradient, and that autocast leaves alone."""

    #: The arguments besides `x` that have its shape. Under vmap they get its batch axis.
    item_arrays: ClassVar[tuple[str, ...]] = ()
    #: The arguments that have an item for each row of `x`. They get its batch axis too.
    row_arrays: ClassVar[tuple[str, ...]] = ()
    #: With `offsets`, whether the results' first axis runs over the segments, and not over the items.
    has_results_by_segment: ClassVar[bool] = False

    def autocast(self, arguments: Arguments) -> Arguments:
        """The arguments to use under autocast, when `x` is of a half type."""
        return arguments

    def with_result_dtype(self, arguments: Arguments, outs: Sequence[Any] | None) -> Arguments:
        """The arguments for a call that is made without the user's `outs`, and whose tensors may be stand-ins."""
        return arguments

    def why_no_gradient(self, name: str, arguments: Arguments) -> str | None:
        """None if this call of the operation `name` has one."""
        return f"{name} has no gradient"

    def with_extra_result(self, arguments: Arguments) -> Arguments | None:
        """If the gradient needs a result that the caller did not ask for, the arguments that add it as the last."""
        return None

    def save(self, arguments: Arguments, results: Sequence[Tensor]) -> Tensor | None:
        """The tensor that `gradient` needs."""
        return None

    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        """The gradient of the argument `name`, in any dtype. It is built from operations that have gradients too.

        Args:
            arguments: `offsets` is a tensor on the GPU, and each other tensor is a `View`, which keeps no memory alive.
            grad: That of the result which the argument goes into: the first, or the next for each of `item_arrays`.
        """
        raise NotImplementedError


class LastResultRules(TorchRules):
    """For an operation whose gradient follows from its last result, such as the indices of the items that it picks."""

    def why_no_gradient(self, name: str, arguments: Arguments) -> None:
        return None

    def save(self, arguments: Arguments, results: Sequence[Tensor]) -> Tensor:
        return results[-1]


@functools.cache
def rules_of(operation: Operation) -> TorchRules:
    module = f"coopbench.ops.{operation.name}.torch_rules"
    return importlib.import_module(module).Rules() if importlib.util.find_spec(module) else TorchRules()
