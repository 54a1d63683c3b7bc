"""Whether PyTorch is tracing, casting or tracking a call. Asking never imports PyTorch."""

from collections.abc import Callable
from sys import modules
from typing import Any

_compiler: Any = None


def _find_compiler() -> bool:
    """Whether PyTorch's is loaded. Another thread may be halfway through importing it."""
    global _compiler
    if "torch.compiler" not in modules:
        return False
    _compiler = modules["torch.compiler"]
    return hasattr(_compiler, "is_dynamo_compiling")


# With this mark of `torch.compiler.assume_constant_result`, the compiler runs the function and does not trace it.
# Tracing would walk `sys.modules`, and fail whenever that walk itself imports something.
_find_compiler._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _ask_if_compiling() -> bool:
    return _find_compiler() and _compiler.is_dynamo_compiling()


def _ask_if_autocast_enabled() -> bool:
    try:
        return "torch._C" in modules and modules["torch._C"].is_autocast_enabled()
    except AttributeError:
        return False  # Another thread is halfway through importing PyTorch.


# Every call asks these two. If PyTorch is loaded by now, they are its own functions, which are quicker.
#: Whether torch.compile is tracing the caller. It is false again when the compiled code runs.
is_compiling = getattr(modules.get("torch.compiler"), "is_dynamo_compiling", _ask_if_compiling)
#: Whether autocast is on for CUDA tensors.
is_autocast_enabled = getattr(modules.get("torch._C"), "is_autocast_enabled", _ask_if_autocast_enabled)


def break_graph(kernel_name: str) -> None:
    """End the graph that torch.compile is tracing, before a kernel's launch. With `fullgraph=True` this raises."""
    from torch._dynamo.comptime import comptime

    # `torch._dynamo.graph_break` would do, but it takes no message in PyTorch 2.6.
    comptime(_break_with_remedy)


def _break_with_remedy(context: Any) -> None:
    """The compiler runs this as it traces `break_graph`, whose variables it can read."""
    kernel_name = context.get_local("kernel_name").as_python_constant()
    context.graph_break(
        f"{kernel_name} is a coopbench kernel, and torch.compile cannot see which tensors it writes. "
        "Launch it in a function with @torch.library.custom_op(name, mutates_args=[...])."
    )


def untraced(function: Callable[..., None], kernel_name: str) -> Callable[..., None]:
    """A function that launches a kernel, made to run outside torch.compile's graphs."""
    import torch

    break_graph(kernel_name)
    disabled: Callable[..., None] = torch.compiler.disable(function)
    return disabled


def is_tracked(value: Any) -> bool:
    """Whether it is a tensor whose every use PyTorch has to see: for a gradient, a transform or a trace."""
    if not hasattr(value, "requires_grad"):
        return False
    torch = modules.get("torch")
    if torch is None or not issubclass(type(value), torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(value)) or is_traced(value)


def is_traced(tensor: Any) -> bool:
    """Whether a tensor is one of those without data on which PyTorch traces a graph."""
    subclasses = modules["torch"]._subclasses
    return isinstance(tensor, subclasses.FakeTensor | subclasses.functional_tensor.FunctionalTensor)
