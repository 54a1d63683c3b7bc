"""The gradient of a sum: each item gets that of the total which it is a term of."""

import numpy as np
import torch
from torch import Tensor

from coopbench.ops.core.torch_indexing import segment_bounds, segment_of_each_item
from coopbench.ops.core.torch_rules import Arguments, torch_dtype
from coopbench.ops.folds.torch_rules import FoldRules


class Rules(FoldRules):
    has_results_by_segment = True

    def gradient_of_items(self, arguments: Arguments, grad: Tensor) -> Tensor:
        x = arguments["x"]
        grad = grad.to(torch_dtype(x.item))
        if arguments["offsets"] is not None:
            (length,) = x.shape
            segments = segment_of_each_item(segment_bounds(arguments["offsets"], length), length)
            # The items before the first segment and after the last one are in no total.
            return torch.nn.functional.pad(grad, (1, 1))[segments]
        if arguments["axis"] is None or not x.shape:
            return grad.expand(x.shape)
        folded = np.lib.array_utils.normalize_axis_tuple(arguments["axis"], len(x.shape))
        kept_shape = [1 if axis in folded else length for axis, length in enumerate(x.shape)]
        return grad.reshape(kept_shape).expand(x.shape)
