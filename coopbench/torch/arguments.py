"""A call's arguments with the tensors set apart, as autograd functions and custom operators take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_rules import Arguments, rules_of


@dataclass(frozen=True)
class PartialCall:
    """A call that lacks only its tensors."""

    operation: Operation
    tensor_names: Sequence[str]
    others: Arguments

    def arguments(self, tensors: Sequence[Any]) -> dict[str, Any]:
        return {**self.others, **dict(zip(self.tensor_names, tensors, strict=True))}


def specialized(operation: Operation, arguments: Arguments) -> dict[str, Any]:
    """With dynamic shapes, any number may arrive as a symbol. Only counts and initial values can stay so."""
    fixed = "axis", *rules_of(operation).row_arrays
    return {name: _specialized(value, is_fixed=name in fixed) for name, value in arguments.items()}


def _specialized(value: Any, *, is_fixed: bool) -> Any:
    if isinstance(value, torch.SymInt):
        return int(value) if is_fixed else value
    if isinstance(value, torch.SymFloat):
        return float(value)
    if isinstance(value, torch.SymBool):
        return bool(value)
    if isinstance(value, tuple | list):
        return type(value)(int(each) if isinstance(each, torch.SymInt) else each for each in value)
    return value.item() if isinstance(value, np.generic) else value


def tensor_on(device: torch.device, array: Any) -> Tensor:
    """A list, or any library's array, as a tensor. The host does not wait for the copy."""
    if isinstance(array, np.ndarray):
        # PyTorch takes neither a read-only array nor a reversed one.
        array = array.copy()
    tensor = array if isinstance(array, Tensor) else torch.as_tensor(array)
    return tensor if tensor.device == device else tensor.to(device, non_blocking=True)
