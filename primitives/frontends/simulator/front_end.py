"""Numba's simulator as a front end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numba import cuda

from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.frontends.protocol import Collective, Declaration
from coopbench.primitives.frontends.python_functions import PythonFunction

from . import patches
from .collectives import call_in_python
from .values import converted, with_attributes

patches.apply()


def lower_function(function: PythonFunction) -> ExternFunction:
    def call(*values: Any) -> Any:
        return converted(function.given(*(with_attributes(_widened(value)) for value in values)), function.result.numpy)

    return ExternFunction(f"python_{id(call)}", "", len(function.arguments), _refuse_to_compile, call)


def _widened(value: Any) -> Any:
    """Numba widens small integers before it computes, and so must an operator here."""
    if isinstance(value, np.signedinteger):
        return np.int64(value)
    return np.uint64(value) if isinstance(value, np.unsignedinteger) else value


def _refuse_to_compile(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("nothing can be compiled under Numba's simulator. Unset NUMBA_ENABLE_CUDASIM.")


def _as_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        members = map(_as_argument, value)
        return tuple(members) if type(value) is tuple else type(value)(*members)
    return with_attributes(value)


class Simulator:
    is_simulator = True
    cuda = cuda
    ir_package = patches.IR_PACKAGE
    call_in_python = staticmethod(call_in_python)
    lower_function = staticmethod(lower_function)
    build = compile = warm_up = staticmethod(_refuse_to_compile)

    def wrapper_type(self, wrapper: Collective) -> None:
        return None

    def declare(self, function: Callable[..., Any], signatures: Any, options: Mapping[str, Any], /) -> Declaration:
        """As the simulator's own `cuda.jit`, it overlooks signatures, and the options that are for a compiler."""
        if hasattr(function, "py_func"):
            return Declaration(function)
        return Declaration(cuda.jit(function, debug=bool(options.get("debug"))))

    def simulate(self, kernel: Any, grid: Dim, block: Dim, shared_bytes: int, arguments: Sequence[Any], /) -> None:
        """Run a kernel on the CPU, on NumPy arrays and in place."""
        kernel[grid, block, 0, shared_bytes](*(patches.InPlace(_as_argument(value)) for value in arguments))
