"""Turns the lines of a file of calls into calls that can be planned and built, with no GPU and no data.

This runs the files that define the user's kernels and operators, and nothing else that the file of calls holds.
"""

import contextlib
import math
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coopbench.kernels.autotune import Autotuned
from coopbench.kernels.jit import JitKernel
from coopbench.ops import registry
from coopbench.ops.core.operation import Operation
from coopbench.primitives.runtime.arguments import MAX_NESTING
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.launch_config import parse_grid
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import Constant, Scalar
from coopbench.primitives.runtime.scalars import decode
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.functions import RawOp
from coopbench.recording import user_code
from coopbench.recording.dtypes import rebuild_item
from coopbench.results import calls
from coopbench.tile.calls import call_on_host
from coopbench.tile.kernel import TileKernel

#: Stands for an `initial` that was a number or a struct, whose value is not recorded. Every dtype can hold it.
PLACEHOLDER_INITIAL = 1
# The inputs that need not be arrays. A call with no `count` waits for it.
_ON_HOST = {"initial": PLACEHOLDER_INITIAL, "count": None}
# A kernel gets Python's own numbers as these.
_PYTHON_DTYPES = ("bool", "int64", "float64", "complex128")


class Recorded(NamedTuple):
    """A call, and about how often it was made."""

    call: Call
    times: int


class Recording(NamedTuple):
    """`notes` has a sentence for each reason why lines were left out."""

    calls: list[Recorded]
    notes: list[str]


def load_calls(path: Path) -> Recording:
    """Each distinct call in a file. A line that is wrong is an error, and one whose code is gone gets a note."""
    contents = calls.read(path)
    notes = [f"{path}, line {number} was cut short, and is skipped." for number in contents.cut_lines]
    rebuilder = Rebuilder(path.absolute().parent)
    found = []
    skipped: dict[str, list[int]] = {}
    for call, times, line in contents.calls:
        try:
            found.append(Recorded(rebuilder.call(call), times))
        except user_code.NotFoundError as error:
            skipped.setdefault(str(error), []).append(line)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    for reason, (first, *others) in skipped.items():
        more = f" and {len(others)} more are" if others else " is"
        notes.append(f"{path}, line {first}{more} skipped: {reason}")
    return Recording(found, notes)


@contextlib.contextmanager
def _in_field(name: str) -> Iterator[None]:
    try:
        yield
    except user_code.NotFoundError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f'"call.{name}" is wrong: {error}') from None


