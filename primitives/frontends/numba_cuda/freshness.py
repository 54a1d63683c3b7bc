"""Keeps caches from giving stale code: our disk cache, and the one in each of Numba's device functions."""

import functools
from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numba_cuda
from numba.core.typing import templates as cpu_templates
from numba.cuda import config, cudadecl, dispatcher, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.typing import templates

from coopbench.primitives.build.identity import Identity, identify
from coopbench.primitives.frontends.freshness import code_key

# The settings of Numba that change the code it makes. Most come from variables such as NUMBA_OPT.
_SETTINGS = (
    "OPT",
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "CUDA_DEBUGINFO_DEFAULT",
    "EXTEND_VARIABLE_LIFETIMES",
    "CUDA_ENABLE_NRT",
    "CUDA_DEBUG_POLY",
)

# The identity that each device function had when its compiled versions were made.
_compiled_as: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()


def disk_key(identity: Identity, root: Any) -> tuple[object, ...] | None:
    """What stands for the code in any process. None if only its lowered form can. `root` is the entry point."""
    registries = templates.builtin_registry, cpu_templates.builtin_registry, cudadecl.registry
    if (key := code_key(identity, root, registries)) is None:
        return None
    return key, _compiler_key(), [str(getattr(config, name, None)) for name in _SETTINGS]


def refresh_device_functions(identity: Identity) -> None:
    """Have Numba compile a device function again if the values that it reads have changed. It never does by itself."""
    for function in dict.fromkeys(identity.jitted):
        if not getattr(function, "_can_compile", False):
            continue
        key = identify(function).key
        has_changed = _compiled_as.get(function) != key
        _compiled_as[function] = key
        for argument_types, compiled in list(function.overloads.items()):
            # A module that is passed in is no part of the function's own identity.
            takes_module = any(isinstance(kind, types.Module) for kind in argument_types)
            if (has_changed or takes_module) and not isinstance(compiled, dispatcher._Kernel):
                del function.overloads[argument_types]


@functools.cache
def _compiler_key() -> tuple[object, ...]:
    return numba.__version__, numba_cuda.__version__, nvvm.NVVM().get_version()
