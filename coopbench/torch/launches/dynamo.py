"""The part of a launch that Dynamo traces. As for an operation, it becomes one node, with a handle for the kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from coopbench.primitives.runtime.arguments import map_leaves
from coopbench.tile.kernel import TileKernel
from coopbench.torch import handles
from coopbench.torch.dynamo import for_graph

from . import tracing

FindKernel = Callable[[], TileKernel]


def add_to_graph(find_kernel: FindKernel, grid: Any, stream: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if stream is not None and not (isinstance(stream, int) and stream == 0):
        _launch_on_named_stream(find_kernel, grid, stream, args, kwargs)
    elif not _suits_graph((*grid, *args, *kwargs.values())):
        _launch_with_more_than_tensors_and_python_numbers(find_kernel, grid, stream, args, kwargs)
    else:
        _node(for_graph(find_kernel), grid, args, kwargs)


def _suits_graph(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_suits_graph(member) for member in value)
    return value is None or isinstance(value, (torch.Tensor, bool, int, float, complex))


@torch.compiler.allow_in_graph
def _node(handle: str, grid: Any, args: Any, kwargs: dict[str, Any]) -> None:
    _untraced_launch(handle, grid, args, kwargs)


# The node has no result, so a pass that removes dead code would otherwise drop it.
torch.fx.node.has_side_effect(_node)


@torch.compiler.disable
def _untraced_launch(handle: str, grid: Any, args: Any, kwargs: dict[str, Any]) -> None:
    find_kernel = handles.resolve(handle)
    arguments = find_kernel()._caller.in_order(tuple(args), dict(kwargs))
    if not tracing.add_to_trace(find_kernel, grid, None, arguments):
        find_kernel()[grid](*args, **kwargs)


@torch.compiler.disable
def _launch_on_named_stream(*launch: Any) -> None:
    """This breaks the graph, and Dynamo shows the function's name as the reason."""
    _launch_between_graphs(*launch)


@torch.compiler.disable
def _launch_with_more_than_tensors_and_python_numbers(*launch: Any) -> None:
    """This breaks the graph, and Dynamo shows the function's name as the reason."""
    _launch_between_graphs(*launch)


def _launch_between_graphs(find_kernel: FindKernel, grid: Any, stream: Any, args: Any, kwargs: Any) -> None:
    def restored(value: Any) -> Any:
        """Dynamo turns each NumPy number into a 0-d array."""
        return value[()] if isinstance(value, np.ndarray) and not value.ndim else value

    keywords = {keyword: map_leaves(restored, value) for keyword, value in kwargs.items()}
    find_kernel()[map_leaves(restored, grid), None, stream](*map_leaves(restored, args), **keywords)
