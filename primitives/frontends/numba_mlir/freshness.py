"""Keeps caches from giving stale code: our disk cache, and the one in each of the compiler's device functions."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numba_cuda_mlir
from numba_cuda_mlir import extending
from numba_cuda_mlir._whole_function_planners import _planner_registry
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.memory_management.config import is_nrt_enabled
from numba_cuda_mlir.numba_cuda import config
from numba_cuda_mlir.numba_cuda.cudadrv import nvvm
from numba_cuda_mlir.numba_cuda.typing import templates

from coopbench.primitives.build.identity import Identity
from coopbench.primitives.frontends.freshness import code_key
from coopbench.primitives.machine.targets import Arch

# The compiler's settings that change the code it makes. Most come from variables such as NUMBA_OPT.
_SETTINGS = "OPT", "BOUNDSCHECK", "CUDA_DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES"


def disk_key(identity: Identity, root: Any) -> tuple[object, ...] | None:
    """What stands for the code in any process. None if only its lowered form can. `root` is the entry point."""
    # A planner may rewrite any function, and the AST transforms read the source file as it is now.
    is_rewritten = any(function.targetoptions.get("experimental_ast_transforms") for function in identity.jitted)
    if is_rewritten or _planner_registry.has_planners:
        return None
    if (key := code_key(identity, root, (extending.typing_registry, templates.builtin_registry))) is None:
        return None
    settings = [str(getattr(config, name, None)) for name in _SETTINGS]
    return key, compiler_key(), settings, is_nrt_enabled()


@functools.cache
def compiler_key() -> tuple[object, ...]:
    return numba_cuda_mlir.__name__, numba_cuda_mlir.__version__, nvvm.NVVM().get_version()


@contextmanager
def compiling_afresh(functions: Iterable[Any], arch: Arch) -> Iterator[None]:
    """Have device functions compiled anew, and then leave them as they were.

    Each would otherwise keep the values that it first read, and the architecture that it was first compiled for.
    """
    with ExitStack() as stack:
        for function in dict.fromkeys(functions):
            if isinstance(function, MLIRDispatcher) and function._can_compile:
                stack.enter_context(_set_aside(function, arch))
        yield


@contextmanager
def _set_aside(function: Any, arch: Arch) -> Iterator[None]:
    overloads = function.overloads
    options = function.targetoptions
    # A kernel that is called as a device function is compiled through this twin.
    twin = vars(function).pop("_device_dispatcher", None)
    function.overloads = type(overloads)()
    function.targetoptions = {**options, "chip": str(arch)}
    try:
        yield
    finally:
        function.overloads = overloads
        function.targetoptions = options
        vars(function).pop("_device_dispatcher", None)
        if twin:
            function._device_dispatcher = twin
