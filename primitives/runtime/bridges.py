"""Hooks that the package fills, for the calls that a layer above the operations has to see."""

from collections.abc import Callable
from typing import Any

#: Makes an operation's call in PyTorch's sight. It takes the operation's name and all its arguments.
through_torch: Callable[[str, dict[str, Any]], Any]
