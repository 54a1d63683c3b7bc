"""The functions and attributes that a kernel may use, and what reads each."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.tile import language
from coopbench.primitives.tile.graph.nodes import FLOAT64, INT64
from coopbench.primitives.tile.interpreter import is_cuda_module

from . import elementwise, folds, indexing, numbers, orders, threads, tiles
from .builder import Builder
from .elementwise import call_ufunc, size_of
from .item_functions import vectorized
from .moves import as_operand
from .scalars import as_count, python_integer
from .values import Array, Method, Scalar, Steps, Tile, UnsupportedError, describe, is_constant

Reader = Callable[..., Any]


def _with(reader: Reader, *first: Any) -> Reader:
    """The reader, with some arguments after the builder."""
    return lambda builder, *args, **kwargs: reader(builder, *first, *args, **kwargs)


#: Each is a method of tiles, and a function of NumPy's.
_METHODS: dict[str, Reader] = {
    "sum": _with(folds.fold, "+"),
    "prod": _with(folds.fold, "*"),
    "min": _with(folds.fold, "min"),
    "max": _with(folds.fold, "max"),
    "mean": folds.mean,
    "var": folds.var,
    "std": folds.std,
    "argmin": _with(folds.position_of, "min"),
    "argmax": _with(folds.position_of, "max"),
    "any": folds.of_truths("|"),
    "all": folds.of_truths("&"),
    "cumsum": _with(folds.running, "+"),
    "cumprod": _with(folds.running, "*"),
    "dot": folds.dot,
    "clip": elementwise.clip,
    "round": numbers.numpy_round,
    "astype": tiles.astype,
    "copy": tiles.copy,
    "reshape": tiles.reshape,
    "ravel": tiles.ravel,
}
_ONLY_METHODS: dict[str, Reader] = {
    "flatten": lambda builder, tile: tiles.copy(builder, tiles.ravel(builder, tile)),
    "view": tiles.view,
    "conj": _with(call_ufunc, np.conjugate),
    "item": numbers.item,
}
#: These make a tile or depend on the program, and so are read even if all their arguments are constants.
_NEVER_CONSTANT: dict[Any, Reader] = {
    language.program_id: tiles.program_id,
    language.num_programs: lambda builder, axis=0: Scalar(builder.counts[tiles.grid_axis(axis)], True),
    language.load: tiles.load,
    language.store: indexing.store,
    language.arange: tiles.arange,
    language.chunks: tiles.chunks,
    language.reduce: folds.reduce,
    language.scan: folds.scan,
    language.sort: orders.sort,
    language.topk: orders.topk,
    language.bincount: orders.bincount,
    language.atomic_add: indexing.atomic_add,
    np.arange: tiles.arange,
    np.full: tiles.full,
    np.zeros: lambda builder, shape, dtype=FLOAT64: tiles.full(builder, shape, 0, dtype),
    np.ones: lambda builder, shape, dtype=FLOAT64: tiles.full(builder, shape, 1, dtype),
    np.vectorize: lambda builder, pyfunc, otypes=None: Method(_with(vectorized, pyfunc, otypes)),
    range: numbers.steps,
    reversed: numbers.backwards,
    print: threads.print_once,
}
_FUNCTIONS: dict[Any, Reader] = {
    **{getattr(np, name): reader for name, reader in _METHODS.items()},
    **{getattr(math, name): _with(numbers.of_math, name) for name in numbers.MATH},
    np.amin: _METHODS["min"],
    np.amax: _METHODS["max"],
    np.count_nonzero: folds.of_truths("+"),
    np.sort: orders.numpy_sort,
    np.argsort: orders.argsort,
    np.where: elementwise.where,
    np.flip: lambda builder, m: indexing.get_item(builder, m, slice(None, None, -1)),
    np.real: lambda builder, val: attribute(builder, val, "real"),
    np.imag: lambda builder, val: attribute(builder, val, "imag"),
    np.full_like: tiles.full_like,
    np.zeros_like: lambda builder, a, dtype=None: tiles.full_like(builder, a, 0, dtype),
    np.ones_like: lambda builder, a, dtype=None: tiles.full_like(builder, a, 1, dtype),
    len: tiles.length,
    abs: _with(elementwise.call_operator, np.absolute),
    pow: _with(elementwise.call_operator, np.power),
    divmod: lambda builder, a, b: tuple(
        elementwise.call_operator(builder, f, a, b) for f in (np.floor_divide, np.remainder)
    ),
    min: _with(numbers.extreme, "min"),
    max: _with(numbers.extreme, "max"),
    round: lambda builder, number: numbers.as_python(builder, INT64, call_ufunc(builder, np.rint, number)),
    int: _with(numbers.as_python, INT64),
    float: _with(numbers.as_python, FLOAT64),
    bool: numbers.as_bool,
    slice: lambda builder, *bounds: slice(*bounds),
}
# These only move the members of tuples about, whatever those are.
_OF_TUPLES = tuple, list, zip, enumerate
_REMEDIES = {
    sum: "Use t.sum().",
    any: "Use t.any().",
    all: "Use t.all().",
    sorted: "Use np.sort(t).",
    np.concatenate: "Store each part in a slice of its own.",
    np.bincount: "Use tile.bincount(t, bins).",
    np.nonzero: "Use tile.arange(len(mask))[mask].",
    np.flatnonzero: "Use tile.arange(len(mask))[mask].",
    np.median: "Use np.sort(t)[len(t) // 2].",
    np.diff: "Use t[1:] - t[:-1].",
    np.empty: "Use np.zeros.",
    np.array: "Pass the array as an argument.",
}


def call(builder: Builder, callee: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A call of anything but a function of the user's."""
    reader = _reader_for(callee, are_constants=is_constant((*arguments, *keywords.values())))
    if reader:
        return reader(builder, *arguments, **keywords)
    if callee in _OF_TUPLES and all(isinstance(each, tuple | int) for each in arguments):
        return tuple(callee(*arguments, **keywords))
    name = getattr(callee, "__name__", None) or describe(callee)
    package = (getattr(callee, "__module__", None) or type(callee).__module__).partition(".")[0]
    if hasattr(callee, "threads_per_block") or package == "coopbench":
        raise UnsupportedError(f"{name} is not a function of tiles. To call a wrapper, use tile.per_thread.")
    is_pure = (
        package in ("numpy", "math", "builtins", "ml_dtypes", "_operator") and "random" not in repr(callee).lower()
    )
    if is_pure and is_constant((*arguments, *keywords.values())) and callee not in _REMEDIES:
        with np.errstate(all="ignore"):
            return callee(*arguments, **keywords)
    remedy = _REMEDIES.get(callee, "Build it from the operators, NumPy's ufuncs and the functions of tile.")
    raise UnsupportedError(f"{name} is not supported in a tile kernel. {remedy}")


