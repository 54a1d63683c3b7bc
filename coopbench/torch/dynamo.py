"""The part of a call that Dynamo, the front end of torch.compile, traces.

Dynamo records the call as one node and does not look inside. The next stage of the compiler runs that node on fake
tensors, as ordinary Python, and records the custom operator that it reaches. A node's arguments can only be tensors
and plain constants, so any other, such as a Python operator, travels as a handle.
"""

from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba import cuda

from coopbench.ops import registry
from coopbench.ops.core.results import result_class
from coopbench.primitives.wrappers.functions import RawOp

from . import calls, handles

_GRAPH_TYPES = torch.Tensor, torch.dtype, bool, int, float, complex, str, type(None)
_PAIRS = {name: operation.pair for name, operation in registry.operations().items()}
_JITTED_TYPES = type(cuda.jit(device=True)(lambda: None)), type(numba.njit(lambda: None))


def add_to_graph(name: str, arguments: dict[str, Any]) -> Any:
    x = arguments["x"]
    if not all(isinstance(each, torch.Tensor) for each in (x if type(x) is tuple else (x,))):
        return _call_on_another_array(name, arguments)
    if arguments["stream"] is not None:
        return _call_on_named_stream(name, arguments)
    given = {keyword: for_graph(value) for keyword, value in arguments.items()}
    # PyTorch 2.6 would take a keyword named `out` for that of its own functions, whose result has that tensor's shape.
    results = _node(name, given.pop("out"), **given)
    out = arguments["out"]
    is_trimmed = "count" in arguments and arguments["count"] is None
    if out is not None and not is_trimmed:
        # The caller gets the very objects that it passed.
        results = (out,) if isinstance(out, torch.Tensor) else tuple(out)
    if len(results) == 1:
        return results[0]
    return result_class(_PAIRS[name], len(results), arguments.get("values") is not None)(*results)


# If the node cannot join the graph, it runs between two graphs, and Dynamo must not look inside it then either.
_untraced_call = torch.compiler.disable(calls.call)


@torch.compiler.allow_in_graph
def _node(name: str, out: Any, **others: Any) -> Any:
    arguments = {**others, "out": out}
    results = _untraced_call(name, {keyword: handles.resolve(value) for keyword, value in arguments.items()})
    return tuple(results) if isinstance(results, tuple) else (results,)


@torch.compiler.disable
def _call_on_another_array(name: str, arguments: dict[str, Any]) -> Any:
    """This breaks the graph, and Dynamo shows the function's name as the reason."""
    return calls.call(name, arguments)


@torch.compiler.disable
def _call_on_named_stream(name: str, arguments: dict[str, Any]) -> Any:
    """This breaks the graph, and Dynamo shows the function's name as the reason."""
    return calls.call(name, arguments)


def for_graph(value: Any) -> Any:
    if isinstance(value, _GRAPH_TYPES):
        return value
    if isinstance(value, np.ndarray):
        # To Dynamo a NumPy integer, such as a `k`, is an array too.
        tensor = torch.as_tensor(value)
        return tensor.item() if tensor.ndim == 0 and tensor.dtype in (torch.int32, torch.int64) else tensor
    if isinstance(value, (tuple, list, range)):
        return tuple([for_graph(member) for member in value])
    # Dynamo takes functions and types as constants, but other objects only part by part.
    if isinstance(value, RawOp):
        return _handle_of_raw_operator(value._code, value.name)
    if isinstance(value, _JITTED_TYPES):
        fastmath = getattr(value, "targetoptions", {}).get("fastmath", False)
        return _handle_of_device_function(for_graph(value.py_func), fastmath)
    handle = _handle_of_constant(value)
    if _has_state(value):
        # Dynamo would reuse this graph for any function with the same code, unless it also reads an attribute.
        return getattr(value, "_coopbench_handle", handle)
    return handle


@torch.compiler.assume_constant_result
def _has_state(value: Any) -> bool:
    """Whether another function with the same code could compute something else."""
    return isinstance(value, FunctionType) and bool(value.__closure__ or value.__defaults__ or value.__kwdefaults__)


@torch.compiler.assume_constant_result
def _handle_of_constant(value: Any) -> str:
    handle = handles.handle_of(value)
    if _has_state(value):
        value._coopbench_handle = handle
    return handle


@torch.compiler.assume_constant_result
def _handle_of_raw_operator(code: str | bytes, name: str) -> str:
    return handles.handle_of(RawOp(code, name))


@torch.compiler.assume_constant_result
def _handle_of_device_function(handle: str, fastmath: Any) -> str:
    return handles.handle_of(cuda.jit(device=True, fastmath=fastmath)(handles.resolve(handle)))
