"""Which of a launch's tensors a tile kernel may write, whatever values PyTorch's symbols take.

Reading a kernel skips the branches that a call's sizes rule out. A graph with dynamic shapes serves other sizes too, so
the kernel is read with those sizes unknown. A size that the kernel has to know, such as the `k` of a top-k, gets a
graph for each of its values.
"""

import contextlib
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.items.dtypes import INT64
from coopbench.primitives.runtime.arguments import as_argument, leaves, map_leaves
from coopbench.primitives.runtime.arrays.library import item_of
from coopbench.primitives.runtime.plan import Scalar
from coopbench.primitives.runtime.views import View
from coopbench.tile.calls import TileCall
from coopbench.tile.kernel import TileKernel
from coopbench.torch.shapes import example_of

_UNKNOWN_INTEGER = Scalar(ScalarType(INT64), 0)


def written_tensors(kernel: TileKernel, grid: Sequence[Any], arguments: Sequence[Any]) -> list[int]:
    """Their numbers among the tensors. This raises what the launch itself would."""
    values = list(leaves(arguments))
    sizes = [*grid, *values, *(length for value in values if isinstance(value, Tensor) for length in value.shape)]
    symbols = {size.node.expr: size for size in sizes if isinstance(size, torch.SymInt)}
    written = _read(kernel, grid, arguments, unknown=())
    if not symbols:
        return sorted(written)
    with contextlib.suppress(Exception):
        return sorted(written | _read(kernel, grid, arguments, unknown=symbols))
    unknown: list[Any] = []
    for expression, size in symbols.items():
        try:
            written |= _read(kernel, grid, arguments, unknown=[*unknown, expression])
        except Exception:
            # PyTorch adds a guard whenever one of its symbols is converted to a Python value.
            int(size)
        else:
            unknown.append(expression)
    return sorted(written)


def _read(kernel: TileKernel, grid: Sequence[Any], arguments: Sequence[Any], unknown: Container[Any]) -> set[int]:
    """`unknown` has the expressions of some symbols. Any other has its value in the call that is being traced."""

    def known(size: Any) -> Any:
        return None if isinstance(size, torch.SymInt) and size.node.expr in unknown else example_of(size, None)

    def description(value: Any) -> Any:
        if isinstance(value, Tensor):
            # The strides have no say in what is written.
            item = item_of(value.dtype)
            return View(item, tuple(map(known, value.shape)), (item.size,) * value.ndim)
        if isinstance(value, torch.SymInt):
            return _UNKNOWN_INTEGER if (number := known(value)) is None else number
        return value if type(value) in (bool, int) and value < 1 << 63 else as_argument(value)

    planner = kernel._planner_now()
    described = (map_leaves(description, argument) for argument in arguments)
    x, y, z = map(known, grid)
    call = TileCall(planner, dict(zip(kernel._caller.parameters, described, strict=True)), grid=(x, y, z))
    return {memory.argument for memory in planner.read(call).written() if memory.view}
