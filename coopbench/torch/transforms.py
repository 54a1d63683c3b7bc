"""Runs a call so that autograd and the transforms of `torch.func`, such as vmap, see it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.core.operation import Operation
from coopbench.ops.core.torch_rules import Arguments, rules_of, torch_dtype
from coopbench.primitives.runtime.arrays.torch_modes import has_tangent, is_making_graph
from coopbench.primitives.runtime.arrays.torch_state import is_traced
from coopbench.primitives.runtime.calls import Call

from . import batching, custom_ops, gradients
from .arguments import specialized, tensors_in, with_tensors, without_tensors
from .shapes import describe_results

_NO_FORWARD_MODE = "cb.ops has no forward-mode derivatives. Use reverse mode, such as jacrev or vjp."


def is_in_graph(tensor: Tensor) -> bool:
    """Whether PyTorch is tracing a graph, on stand-ins or on real tensors. Only an operator joins such a graph."""
    return is_traced(tensor) or is_making_graph()


def apply(operation: Operation, arguments: Arguments) -> Sequence[Tensor]:
    rules = rules_of(operation)
    tensors = tensors_in(arguments).values()
    if any(map(has_tangent, tensors)):
        # Indices and counts need no tangent.
        expected = describe_results(operation, specialized(operation, arguments))
        dtypes = [torch_dtype(result.item) for result in expected]
        if any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes):
            raise NotImplementedError(_NO_FORWARD_MODE)
        return _record(operation, _detached(arguments))
    if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in tensors):
        return _record(operation, arguments)
    if reason := rules.why_no_gradient(operation.name, arguments):
        results = _record(operation, _detached(arguments))
        # Indices and counts need no gradient.
        if any(result.is_floating_point() or result.is_complex() for result in results):
            raise gradients.missing_gradient(reason)
        return results
    if extended := rules.with_extra_result(arguments):
        return _record(operation, extended)[:-1]
    return _record(operation, arguments)


def _detached(arguments: Arguments) -> Arguments:
    return {name: value.detach() if isinstance(value, Tensor) else value for name, value in arguments.items()}


def _record(operation: Operation, arguments: Arguments) -> Sequence[Tensor]:
    tensors = tensors_in(arguments).values()
    # A custom operator has a gradient of its own, but `torch.func` cannot use that, and it is slow to call eagerly.
    if any(map(is_in_graph, tensors)) and not torch._C._are_functorch_transforms_active():
        return custom_ops.call(operation, arguments)
    results: Sequence[Tensor] = _Function.apply(without_tensors(operation, arguments), *tensors)
    return results


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        """PyTorch has taken the transforms' wrappers off the tensors."""
        run = custom_ops.call if any(map(is_in_graph, tensors)) else custom_ops.run_kernels
        return tuple(run(*with_tensors(call, tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        call, *tensors = inputs
        gradients.save(ctx, call, tensors, output)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *gradients.backward(ctx, ctx.needs_input_grad[1:], grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> None:
        raise NotImplementedError(_NO_FORWARD_MODE)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], call: Call, *tensors: Tensor) -> tuple[Any, int]:
        return tuple(batching.map_over_batch(apply, call, tensors, in_dims[1:], info.batch_size)), 0
