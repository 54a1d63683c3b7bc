"""The functions and attributes that a kernel may use, and what reads each."""

import inspect
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.tile import language
from coopbench.primitives.tile.graph.nodes import FLOAT64, INT64
from coopbench.primitives.tile.interpreter import is_cuda_module

from . import arrays, composites, elementwise, folds, indexing, mistakes, moves, numbers, orders, threads, tiles
from .builder import Builder
from .elementwise import call_ufunc
from .item_functions import vectorized
from .numbers import call_operator
from .scalars import as_count, python_integer
from .syntax import composed
from .values import Array, Method, Reader, Scalar, Steps, Tile, describe, is_constant, shape_of

#: Each is a method of tiles, and a function of NumPy's.
_METHODS = {
    "sum": Reader(folds.fold, "+"),
    "prod": Reader(folds.fold, "*"),
    "min": Reader(folds.fold, "min"),
    "max": Reader(folds.fold, "max"),
    "mean": Reader(folds.mean),
    "var": Reader(folds.var),
    "std": Reader(folds.std),
    "argmin": Reader(folds.position_of, "min"),
    "argmax": Reader(folds.position_of, "max"),
    "any": Reader(folds.fold_truths, "|"),
    "all": Reader(folds.fold_truths, "&"),
    "cumsum": Reader(folds.running, "+"),
    "cumprod": Reader(folds.running, "*"),
    "dot": Reader(folds.dot),
    "clip": Reader(elementwise.clip),
    "astype": Reader(tiles.astype),
    "copy": Reader(tiles.copy),
    "reshape": Reader(tiles.reshape),
    "ravel": Reader(tiles.ravel),
    **{
        name: Reader(composed, composites.FUNCTIONS[getattr(np, name)])
        for name in ("round", "repeat", "take", "nonzero", "searchsorted")
    },
}
_ONLY_METHODS = {
    "flatten": Reader(lambda builder, tile: tiles.copy(builder, tiles.ravel(builder, tile))),
    "view": Reader(tiles.view),
    "conj": Reader(call_ufunc, np.conjugate),
    "item": Reader(numbers.item),
}
#: These make a tile or depend on the program, and so are read even if all their arguments are constants.
_NEVER_CONSTANT: dict[Any, Reader] = {
    language.program_id: Reader(tiles.program_id),
    language.num_programs: Reader(tiles.num_programs),
    language.load: Reader(tiles.load),
    language.store: Reader(arrays.store),
    language.prefetch: Reader(arrays.prefetch),
    language.arange: Reader(tiles.arange),
    language.chunks: Reader(tiles.chunks),
    language.reduce: Reader(folds.reduce),
    language.scan: Reader(folds.scan),
    language.sort: Reader(orders.sort),
    language.ordinal: Reader(orders.ordinal),
    language.topk: Reader(orders.topk),
    language.bincount: Reader(orders.bincount),
    language.atomic_add: Reader(arrays.atomic_add),
    np.arange: Reader(tiles.arange),
    np.array: Reader(tiles.copy),
    np.asarray: Reader(tiles.as_array),
    np.full: Reader(tiles.full),
    np.zeros: Reader(lambda builder, shape, dtype=FLOAT64: tiles.full(builder, shape, 0, dtype)),
    np.empty: Reader(lambda builder, shape, dtype=FLOAT64: tiles.full(builder, shape, 0, dtype)),
    np.ones: Reader(lambda builder, shape, dtype=FLOAT64: tiles.full(builder, shape, 1, dtype)),
    np.vectorize: Reader(
        lambda builder, pyfunc, otypes=None: Method("np.vectorize", Reader(vectorized, pyfunc, otypes))
    ),
    range: Reader(numbers.steps),
    reversed: Reader(numbers.backwards),
    print: Reader(threads.print_once),
}
_FUNCTIONS: dict[Any, Reader] = {
    **{function: Reader(composed, written) for function, written in composites.FUNCTIONS.items()},
    **{getattr(np, name): reader for name, reader in _METHODS.items()},
    **{getattr(math, name): Reader(numbers.of_math, name) for name in numbers.MATH},
    np.amin: _METHODS["min"],
    np.amax: _METHODS["max"],
    np.matmul: _METHODS["dot"],
    np.count_nonzero: Reader(folds.fold_truths, "+"),
    np.sort: Reader(orders.numpy_sort, False),
    np.argsort: Reader(orders.numpy_sort, True),
    np.where: Reader(elementwise.where),
    np.pad: Reader(moves.pad),
    np.flip: Reader(indexing.flipped),
    np.real: Reader(tiles.complex_part, "real"),
    np.imag: Reader(tiles.complex_part, "imag"),
    np.ndim: Reader(lambda builder, a: len(shape_of(a))),
    np.shape: Reader(lambda builder, a: attribute(builder, a, "shape")),
    np.size: Reader(lambda builder, a: attribute(builder, a, "size")),
    np.full_like: Reader(tiles.full_like),
    np.zeros_like: Reader(lambda builder, a, dtype=None: tiles.full_like(builder, a, 0, dtype)),
    np.empty_like: Reader(lambda builder, a, dtype=None: tiles.full_like(builder, a, 0, dtype)),
    np.ones_like: Reader(lambda builder, a, dtype=None: tiles.full_like(builder, a, 1, dtype)),
    len: Reader(tiles.length),
    abs: Reader(call_operator, np.absolute),
    pow: Reader(call_operator, np.power),
    operator.add: Reader(call_operator, np.add),
    operator.mul: Reader(call_operator, np.multiply),
    divmod: Reader(numbers.quotient_and_remainder),
    sum: Reader(numbers.total),
    min: Reader(numbers.extreme, "min"),
    max: Reader(numbers.extreme, "max"),
    round: Reader(numbers.python_round),
    int: Reader(numbers.as_python, INT64),
    float: Reader(numbers.as_python, FLOAT64),
    bool: Reader(numbers.as_bool),
    slice: Reader(lambda builder, *bounds: slice(*bounds)),
}
# These only move the members of tuples about, whatever those are.
_OF_TUPLES = tuple, list, zip, enumerate
# Their functions are called while the kernel is read, if all the arguments are constants.
_PURE_PACKAGES = "numpy", "math", "builtins", "ml_dtypes", "_operator"


