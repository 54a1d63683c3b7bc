"""How an operation behaves under PyTorch's autograd, autocast and vmap.

An operation states that in a module `torch_rules` in its folder, as `RULES`. Those modules and this one import
PyTorch, so only `coopbench.torch` loads them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

#: A call's public arguments by name, defaults included, without `out` and `stream`.
Arguments = Mapping[str, Any]

HALF_DTYPES = torch.float16, torch.bfloat16


class TensorInfo(NamedTuple):
    """Stands for a tensor among the arguments in the backward pass, which so does not keep its memory alive."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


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

    def has_gradient(self, arguments: Arguments) -> bool:
        return False

    def explain_missing_gradient(self, name: str, arguments: Arguments) -> str:
        return f"{name} has no gradient"

    def with_extra_result(self, arguments: Arguments) -> Arguments | None:
        """If the gradient needs a result that the caller did not ask for, the arguments that add it as the last."""
        return None

    def save(self, arguments: Arguments, results: Sequence[Tensor]) -> Sequence[Tensor]:
        """The tensors that `gradient` needs."""
        return ()

    def gradient(
        self, name: str, arguments: Arguments, saved: Sequence[Tensor], grads: Sequence[Tensor | None]
    ) -> Tensor | None:
        """The gradient of the argument `name`, in any dtype. It is built from operations that have gradients too.

        Args:
            arguments: `offsets` is a tensor on the GPU, and each other tensor is a `TensorInfo`.
            grads: The results' gradients. Some may be None, but not all.
        """
        raise NotImplementedError


class SelectionRules(TorchRules):
    """For an operation whose results are some items of `x` and their indices, from which its gradient follows."""

    def has_gradient(self, arguments: Arguments) -> bool:
        return True

    def save(self, arguments: Arguments, results: Sequence[Tensor]) -> Sequence[Tensor]:
        _, indices = results
        return (indices,)
