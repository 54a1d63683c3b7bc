"""The gradient of running sums: the running sums of the results' gradients, from the other end."""

import torch
from torch import Tensor

from coopbench import ops
from coopbench.ops.core.torch_indexing import segment_bounds
from coopbench.ops.core.torch_rules import Arguments
from coopbench.ops.folds.torch_rules import FoldRules


class Rules(FoldRules):
    def gradient_of_items(self, arguments: Arguments, grad: Tensor) -> Tensor:
        shape = arguments["x"].shape
        axis = 0 if arguments["axis"] is None else arguments["axis"]
        offsets = arguments["offsets"]
        if offsets is not None:
            (length,) = shape
            offsets = length - segment_bounds(offsets, length).flip(0)
        reversed_grad = torch.atleast_1d(grad).flip(axis)
        sums = ops.scan(reversed_grad, axis=axis, offsets=offsets, exclusive=arguments["exclusive"])
        return sums.flip(axis).reshape(shape)
