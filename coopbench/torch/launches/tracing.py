"""A launch on the tensors with which PyTorch traces a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.arrays.torch_modes import has_tangent, is_making_graph
from coopbench.primitives.runtime.launch_config import parse_grid
from coopbench.primitives.runtime.scalars import scalar_reader
from coopbench.tile.kernel import TileKernel
from coopbench.torch import handles
from coopbench.torch.shapes import example_of
from coopbench.torch.transforms import is_in_graph

from . import aliases, custom_op, guards
from .writes import written_tensors


def add_to_trace(find_kernel: Callable[[], TileKernel], grid: Any, stream: Any, arguments: Sequence[Any]) -> bool:
    """False if PyTorch is not tracing these arguments, so that the kernel is to be launched."""
    kernel = find_kernel()
    name = kernel.__name__
    tensors = [value for value in leaves(arguments) if isinstance(value, Tensor)]
    if not any(map(is_in_graph, tensors)):
        return False
    if stream is not None and not (isinstance(stream, int) and stream == 0):
        raise ValueError(f"{name} cannot take a stream when PyTorch traces it. Use `with torch.cuda.stream(...)`.")
    parse_grid([example_of(count, 1) if isinstance(count, torch.SymInt) else count for count in grid], name)
    arguments = [map_leaves(_specialized, argument) for argument in arguments]
    for parameter, argument in zip(kernel._caller.parameters, arguments, strict=True):
        for value in leaves([argument]):
            _check(f"argument {parameter!r} of {name}", value)
    written = [tensors[number] for number in written_tensors(kernel, grid, arguments)]
    guards.guard_overlaps(written, tensors)
    if is_making_graph() or any(map(aliases.is_functional, tensors)):
        custom_op.call(handles.handle_of(find_kernel), name, grid, arguments, written)
    # On fake tensors, this is all that shows of a launch.
    torch.autograd.graph.increment_version(written)
    return True


def _specialized(value: Any) -> Any:
    """Only integers can stay symbols."""
    if isinstance(value, torch.SymFloat):
        return float(value)
    return bool(value) if isinstance(value, torch.SymBool) else value


def _check(subject: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        if not isinstance(value, torch.SymInt) and not scalar_reader(type(value)):
            raise TypeError(f"{subject} is a {type(value).__name__}, which PyTorch cannot trace. Pass a tensor.")
    elif torch._C._functorch.is_functorch_wrapped_tensor(value):
        raise TypeError(f"{subject} belongs to a transform such as vmap. Launch the kernel outside the transform.")
    elif has_tangent(value):
        raise ValueError(f"{subject} is a dual tensor, and a launch has no tangent to give. Pass its primal.")
    elif value.is_conj() or value.is_neg():
        raise ValueError(f"{subject} is a lazy conjugate or negation. Pass .resolve_conj().resolve_neg().")
    elif value.requires_grad and torch.is_grad_enabled():
        raise custom_op.missing_gradient(subject)
