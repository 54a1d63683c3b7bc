"""Tensors that share memory with one that a launch writes.

PyTorch may give an operator a copy of each tensor that it writes, and copy that back later. Two views of one tensor
would then lie apart, and one's copy could undo the other's. So the operator gets their base, once, and makes the views.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq


def is_functional(tensor: Tensor) -> bool:
    """Whether PyTorch is rewriting the changes to it as new tensors."""
    return isinstance(tensor, FunctionalTensor)


def share_storage(first: Tensor, second: Tensor) -> bool:
    first, second = (each.elem if isinstance(each, FunctionalTensor) else each for each in (first, second))
    return bool(torch._C._is_alias_of(first, second))


def base_of(tensor: Tensor) -> Tensor:
    """The tensor of the graph that it is a view of, or else itself."""
    if isinstance(tensor, FunctionalTensor):
        base = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
        return tensor if base is None else base
    base, mode = tensor._base, get_proxy_mode()
    return tensor if base is None or mode is None or get_proxy_slot(base, mode.tracer, None) is None else base


def are_alike(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one storage have the same items, in every run of the graph."""
    if (first.dtype, first.ndim) != (second.dtype, second.ndim):
        return False
    layouts = ([*each.shape, *each.stride(), each.storage_offset()] for each in (first, second))
    return bool(statically_known_true(sym_eq(*layouts)))


def place_in(base: Tensor, view: Tensor) -> list[Any]:
    """The integers from which `view_at` makes the view again. The first is its distance from the base, in bytes."""
    distance = view.storage_offset() * view.itemsize - base.storage_offset() * base.itemsize
    return [distance, *view.shape, *view.stride()]


def view_at(base: Tensor, dtype: torch.dtype, place: Sequence[int]) -> Tensor:
    distance, *layout = place
    ndim = len(layout) // 2
    offset = (base.storage_offset() * base.itemsize + distance) // dtype.itemsize
    if dtype != base.dtype:
        base = base.new_empty(0, dtype=dtype).set_(base.untyped_storage())
    return base.as_strided(layout[:ndim], layout[ndim:], offset)


def apart_from(written: Sequence[Tensor], tensor: Tensor) -> Tensor:
    """A tensor that lay apart from the written ones when it was traced, or a copy if it no longer does.

    If a launch reads `x` and writes `x.clone()`, Inductor may drop the clone and pass `x` twice. The caller's own
    tensors cannot be the cause, since `guards` has the function traced again for those.
    """
    for other in written:
        if torch._C._is_alias_of(tensor, other):
            (low, high), (its_low, its_high) = extent(tensor), extent(other)
            if low < its_high and its_low < high:
                return tensor.clone()
    return tensor


def extent(tensor: Tensor) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    if tensor.is_contiguous():
        return tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    reach = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.itemsize
