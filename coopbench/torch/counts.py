"""Operations with `count=`, whose results' lengths depend on the data.

Within the bridge they never wait and write to no argument: their results are at full capacity, and the count is one
more result, the last. It is then copied to the user's `count`, or read to trim the others.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops import registry
from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_rules import Arguments, TensorInfo


def is_counted(arguments: Arguments) -> bool:
    return "count" in arguments


def count_info(arguments: Arguments) -> TensorInfo:
    return TensorInfo((), torch.int64, arguments["x"].device)


def run_method(operation: Operation, arguments: Arguments) -> tuple[Tensor, ...]:
    """Run any operation's kernels on plain tensors, and give all its results."""
    method = registry.callers()[operation.name].method
    if not is_counted(arguments):
        return _as_tuple(method(**arguments))
    count = arguments["x"].new_empty((), dtype=torch.int64)
    return *_as_tuple(method(**{**arguments, "count": count})), count


def trimmed(name: str, results: Sequence[Tensor], count: Tensor, capacity: int, *, are_given: bool) -> list[Tensor]:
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


def _as_tuple(returned: Any) -> tuple[Tensor, ...]:
    return returned if isinstance(returned, tuple) else (returned,)
