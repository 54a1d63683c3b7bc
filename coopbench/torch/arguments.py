"""A call's arguments with the tensors set apart, as autograd functions and custom operators take them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_rules import Arguments, rules_of
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View


def tensors_in(arguments: Arguments) -> dict[str, Tensor]:
    return {name: value for name, value in arguments.items() if isinstance(value, Tensor)}


def without_tensors(operation: Operation, arguments: Arguments) -> Call:
    """The call with these public arguments. Each tensor is a `View`, whose slot is its place among the tensors."""
    tensors = enumerate(tensors_in(arguments).items())
    views = {name: View.dense(parse_dtype(tensor.dtype), tuple(tensor.shape), slot) for slot, (name, tensor) in tensors}
    return Call(operation, {**arguments, **views})


def tensor_names(call: Call) -> list[str]:
    """In the order of their slots."""
    return [name for name, value in call.arguments.items() if isinstance(value, View)]


def with_tensors(call: Call, tensors: Sequence[Tensor]) -> tuple[Operation, dict[str, Any]]:
    """The reverse of `without_tensors`."""
    return cast(Operation, call.callee), {**call.arguments, **dict(zip(tensor_names(call), tensors, strict=True))}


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
