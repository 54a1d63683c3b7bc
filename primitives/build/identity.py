"""A hash of a function's code, and of the helpers and constants that it reaches.

It is made from source, so a table that was tuned under one Python holds under another. Comments,
docstrings, layout and the file's path do not count.
"""

import ast
import contextlib
import copy
import functools
import hashlib
import linecache
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from coopbench.primitives.functions import Function, RawOp
from coopbench.primitives.wrapper import Wrapper

_LIBRARIES = sys.stdlib_module_names | {"numba", "numpy", "cuda", "ml_dtypes", "scipy", "torch", "cupy"}


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(repr(_Reader().describe(values)).encode()).hexdigest()[:12]


class _Reader:
    def __init__(self) -> None:
        self._open: set[object] = set()

    def describe(self, value: Any, attributes: tuple[str, ...] = ()) -> object:
        """Something whose repr stands for `value`. Of a module or class, only `attributes` count."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | Enum):
            return value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, np.dtype) or type(value).__module__.endswith(("types.scalars", "types.npytypes")):
            return str(value)
        if (key := (id(value), attributes if isinstance(value, ModuleType | type) else ())) in self._open:
            return "recursion"
        self._open.add(key)
        try:
            return self._describe_parts(value, attributes)
        finally:
            self._open.remove(key)

    def _describe_parts(self, value: Any, attributes: tuple[str, ...]) -> object:
        match value:
            case tuple() | list():
                return [self.describe(part) for part in value]
            case Mapping():
                return [(self.describe(key), self.describe(part)) for key, part in value.items()]
            case functools.partial():
                return self.describe((value.func, value.args, value.keywords))
            case Wrapper():
                return self.describe(value._primitive)  # Its knobs depend on the GPU.
            case Function():
                return self.describe(value.python)
            case RawOp():
                return self.describe(vars(value))
            case ModuleType() | type():
                name = value.__name__ if isinstance(value, ModuleType) else value.__module__
                found = {} if _is_library(name) else vars(value)
                rest = {key: tuple(other for other in attributes if other != key) for key in attributes}
                return value.__name__, [(key, self.describe(found[key], rest[key])) for key in rest if key in found]
        if is_dataclass(value):
            return type(value).__name__, [self.describe(getattr(value, field.name)) for field in fields(value)]
        if isinstance(function := getattr(value, "py_func", getattr(value, "fn", value)), FunctionType):
            return self._describe_function(function, is_jitted=function is not value)
        return type(value).__name__

    def _describe_function(self, function: FunctionType, *, is_jitted: bool) -> object:
        if _is_library(function.__module__ or ""):
            return function.__name__
        source, names = _read(function, with_decorators=is_jitted)
        scope = dict(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell may not be set yet.
                scope[name] = cell.cell_contents
        reached = [(name, self.describe(scope[name], names)) for name in names if name in scope]
        return source, reached, self.describe(function.__defaults__), self.describe(function.__kwdefaults__)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module == "coopbench" or module.startswith("coopbench.primitives")


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _read(function: FunctionType, *, with_decorators: bool) -> tuple[object, tuple[str, ...]]:
    """Its source in a normal form, or else its bytecode; and the outside names and attributes that it uses."""
    code = function.__code__
    names = tuple(sorted({*code.co_freevars, *(name for part in _codes(code) for name in part.co_names)}))
    nodes = _definitions("".join(linecache.getlines(code.co_filename, function.__globals__)))
    if not (found := nodes.get((code.co_firstlineno, code.co_name))):
        constants = [[c for c in part.co_consts if not isinstance(c, CodeType)] for part in _codes(code)]
        return ([part.co_code for part in _codes(code)], constants, [part.co_names for part in _codes(code)]), names
    found = copy.deepcopy(found)
    for node in found:
        if isinstance(node, ast.FunctionDef) and not with_decorators:
            node.decorator_list = []
        for inner in ast.walk(node):
            if isinstance(inner, ast.FunctionDef) and ast.get_docstring(inner) is not None:
                inner.body = inner.body[1:]
    return [ast.unparse(node) for node in found], names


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