class Rebuilder:
    """`near` is the folder of the file of calls. With none, the only code that a call may name is the `kernel`."""

    def __init__(self, near: Path | None, kernel: object = None) -> None:
        self._near = near
        self._kernel = kernel

    def call(self, call: calls.StoredCall) -> Call:
        """A struct among a kernel's arguments has zeros in its fields."""
        if isinstance(call, calls.StoredOperationCall):
            return self._operation_call(call)
        arguments = {}
        for name, argument in call.arguments.items():
            with _in_field(f"arguments.{name}"):
                arguments[name] = self._argument(argument, 0)
        if isinstance(call, calls.StoredAutotunedCall):
            return Call(self._find(call.kernel, Autotuned, "an autotuned kernel"), arguments)
        if isinstance(call, calls.StoredTileCall):
            return self._tile_call(call, arguments)
        kernel = self._find(call.kernel, JitKernel, "a cb.jit kernel")
        return Call(kernel, arguments, block=call.block, shared_bytes=call.shared_bytes)

    def _tile_call(self, call: calls.StoredTileCall, arguments: dict[str, Any]) -> Call:
        kernel = self._find(call.kernel, TileKernel, "a tile kernel")
        # The arrays are numbered by the parameters that the kernel had.
        if arguments.keys() != set(kernel._caller.parameters):
            raise user_code.NotFoundError(f"{call.kernel.name} in {call.kernel.file} has other parameters now.")
        with _in_field("grid"):
            grid = parse_grid(call.grid, kernel.__name__)
        with _in_field("shared"):
            return call_on_host(kernel, kernel._caller.by_name(arguments), grid, call.shared)

    def _operation_call(self, call: calls.StoredOperationCall) -> Call:
        operations = registry.operations()
        with _in_field("name"):
            if call.name not in operations:
                raise ValueError(f"{call.name!r} is not one of the operations: {', '.join(operations)}")
        operation = operations[call.name]
        with _in_field("inputs"):
            if "x" not in call.inputs or not set(call.inputs) <= set(operation.input_names):
                raise ValueError(f"{call.name} takes {', '.join(operation.input_names)}; got {', '.join(call.inputs)}")
        inputs = {}
        for role, array in call.inputs.items():
            with _in_field(f"inputs.{role}"):
                if array is None and role not in _ON_HOST:
                    raise ValueError("it must be an array")
                inputs[role] = _view(array) if array else _ON_HOST[role]
        with _in_field("out"):
            out = tuple(map(_view, call.out))
        with _in_field("overlaps"):
            if len(call.overlaps) not in (0, len(out)):
                raise ValueError(f"it has {len(call.overlaps)} entries, and `out` has {len(out)}")
        with _in_field("options"):
            if misplaced := call.options.keys() & {*operation.input_names, "out", "stream"}:
                raise ValueError(f"{min(misplaced)} is not an option")
            options = {name: self._option(option) for name, option in call.options.items()}
            rebuilt = operation.describe(inputs | options, out, tuple(map(Overlap, call.overlaps)))
        # This refuses arrays and options that do not go together.
        operation.outputs(rebuilt)
        return rebuilt

    def _option(self, option: calls.StoredOption) -> Any:
        if isinstance(option, calls.StructDtype):
            return rebuild_item(option)
        if not isinstance(option, calls.CodePlace):
            return option
        operator = self._find(option, object, "an operator")
        if not isinstance(operator, RawOp) and not hasattr(getattr(operator, "py_func", operator), "__code__"):
            raise user_code.NotFoundError(f"{option.name} in {option.file} is no longer an operator.")
        return operator

    def _argument(self, argument: calls.StoredArgument, depth: int) -> Any:
        if argument is None:
            return None
        if isinstance(argument, calls.StoredArray):
            return _view(argument)
        if isinstance(argument, calls.StoredNumber):
            if argument.enum:
                return self._find_class(argument.enum, Enum)(argument.value)
            return _number(argument)
        if depth == MAX_NESTING:
            raise ValueError(f"its tuples are nested more than {MAX_NESTING} deep")
        members = [self._argument(member, depth + 1) for member in argument.members]
        return self._find_class(argument.named, tuple)(*members) if argument.named else tuple(members)

    def _find(self, code: calls.CodePlace, kind: type, what: str) -> Any:
        value = user_code.find(code, self._near) if self._near else self._kernel
        if not isinstance(value, kind):
            raise user_code.NotFoundError(f"{code.name} in {code.file} is no longer {what}.")
        return value

    def _find_class(self, code: calls.CodePlace, base: type) -> Any:
        kind = self._find(code, type, "a class")
        if not issubclass(kind, base):
            raise user_code.NotFoundError(f"{code.name} in {code.file} is no longer a subclass of {base.__name__}.")
        return kind


def _view(array: calls.StoredArray) -> View:
    if math.prod(array.shape) > calls.MAX_EXTENT:
        raise ValueError(f"the shape {array.shape} has more than {calls.MAX_EXTENT:,} items")
    return View(rebuild_item(array.dtype), array.shape, array.strides, 0, 0, array.misalignment, not array.read_only)


def _number(number: calls.StoredNumber) -> Any:
    item = rebuild_item(number.dtype)
    value: Any = number.value
    if isinstance(value, str):
        value = complex(value) if item.kind == "c" else float(value)
    scalar = np.array(value, item.numpy)[()]
    return scalar.item() if item.name in _PYTHON_DTYPES and not number.numpy else scalar


def description_of(call: Call) -> str:
    """Such as ``ops.topk(x=float32[64, 4096], k=8)``."""
    callee: Any = call.callee
    if isinstance(callee, Operation):
        name = f"ops.{callee.name}"
        stated = callee.as_stated(call).arguments
        arguments = {role: each for role, each in stated.items() if role != "count" or isinstance(each, View)}
        if call.out:
            arguments["out"] = "in place" if Overlap.IN_PLACE in call.overlaps else "given"
    else:
        name, arguments = callee.__name__, dict(call.arguments)
    return f"{name}({', '.join(f'{keyword}={_spelling(value)}' for keyword, value in arguments.items())})"


def _spelling(value: Any) -> str:
    if isinstance(value, View):
        item = f"struct{8 * value.item.size}" if value.item.is_struct else value.item.name
        return f"{item}{list(value.shape)}" + ("" if value.is_contiguous else " strided")
    if isinstance(value, Scalar):
        return "given"
    if isinstance(value, Constant):
        return str(decode(*value))
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelling, value))}{',' if len(value) == 1 else ''})"
    return str(getattr(value, "__name__", value))
