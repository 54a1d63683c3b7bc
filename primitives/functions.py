"""The user's own functions, in Python or C++, as something that a shim can call."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from . import layout
from .dtypes import ItemType
from .targets import Arch


@dataclass(frozen=True)
class Function:
    """An ``extern "C"`` function of pointers: one for each argument, and the last for the result.

    Two functions are equal if their code is.

    Attributes:
        digest: A hash of its code.
        build: Gives its LTO-IR for an architecture.
        python: What the simulator calls.
        files: What Numba must link for it.
    """

    symbol: str
    digest: str
    arity: int
    build: Callable[[Arch], Any] = field(compare=False, repr=False)
    python: Callable[..., Any] = field(compare=False, repr=False)
    files: tuple[Any, ...] = field(default=(), compare=False, repr=False)

    def functor(self, result: str) -> str:
        """A C++ expression for it."""
        return f"coopbench::Extern<{result}, {self.symbol}>{{}}"


@dataclass(frozen=True)
class ArrayOf:
    """Marks an argument as a 1-D array."""

    dtype: ItemType


class RawOp:
    """An operator in CUDA C++ or LTO-IR: ``extern "C" __device__ void name(T* left, T* right, T* result)``.

    For an order or a flag, the result is a ``bool``.

    Args:
        source_or_ltoir: Source text, or LTO-IR as bytes or as a ``cuda.core.ObjectCode``.
        name: The function's name.
    """

    def __init__(self, source_or_ltoir: Any, name: str) -> None:
        code = getattr(source_or_ltoir, "code", source_or_ltoir)
        if not isinstance(code, str | bytes | bytearray):
            raise TypeError(f"RawOp needs C++ source as a str, or LTO-IR as bytes; got {type(code).__name__}.")
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f'name={name!r} is not a C identifier. Give the name of the extern "C" function.')
        if isinstance(code, str) and not (re.search(rf"\b{name}\b", code) and re.search(r'extern\s*"C"', code)):
            raise ValueError(f'the source has no extern "C" function {name}. Declare it so, or correct name=.')
        self._code = code if isinstance(code, str) else bytes(code)
        self.name = name

    def __repr__(self) -> str:
        return f"RawOp(name={self.name!r})"

    def _function(self, dtype: ItemType) -> Function:
        if mismatch := layout.cpp_mismatch(dtype.numpy):
            raise ValueError(
                f"{self} cannot take this dtype: {mismatch}. "
                "Use cb.cpp_dtype(dtype) for the wrapper and its arrays, or a Python operator."
            )
        code, name = self._code, self.name
        digest = hashlib.sha256(repr((code, name)).encode()).hexdigest()[:16]
        # Source is compiled under a name of its own, so that two operators may both be called `op`.
        symbol = f"{name}_{digest}" if isinstance(code, str) else name

        def build(arch: Arch) -> Any:
            from cuda.core import ObjectCode

            from .build import compiler

            if isinstance(code, bytes):
                return ObjectCode.from_ltoir(code, name=name)
            return compiler.compile_user_source(code, f"{name}.cu", f"{name}={symbol}", arch)

        def refuse(*_: Any) -> NoReturn:
            raise NotImplementedError(f"the simulator cannot run {self}. Use a Python operator there.")

        return Function(symbol, digest, 2, build, refuse)


def parse_function(keyword: str, given: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType) -> Function:
    """A Python function is typed here and now, which freezes the globals and closure that it reads."""
    first = arguments[0]
    if isinstance(given, RawOp) and isinstance(first, ItemType):
        return given._function(first)
    python = getattr(given, "py_func", given)
    if not hasattr(python, "__code__"):
        raise ValueError(f"{keyword}={given!r} is not an operator. Use a Python function or a device function.")
    from . import frontends

    return frontends.lower_function(keyword, given, arguments, result)
