"""Inductor cannot compile an operator that writes, if any of its tensors has a dtype for which it generates no code.

Such a tensor goes through the operator as a **carrier**: the same bytes under another dtype.
"""

import torch
from torch import Tensor

_FIRST_CAPABILITY_WITH_FP8 = 8, 9


def needs_carrier(tensor: Tensor) -> bool:
    if tensor.is_floating_point() and tensor.itemsize == 1 and tensor.is_cuda and torch.cuda.is_available():
        return bool(torch.cuda.get_device_capability(tensor.device) < _FIRST_CAPABILITY_WITH_FP8)
    return bool(tensor.is_complex())


def carrier_of(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor.view(torch.uint8)


def carried(carrier: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.view_as_complex(carrier) if dtype.is_complex else carrier.view(dtype)