def _reader_for(callee: Any, *, are_constants: bool) -> Reader | None:
    if isinstance(callee, Method):
        return callee.call
    if isinstance(callee, np.vectorize):
        return _with(vectorized, callee.pyfunc, callee.otypes)
    if isinstance(callee, language.PerThreadFunction):
        return _with(threads.per_thread, callee)
    if not callable(callee):
        raise TypeError(f"{describe(callee)} is not a function.")
    if callee in _NEVER_CONSTANT:
        return _NEVER_CONSTANT[callee]
    if dtype := tiles.dtype_of_constructor(callee):
        return lambda builder, value: (
            dtype.type(value) if are_constants else elementwise.converted(builder, value, dtype)
        )
    if are_constants:
        return None
    if isinstance(owner := getattr(callee, "__self__", None), np.ufunc) and callee.__name__ in ("reduce", "accumulate"):
        return functools.partial(folds.reduce if callee.__name__ == "reduce" else folds.scan, op=owner)
    if callee in (np.matmul, np.vecdot):
        return folds.dot
    return _with(call_ufunc, callee) if isinstance(callee, np.ufunc) else _FUNCTIONS.get(callee)


def attribute(builder: Builder, value: Any, name: str) -> Any:
    if is_cuda_module(value):
        return threads.of_cuda(name)
    if not isinstance(value, Scalar | Tile | Array):
        return getattr(value, name)
    if isinstance(value, Scalar) and name in (value.dtype.names or ()):
        return elementwise.field(builder, value, name)
    shape = getattr(value, "shape", ())
    match name:
        case "dtype":
            return value.dtype
        case "shape":
            return tuple(map(python_integer, shape))
        case "ndim":
            return len(shape)
        case "size":
            return python_integer(value.length if isinstance(value, Tile) else size_of(builder, shape))
        case "T" if isinstance(value, Array):
            return replace(value, order=value.order[::-1])
        case "real" | "imag" if value.dtype.kind == "c":
            real = np.finfo(value.dtype).dtype
            return elementwise.mapped(builder, as_operand(builder, value), name, real)
    if reader := _METHODS.get(name) or _ONLY_METHODS.get(name):
        return Method(_with(reader, value))
    hints = {
        "sort": "Use np.sort(t).",
        "argsort": "Use np.argsort(t), which is stable.",
        "to": "Use .astype(dtype).",
        "float": "Use .astype(np.float32).",
    }
    hint = hints.get(name) or (f'Use t["{name}"].' if name in (value.dtype.names or ()) else "")
    if not hint and isinstance(getattr(np, name, None), np.ufunc):
        hint = f"Use np.{name}(t)."
    raise AttributeError(f"{describe(value)} has no .{name} in a tile kernel. {hint}".rstrip())


def constant_range(builder: Builder, steps: Steps) -> range:
    """For a comprehension, which is written out."""
    return range(*(as_count(builder, Scalar(each), "this range") for each in (steps.start, steps.stop, steps.step)))
