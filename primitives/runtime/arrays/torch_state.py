"""Whether PyTorch is tracing, casting or tracking a call. Asking never imports PyTorch."""

import sys
from collections.abc import Callable
from typing import Any


def _query(module: str, name: str) -> Callable[[], bool]:
    """PyTorch's own function if it is loaded, which is quicker. Otherwise one that is false until it is."""

    def look_up_and_ask() -> bool:
        if module not in sys.modules:
            return False
        # Another thread may be halfway through importing the module.
        function = getattr(sys.modules[module], name, None)
        return function is not None and function()

    return getattr(sys.modules.get(module), name, look_up_and_ask)


#: Whether torch.compile is tracing the caller. It is false again when the compiled code runs.
is_compiling = _query("torch.compiler", "is_dynamo_compiling")
#: Whether autocast is on for CUDA tensors.
is_autocast_enabled = _query("torch._C", "is_autocast_enabled")


def break_graph(kernel_name: str) -> None:
    """End the graph that torch.compile is tracing, before a kernel's launch. With `fullgraph=True` this raises."""
    sys.modules["torch"]._dynamo.graph_break(
        f"{kernel_name} is a coopbench kernel, and torch.compile cannot see which tensors it writes. "
        "Launch it in a function with @torch.library.custom_op(name, mutates_args=[...])."
    )


def untraced(function: Callable[..., None], kernel_name: str) -> Callable[..., None]:
    """A function that launches a kernel, made to run outside torch.compile's graphs."""
    break_graph(kernel_name)
    disabled: Callable[..., None] = sys.modules["torch"].compiler.disable(function)
    return disabled


def is_tracked(value: Any) -> bool:
    """Whether it is a tensor whose every use PyTorch has to see: for a gradient, a transform or a trace."""
    if not hasattr(value, "requires_grad"):
        return False
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(type(value), torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(value)) or is_traced(value)


def is_traced(tensor: Any) -> bool:
    """Whether a tensor is one of those without data on which PyTorch traces a graph."""
    subclasses = sys.modules["torch"]._subclasses
    return isinstance(tensor, subclasses.FakeTensor | subclasses.functional_tensor.FunctionalTensor)
