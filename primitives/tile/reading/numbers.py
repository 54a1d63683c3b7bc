"""Python's own numbers: their operators, the built-in functions, and those of `math`."""

from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.runtime.symbols import maximum, minimum
from coopbench.primitives.tile.graph import formulas, nodes
from coopbench.primitives.tile.graph.families import depends_on_data
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, FLOAT64, INT64, Node
from coopbench.primitives.tile.graph.ranges import fits, of_pair, whole_range

from .builder import Builder
from .elementwise import call_ufunc, converted
from .merging import common_dtype
from .scalars import as_index, as_node, require_fit, surely_fits, truth
from .slices import count_of_steps
from .values import Array, Scalar, Steps, Tile, UnsupportedError, dtype_of, is_constant, is_python

_SAME_NAMES: tuple[str, ...] = (
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "cbrt",
    "hypot",
    "erf",
    "erfc",
)
_SAME_NAMES += "sin", "cos", "tan", "sinh", "cosh", "tanh", "fabs", "copysign", "fmod"
_SAME_NAMES += "floor", "ceil", "trunc", "isnan", "isinf", "isfinite"
_MAY_OVERFLOW = "add", "subtract", "multiply", "left_shift", "power"
#: For each function of `math`, the name of the ufunc.
MATH = {
    **{name: name for name in _SAME_NAMES},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "pow": "power",
}


def call_operator(builder: Builder, ufunc: np.ufunc, *values: Any) -> Any:
    """Between Python's own numbers, an operator follows Python's rules and gives one of those."""
    if not all(map(is_python, values)):
        return call_ufunc(builder, ufunc, *values)
    name = ufunc.__name__
    if name in formulas.COMPARISONS:
        return Scalar(call_ufunc(builder, ufunc, *values).node, is_python=True)
    dtype = np.result_type(*map(dtype_of, values))
    if dtype == BOOL and not name.startswith("bitwise"):
        dtype = INT64
    if name == "power" and _is_negative(builder, values[1]):
        dtype = np.result_type(dtype, FLOAT64)
    if any(type(each) is int and not surely_fits(builder, each, INT64) for each in values) and dtype == INT64:
        raise _too_wide()
    operands = [as_node(builder, each, dtype) for each in values]
    if name in ("divide", "floor_divide", "remainder"):
        is_valid = builder.apply("not_equal", operands[1], 0)
        builder.require(is_valid, ZeroDivisionError, "a Python number is divided by zero. Test the divisor first.")
    if name.endswith("shift") and dtype == INT64:
        builder.require(builder.apply("greater_equal", operands[1], 0), ValueError, "a shift's count is negative.")
    if name in _MAY_OVERFLOW and dtype == INT64 and _overflows(builder, name, *operands):
        raise _too_wide()
    return Scalar(call_ufunc(builder, ufunc, *map(Scalar, operands)).node, is_python=True)


def _is_negative(builder: Builder, value: Any) -> bool:
    return dtype_of(value) == INT64 and bool(builder.ranges.of(as_node(builder, value)).high < 0)


def _overflows(builder: Builder, name: str, first: Node, second: Node) -> bool:
    """Whether the arguments show that Python's result needs more than 64 bits. What data would show is not checked."""
    used = nodes.sources(first, second)
    if depends_on_data(first) or depends_on_data(second) or builder.chunk in used:
        return False
    whole, operands = whole_range(INT64), (builder.ranges.of(first), builder.ranges.of(second))
    if any((each.low == whole.low) & (each.high == whole.high) for each in operands):
        return False
    if name in ("left_shift", "power"):
        (low, high), (_, count) = operands
        largest, count = maximum(-low, high), minimum(maximum(count, 0), 64)
        return bool((largest << count if name == "left_shift" else largest**count) > whole.high)
    found = of_pair(name, *operands)
    return found is not None and not fits(found, INT64)


def _too_wide() -> OverflowError:
    return OverflowError("a Python integer needs more than 64 bits here. For a hash, compute with np.uint64(...).")


def _refuse_tiles(values: Any, function: str, remedy: str) -> None:
    if any(isinstance(each, Tile | Array) for each in values):
        raise TypeError(f"{function} takes scalars, and not tiles. Use {remedy}.")


