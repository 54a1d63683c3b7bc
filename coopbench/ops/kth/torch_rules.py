"""The gradient of the k-th item: it goes back to where that item came from, and the rest get zero."""

from collections.abc import Sequence

from torch import Tensor

from coopbench.ops.core.torch_indexing import scatter_back
from coopbench.ops.core.torch_rules import Arguments, SelectionRules


class KthRules(SelectionRules):
    def gradient(
        self, name: str, arguments: Arguments, saved: Sequence[Tensor], grads: Sequence[Tensor | None]
    ) -> Tensor:
        (indices,) = saved
        grad, _ = grads
        assert grad is not None
        shape = arguments["x"].shape
        if not shape:
            return grad
        axis = arguments["axis"]
        return scatter_back(grad.unsqueeze(axis), indices.unsqueeze(axis), axis, shape)


RULES = KthRules()
