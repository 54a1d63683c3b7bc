"""What both levels of detail share: which code is a library's, and what a function holds."""

import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

COMPILERS = frozenset({"numba", "numba_cuda_mlir"})
_LIBRARIES = sys.stdlib_module_names | COMPILERS | {"numpy", "cuda", "ml_dtypes", "scipy", "torch", "cupy"}
_OWN_LIBRARY_MODULES = ("coopbench", "coopbench.kernels.jit", "coopbench.tile")


def is_library(module: str) -> bool:
    """Whether a module's code counts by its name alone."""
    if module in _OWN_LIBRARY_MODULES or module.startswith("coopbench.primitives"):
        return True
    return module.partition(".")[0] in _LIBRARIES


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The values that a function takes from the functions around it, as far as they are set."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def describe_array(array: np.ndarray[Any, Any] | np.generic) -> tuple[str, tuple[int, ...], str]:
    return str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()
