"""The text of a lowered kernel, and the globals that it needs."""

import contextlib
import hashlib
import linecache
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import UINT8, ItemType, parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph.formulas import is_fp8
from coopbench.primitives.tile.graph.nodes import Place
from coopbench.primitives.tile.names import Names

_INDENT = "    "


def carrier(dtype: DType) -> ItemType:
    """The type that the compiler sees. It has none for FP8."""
    return UINT8 if is_fp8(dtype) else parse_dtype(dtype)


def as_carrier(name: str, dtype: DType) -> str:
    """A C++ variable as that type."""
    return f"{name}.bits" if is_fp8(dtype) else name


def is_plain(dtype: DType) -> bool:
    """Whether both compilers have literals and conversions for it."""
    return dtype.kind in "biu" or dtype.name in ("float32", "float64")


class Source:
    """`head` has the lines that come before all others, such as the declarations of arrays."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.head: list[str] = []
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"np": np}
        self._depth = 0
        self._place: Place | None = None

    def add(self, line: str, *, at: int | None = None) -> None:
        self.lines.insert(len(self.lines) if at is None else at, _INDENT * self._depth + line)

    def note(self, place: Place | None) -> None:
        """A comment with the user's line that the next ones come from."""
        if place and place != self._place:
            self._place = place
            self.add(f"# {' '.join(place.text.split())}")

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        count = len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[count:]):
            self.add("pass")
        self._depth -= 1

    def assign(self, wanted_name: str, value: str) -> str:
        name = self.names.new(wanted_name)
        self.add(f"{name} = {value}")
        return name

    def declare(self, wanted_name: str, value: str) -> str:
        name = self.names.new(wanted_name)
        self.head.append(f"{name} = {value}")
        return name

    def local_array(self, wanted_name: str, dtype: DType, length: int) -> str:
        return self.declare(wanted_name, f"cuda.local.array({length}, {self.dtype(dtype)})")

    def refer_to(self, wanted_name: str, value: Any) -> str:
        """Make it one of the kernel's globals."""
        name = self.names.new(wanted_name)
        self.scope[name] = value
        return name

    def dtype(self, dtype: DType) -> str:
        held = carrier(dtype).numpy
        if is_plain(held) and held.kind != "b":
            return f"np.{held.name}"
        known = (name for name, value in self.scope.items() if isinstance(value, np.dtype) and value == held)
        return next(known, None) or self.refer_to("STRUCT" if held.names else held.name.upper(), held)

    def text(self, name: str, parameters: Sequence[str]) -> str:
        body = [*self.head, *(self.lines or ["return"])]
        return "".join([f"def {name}({', '.join(parameters)}):\n", *(f"{_INDENT}{line}\n" for line in body)])


def define(text: str, scope: dict[str, Any]) -> FunctionType:
    """The one function in the text. Tracebacks and the compiler's messages can show its lines."""
    file = f"<lowered tile kernel {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    defined: dict[str, FunctionType] = {}
    # The analysis of kernels passes over this package's own.
    exec(compile(text, file, "exec"), scope | {"__name__": __name__}, defined)
    return next(iter(defined.values()))
