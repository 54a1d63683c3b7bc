"""The gradient of a sort: those of the sorted keys and values go back to where the items came from."""

from collections.abc import Sequence

from torch import Tensor

from coopbench import ops
from coopbench.ops.core.torch_indexing import scatter_back, segment_bounds, segment_of_each_item
from coopbench.ops.core.torch_rules import Arguments, LastResultRules
from coopbench.primitives.policy.knobs import parse_flag


class Rules(LastResultRules):
    item_arrays = ("values",)

    def with_extra_result(self, arguments: Arguments) -> Arguments | None:
        if parse_flag("return_indices", arguments["return_indices"]):
            return None
        return {**arguments, "return_indices": True}

    def save(self, arguments: Arguments, results: Sequence[Tensor]) -> Tensor:
        if with_indices := self.with_extra_result(arguments):
            # A graph that was exported without gradients has no indices, so it sorts again.
            keys_alone = {**with_indices, "x": arguments["x"].detach(), "values": None}
            results = ops.sort(**keys_alone)
        return results[-1]

    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        indices = saved
        if arguments["offsets"] is None:
            return scatter_back(grad, indices, arguments["axis"], grad.shape)
        (length,) = grad.shape
        bounds = segment_bounds(arguments["offsets"], length)
        starts = bounds[segment_of_each_item(bounds, length)]
        return scatter_back(grad, starts + indices, 0, grad.shape)
