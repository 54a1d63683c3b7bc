"""Turns the lines of a file of calls into calls that can be planned and built, with no GPU and no data.

This runs the files that define the user's kernels and operators, and nothing else that the file of calls holds.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coopbench.kernels.autotune import Autotuned
from coopbench.kernels.jit import JitKernel
from coopbench.ops import registry
from coopbench.ops.core.operation import Call, Operation
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.functions import RawOp
from coopbench.recording import user_code
from coopbench.recording.dtypes import rebuild_item
from coopbench.results import calls

_MAX_NESTING = 16
# A kernel gets Python's own numbers as these.
_PYTHON_DTYPES = ("bool", "int64", "float64", "complex128")


@dataclass(frozen=True)
class OperationCall:
    """A call of `cb.ops`. Each view's slot is its place among the call's words.

    Attributes:
        times: About how often it was made.
        inputs: By the names of the function's parameters. None stands for a value on the host: a number as
            `initial`, or a `count` that the call waits for.
        options: The function's other arguments, as far as they are not its defaults.
        out: Empty if the call allocates its results.
        overlaps: How each array in `out` lies to the inputs. None if they all lie apart.
    """

    operation: Operation
    times: int
    inputs: Mapping[str, View | None]
    options: Mapping[str, Any]
    out: tuple[View, ...] = ()
    overlaps: tuple[Overlap, ...] | None = None

    @property
    def description(self) -> str:
        arguments = {role: view or "given" for role, view in self.inputs.items() if view or role != "count"}
        arguments |= self.options
        if self.out:
            arguments["out"] = "in place" if Overlap.IN_PLACE in (self.overlaps or ()) else "given"
        return _describe(f"ops.{self.operation.name}", arguments)

    @property
    def waits(self) -> bool:
        """Whether it waits for the length of its results."""
        return "count" in self.inputs and self.inputs["count"] is None

    def parsed(self) -> Call:
        """As the operation's `outputs` and `plan` take it."""
        stand_ins = {role: object() for role in self.inputs}
        call = self.operation.parse(**stand_ins, **self.options)
        return call._replace(inputs=[_ON_HOST if view is None else view for view in self.inputs.values()], out=self.out)


class _OnHost:
    """In place of the layout of an input that is no array."""


_ON_HOST = _OnHost()


@dataclass(frozen=True)
class AutotunedCall:
    """`arguments` has a `View` for each array, alone or in a tuple. A struct's fields are zeros."""

    kernel: Autotuned
    times: int
    arguments: Mapping[str, Any]

    @property
    def description(self) -> str:
        return _describe(self.kernel.__name__, self.arguments)


@dataclass(frozen=True)
class JitCall:
    """A launch of a `cb.jit` kernel, whose `arguments` are as an `AutotunedCall`'s. It has nothing to tune."""

    kernel: JitKernel
    times: int
    arguments: Mapping[str, Any]
    block: Dim | None
    shared_bytes: int

    @property
    def description(self) -> str:
        return _describe(self.kernel.__name__, self.arguments)


RecordedCall = OperationCall | AutotunedCall | JitCall


class Recording(NamedTuple):
    """`notes` has a sentence for each reason why lines were left out."""

    calls: list[RecordedCall]
    notes: list[str]


def load_calls(path: Path) -> Recording:
    """Each distinct call in a file. A line that is wrong is an error, and one whose code is gone gets a note."""
    contents = calls.read(path)
    notes = [f"{path}, line {number} was cut short, and is skipped." for number in contents.cut_lines]
    rebuilder = _Rebuilder(path.absolute().parent)
    found = []
    skipped: dict[str, list[int]] = {}
    for call, times, line in contents.calls:
        try:
            found.append(rebuilder.call(call, times))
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


