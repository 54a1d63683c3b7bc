"""The index arithmetic that the operations' gradients share, in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor


def segment_bounds(offsets: Tensor, length: int) -> Tensor:
    """Offsets that cover all the items: one more segment has those before the first, and one those after the last."""
    within = offsets.long()
    edge_shape = *within.shape[:-1], 1
    return torch.cat([within.new_zeros(edge_shape), within, within.new_full(edge_shape, length)], -1)


def segment_of_each_item(bounds: Tensor, length: int) -> Tensor:
    """`bounds` are from `segment_bounds`."""
    return torch.searchsorted(bounds, torch.arange(length, device=bounds.device), right=True) - 1


def scatter_back(grad: Tensor, indices: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    """The gradient of an array of this shape, from that of its items at `indices`, which are distinct along `axis`."""
    return grad.new_zeros(shape).scatter(axis, indices, grad)


def scatter_back_padded(grad: Tensor, indices: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    """As `scatter_back`, but indices of -1 are dropped: they go to a spare place after its end."""
    length = shape[axis]
    longer = [*shape]
    longer[axis] += 1
    places = torch.where(indices >= 0, indices, length)
    return scatter_back(grad, places, axis, longer).narrow(axis, 0, length)
