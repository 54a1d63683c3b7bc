"""Says when the identity of Python code can stand for the compiled code in the disk cache."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from coopbench.primitives.build import cache, toolchain
from coopbench.primitives.build.identity import Identity
from coopbench.primitives.build.identity.walk import is_library


def code_key(identity: Identity, root: Any, typing_registries: Iterable[Any]) -> tuple[object, ...] | None:
    """What decides the lowered code under any compiler. None if the identity does not cover that.

    `root` is the entry point. `typing_registries` are those that a user's overloads go into.
    """
    templates = (template for registry in typing_registries for template in (*registry.functions, *registry.attributes))
    if not identity.is_complete or any(map(_extends_a_library, templates)):
        return None
    for function in identity.jitted:
        options = function.targetoptions
        # Line numbers and paths are not in an identity, and nor are the contents of linked files.
        if options.get("debug") or options.get("lineinfo") or options.get("link"):
            return None
        # A function with a signature was compiled when it was defined, from its globals as they were then.
        if function is not root and not getattr(function, "_can_compile", True):
            return None
    return identity.key, sys.version_info[:2], np.__version__, cache.digest_of_sources(toolchain.OWN_HEADERS.parent)


def _extends_a_library(template: Any) -> bool:
    """Whether code from outside overloads a library's function or method, which no walk from a kernel would reach."""
    definition = getattr(template, "_overload_func", None) or getattr(template, "_definition_func", template)
    # A function that Numba made with `exec` has no `__module__`, but its globals name one.
    if is_library(definition.__module__ or getattr(definition, "__globals__", {}).get("__name__", "")):
        return False
    # An overload of the user's own function is noticed where a kernel reaches that function.
    return not callable(template.key) or is_library(getattr(template.key, "__module__", None) or "builtins")
