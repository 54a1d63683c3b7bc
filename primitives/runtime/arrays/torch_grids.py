"""A tile kernel's grid, whose counts may be symbols while PyTorch traces a graph. Asking never imports PyTorch."""

from numbers import Real
from typing import Any

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.launch_config import parse_grid

from .torch_modes import may_be_watching
from .torch_state import is_compiling


def is_count(value: Any) -> bool:
    return isinstance(value, (int, Real)) or _may_be_symbol(value)


def parse_traced_grid(grid: Any, name: str) -> Dim:
    """As `parse_grid`, but a grid with symbols is checked when it is launched. That leaves them open in the graph."""
    if is_compiling() or may_be_watching():
        counts = tuple(grid) if isinstance(grid, (tuple, list)) else (grid,)
        if len(counts) <= 3 and any(_may_be_symbol(count) for count in counts):
            x, y, z, *_ = *counts, 1, 1
            return x, y, z
    return parse_grid(grid, name)


def _may_be_symbol(value: Any) -> bool:
    """To the code that torch.compile traces, a symbol is an `int`."""
    return isinstance(value, int) if is_compiling() else type(value).__name__ == "SymInt"
