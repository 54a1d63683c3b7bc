"""The two halves of a backward pass, over an operation's rules. `ctx` is PyTorch's context for one call."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from coopbench.ops.core.torch_rules import rules_of, torch_dtype
from coopbench.primitives.runtime.calls import Call

from .arguments import tensor_names, tensor_on, with_tensors


def missing_gradient(reason: str) -> ValueError:
    return ValueError(f"{reason}, and a tensor requires one. Pass .detach(), or use torch.no_grad().")


def save(ctx: Any, call: Call, tensors: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    operation, arguments = with_tensors(call, tensors)
    ctx.call = call
    ctx.devices = [tensor.device for tensor in tensors]
    # Autograd would otherwise fill an array with zeros for the gradient of each result that has none.
    ctx.set_materialize_grads(False)
    if not any(tensor.requires_grad for tensor in tensors):
        return
    offsets = arguments.get("offsets")
    if offsets is not None:
        offsets = tensor_on(arguments["x"].device, offsets)
    ctx.save_for_backward(offsets, rules_of(operation).save(arguments, results))


def backward(ctx: Any, are_needed: Sequence[bool], grads: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The gradient of each of the call's tensors."""
    call = ctx.call
    rules = rules_of(call.callee)
    offsets, saved = ctx.saved_tensors
    arguments = {**call.arguments, "offsets": offsets}
    if reason := rules.why_no_gradient(call.callee.name, arguments):
        raise missing_gradient(reason)
    grads_by_name = dict(zip(("x", *rules.item_arrays), grads, strict=False))
    found: list[Tensor | None] = []
    for name, device, is_needed in zip(tensor_names(call), ctx.devices, are_needed, strict=True):
        grad = grads_by_name.get(name, grads[0])
        if is_needed and grad is not None:
            found.append(rules.gradient(name, arguments, saved, grad).to(device, torch_dtype(call[name].item)))
        else:
            found.append(None)
    return found
