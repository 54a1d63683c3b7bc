"""The dtypes and shapes of a call's results, from the operation's `outputs`. The sizes may be PyTorch's symbols.

`outputs` runs on coopbench's own symbols, as it does when a call is planned. Its arithmetic is then replayed on
PyTorch's, and each of its branches becomes a guard of the graph.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.core.operation import Call, Operation
from coopbench.ops.core.torch_rules import Arguments, TensorInfo
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.runtime.symbols import Trace, formula
from coopbench.primitives.runtime.views import View

from .counts import count_info, is_counted

# An operation's method takes only real integers, so a symbolic one passes through it as one of these.
_FIRST_PLACEHOLDER = 1_000_003
# What a length that depends on the data is taken to be, so that it passes the checks on lengths.
_UNKNOWN_LENGTH = 1 << 20


class _StandIn:
    """Passes through an operation's method as an array of a library that it does not know."""

    def __init__(self, tensor: Tensor | TensorInfo) -> None:
        self.tensor = tensor
        self.shape = tuple(_example(length, _UNKNOWN_LENGTH) for length in tensor.shape)
        self.ndim = len(self.shape)


def describe_results(operation: Operation, arguments: Arguments) -> list[TensorInfo]:
    """A tensor among the arguments may be a `TensorInfo`. This raises what the call itself would."""
    if not is_counted(arguments):
        return _describe_outputs(operation, arguments)
    count = count_info(arguments) if arguments["count"] is None else arguments["count"]
    return [*_describe_outputs(operation, {**arguments, "count": count}), count_info(arguments)]


def _describe_outputs(operation: Operation, arguments: Arguments) -> list[TensorInfo]:
    call = _parse(operation, arguments)
    arrays = [value for value in call.inputs if isinstance(value, _StandIn)]
    sizes: list[Any] = [*call.counts, *(length for array in arrays for length in array.tensor.shape)]
    examples = [*(_example(count, 0) for count in call.counts), *(length for each in arrays for length in each.shape)]
    trace = Trace(examples)
    symbols = iter(trace.inputs)
    counts = list(itertools.islice(symbols, len(call.counts)))
    inputs = [
        View.dense(parse_dtype(value.tensor.dtype), tuple(itertools.islice(symbols, value.ndim)))
        if isinstance(value, _StandIn)
        else _view_if_array(value)
        for value in call.inputs
    ]
    outputs = operation.outputs(Call(inputs, counts, call.options))
    _add_guards(trace, sizes)
    device = arguments["x"].device
    return [TensorInfo(formula(shape)(sizes), getattr(torch, item.name), device) for item, shape in outputs]


def _parse(operation: Operation, arguments: Arguments) -> Call:
    """A `Call` whose arrays are stand-ins, and whose counts may be symbolic."""
    replaced = dict(arguments)
    symbolic: dict[int, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, Tensor | TensorInfo):
            replaced[name] = _StandIn(value)
        elif isinstance(value, torch.SymInt):
            replaced[name] = _FIRST_PLACEHOLDER + len(symbolic)
            symbolic[replaced[name]] = value
    call = operation.parse(**replaced)
    return call._replace(counts=[symbolic.get(int(count), count) for count in call.counts])


def _view_if_array(value: Any) -> Any:
    return View.dense(parse_dtype(value.dtype), tuple(value.shape)) if hasattr(value, "shape") else value


def _example(size: Any, unknown: int) -> int:
    """The size in the call that is being traced, or `unknown` if it depends on the data. This adds no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    return unknown if size.node.hint is None else int(size.node.hint)


def _add_guards(trace: Trace, sizes: Sequence[Any]) -> None:
    """A branch on a size that depends on the data cannot be a guard. The call checks that size when it runs."""
    for answer in formula(list(trace.questions.values()))(sizes):
        # PyTorch adds a guard whenever one of its symbols is converted to a Python value.
        if isinstance(answer, torch.SymBool) and answer.node.hint is not None:
            if answer.node.hint or torch.__version__ >= "2.11":
                bool(answer)
            else:
                # Older releases write "not (a or b)" with Python's ~, which is always true. "Not a and not b" works.
                answer.node.shape_env.evaluate_expr((~answer.node.expr).to_nnf())
        elif isinstance(answer, torch.SymInt) and answer.node.hint is not None:
            int(answer)
