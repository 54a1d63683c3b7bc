"""The gradient of running sums: the running sums of the results' gradients, from the other end."""

import torch
from torch import Tensor

from coopbench import ops
from coopbench.ops.core.torch_rules import Arguments
from coopbench.ops.folds.torch_rules import FoldRules


class Rules(FoldRules):
    def gradient_of_items(self, arguments: Arguments, grad: Tensor) -> Tensor:
        axis = 0 if arguments["axis"] is None else arguments["axis"]
        options = {"offsets": arguments["offsets"], "exclusive": arguments["exclusive"]}
        sums: Tensor = ops.scan(torch.atleast_1d(grad), axis=axis, reverse=not arguments["reverse"], **options)
        return sums.reshape(arguments["x"].shape)
