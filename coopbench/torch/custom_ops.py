"""A custom operator for each operation, such as `torch.ops.coopbench.sort`. It stands for a call in a traced graph.

All have one schema, so an operation declares none. The arguments are grouped by how they may change between runs
of a graph, and `constants` is JSON with the names of the first two groups and the values of the rest.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from coopbench.ops import registry
from coopbench.ops.core.functions import ufunc_name
from coopbench.ops.core.operation import Operation, with_arrays_joined
from coopbench.ops.core.results import RESULT_CLASSES
from coopbench.ops.core.torch_rules import Arguments, rules_of, torch_dtype
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.wrappers.operators import canonical_operator

from . import gradients, handles
from .arguments import specialized, tensor_on, without_tensors
from .shapes import describe_results

_SCHEMA = "(Tensor[] tensors, SymInt[] integers, str constants) -> Tensor[]"
_KEPT_CONSTANTS = 1024


def call(operation: Operation, arguments: Arguments) -> list[Tensor]:
    results: list[Tensor] = getattr(torch.ops.coopbench, operation.name)(*pack(operation, arguments))
    return results


def run_kernels(operation: Operation, arguments: Arguments) -> list[Tensor]:
    """On plain tensors. This gives all the results, with the count if there is one."""
    count = {"count": arguments["x"].new_empty((), dtype=torch.int64)} if "count" in arguments else {}
    returned = registry.callers()[operation.name].method(**with_arrays_joined({**arguments, **count}))
    results = returned if isinstance(returned, tuple) else (returned,)
    return [*results, *count.values()]


def pack(operation: Operation, arguments: Arguments) -> tuple[list[Tensor], list[int], str]:
    """The custom operator's arguments, from the public ones."""
    arguments = specialized(operation, arguments)
    # Bad arguments are refused here, while they are as the user gave them.
    describe_results(operation, arguments)
    device = arguments["x"].device
    tensors = {}
    integers = {}
    constants = {}
    for name, value in arguments.items():
        if isinstance(value, torch.SymInt):
            integers[name] = value
        elif _is_array(operation, name, value):
            tensors[name] = tensor_on(device, value)
        else:
            constants[name] = _for_json(name, value)
    return [*tensors.values()], [*integers.values()], json.dumps([[*tensors], [*integers], constants])


def _is_array(operation: Operation, name: str, value: Any) -> bool:
    """Those on the host become tensors too, since a call that copies them cannot be captured in a CUDA graph."""
    if name in rules_of(operation).row_arrays:
        return value is not None
    if isinstance(value, tuple | list | range):
        return name != "axis"
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


def _for_json(name: str, value: Any) -> Any:
    if name == "dtype" and value is not None:
        return parse_dtype(value).name
    if name == "op":
        op = canonical_operator(value)
        return op if isinstance(op, str) else handles.handle_of(op)
    if name in ("map", "key") and value is not None:
        return ufunc_name(value) or handles.handle_of(value)
    return {"real": value.real, "imag": value.imag} if isinstance(value, complex) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return complex(**value)
    return tuple(value) if isinstance(value, list) else handles.resolve(value)


@functools.lru_cache(_KEPT_CONSTANTS)
def _parse_constants(constants: str) -> tuple[list[str], list[str], Arguments]:
    tensor_names, integer_names, values = json.loads(constants)
    return tensor_names, integer_names, {name: _from_json(value) for name, value in values.items()}


def _register(operation: Operation) -> None:
    def unpack(tensors: Sequence[Tensor], integers: Sequence[int], constants: str) -> Arguments:
        tensor_names, integer_names, values = _parse_constants(constants)
        return {**values, **dict(zip([*tensor_names, *integer_names], [*tensors, *integers], strict=True))}

    def run(tensors: Sequence[Tensor], integers: Sequence[int], constants: str) -> list[Tensor]:
        return run_kernels(operation, unpack(tensors, integers, constants))

    def fake(tensors: Sequence[Tensor], integers: Sequence[int], constants: str) -> list[Tensor]:
        arguments = unpack(tensors, integers, constants)
        results = describe_results(operation, arguments)
        return [torch.empty(shape, dtype=torch_dtype(item), device=arguments["x"].device) for item, shape in results]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        tensors, integers, _ = inputs
        ctx.has_integers = bool(integers)
        gradients.save(ctx, without_tensors(operation, unpack(*inputs)), tensors, output)

    def backward(ctx: Any, grads: Sequence[Tensor | None]) -> tuple[Any, ...]:
        # PyTorch takes an empty list for a list of tensors, whose gradient must be a list too.
        of_integers: list[Tensor] | None = None if ctx.has_integers else []
        return gradients.backward(ctx, ctx.needs_input_grad[0], grads), of_integers, None

    custom_op = torch.library.custom_op(f"coopbench::{operation.name}", run, mutates_args=(), schema=_SCHEMA)
    custom_op.register_fake(fake)
    custom_op.register_autograd(backward, setup_context=save)


for _operation in registry.operations().values():
    _register(_operation)
for _kind in RESULT_CLASSES:
    # An exported program that returns such a tuple can then be saved.
    _pytree._register_namedtuple(_kind, serialized_type_name=f"coopbench.{_kind.__name__}")
