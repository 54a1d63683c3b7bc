"""What both levels of detail share: which code is a library's, and how values lead to one another."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

COMPILERS = frozenset({"numba", "numba_cuda_mlir"})
_LIBRARIES = sys.stdlib_module_names | COMPILERS | {"numpy", "cuda", "ml_dtypes", "scipy", "torch", "cupy"}
_OWN_LIBRARY_MODULES = ("coopbench", "coopbench.kernels.jit")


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


class Walk(ABC):
    """Describes values that may refer to each other.

    A wrapper or a `RawOp` takes part through its method `_identity_parts(exact=)`, which gives what stands for it.
    """

    def __init__(self) -> None:
        self._open: dict[Hashable, int] = {}

    def _visit(self, value: Any, key: Hashable, *context: Any) -> Any:
        """Describe a value that has parts, unless the walk is already inside it."""
        if key in self._open:
            return self._describe_cycle(self._open[key])
        self._open[key] = len(self._open)
        try:
            return self._describe_parts(value, *context)
        finally:
            del self._open[key]

    @abstractmethod
    def _describe_parts(self, value: Any, *context: Any) -> Any: ...

    @abstractmethod
    def _describe_cycle(self, depth: int) -> Any: ...
