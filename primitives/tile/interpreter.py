"""Runs a tile kernel's own Python on NumPy arrays, one program after another. Breakpoints and prints work there."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from coopbench.primitives.build.identity.walk import closure_of, is_library, nested_codes
from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import parse_dtype

from . import language
from .operators import as_seen

#: For each function of `cuda.atomic`, the new item from the old one and the operands.
ATOMICS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "nanmin": np.fmin,
    "nanmax": np.fmax,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
}
_CUDA_MODULES = ("numba.cuda", "numba_cuda_mlir.cuda")


def interpret(function: FunctionType, grid: Dim, programs: Iterable[Dim], arguments: Sequence[Any]) -> None:
    body = in_numpy(function)
    # A GPU overflows and divides by zero in silence too.
    with np.errstate(all="ignore"):
        for program in programs:
            token = language.running.set(language.Running(program, grid))
            try:
                body(*arguments)
            finally:
                language.running.reset(token)


def is_cuda_module(value: Any) -> bool:
    """On the simulator, a kernel's `cuda` is replaced by an object of a class of its own while the kernel runs."""
    if isinstance(value, ModuleType):
        return value.__name__ in _CUDA_MODULES
    return type(value).__name__ == "FakeCUDAModule"


def users_function(value: Any) -> FunctionType | None:
    """The Python of a tile kernel, a device function or a plain function that is not a library's."""
    function = getattr(value, "py_func", value)
    return function if isinstance(function, FunctionType) and not is_library(function.__module__ or "") else None


def in_numpy(function: FunctionType) -> Callable[..., Any]:
    """A copy of the function that sees stand-ins for `cuda`, unstable sorts, device functions and other kernels."""
    names = {name for code in nested_codes(function.__code__) for name in code.co_names}
    scope = function.__globals__
    seen = scope | {name: _stand_in(scope[name]) for name in names & scope.keys()}
    held = closure_of(function)
    cells = tuple(CellType(_stand_in(held.get(name))) for name in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, seen, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _stand_in(value: Any) -> Any:
    if is_cuda_module(value):
        return _Cuda()
    if value is np or (isinstance(value, ModuleType) and not is_library(value.__name__)):
        return _Module(value)
    if value is np.sort or value is np.argsort:
        return lambda a, axis=-1, kind=None, stable=None: _stable(value, a, axis)
    if value is np.vectorize:
        return _vectorize
    if isinstance(value, np.vectorize):
        return _vectorize(_stand_in(value.pyfunc), value.otypes)
    if isinstance(value, tuple | list) and any(map(users_function, value)):
        return tuple(map(_stand_in, value))
    function = users_function(value)
    return value if function is None else _Deferred(function)


class _Deferred:
    """A function that is copied when it is first called, since functions may name each other."""

    def __init__(self, function: FunctionType) -> None:
        self._copy = functools.cache(lambda: in_numpy(function))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._copy()(*args, **kwargs)


def _stable(sort: Callable[..., Any], a: Any, axis: Any) -> Any:
    """The sorts of ml_dtypes' types put a NaN anywhere, so the order is found as for `tile.sort`."""
    if np.ndim(a) != 1:
        return sort(a, axis, stable=True)
    keys, order = language.sort(a, np.arange(len(a)))
    return keys if sort is np.sort else order


def _vectorize(pyfunc: Callable[..., Any], otypes: Any = None) -> Callable[..., Any]:
    """NumPy would pass Python's own numbers. In a kernel each item keeps its dtype, as in a device function."""

    def apply(*arguments: Any) -> Any:
        dtypes = [each.dtype if isinstance(each, np.ndarray | np.generic) else None for each in arguments]

        def typed(*items: Any) -> Any:
            pairs = zip(items, dtypes, strict=True)
            return pyfunc(*(item if dtype is None else as_seen(np.array(item, dtype)[()]) for item, dtype in pairs))

        return np.vectorize(typed, otypes)(*arguments)

    return apply


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


def _atomic(update: Callable[..., Any], array: Any, index: Any, *operands: Any) -> Any:
    old = array[index]
    array[index] = update(old, *(np.asarray(each).astype(array.dtype)[()] for each in operands))
    return old


class _Cuda:
    """What a kernel and its operators can use of `cuda` in NumPy."""

    atomic = SimpleNamespace(**{name: functools.partial(_atomic, update) for name, update in ATOMICS.items()})
    local = SimpleNamespace(array=lambda shape, dtype: np.zeros(shape, parse_dtype(dtype).numpy))

    def __getattr__(self, name: str) -> NoReturn:
        raise NotImplementedError(f"NumPy cannot run cuda.{name}. Use its own functions to interpret this kernel.")
