"""The identity that keys compiled code in caches.

It is made from the bytecode that Numba will read, and not from source files, which may have been edited since.
It is quick enough to take at every call of an operation with a Python operator.
"""

import dis
import functools
import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.build.headers import CppSource
from coopbench.results.policy import Policy

from .walk import COMPILERS, closure_of, describe_array, is_library, nested_codes

_PLAIN_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(Ellipsis)})
_CONSTANT_TYPES = (int, float, complex, str, bytes, tuple, np.generic, np.ndarray)
_MISSING = object()


@dataclass(slots=True)
class Identity:
    """What a walk found.

    Attributes:
        key: Equal for two values that compile alike, within one process.
        is_complete: False if the code reaches a value whose effect the walk cannot see. Otherwise `repr(key)`
            stands for the code in any process.
        jitted: The kernels and device functions that were reached.
        wrappers: The wrappers that were reached.
        variables: The globals and closures' cells that were read, each as its dict or cell, its name and its value.
        packages: The top-level packages of the modules and objects that were reached.
    """

    key: Hashable = None
    is_complete: bool = True
    jitted: list[Any] = field(default_factory=list)
    wrappers: list[Any] = field(default_factory=list)
    variables: list[tuple[Any, str, Any]] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)


def identify(*values: Any) -> Identity:
    """The identity of some functions, kernels and constants."""
    return _ExactWalk().identify(values)


class _Unseen:
    """Stands for a value by its address, and keeps the value so that no other gets that address."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unseen) and other._value is self._value


class _Bytecode(NamedTuple):
    """A hash of a function's bytecode, the globals that it loads, and the names of attributes that it may read."""

    digest: str
    global_names: tuple[str, ...]
    attribute_names: frozenset[str]


