"""Hooks that the package fills, for the calls that a layer above the operations has to see."""

from collections.abc import Callable
from typing import Any

#: Runs an operation so that PyTorch's autograd, vmap and compiler see it. It takes its name and all its arguments.
through_torch: Callable[[str, dict[str, Any]], Any]
