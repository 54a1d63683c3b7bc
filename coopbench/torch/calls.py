"""A call with PyTorch's tensors, from its public arguments to its results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops import registry
from coopbench.ops.common.torch_rules import HALF_DTYPES
from coopbench.primitives.runtime.arrays.torch_state import is_tracked

from . import transforms
from .rules import rules_of


def call(name: str, arguments: dict[str, Any]) -> Any:
    """`arguments` has every parameter of the operation, and is used up."""
    operation = registry.operations()[name]
    x = arguments["x"]
    if not isinstance(x, Tensor):
        return operation.method(**arguments)
    out = arguments.pop("out")
    stream = arguments.pop("stream")
    # As in PyTorch, autocast leaves a call with `out` alone.
    if x.dtype in HALF_DTYPES and out is None and torch.is_autocast_enabled("cuda"):
        arguments = dict(rules_of(operation).autocast(arguments))
    outs = [] if out is None else [*out] if isinstance(out, tuple | list) else [out]
    if not any(is_tracked(value) for value in (*arguments.values(), *outs) if isinstance(value, Tensor)):
        return operation.method(**arguments, out=out, stream=stream)
    if stream is not None:
        raise ValueError(
            f"{name} cannot take stream= when PyTorch records the call, for a gradient, vmap or a graph. "
            "Call it under `with torch.cuda.stream(...)`."
        )
    results = transforms.apply(operation, arguments)
    if out is not None:
        results = _copied(results, outs)
    return results[0] if len(results) == 1 else tuple(results)


def _copied(results: Sequence[Tensor], outs: Sequence[Any]) -> Sequence[Tensor]:
    """PyTorch understands its own copy, so `out` may be a view, an input, or part of a computation with a gradient."""
    if len(outs) != len(results):
        raise ValueError(f"out has {len(outs)} arrays, and the call has {len(results)} results.")
    for out, result in zip(outs, results, strict=True):
        if not isinstance(out, Tensor) or out.device != result.device:
            raise TypeError(f"out is not a tensor on {result.device}, as it must be when PyTorch records the call.")
        if out.dtype != result.dtype or out.shape != result.shape:
            raise ValueError(
                f"out has shape {tuple(out.shape)} and dtype {out.dtype}; "
                f"the result has {tuple(result.shape)} and {result.dtype}."
            )
    return [out.copy_(result) for out, result in zip(outs, results, strict=True)]