class _ExactWalk:
    def __init__(self) -> None:
        # The values that the walk is inside, by their `id`, each with its depth.
        self._open: dict[int, int] = {}
        self._identity = Identity()
        self._modules: list[ModuleType] = []
        self._attribute_names: set[str] = set()

    def identify(self, values: tuple[Any, ...]) -> Identity:
        parts = [self._describe_function(v) if type(v) is FunctionType else self._describe(v) for v in values]
        self._identity.key = *parts, *self._describe_attributes()
        return self._identity

    def _describe(self, value: Any) -> Hashable:
        if type(value) in _PLAIN_TYPES:
            # Unlike ==, a repr tells 1 from True and 0.0 from -0.0.
            return repr(value)
        if isinstance(value, ModuleType):
            if value not in self._modules:
                self._modules.append(value)
                self._identity.packages.add(value.__name__.partition(".")[0])
            return "module", value.__name__
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return type(value).__name__, value.strides, *describe_array(value)
        if isinstance(value, np.dtype):
            return repr(value)
        if id(value) in self._open:
            return "cycle", self._open[id(value)]
        self._open[id(value)] = len(self._open)
        description = self._describe_parts(value)
        del self._open[id(value)]
        return description

    def _describe_each(self, values: Any) -> tuple[Hashable, ...]:
        return tuple([self._describe(value) for value in values])

    def _describe_parts(self, value: Any) -> Hashable:
        kind = type(value)
        package = kind.__module__.partition(".")[0]
        self._identity.packages.add(package)
        if isinstance(value, tuple | list):
            return kind.__name__, getattr(kind, "_fields", None), self._describe_each(value)
        if kind in (set, frozenset):
            # A set, such as the flags of `fastmath=`, is sorted since its own order differs between processes.
            return kind.__name__, tuple(sorted(self._describe_each(value), key=repr))
        if kind is dict:
            return "mapping", self._describe_each(value.keys()), self._describe_each(value.values())
        if isinstance(value, Enum):
            return self._describe(kind), value.name
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(getattr(value, "py_func", None), FunctionType):
            self._identity.jitted.append(value)
            return self._describe_function(value.py_func), self._describe(getattr(value, "targetoptions", None))
        if kind.__module__.startswith("coopbench."):
            return self._describe_own(value)
        if package in COMPILERS and (".types" in kind.__module__ or ".type_defs" in kind.__module__):
            # The name of a tuple's or enum's type leaves out the fields of its class.
            hidden = getattr(value, "instance_class", None), getattr(value, "types", None)
            return kind.__name__, str(value), self._describe_each(hidden)
        owner = getattr(value, "__module__", None) or kind.__module__
        if callable(value) and hasattr(value, "__name__") and is_library(owner):
            self._identity.packages.add(owner.partition(".")[0])
            return owner, getattr(value, "__qualname__", value.__name__)
        self._identity.is_complete = False
        # Compiled code can call a plain function only through an overload, which is registered elsewhere.
        return self._describe_function(value) if kind is FunctionType else _Unseen(value)

    def _describe_own(self, value: Any) -> Hashable:
        if isinstance(value, CppSource):
            headers = value.own_headers()
            return (value.text, headers) if headers is not None else self._unseen(value)
        if isinstance(value, ExternFunction):
            linked = tuple(map(self._unseen, value.files))
            return value.symbol, value.digest, self._describe(value.source), linked
        if isinstance(value, Policy):
            return self._describe(value.knobs), value.arch
        if hasattr(value, "_identity_parts"):
            if hasattr(value, "threads_per_block"):
                self._identity.wrappers.append(value)
            return self._describe(value._identity_parts(exact=True))
        if is_dataclass(value):
            members = [getattr(value, each.name) for each in fields(value)]
            return type(value).__module__, type(value).__name__, self._describe_each(members)
        return self._unseen(value)

    def _describe_class(self, kind: type) -> Hashable:
        if issubclass(kind, Enum):
            members = {name: member.value for name, member in kind.__members__.items()}
            return kind.__qualname__, issubclass(kind, int), self._describe(members)
        if issubclass(kind, tuple) and (names := getattr(kind, "_fields", None)):
            return kind.__qualname__, names, self._describe(getattr(kind, "_field_defaults", None))
        return (kind.__module__, kind.__qualname__) if is_library(kind.__module__) else self._unseen(kind)

    def _describe_function(self, function: FunctionType) -> Hashable:
        code = _read_code(function.__code__)
        self._attribute_names |= code.attribute_names
        scope = function.__globals__
        reached = [self._describe(scope[name]) if name in scope else None for name in code.global_names]
        self._note_variables((scope, name, scope[name]) for name in code.global_names if name in scope)
        if function.__closure__:
            values = closure_of(function)
            reached.append(self._describe_each(values.values()))
            cells = zip(function.__closure__, function.__code__.co_freevars, strict=True)
            self._note_variables((cell, name, values[name]) for cell, name in cells if name in values)
        if function.__defaults__ or function.__kwdefaults__:
            reached.append(self._describe_each((function.__defaults__, function.__kwdefaults__)))
        return code.digest, *reached

    def _describe_attributes(self) -> list[Hashable]:
        """Each attribute of a reached module that any reached function names, since a module may be passed on."""
        described: dict[tuple[int, str], Hashable] = {}
        while waiting := [
            (index, name)
            for index in range(len(self._modules))
            for name in self._attribute_names
            if (index, name) not in described
        ]:
            for index, name in sorted(waiting):
                described[index, name] = self._describe_attribute(self._modules[index], name)
        return [each for each in described.values() if each is not None]

    def _describe_attribute(self, module: ModuleType, name: str) -> Hashable:
        if not is_library(module.__name__):
            value = getattr(module, name, _MISSING)
            if value is _MISSING:
                return None
            self._note_variables([(vars(module), name, value)])
            return module.__name__, name, self._describe(value)
        # A library's functions and classes count by their names, which are in the bytecode.
        value = vars(module).get(name)
        if isinstance(value, _CONSTANT_TYPES) or hasattr(value, "py_func"):
            return module.__name__, name, self._describe(value)
        if isinstance(value, ModuleType):
            self._describe(value)
        return None

    def _note_variables(self, variables: Iterable[tuple[Any, str, Any]]) -> None:
        """A name for a library's module is not worth the time to watch."""
        for holder, name, value in variables:
            if not (isinstance(value, ModuleType) and is_library(value.__name__)):
                self._identity.variables.append((holder, name, value))

    def _unseen(self, value: object) -> Hashable:
        self._identity.is_complete = False
        return _Unseen(value)


@functools.lru_cache(maxsize=1024)
def _read_code(code: CodeType) -> _Bytecode:
    parts = list(nested_codes(code))
    instructions = [instruction for part in parts for instruction in dis.get_instructions(part)]
    global_names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attribute_names = {each.argval for each in instructions if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    if "getattr" in global_names:
        attribute_names |= {value for part in parts for value in part.co_consts if isinstance(value, str)}
    facts = [
        (
            part.co_name,
            part.co_code,
            part.co_exceptiontable,
            [value for value in part.co_consts if not isinstance(value, CodeType)],
            (part.co_names, part.co_varnames, part.co_freevars, part.co_cellvars),
            (part.co_argcount, part.co_kwonlyargcount, part.co_flags),
        )
        for part in parts
    ]
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    return _Bytecode(digest, tuple(sorted(global_names)), frozenset(attribute_names))
