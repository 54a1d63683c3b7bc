"""Keeps caches from giving stale code: our disk cache, and the one in each of Numba's device functions."""

import functools
import sys
from collections.abc import Hashable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numba_cuda
import numpy as np
from numba.core.typing import templates as cpu_templates
from numba.cuda import config, cudadecl, dispatcher, types
from numba.cuda.cudadrv import nvvm
from numba.cuda.typing import templates

from coopbench.primitives.build import cache, toolchain
from coopbench.primitives.build.identity import Identity, identify
from coopbench.primitives.build.identity.walk import is_library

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
    if not identity.is_complete or any(_extends_a_library(template) for template in _templates()):
        return None
    for function in identity.jitted:
        options = function.targetoptions
        # Line numbers and paths are not in an identity, and nor are the contents of linked files.
        if options.get("debug") or options.get("lineinfo") or options.get("link"):
            return None
        # A function with a signature was compiled when it was defined, from its globals as they were then.
        if function is not root and not getattr(function, "_can_compile", True):
            return None
    return identity.key, _compiler_key(), [str(getattr(config, name, None)) for name in _SETTINGS]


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
    versions = sys.version_info[:2], numba.__version__, numba_cuda.__version__, np.__version__
    return versions, nvvm.NVVM().get_version(), cache.digest_of_sources(toolchain.OWN_HEADERS.parent)


def _templates() -> Iterator[Any]:
    for registry in (templates.builtin_registry, cpu_templates.builtin_registry, cudadecl.registry):
        yield from registry.functions
        yield from registry.attributes


def _extends_a_library(template: Any) -> bool:
    """Whether code from outside overloads a library's function or method, which no walk from a kernel would reach."""
    definition = getattr(template, "_overload_func", None) or getattr(template, "_definition_func", template)
    # A function that Numba made with `exec` has no `__module__`, but its globals name one.
    if is_library(definition.__module__ or getattr(definition, "__globals__", {}).get("__name__", "")):
        return False
    # An overload of the user's own function is noticed where a kernel reaches that function.
    return not callable(template.key) or is_library(getattr(template.key, "__module__", None) or "builtins")
