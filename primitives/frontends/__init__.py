"""The compilers that turn Python kernels into code. Only this folder touches their private API.

A front end is loaded when the program has imported its compiler, or when nothing else will do. So a program that
uses one compiler never imports the other.
"""

import functools
import importlib.util
import os
import sys
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any

from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.identity.walk import COMPILERS

from .import_hooks import when_imported

if TYPE_CHECKING:
    from .compiling import CompilerFrontEnd
    from .simulator.front_end import Simulator

    FrontEnd = CompilerFrontEnd | Simulator

#: The compilers, by the names that pip knows them by.
NUMBA_CUDA = "numba-cuda"
MLIR = "numba-cuda-mlir"
#: The series of numba-cuda-mlir whose private API `numba_mlir/` uses. The `mlir` extra asks for the same.
MLIR_SERIES = "0.6"
#: The command that installs each.
INSTALL = {NUMBA_CUDA: 'pip install "numpy<2.5" "numba-cuda==0.30.*"', MLIR: f'pip install "{MLIR}=={MLIR_SERIES}.*"'}

_MODULES = {NUMBA_CUDA: "numba.cuda", MLIR: "numba_cuda_mlir"}


def load(name: str) -> "FrontEnd":
    """The first call imports the compiler, and hooks into it. NUMBA_ENABLE_CUDASIM=1 makes numba-cuda a simulator."""
    require(name, "this kernel")
    # This may set off `hook_into_compilers`, so it comes before anything that must happen only once.
    return _front_end(name, importlib.import_module(_MODULES[name]))


@functools.cache
def _front_end(name: str, compiler: ModuleType) -> "FrontEnd":
    if name == MLIR:
        if not compiler.__version__.startswith(f"{MLIR_SERIES}."):
            raise ImportError(f"coopbench cannot use {MLIR} {compiler.__version__}. Run: {INSTALL[MLIR]}")
        from .numba_mlir.front_end import NumbaMlir

        return NumbaMlir()
    if compiler.config.ENABLE_CUDASIM:
        from .simulator.front_end import Simulator

        return Simulator()
    from .numba_cuda.front_end import NumbaCuda

    return NumbaCuda()


@functools.cache
def is_installed(name: str) -> bool:
    return importlib.util.find_spec(name.replace("-", "_")) is not None


def require(name: str, user: str) -> None:
    if not is_installed(name):
        raise ImportError(f"{user} needs {name}, which is not installed. Run: {INSTALL[name]}")


def imported() -> list[str]:
    """The compilers that the program has imported, the default first."""
    return [name for name, module in _MODULES.items() if module in sys.modules and is_installed(name)]


def active() -> "FrontEnd":
    """For code that does not show which compiler it is for: numba-cuda, unless the program has only the other."""
    if names := imported():
        return load(names[0])
    try:
        return load(NUMBA_CUDA)
    # Under NumPy 2.5, numba-cuda fails with an AttributeError.
    except (ImportError, AttributeError):
        if not is_installed(MLIR):
            raise
    return load(MLIR)


def of(code: Any, *argument_types: Any) -> "FrontEnd":
    """The front end of a kernel or a device function.

    That of a plain function is the one whose names it uses, or else the only one that its file imports.
    """
    if declaration := getattr(code, "_declaration", None):
        code = declaration.kernel
    if len(imported()) < len(_MODULES):
        return active()
    if hasattr(code, "py_func"):
        return load(MLIR) if _package_of(code) == _MODULES[MLIR] else active()
    if used := identify(code, *argument_types).packages & COMPILERS:
        return load(MLIR) if _MODULES[MLIR] in used else active()
    in_file = getattr(code, "__globals__", {}).values()
    packages = {value.__name__.partition(".")[0] for value in in_file if isinstance(value, ModuleType)}
    return load(MLIR) if packages & COMPILERS == {_MODULES[MLIR]} else active()


def cuda_of(value: Any) -> Any:
    """The `cuda` module that made an array or a stream. For any other value, that of the active front end."""
    return (load(MLIR) if _package_of(value) == _MODULES[MLIR] else active()).cuda


def _package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_simulating() -> bool:
    """Whether numba-cuda is its simulator. The answer does not import it for a program that has no use for it."""
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
        require(NUMBA_CUDA, "NUMBA_ENABLE_CUDASIM=1")
    elif NUMBA_CUDA not in imported():
        return False
    return load(NUMBA_CUDA).is_simulator


@functools.cache
def hook_into_compilers() -> None:
    """Teach each compiler about wrappers, now or as soon as the program imports it."""
    for name, module in _MODULES.items():
        when_imported(module, functools.partial(_hook_into, name))


def _hook_into(name: str) -> None:
    # Without numba-cuda, `numba.cuda` is Numba's own old target.
    if not is_installed(name):
        return
    try:
        load(name)
    except ImportError as error:
        # The program may have other uses for this compiler, and call the wrappers only under the other.
        warnings.warn(f"the wrappers will not work in kernels of {name}: {error}", stacklevel=1)
