"""The dtypes and shapes of a call's results, from the operation's `outputs`. The sizes may be PyTorch's symbols.

`outputs` runs on coopbench's own symbols, as it does when a call is planned. Its arithmetic is then replayed on
PyTorch's, and each of its branches becomes a guard of the graph.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from coopbench.ops.core.operation import Operation, Output
from coopbench.ops.core.torch_rules import Arguments
from coopbench.primitives.items.dtypes import INT64, parse_dtype
from coopbench.primitives.runtime.symbols import Trace, formula
from coopbench.primitives.runtime.views import View

# What a length that depends on the data is taken to be, so that it passes the checks on lengths.
_UNKNOWN_LENGTH = 1 << 20
_COUNT = Output(INT64, ())


def describe_results(operation: Operation, arguments: Arguments) -> list[Output]:
    """A tensor among the arguments may be a `View`. This raises what the call itself would."""
    if "count" not in arguments:
        return _describe_outputs(operation, arguments)
    if arguments["count"] is None:
        arguments = {**arguments, "count": View.dense(*_COUNT)}
    return [*_describe_outputs(operation, arguments), _COUNT]


def _describe_outputs(operation: Operation, arguments: Arguments) -> list[Output]:
    integers = {name: value for name, value in arguments.items() if isinstance(value, torch.SymInt)}
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor | View)}
    lengths = [length for tensor in tensors.values() for length in tensor.shape]
    examples = [example_of(each, 0) for each in integers.values()]
    examples += [example_of(each, _UNKNOWN_LENGTH) for each in lengths]
    trace = Trace(examples)
    symbols = iter(trace.inputs)
    described: dict[str, Any] = {name: next(symbols) for name in integers}
    for name, tensor in tensors.items():
        item = tensor.item if isinstance(tensor, View) else parse_dtype(tensor.dtype)
        described[name] = View.dense(item, tuple(next(symbols) for _ in tensor.shape))
    outputs = operation.outputs(operation.describe({**arguments, **described}))
    sizes: list[Any] = [*integers.values(), *lengths]
    _add_guards(trace, sizes)
    return [Output(item, formula(shape)(sizes)) for item, shape in outputs]


def example_of(size: Any, unknown: Any) -> Any:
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
