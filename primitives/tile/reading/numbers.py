"""Python's own functions of numbers: its built-in ones, and those of `math`."""

from typing import Any

import numpy as np

from coopbench.primitives.items.structs import DType
from coopbench.primitives.tile.graph.nodes import BOOL, FLOAT32, FLOAT64, INT64

from .builder import Builder
from .elementwise import call_operator, call_ufunc, converted
from .merging import common_dtype
from .scalars import as_index, as_node, truth
from .slices import count_of_steps
from .values import Array, Scalar, Steps, Tile, UnsupportedError, dtype_of, is_python

_SAME_NAMES = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "hypot", "fabs", "copysign", "fmod"),
    *(
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "floor",
        "ceil",
        "trunc",
        "isnan",
        "isinf",
        "isfinite",
        "erf",
        "erfc",
    ),
)
#: For each function of `math`, the name of the ufunc.
MATH = {
    **{name: name for name in _SAME_NAMES},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "pow": "power",
}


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
    result = (
        call_ufunc(builder, getattr(np, MATH[name]), *floats).node if is_numpys else builder.apply(name, floats[0].node)
    )
    if name in ("floor", "ceil", "trunc"):
        result = builder.cast(result, INT64)
    return Scalar(result, is_python=result.dtype != FLOAT32)


def as_python(builder: Builder, dtype: DType, value: Any) -> Scalar:
    """`int` or `float`."""
    _refuse_tiles([value], "int() or float()", "t.astype(dtype)")
    return Scalar(as_node(builder, value, dtype), is_python=True)


def as_bool(builder: Builder, value: Any) -> Any:
    holds = truth(builder, value)
    return holds if isinstance(holds, bool) else Scalar(holds, is_python=True)


def item(builder: Builder, value: Any) -> Scalar:
    return as_python(builder, {"b": BOOL, "i": INT64, "u": INT64}.get(value.dtype.kind, FLOAT64), value)


def extreme(builder: Builder, name: str, *values: Any) -> Any:
    """Python's `min` or `max`, which keeps the earlier operand unless the later one compares as better."""
    values = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
    _refuse_tiles(values, f"{name}()", f"t.{name}(), or np.{name}imum(t, u)")
    best, *others = values
    for other in others:
        if (dtype := common_dtype(builder, [best, other])) is None:
            raise TypeError("structs have no order. Compare a field.")
        kept, offered = (as_node(builder, each, dtype) for each in (best, other))
        if dtype.kind in "iu":
            node = builder.apply(f"{name}imum", kept, offered)
        else:
            is_better = call_operator(builder, np.less if name == "min" else np.greater, Scalar(offered), Scalar(kept))
            node = builder.apply("where", is_better.node, offered, kept)
        best = Scalar(node, is_python(best) and is_python(other))
    return best


def numpy_round(builder: Builder, a: Any, decimals: Any = 0) -> Any:
    if decimals != 0:
        raise UnsupportedError("only rounding to integers is supported. Use np.rint(t * 100) / 100.")
    return converted(builder, a, dtype_of(a)) if dtype_of(a).kind in "iu" else call_ufunc(builder, np.rint, a)


def steps(builder: Builder, *bounds: Any) -> Steps:
    """`range`."""
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"a range takes one to three integers; got {len(bounds)}.")
    given = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)
    start, stop, step = (as_index(builder, each, "a range's bound") for each in given[:3])
    builder.require(builder.apply("not_equal", step, 0), ValueError, "a range's step cannot be zero.")
    return Steps(start, stop, step)


def backwards(builder: Builder, sequence: Any) -> Any:
    """`reversed`."""
    if isinstance(sequence, tuple):
        return sequence[::-1]
    if not isinstance(sequence, Steps) or sequence.are_chunks or not builder.ranges.of(sequence.step).low > 0:
        raise UnsupportedError("reversed takes a tuple or a rising range. For a tile, use t[::-1].")
    start, step = sequence.start, sequence.step
    count = count_of_steps(builder, builder.most(builder.apply("subtract", sequence.stop, start), 0), step)
    last = builder.apply("add", start, builder.apply("multiply", builder.apply("subtract", count, 1), step))
    return Steps(last, builder.apply("subtract", start, 1), builder.apply("negative", step))
