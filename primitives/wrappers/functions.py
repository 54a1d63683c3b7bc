"""The user's own operators and callbacks, in Python or C++."""

import hashlib
import inspect
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from coopbench.primitives import frontends
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.build.headers import CppSource
from coopbench.primitives.frontends.python_functions import PythonFunction
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch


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
        self._source = CppSource(code) if isinstance(code, str) else None
        self._digest = hashlib.sha256(repr((self._code, name)).encode()).hexdigest()[:16]
        self.name = name

    def __repr__(self) -> str:
        return f"RawOp(name={self.name!r})"

    def _identity_parts(self, *, exact: bool) -> object:
        return (self._digest, self._source) if exact else {"_code": self._code, "name": self.name}

    def _function(self, dtype: ItemType) -> ExternFunction:
        if mismatch := structs.cpp_mismatch(dtype.numpy):
            raise ValueError(
                f"{self} cannot take this dtype: {mismatch}. "
                "Use cb.cpp_dtype(dtype) for the wrapper and its arrays, or a Python operator."
            )
        code = self._code
        source = self._source
        name = self.name
        # Source is compiled under a name of its own, so that two operators may both be called `op`.
        symbol = f"{name}_{self._digest}" if isinstance(code, str) else name

        def build(arch: Arch) -> Any:
            from cuda.core import ObjectCode

            from coopbench.primitives.build import compiler

            if source is None:
                return ObjectCode.from_ltoir(code, name=name)
            return compiler.compile_user_source(source, f"{name}.cu", f"{name}={symbol}", arch)

        def refuse(*_: Any) -> NoReturn:
            raise NotImplementedError(f"the simulator cannot run {self}. Use a Python operator there.")

        return ExternFunction(symbol, self._digest, 2, build, refuse, source=source)


def parse_function(
    keyword: str, given: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType
) -> ExternFunction:
    """A Python function is typed here and now, which freezes the globals and closure that it reads."""
    first = arguments[0]
    if isinstance(given, RawOp) and isinstance(first, ItemType):
        return given._function(first)
    python = getattr(given, "py_func", given)
    if not hasattr(python, "__code__"):
        raise ValueError(f"{keyword}={given!r} is not an operator. Use a Python function or a device function.")
    _check_parameters(keyword, python)
    return frontends.of(given).lower_function(PythonFunction(keyword, given, arguments, result))


def _check_parameters(keyword: str, function: Any) -> None:
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(None, None)
    except TypeError:
        remedy = "Give it two, and a default for any other."
        if len(signature.parameters) == 3:
            remedy = (
                "A Python function gets values, not pointers, and returns its result. For a struct, it may return a "
                "tuple of the fields."
            )
        names = ", ".join(signature.parameters)
        raise ValueError(
            f"{keyword}={function.__name__} is called with two arguments, but takes ({names}). {remedy}"
        ) from None
