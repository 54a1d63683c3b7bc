"""Hooks that the package fills, for the calls that a layer above the operations has to see."""

from collections.abc import Callable
from typing import Any

#: Runs an operation so that PyTorch's autograd, vmap and compiler see it. It takes its name and all its arguments.
through_torch: Callable[[str, dict[str, Any]], Any]
#: Adds a tile kernel's launch to the graph that PyTorch is tracing, and gives False if there is none. It takes a
#: function that gives the kernel, then the grid, the stream, the arguments and the keywords.
launch_through_torch: Callable[[Callable[[], Any], Any, Any, Any, dict[str, Any]], bool]
