"""The bridge to PyTorch's compiler, autograd, autocast and vmap. It is loaded when a call needs it.

Tile kernels have `launches`. An operation's call goes down through these modules:

    dynamo      under torch.compile, puts the call into the graph as one node, which later goes on to `calls`
    calls       applies autocast, fills `out`, and trims the results whose lengths depend on the data
    transforms  gradients and vmap, with `gradients` and `batching`
    custom_ops  what stands for the call in a traced graph, with `shapes` for its results

Below `calls`, an operation with `count=` never waits and writes to no argument. Its results are at full capacity, and
the count is one more result, the last.
"""

from typing import Any

import torch

# Importing the package registers the custom operators, which a saved graph needs.
from . import calls, custom_ops  # noqa: F401


def call_through_torch(name: str, arguments: dict[str, Any]) -> Any:
    """Where the operations' public functions send the calls that PyTorch has to see."""
    if torch.compiler.is_dynamo_compiling():
        # Importing this loads PyTorch's compiler, which takes seconds and which an eager call can do without.
        from . import dynamo

        return dynamo.add_to_graph(name, arguments)
    return calls.call(name, arguments)


def launch_through_torch(find_kernel: Any, grid: Any, stream: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Where tile kernels send the launches that PyTorch may be tracing. False if it is not."""
    if torch.compiler.is_dynamo_compiling():
        from .launches import dynamo

        dynamo.add_to_graph(find_kernel, grid, stream, args, kwargs)
        return True
    from .launches import tracing

    return tracing.add_to_trace(find_kernel, grid, stream, args)