class _Rebuilder:
    """`near` is the folder of the file of calls."""

    def __init__(self, near: Path) -> None:
        self._near = near

    def call(self, call: calls.Call, times: int) -> RecordedCall:
        if isinstance(call, calls.OperationCall):
            return self._operation_call(call, times)
        arguments = {}
        for name, argument in call.arguments.items():
            with _in_field(f"arguments.{name}"):
                arguments[name] = self._argument(argument, 0)
        if isinstance(call, calls.AutotunedCall):
            return AutotunedCall(self._find(call.kernel, Autotuned, "an autotuned kernel"), times, arguments)
        kernel = self._find(call.kernel, JitKernel, "a cb.jit kernel")
        return JitCall(kernel, times, arguments, call.block, call.shared_bytes)

    def _operation_call(self, call: calls.OperationCall, times: int) -> OperationCall:
        operations = registry.operations()
        with _in_field("name"):
            if call.name not in operations:
                raise ValueError(f"{call.name!r} is not one of the operations: {', '.join(operations)}")
        operation = operations[call.name]
        with _in_field("inputs"):
            roles = operation.input_roles(dict.fromkeys(call.inputs, True))
            if "x" not in roles or set(roles) != set(call.inputs):
                raise ValueError(f"{call.name} takes {', '.join(operation.input_names)}; got {', '.join(call.inputs)}")
        inputs = {}
        for slot, role in enumerate(roles):
            with _in_field(f"inputs.{role}"):
                array = call.inputs[role]
                if array is None and role not in ("initial", "count"):
                    raise ValueError("it must be an array")
                inputs[role] = None if array is None else _view(array, slot)
        with _in_field("out"):
            out = tuple(_view(array, slot) for slot, array in enumerate(call.out, len(roles)))
        with _in_field("overlaps"):
            if len(call.overlaps) not in (0, len(out)):
                raise ValueError(f"it has {len(call.overlaps)} entries, and `out` has {len(out)}")
        with _in_field("options"):
            if misplaced := call.options.keys() & {*operation.input_names, "out", "stream"}:
                raise ValueError(f"{min(misplaced)} is not an option")
            options = {name: self._option(option) for name, option in call.options.items()}
            rebuilt = OperationCall(operation, times, inputs, options, out, tuple(map(Overlap, call.overlaps)) or None)
            parsed = rebuilt.parsed()
        # This refuses arrays and options that do not go together.
        operation.outputs(parsed)
        return rebuilt

    def _option(self, option: calls.Option) -> Any:
        if isinstance(option, calls.StructDtype):
            return rebuild_item(option)
        if not isinstance(option, calls.Code):
            return option
        operator = user_code.find(option, self._near)
        if not isinstance(operator, RawOp) and not hasattr(getattr(operator, "py_func", operator), "__code__"):
            raise user_code.NotFoundError(f"{option.name} in {option.file} is no longer an operator.")
        return operator

    def _argument(self, argument: calls.Argument, depth: int) -> Any:
        if argument is None:
            return None
        if isinstance(argument, calls.Array):
            return _view(argument, 0)
        if isinstance(argument, calls.Number):
            if argument.enum:
                return self._find_class(argument.enum, Enum)(argument.value)
            return _number(argument)
        if depth == _MAX_NESTING:
            raise ValueError(f"its tuples are nested more than {_MAX_NESTING} deep")
        members = [self._argument(member, depth + 1) for member in argument.members]
        return self._find_class(argument.named, tuple)(*members) if argument.named else tuple(members)

    def _find(self, code: calls.Code, kind: type, what: str) -> Any:
        value = user_code.find(code, self._near)
        if not isinstance(value, kind):
            raise user_code.NotFoundError(f"{code.name} in {code.file} is no longer {what}.")
        return value

    def _find_class(self, code: calls.Code, base: type) -> Any:
        kind = self._find(code, type, "a class")
        if not issubclass(kind, base):
            raise user_code.NotFoundError(f"{code.name} in {code.file} is no longer a subclass of {base.__name__}.")
        return kind


def _view(array: calls.Array, slot: int) -> View:
    if math.prod(array.shape) > calls.MAX_EXTENT:
        raise ValueError(f"the shape {array.shape} has more than {calls.MAX_EXTENT:,} items")
    return View(rebuild_item(array.dtype), array.shape, array.strides, slot, 0, array.misalignment, not array.read_only)


def _number(number: calls.Number) -> Any:
    item = rebuild_item(number.dtype)
    value: Any = number.value
    if isinstance(value, str):
        value = complex(value) if item.kind == "c" else float(value)
    scalar = np.array(value, item.numpy)[()]
    return scalar.item() if item.name in _PYTHON_DTYPES else scalar


def _describe(name: str, arguments: Mapping[str, Any]) -> str:
    """Such as ``ops.topk(x=float32[64, 4096], k=8)``."""
    return f"{name}({', '.join(f'{keyword}={_spelling(value)}' for keyword, value in arguments.items())})"


def _spelling(value: Any) -> str:
    if isinstance(value, View):
        item = f"struct{8 * value.item.size}" if value.item.is_struct else value.item.name
        return f"{item}{list(value.shape)}" + ("" if value.is_contiguous else " strided")
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelling, value))}{',' if len(value) == 1 else ''})"
    return str(getattr(value, "__name__", value))
