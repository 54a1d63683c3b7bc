"""The identity that keys a kernel's winners in tables.

It is made from source, so a table that was tuned under one Python holds under another. Comments,
docstrings, layout and the file's path do not count.

Stored tables hold these hashes. A change to what this module describes, or to the fields of a dataclass that a
kernel can reach, such as a `Primitive`, makes users' winners stale. tests/test_released.py checks for that.
"""

import ast
import copy
import functools
import hashlib
import linecache
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from coopbench.primitives.build.externs import ExternFunction
from coopbench.results.entries import Entry, Problem
from coopbench.results.policy import Policy

from .walk import closure_of, describe_array, is_library, nested_codes

Names = tuple[str, ...]

# A kernel keeps its winners when its imports change from numba-cuda to numba-cuda-mlir.
_AS_IN_NUMBA = {"numba_cuda_mlir.cuda": "numba.cuda", "numba_cuda_mlir.types": "numba.core.types"}
# How many of these classes' fields count. A kernel may capture a policy, and later fields must not make it stale.
_COUNTED: dict[type, int] = {Policy: 6, Entry: 15, Problem: 10}


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(repr(_SourceWalk().describe(values)).encode()).hexdigest()[:12]


class _SourceWalk:
    def __init__(self) -> None:
        self._open: set[object] = set()

    def describe(self, value: Any, attributes: Names = ()) -> object:
        """Something whose repr stands for `value`. Of a module or class, only `attributes` count."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | Enum):
            return value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return describe_array(value)
        if isinstance(value, np.dtype) or type(value).__module__.endswith(("types.scalars", "types.npytypes")):
            return str(value)
        key = id(value), attributes if isinstance(value, ModuleType | type) else ()
        if key in self._open:
            return "recursion"
        self._open.add(key)
        description = self._describe_parts(value, attributes)
        self._open.remove(key)
        return description

    def _describe_parts(self, value: Any, attributes: Names) -> object:
        match value:
            case tuple() | list():
                return [self.describe(part) for part in value[: _COUNTED.get(type(value))]]
            case Mapping():
                return [(self.describe(key), self.describe(part)) for key, part in value.items()]
            case functools.partial():
                return self.describe((value.func, value.args, value.keywords))
            case ExternFunction():
                return self.describe(value.python)
            case ModuleType() | type():
                return self._describe_namespace(value, attributes)
        if hasattr(type(value), "_identity_parts"):
            return self.describe(value._identity_parts(exact=False))
        if is_dataclass(value):
            parts = [self.describe(getattr(value, field.name)) for field in fields(value)[: _COUNTED.get(type(value))]]
            # In the fingerprints of table format 1, a policy ends with one more field, which is None.
            return type(value).__name__, [*parts, None] if isinstance(value, Policy) else parts
        function = getattr(value, "py_func", getattr(value, "fn", value))
        if isinstance(function, FunctionType):
            return self._describe_function(function, is_jitted=function is not value)
        return type(value).__name__

    def _describe_namespace(self, namespace: ModuleType | type, attributes: Names) -> object:
        module = namespace.__name__ if isinstance(namespace, ModuleType) else namespace.__module__
        members = {} if is_library(module) else vars(namespace)
        described = [
            (name, self.describe(members[name], tuple(other for other in attributes if other != name)))
            for name in attributes
            if name in members
        ]
        return _AS_IN_NUMBA.get(namespace.__name__, namespace.__name__), described

    def _describe_function(self, function: FunctionType, *, is_jitted: bool) -> object:
        if is_library(function.__module__ or ""):
            return function.__name__
        code = function.__code__
        names = tuple(sorted({*code.co_freevars, *(name for part in nested_codes(code) for name in part.co_names)}))
        scope = function.__globals__ | closure_of(function)
        reached = [(name, self.describe(scope[name], names)) for name in names if name in scope]
        source = _normal_source(function, with_decorators=is_jitted) or _bytecode(code)
        return source, reached, self.describe(function.__defaults__), self.describe(function.__kwdefaults__)


def _normal_source(function: FunctionType, *, with_decorators: bool) -> list[str]:
    """The function's source without comments, docstrings or layout. Empty if Python has no source for it."""
    code = function.__code__
    definitions = _definitions("".join(linecache.getlines(code.co_filename, function.__globals__)))
    nodes = copy.deepcopy(definitions.get((code.co_firstlineno, code.co_name), []))
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and not with_decorators:
            node.decorator_list = []
        for inner in ast.walk(node):
            if isinstance(inner, ast.FunctionDef) and ast.get_docstring(inner) is not None:
                inner.body = inner.body[1:]
    return [ast.unparse(node) for node in nodes]


def _bytecode(code: CodeType) -> object:
    parts = list(nested_codes(code))
    constants = [[value for value in part.co_consts if not isinstance(value, CodeType)] for part in parts]
    return [part.co_code for part in parts], constants, [part.co_names for part in parts]


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> dict[tuple[int, str], list[ast.AST]]:
    """Functions by their first line and name. Several lambdas may share a line."""
    found: dict[tuple[int, str], list[ast.AST]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:  # A notebook's cell may hold more than Python.
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((first.lineno, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found
