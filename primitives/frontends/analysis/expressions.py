"""The values of expressions that change nothing: arithmetic, attributes, indices and the names of `cuda`."""

import math
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from coopbench.primitives.build.identity.walk import COMPILERS
from coopbench.primitives.frontends.numba_types import CONSTANTS
from coopbench.primitives.frontends.protocol import Collective
from coopbench.primitives.policy.knobs import MAX_THREADS

from .padding import slot_of_result
from .values import (
    ARITHMETIC,
    DIVISIONS,
    WHOLE_BLOCK,
    Op,
    Source,
    Value,
    constant,
    derived,
    shared_by,
    slices_of,
    sources_of,
)

_WARP = 32
#: What a kernel may import from `cuda` by name, and the analysis must know.
_CUDA_NAMES = {"threadIdx", "blockIdx", "blockDim", "gridDim", "grid", "gridsize", "local", "shared", "atomic"}
#: How many consecutive threads share each place that the whole block does not.
_SHARED_BY = {"threadIdx.x": 1, "threadIdx.y": _WARP, "threadIdx.z": _WARP}
_PLACES = {
    name: Value(Op.CUDA, (name,), _SHARED_BY.get(name, WHOLE_BLOCK), frozenset({name}))
    for name in (f"{group}.{axis}" for group in ("threadIdx", "blockIdx", "blockDim", "gridDim") for axis in "xyz")
}
_FROM_MEMORY = frozenset({Source.MEMORY})


def of_object(value: Any) -> Value:
    """A global, or a variable of an enclosing function."""
    if isinstance(value, ModuleType):
        is_cuda = value.__name__.endswith(".cuda") and value.__name__.partition(".")[0] in COMPILERS
        return Value(Op.CUDA, ("",)) if is_cuda else constant(value)
    if _package_of(value) in COMPILERS and getattr(value, "__name__", None) in _CUDA_NAMES:
        return Value(Op.CUDA, (value.__name__,))
    return constant(int(value) if isinstance(value, np.integer) else value)


def attribute(owner: Value, name: str) -> Value:
    if owner.op is Op.CUDA:
        return _cuda_attribute(f"{owner.parts[0]}.{name}".removeprefix("."))
    held = owner.constant
    is_of_wrapper = isinstance(held, Collective) and name in (*CONSTANTS, *held._methods)
    if (is_of_wrapper or isinstance(held, ModuleType | tuple)) and hasattr(held, name):
        return of_object(getattr(held, name))
    if name == "size" and not owner.slot and not owner.struct:
        return length(owner, None)
    return derived(Op.ATTRIBUTE, owner, name, **_as_read_from(owner, name))


def item(owner: Value, index: Value) -> Value:
    """``owner[index]``, unless that is a slot of a local array."""
    position = index.constant
    if type(position) is int:
        if owner.op is Op.ATTRIBUTE and owner.parts[1] == "shape":
            return length(owner.parts[0], position)
        if owner.op is Op.TUPLE and -len(owner.parts) <= position < len(owner.parts):
            member: Value = owner.parts[position]
            return member
        if isinstance(members := owner.constant, tuple) and -len(members) <= position < len(members):
            return of_object(members[position])
    return derived(Op.INDEX, owner, index, **_as_read_from(owner, position))


def length(array: Value, axis: int | None) -> Value:
    if array.op is Op.LOCAL_ARRAY:
        size: Value = array.parts[1]
        if size.op is not Op.TUPLE:
            return size
    cuts = slices_of(array)
    return Value(Op.LENGTH, (array, axis), shared_by(cuts), sources_of(cuts))


def applied(function: Any, *operands: Value) -> Value:
    numbers = [operand.constant for operand in operands]
    are_integers = all(type(each) in (int, bool) for each in numbers)
    if function in ARITHMETIC and are_integers and (function not in DIVISIONS or numbers[1]):
        return constant(function(*numbers))
    threads = shared_by(operands)
    if function in (operator.floordiv, operator.rshift) and type(numbers[1]) is int and threads < WHOLE_BLOCK:
        divisor = numbers[1] if function is operator.floordiv else 2 ** min(abs(numbers[1]), _WARP)
        threads = min(threads * max(divisor, 1), MAX_THREADS)
    return derived(Op.APPLY, function, *operands, shared_by=threads, slot=slot_of_result(function, operands))


