"""The gradient of a softmax y: y * (grad - sum(y * grad)), with the sum over the row or the segment."""

import torch
from torch import Tensor

from coopbench import ops
from coopbench.ops.core.torch_indexing import segment_bounds, segment_of_each_item
from coopbench.ops.core.torch_rules import Arguments, LastResultRules


class Rules(LastResultRules):
    def autocast(self, arguments: Arguments) -> Arguments:
        return {**arguments, "x": arguments["x"].float()}

    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        y = saved
        if arguments["offsets"] is None:
            # This is the backward pass of PyTorch's own softmax, which is one kernel.
            return torch.ops.aten._softmax_backward_data(grad, y, arguments["axis"], y.dtype)
        (length,) = y.shape
        bounds = segment_bounds(arguments["offsets"], length)
        y = y.to(torch.promote_types(y.dtype, torch.float32))
        weighted = y * grad
        totals = ops.reduce(weighted, offsets=bounds)
        return weighted - y * totals[segment_of_each_item(bounds, length)]
