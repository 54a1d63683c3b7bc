"""The gradient of a top-k: those of the best items go back to where the items came from, and the rest get zero."""

import torch
from torch import Tensor

from coopbench.ops.core.torch_indexing import scatter_back, scatter_back_padded
from coopbench.ops.core.torch_rules import Arguments, LastResultRules


class Rules(LastResultRules):
    row_arrays = ("lengths",)
    has_results_by_segment = True

    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        indices = saved
        shape = arguments["x"].shape
        if arguments["offsets"] is not None:
            starts = arguments["offsets"][:-1, None].long()
            places = torch.where(indices < 0, indices, starts + indices)
            return scatter_back_padded(grad.flatten(), places.flatten(), 0, shape)
        if not shape:
            # The one item is the best, unless k is 0.
            return torch.where(indices < 0, 0, grad).sum()
        if arguments["lengths"] is not None:
            return scatter_back_padded(grad, indices, arguments["axis"], shape)
        return scatter_back(grad, indices, arguments["axis"], shape)