def builtin_call(callee: Value, operands: Sequence[Value]) -> Value | None:
    """The result of a call that only computes. None for any other."""
    if callee.op is Op.CUDA:
        return _grid_call(callee.parts[0], operands)
    if callee.op is Op.ATTRIBUTE:
        owner, method = callee.parts
        has_one_axis = len(operands) == 1 and (operands[0].constant == -1 or operands[0].op is Op.LENGTH)
        is_flattening = method == "ravel" or (method == "reshape" and has_one_axis)
        return attribute(owner, "ravel") if is_flattening else None
    function = callee.constant
    if function is range and operands:
        bounds = [constant(0), *operands] if len(operands) == 1 else operands
        return derived(Op.RANGE, *[*bounds, constant(1)][:3])
    if function is slice:
        return derived(Op.SLICE, *[*operands, constant(None)][:3])
    if function is len and len(operands) == 1:
        return length(operands[0], 0)
    if len(operands) == 1 and (converted := _converted(function, operands[0])):
        return converted
    is_numeric = isinstance(function, np.ufunc) or _package_of(function) == "math"
    if is_numeric or any(function is each for each in (min, max, abs)):
        return applied(function, *operands)
    return None


def cuda_result_shared_by(name: str) -> int:
    """How many consecutive threads get the same result from a function of `cuda`."""
    if name.startswith("syncthreads"):
        return WHOLE_BLOCK
    return _WARP if name in ("shfl_sync", "ballot_sync", "all_sync", "any_sync", "eq_sync") else 1


def _converted(function: Any, value: Value) -> Value | None:
    """The result of a function such as `np.int32` or `math.ceil`. None if it is no such function."""
    if function is bool:
        return value
    if function is math.ceil and value.op is Op.APPLY and value.parts[0] is operator.truediv:
        _, dividend, divisor = value.parts
        return applied(operator.neg, applied(operator.floordiv, applied(operator.neg, dividend), divisor))
    if _package_of(function) not in ("builtins", "numpy", *COMPILERS):
        return None
    name = str(getattr(function, "__name__", None) or getattr(function, "name", ""))
    if name.startswith(("int", "uint")) and type(value.constant) is not float:
        return value
    return applied(float, value) if name.startswith("float") else None


def _cuda_attribute(name: str) -> Value:
    if name == "warpsize":
        return constant(_WARP)
    if name == "laneid":
        return applied(operator.mod, _PLACES["threadIdx.x"], constant(_WARP))
    return _PLACES.get(name) or Value(Op.CUDA, (name,))


def _grid_call(name: str, operands: Sequence[Value]) -> Value | None:
    """`cuda.grid` and `cuda.gridsize`."""
    if name not in ("grid", "gridsize") or not operands or operands[0].constant not in (1, 2, 3):
        return None
    axes = []
    for axis in "xyz"[: operands[0].constant]:
        blocks = _PLACES[f"blockIdx.{axis}" if name == "grid" else f"gridDim.{axis}"]
        threads = applied(operator.mul, blocks, _PLACES[f"blockDim.{axis}"])
        axes.append(applied(operator.add, threads, _PLACES[f"threadIdx.{axis}"]) if name == "grid" else threads)
    return axes[0] if len(axes) == 1 else derived(Op.TUPLE, *axes)


def _as_read_from(owner: Value, key: Any) -> dict[str, Any]:
    """The traits of a part of `owner`. `key` is the name of a struct's field, if it is one."""
    struct = None
    if owner.struct and isinstance(key, str):
        wrapper, dtype = owner.struct
        struct = (wrapper, dtype[key]) if key in (dtype.names or ()) and dtype[key].names else None
    return {"sources": _FROM_MEMORY, "slot": owner.slot, "struct": struct}


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
