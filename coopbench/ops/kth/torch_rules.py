"""The gradient of the k-th item: it goes back to where that item came from, and the rest get zero."""

from torch import Tensor

from coopbench.ops.core.torch_indexing import scatter_back
from coopbench.ops.core.torch_rules import Arguments, LastResultRules


class Rules(LastResultRules):
    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        indices = saved
        shape = arguments["x"].shape
        if not shape:
            return grad
        axis = arguments["axis"]
        return scatter_back(grad.unsqueeze(axis), indices.unsqueeze(axis), axis, shape)