def call(builder: Builder, callee: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A call of anything but a function of the user's."""
    if not isinstance(callee, Method) and not callable(callee):
        hint = " Index it with square brackets." if isinstance(callee, Tile | Array | tuple) else " Leave the () out."
        raise TypeError(f"{describe(callee)} is not a function.{hint}")
    are_constants = is_constant((*arguments, *keywords.values()))
    name = callee.name if isinstance(callee, Method) else getattr(callee, "__name__", type(callee).__name__)
    if reader := _reader_for(callee, are_constants=are_constants):
        _check_arguments(name, reader, arguments, keywords)
        return reader.read(builder, *reader.first, *arguments, **keywords)
    if callee in _OF_TUPLES and all(isinstance(each, tuple | int) for each in arguments):
        return tuple(callee(*arguments, **keywords))
    if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
        return callee(*arguments, **keywords)
    package = (getattr(callee, "__module__", None) or type(callee).__module__).partition(".")[0]
    # A method of a list or a dict may change it, which would happen once and not in each program.
    has_state = isinstance(getattr(callee, "__self__", None), list | dict | set) or mistakes.is_random(callee)
    if are_constants and package in _PURE_PACKAGES and not has_state:
        with np.errstate(all="ignore"):
            result = callee(*arguments, **keywords)
        if not isinstance(result, np.ndarray) or not result.ndim:
            return result[()] if isinstance(result, np.ndarray) else result
    raise mistakes.of_function(callee, name, package)


def _check_arguments(name: str, reader: Reader, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    is_composite = reader.read is composed
    signature = inspect.signature(reader.first[0] if is_composite else reader.read)
    # A reader takes the builder first, and `composed` takes the function itself.
    parameters = list(signature.parameters.values())[len(reader.first) + (-1 if is_composite else 1) :]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if not takes_any and (unknown := keywords.keys() - {each.name for each in parameters}):
        raise mistakes.of_keyword(name, min(unknown))
    try:
        inspect.Signature(parameters).bind(*arguments, **keywords)
    except TypeError as error:
        names = ", ".join(each.name for each in parameters)
        raise TypeError(f"{name} takes ({names}) in a tile kernel: {error}.") from None


def _reader_for(callee: Any, *, are_constants: bool) -> Reader | None:
    if isinstance(callee, Method):
        return callee.reader
    if isinstance(callee, np.vectorize):
        return Reader(vectorized, callee.pyfunc, callee.otypes)
    if isinstance(callee, language.PerThreadFunction):
        return Reader(threads.per_thread, callee)
    if callee in _NEVER_CONSTANT:
        return _NEVER_CONSTANT[callee]
    if dtype := tiles.dtype_of_constructor(callee):
        return Reader(tiles.construct, dtype)
    if are_constants:
        return None
    if isinstance(owner := getattr(callee, "__self__", None), np.ufunc):
        if callee.__name__ in ("reduce", "accumulate"):
            return Reader(folds.of_ufunc, callee.__name__, owner)
        if callee == np.add.at:
            return Reader(lambda builder, a, indices, b: arrays.atomic_add(builder, a, b, indices))
    if callee in _FUNCTIONS:
        return _FUNCTIONS[callee]
    return Reader(call_ufunc, callee) if isinstance(callee, np.ufunc) else None


def attribute(builder: Builder, value: Any, name: str) -> Any:
    if is_cuda_module(value):
        return threads.of_cuda(name)
    if not isinstance(value, Scalar | Tile | Array):
        if not hasattr(value, name):
            raise mistakes.of_attribute(value, name)
        return getattr(value, name)
    if isinstance(value, Scalar) and name in (value.dtype.names or ()):
        return elementwise.field(builder, value, name)
    shape = shape_of(value)
    match name:
        case "dtype":
            return value.dtype
        case "shape":
            return tuple(map(python_integer, shape))
        case "ndim":
            return len(shape)
        case "size":
            return python_integer(value.length if isinstance(value, Tile) else builder.size_of(shape))
        case "T" if isinstance(value, Array):
            return replace(value, order=value.order[::-1])
        case "real" | "imag":
            return tiles.complex_part(builder, name, value)
    if reader := _METHODS.get(name) or _ONLY_METHODS.get(name):
        return Method(f".{name}", Reader(reader.read, *reader.first, value))
    raise mistakes.of_attribute(value, name)


def constant_range(builder: Builder, steps: Steps) -> range:
    """For a comprehension, which is written out."""
    return range(*(as_count(builder, Scalar(each), "this range") for each in (steps.start, steps.stop, steps.step)))
