"""Each function that an `Apply` can name, in C++ and in NumPy. include/tile_steps.cuh has the longer C++.

The operands have the types of one of the ufunc's own loops. Half and FP8 types are converted to float32 before.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from coopbench.primitives.block.ordinal import ordinals_of
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import kind_of, parse_dtype
from coopbench.primitives.items.structs import DType

from .nodes import Apply

# NumPy's name and C's, for the functions of floats that CUDA's math library has.
_MATH = {
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp2", "expm1", "log", "log2", "log10")},
    **{name: name for name in ("log1p", "sqrt", "cbrt", "copysign", "nextafter", "rint", "fabs")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "float_power": "pow",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "=="}
COMPARISONS = (*_COMPARISONS, "not_equal")

# For each ufunc, its C++ for some kinds of dtype. {a} and {b} are the operands, and {f} is a math function's suffix.
_UFUNCS: dict[str, dict[str, str]] = {
    **{name: {"f": f"{spelling}{{f}}({{operands}})"} for name, spelling in _MATH.items()},
    **{name: {"biuf": f"{{a}} {sign} {{b}}"} for name, sign in _COMPARISONS.items()},
    **{name: {"biu": "{a}", "f": f"{name}{{f}}({{a}})"} for name in ("floor", "ceil", "trunc")},
    **{name: {"iuf": f"tile::{name}({{operands}})"} for name in ("floor_divide", "remainder", "fmod", "sign")},
    **{name: {"iu": f"tile::{name}({{operands}})"} for name in ("left_shift", "right_shift", "gcd", "lcm")},
    **{name: {"f": f"tile::{name}({{operands}})"} for name in ("exp", "logaddexp", "logaddexp2")},
    **{name: {"f": f"tile::{name}({{operands}})"} for name in ("heaviside", "hypot")},
    **{name: {"f": "tile::multiply({a}, decltype({a})(0.017453292519943295))"} for name in ("deg2rad", "radians")},
    **{name: {"f": "tile::multiply({a}, decltype({a})(57.29577951308232))"} for name in ("rad2deg", "degrees")},
    "equal": {"biuf": "{a} == {b}", "c": "!({a} != {b})"},
    "not_equal": {"biufc": "{a} != {b}"},
    "add": {"b": "{a} | {b}", "iufc": "tile::add({a}, {b})"},
    "subtract": {"iufc": "tile::subtract({a}, {b})"},
    "multiply": {"b": "{a} & {b}", "iufc": "tile::multiply({a}, {b})"},
    "square": {"iufc": "tile::multiply({a}, {a})"},
    "divide": {"f": "{a} / {b}", "c": "tile::divide({a}, {b})"},
    "reciprocal": {"f": "1 / {a}", "iu": "{a} ? 1 / {a} : 0"},
    "power": {"iu": "tile::power({a}, {b})", "f": "pow{f}({a}, {b})"},
    "ldexp": {"f": "ldexp{f}({a}, int(max(min((long long){b}, 65536ll), -65536ll)))"},
    "negative": {"iu": "tile::subtract(decltype({a})(0), {a})", "f": "-{a}", "c": "decltype({a}){{-{a}.re, -{a}.im}}"},
    "positive": {"iufc": "{a}"},
    "absolute": {"bu": "{a}", "i": "tile::magnitude({a})", "f": "fabs{f}({a})", "c": "tile::hypot({a}.re, {a}.im)"},
    "conjugate": {"iuf": "{a}", "c": "decltype({a}){{{a}.re, -{a}.im}}"},
    "minimum": {"biu": "{a} < {b} ? {a} : {b}", "f": "coopbench::FloatExtreme<false>{{}}({a}, {b})"},
    "maximum": {"biu": "{a} > {b} ? {a} : {b}", "f": "coopbench::FloatExtreme<true>{{}}({a}, {b})"},
    "fmin": {"biu": "{a} < {b} ? {a} : {b}", "f": "fmin{f}({a}, {b})"},
    "fmax": {"biu": "{a} > {b} ? {a} : {b}", "f": "fmax{f}({a}, {b})"},
    "bitwise_and": {"biu": "{a} & {b}"},
    "bitwise_or": {"biu": "{a} | {b}"},
    "bitwise_xor": {"biu": "{a} ^ {b}"},
    "bitwise_count": {"iu": "__popcll(tile::magnitude({a}))"},
    "invert": {"b": "!{a}", "iu": "~{a}"},
    "logical_and": {"biuf": "bool({a}) & bool({b})"},
    "logical_or": {"biuf": "bool({a}) | bool({b})"},
    "logical_xor": {"biuf": "bool({a}) != bool({b})"},
    "logical_not": {"biuf": "!{a}"},
    "isnan": {"biufc": "{a} != {a}"},
    "isinf": {"biu": "false", "f": "isinf({a})"},
    "isfinite": {"biu": "true", "f": "isfinite({a})"},
    "signbit": {"f": "signbit({a})"},
}


def cpp_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else parse_dtype(dtype).cpp


def is_narrow_float(dtype: DType) -> bool:
    """Whether it is a half or FP8 type."""
    return kind_of(dtype) == "f" and dtype.itemsize < 4


def is_fp8(dtype: DType) -> bool:
    return kind_of(dtype) == "f" and dtype.itemsize == 1


def saturated(values: Any, dtype: DType) -> Any:
    """As `astype`, except that what is too large for an FP8 type becomes its largest number."""
    values = np.asarray(values)
    if is_fp8(dtype) and values.dtype != dtype:
        largest = float(ml_dtypes.finfo(dtype).max)
        values = np.clip(values if values.dtype == np.float32 else values.astype(np.float64), -largest, largest)
    return values.astype(dtype)


def _pack(node: Apply, *members: Any) -> Any:
    packed = np.zeros(np.broadcast_shapes(*map(np.shape, members)), node.dtype)
    for name, member in zip(node.dtype.names or (), members, strict=True):
        packed[name] = member
    return packed


def _differs(node: Apply, first: Any, second: Any) -> Any:
    one, other = (np.array(each).view(f"V{each.dtype.itemsize}") for each in np.broadcast_arrays(first, second))
    return one != other


#: The functions that are not ufuncs. Each has its C++, in which {T} is the result's type and {A} the first
#: operand's, and its NumPy.
OWN: dict[str, tuple[str, Callable[..., Any]]] = {
    "identity": ("{a}", lambda node, a: a),
    # The first operand, of which it is known that it lies from 0 to the second.
    "within": ("{a}", lambda node, a, limit: a),
    # The operand with another length. Any items that it gains have no defined value.
    "resized": ("{a}", lambda node, a: a),
    "ordinal": ("coopbench::KeyOrder<{A}, false>::ordinal({a})", lambda node, a: ordinals_of(a)),
    "where": ("tile::where({operands})", lambda node, *operands: np.where(*operands)),
    "cast": ("tile::cast<{T}>({a})", lambda node, a: a.astype(node.dtype)),
    "saturate": ("coopbench::convert<{T}>({a})", lambda node, a: saturated(a, node.dtype)),
    "view": ("coopbench::bit_cast<{T}>({a})", lambda node, a: np.array(a).view(node.dtype)),
    "erf": ("erf{f}({a})", lambda node, a: np.vectorize(math.erf, [node.dtype])(a)),
    "erfc": ("erfc{f}({a})", lambda node, a: np.vectorize(math.erfc, [node.dtype])(a)),
    "real": ("{a}.re", lambda node, a: a.real),
    "imag": ("{a}.im", lambda node, a: a.imag),
    "field": ("tile::field<{T}, {offsets}>({a})", lambda node, a: a[node.detail]),
    "pack": ("tile::pack<{T}, {offsets}>({operands})", _pack),
    # Whether any of their bytes differ.
    "differs": ("tile::differs({a}, {b})", _differs),
}


def has_formula(function: str, dtype: DType) -> bool:
    return any(kind_of(dtype) in kinds for kinds in _UFUNCS.get(function, ()))


def in_cpp(node: Apply, operands: Sequence[str]) -> str:
    """An expression of the C++ variables `operands`."""
    dtype = node.operands[0].dtype
    offsets = []
    if node.function == "field":
        offsets = [offset for field, _, offset in structs.fields(dtype) if field == node.detail]
    elif node.function == "pack":
        offsets = [offset for _, _, offset in structs.fields(node.dtype)]
    if node.function in OWN:
        template, _ = OWN[node.function]
    else:
        template = next(text for kinds, text in _UFUNCS[node.function].items() if kind_of(dtype) in kinds)
    return template.format(
        **dict(zip("ab", operands, strict=False)),
        operands=", ".join(operands),
        f="f" if dtype.name in ("float32", "complex64") else "",
        T=cpp_type(node.dtype),
        A=cpp_type(dtype),
        offsets=", ".join(map(str, offsets)),
    )


def in_numpy(node: Apply, operands: Sequence[Any]) -> Any:
    with np.errstate(all="ignore"):
        if node.function in OWN:
            return np.asarray(OWN[node.function][1](node, *map(np.asarray, operands)))
        return np.asarray(getattr(np, node.function)(*operands))
