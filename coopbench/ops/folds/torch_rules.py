"""The rules for PyTorch that the folds share. Only their sums have gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.core.torch_rules import Arguments, TorchRules, torch_dtype
from coopbench.primitives.items.dtypes import parse_dtype, supported_dtype
from coopbench.primitives.wrappers.operators import canonical_operator

from .promotion import TORCH, widens


class FoldRules(TorchRules):
    def autocast(self, arguments: Arguments) -> Arguments:
        """PyTorch computes its own sums and products in float32, unless they are given a dtype."""
        if arguments["dtype"] is None and canonical_operator(arguments["op"]) in ("+", "*"):
            return {**arguments, "dtype": torch.float32}
        return arguments

    def with_result_dtype(self, arguments: Arguments, outs: Sequence[Any] | None) -> Arguments:
        op = canonical_operator(arguments["op"])
        item = parse_dtype(arguments["x"].dtype)
        if arguments["dtype"] is not None or not widens(op, item):
            return arguments
        out = supported_dtype(getattr(outs[0], "dtype", None)) if outs else None
        return {**arguments, "dtype": TORCH.result(op, item, out).name}

    def why_no_gradient(self, name: str, arguments: Arguments) -> str | None:
        op = arguments["op"]
        if canonical_operator(op) == "+":
            return None
        return f'{name} has a gradient for op="+" but none for op={getattr(op, "__name__", op)!r}'

    def gradient(self, name: str, arguments: Arguments, saved: Tensor, grad: Tensor) -> Tensor:
        wider = torch.promote_types(grad.dtype, torch_dtype(arguments[name].item))
        if name == "initial":
            # The initial value is a term of every result.
            return grad.sum(dtype=wider).reshape(arguments["initial"].shape)
        return self.gradient_of_items(arguments, grad.to(wider))

    def gradient_of_items(self, arguments: Arguments, grad: Tensor) -> Tensor:
        raise NotImplementedError