def of_math(builder: Builder, name: str, *values: Any) -> Scalar:
    """Python computes in float64. A function of single items keeps to float32, as it would under Numba."""
    is_numpys = hasattr(np, MATH[name])
    _refuse_tiles(values, f"math.{name}", f"np.{MATH[name]}" if is_numpys else f"np.vectorize(math.{name})(t)")
    typed = [dtype_of(each) for each in values if not is_python(each)]
    is_narrow = builder.is_in_item_function and typed and all(each == FLOAT32 for each in typed)
    floats = [converted(builder, each, FLOAT32 if is_narrow else FLOAT64) for each in values]
    if is_numpys:
        result = Scalar(call_ufunc(builder, getattr(np, MATH[name]), *floats).node)
    else:
        result = Scalar(builder.apply(name, floats[0].node))
    if name in ("floor", "ceil", "trunc"):
        return as_python(builder, INT64, result)
    return Scalar(result.node, is_python=result.dtype != FLOAT32)


def as_python(builder: Builder, dtype: DType, value: Any) -> Scalar:
    """`int` or `float`."""
    _refuse_tiles([value], "int() or float()", "t.astype(dtype)")
    if dtype == INT64:
        require_fit(builder, as_node(builder, value), INT64, "Python's integers have 64 bits in a kernel.")
    return Scalar(as_node(builder, value, dtype), is_python=True)


def python_round(builder: Builder, number: Any) -> Scalar:
    _refuse_tiles([number], "round()", "np.round(t)")
    return as_python(builder, INT64, number if dtype_of(number).kind in "biu" else call_ufunc(builder, np.rint, number))


def quotient_and_remainder(builder: Builder, a: Any, b: Any) -> tuple[Any, Any]:
    return call_operator(builder, np.floor_divide, a, b), call_operator(builder, np.remainder, a, b)


def as_bool(builder: Builder, value: Any) -> Any:
    holds = truth(builder, value)
    return holds if isinstance(holds, bool) else Scalar(holds, is_python=True)


def item(builder: Builder, value: Any) -> Scalar:
    _refuse_tiles([value], ".item()", "t[0]")
    return as_python(builder, {"b": BOOL, "i": INT64, "u": INT64}.get(value.dtype.kind, FLOAT64), value)


def total(builder: Builder, iterable: Any, start: Any = 0) -> Any:
    """Python's `sum`, of a tuple."""
    if not isinstance(iterable, tuple):
        raise UnsupportedError("sum() adds up the members of a tuple. For a tile, use t.sum().")
    for member in iterable:
        start = start + member if is_constant((start, member)) else call_operator(builder, np.add, start, member)
    return start


def extreme(builder: Builder, name: str, *values: Any) -> Any:
    """Python's `min` or `max`, which keeps the earlier operand unless the later one compares as better."""
    values = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
    _refuse_tiles(values, f"{name}()", f"t.{name}(), or np.{name}imum(t, u)")
    best, *others = values
    for other in others:
        if (dtype := common_dtype(builder, [best, other])) is None:
            raise TypeError(
                f"{name}() cannot choose between {dtype_of(best)} and {dtype_of(other)}. Give them one type."
            )
        kept, offered = (as_node(builder, each, dtype) for each in (best, other))
        if dtype.kind in "iu":
            node = builder.apply(f"{name}imum", kept, offered)
        else:
            is_better = call_operator(builder, np.less if name == "min" else np.greater, Scalar(offered), Scalar(kept))
            node = builder.apply("where", is_better.node, offered, kept)
        best = Scalar(node, is_python(best) and is_python(other))
    return best


def steps(builder: Builder, *bounds: Any) -> Steps:
    """`range`."""
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"a range takes one to three integers; got {len(bounds)}.")
    given = slice(*bounds)
    with_defaults = 0 if given.start is None else given.start, given.stop, 1 if given.step is None else given.step
    start, stop, step = (as_index(builder, each, "a range's bound") for each in with_defaults)
    builder.require(builder.apply("not_equal", step, 0), ValueError, "a range's step cannot be zero.")
    return Steps(start, stop, step)


def backwards(builder: Builder, sequence: Any) -> Any:
    """`reversed`."""
    if isinstance(sequence, tuple):
        return sequence[::-1]
    if not isinstance(sequence, Steps) or sequence.covered or not builder.ranges.of(sequence.step).low > 0:
        raise UnsupportedError("reversed takes a tuple or a rising range. For a tile, use t[::-1].")
    start, step = sequence.start, sequence.step
    count = count_of_steps(builder, builder.most(builder.apply("subtract", sequence.stop, start), 0), step)
    last = builder.apply("add", start, builder.apply("multiply", builder.apply("subtract", count, 1), step))
    return Steps(last, builder.apply("subtract", start, 1), builder.apply("negative", step))
