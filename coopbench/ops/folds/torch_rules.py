"""The rules for PyTorch that the folds share. Only their sums have gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.core.functions import parse_item_function
from coopbench.ops.core.operation import FURTHER_ARRAYS
from coopbench.ops.core.torch_rules import Arguments, TorchRules, torch_dtype
from coopbench.primitives.items.dtypes import parse_dtype, supported_dtype
from coopbench.primitives.wrappers.operators import canonical_operator

from .promotion import TORCH, widens


class FoldRules(TorchRules):
    item_arrays = FURTHER_ARRAYS

    def autocast(self, arguments: Arguments) -> Arguments:
        """PyTorch computes its own sums and products in float32, unless they are given a dtype. A map has its own."""
        if (
            arguments["dtype"] is None
            and arguments["map"] is None
            and canonical_operator(arguments["op"]) in ("+", "*")
        ):
            return {**arguments, "dtype": torch.float32}
        return arguments

    def with_result_dtype(self, arguments: Arguments, outs: Sequence[Any] | None) -> Arguments:
        op = canonical_operator(arguments["op"])
        if arguments["dtype"] is not None:
            return arguments
        items = tuple(parse_dtype(arguments[name].dtype) for name in ("x", *FURTHER_ARRAYS) if name in arguments)
        item = (
            items[0]
            if arguments["map"] is None
            else ItemMap(parse_item_function("map", arguments["map"]), items).result
        )
        if not widens(op, item):
            return arguments
        out = supported_dtype(getattr(outs[0], "dtype", None)) if outs else None
        return {**arguments, "dtype": TORCH.result(op, item, out).name}

    def why_no_gradient(self, name: str, arguments: Arguments) -> str | None:
        op = arguments["op"]
        if arguments["map"] is not None:
            return f"{name} has no gradient through map="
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
