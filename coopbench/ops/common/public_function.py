"""The function that `cb.ops` exports for an operation. It sends the calls that PyTorch has to see through PyTorch."""

import functools
import inspect
from collections.abc import Callable, Mapping
from sys import modules
from typing import Any, Protocol

from coopbench.primitives.runtime.arrays.torch_tensors import is_tracked

_TORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


class _Operation(Protocol):
    method: Callable[..., Any]


def public_function(operation: _Operation) -> Callable[..., Any]:
    """Every call pays for the checks before the method, so they are few.

    The method itself refuses a tensor that needs a gradient, or that has no memory because it is batched or traced.
    Such a call is then made again, through PyTorch.
    """
    name = operation.method.__name__

    @functools.wraps(operation.method)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            torch = modules.get("torch")
            needs_torch = torch and (torch.compiler.is_dynamo_compiling() or torch._C._is_any_autocast_enabled())
        except AttributeError:
            needs_torch = False  # Another thread is halfway through importing PyTorch.
        # The method would not refuse such an `initial`. It would read its value, and lose its gradient.
        if not needs_torch and not ("initial" in kwargs and is_tracked(kwargs["initial"])):
            try:
                return operation.method(*args, **kwargs)
            except (TypeError, ValueError, RuntimeError):
                if not any(map(_holds_tracked_tensor, (*args, *kwargs.values()))):
                    refuse_torch_keywords(operation.method, kwargs)
                    raise
        from coopbench.torch.entry import call_through_torch

        return call_through_torch(name, args, kwargs)

    # torch.compile keeps only a few graphs for each code object, so the operations must not share one.
    function.__code__ = function.__code__.replace(co_name=name)
    # Pickle finds the function by these.
    function.__module__ = "coopbench.ops"
    function.__qualname__ = name
    return function


def refuse_torch_keywords(method: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
    """Answer PyTorch's spelling of a keyword with NumPy's, which the operations use."""
    for theirs, ours in _TORCH_KEYWORDS.items():
        if theirs in kwargs and ours in inspect.signature(method).parameters:
            raise TypeError(f"{method.__name__} has no {theirs}=. It follows NumPy's names, so use {ours}=.") from None


def _holds_tracked_tensor(value: Any) -> bool:
    return any(map(is_tracked, value)) if isinstance(value, tuple | list) else is_tracked(value)
