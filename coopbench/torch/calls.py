"""A call with PyTorch's tensors, from its public arguments to its results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops import registry
from coopbench.ops.core.operation import Operation, with_arrays_apart, with_arrays_joined
from coopbench.ops.core.results import result_class
from coopbench.ops.core.torch_rules import HALF_DTYPES, Arguments, rules_of
from coopbench.primitives.runtime.arrays.torch_modes import has_tangent
from coopbench.primitives.runtime.arrays.torch_state import is_tracked

from . import transforms
from .arguments import specialized
from .shapes import describe_results


def call(name: str, arguments: dict[str, Any]) -> Any:
    """`arguments` has every parameter of the operation, and is used up."""
    operation = registry.operations()[name]
    if arguments.get("map") is not None:
        arguments = with_arrays_apart(arguments)
    x = arguments["x"]
    if not isinstance(x, Tensor):
        return registry.callers()[name].method(**with_arrays_joined(arguments))
    if torch.jit.is_tracing():
        raise RuntimeError(
            f"torch.jit.trace cannot record {name}, and would keep its result as a constant. "
            "Use torch.export or torch.compile."
        )
    out = arguments.pop("out")
    stream = arguments.pop("stream")
    # As in PyTorch, autocast leaves a call with `out` alone.
    if x.dtype in HALF_DTYPES and out is None and torch.is_autocast_enabled("cuda"):
        arguments = dict(rules_of(operation).autocast(arguments))
    outs = out if isinstance(out, tuple | list | None) else [out]
    tensors = [value for value in (*arguments.values(), *(outs or ())) if isinstance(value, Tensor)]
    if not any(is_tracked(each) or transforms.is_in_graph(each) or has_tangent(each) for each in tensors):
        return registry.callers()[name].method(**with_arrays_joined(arguments), out=out, stream=stream)
    if stream is not None:
        raise ValueError(
            f"{name} cannot take stream= when PyTorch records the call, for a gradient, vmap or a graph. "
            "Call it under `with torch.cuda.stream(...)`."
        )
    arguments = dict(rules_of(operation).with_result_dtype(arguments, outs))
    if "count" in arguments:
        results = _apply_counted(operation, arguments, outs)
    else:
        results = _copied(transforms.apply(operation, arguments), outs)
    if len(results) == 1:
        return results[0]
    return result_class(operation.pair, len(results), arguments.get("values") is not None)(*results)


def _apply_counted(operation: Operation, arguments: Arguments, outs: Sequence[Any] | None) -> Sequence[Tensor]:
    """The count is copied to the user's `count`, or else read to trim the results."""
    given = arguments["count"]
    *at_capacity, count = transforms.apply(operation, {**arguments, "count": None})
    results = _copied(at_capacity, outs)
    if given is None:
        return _trimmed(operation.name, results, count, arguments["x"].numel(), are_given=outs is not None)
    _check_is_beside("count", given, count)
    # This refuses a count of the wrong dtype or shape.
    describe_results(operation, specialized(operation, arguments))
    given.copy_(count)
    return results


def _trimmed(name: str, results: Sequence[Tensor], count: Tensor, capacity: int, *, are_given: bool) -> list[Tensor]:
    """In a graph, the lengths become symbols that are known only when it runs. `capacity` is the most to count.

    Results that the user gave are sliced. Others are copied, since a slice would keep their whole memory alive.
    """
    if torch._C._functorch.is_batchedtensor(count):
        raise ValueError(f"under vmap, the samples' results of {name} would differ in length. Pass count=.")
    length = count.item()
    torch._check(length >= 0)
    if torch.__version__ < "2.10":
        # Older releases must be told that it is a size, or they ask whether it is 1 wherever it might broadcast.
        torch._check_is_size(length)
    torch._check(length <= capacity)
    # A result may have a fixed number of items beyond those that are counted, as offsets do.
    lengths = [length + (result.shape[0] - capacity) for result in results]
    if are_given:
        return [result.narrow(0, 0, own) for result, own in zip(results, lengths, strict=True)]
    # Inductor would drop a clone of a slice, and give the slice.
    return [result[torch.arange(own, device=result.device)] for result, own in zip(results, lengths, strict=True)]


def _check_is_beside(keyword: str, given: Any, result: Tensor) -> None:
    if not isinstance(given, Tensor) or given.device != result.device:
        raise TypeError(f"{keyword} is not a tensor on {result.device}, as it must be when PyTorch records the call.")


def _copied(results: Sequence[Tensor], outs: Sequence[Any] | None) -> Sequence[Tensor]:
    """PyTorch understands its own copy, so `out` may be a view, an input, or part of a computation with a gradient."""
    if outs is None:
        return results
    if len(outs) != len(results):
        raise ValueError(f"out has {len(outs)} arrays, and the call has {len(results)} results.")
    for out, result in zip(outs, results, strict=True):
        _check_is_beside("out", out, result)
        if out.dtype != result.dtype or out.shape != result.shape:
            raise ValueError(
                f"out has shape {tuple(out.shape)} and dtype {out.dtype}; "
                f"the result has {tuple(result.shape)} and {result.dtype}."
            )
    return [out.copy_(result) for out, result in zip(outs, results, strict=True)]
