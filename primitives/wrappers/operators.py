"""The binary operators of reductions and scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import parse_flag
from coopbench.results.entries import Problem

from .functions import RawOp, parse_function
from .primitive import Primitive

# The functor, its identity in C++, the NumPy equivalent, and the kinds of dtype that it takes.
_NAMED = {
    "+": ("coopbench::Plus<T>{}", "coopbench::whole<T>(0)", np.add, "iufc"),
    "*": ("coopbench::Times{}", "coopbench::whole<T>(1)", np.multiply, "iufc"),
    "min": ("coopbench::Minimum<T>{}", "coopbench::highest<T>()", np.minimum, "iuf"),
    "max": ("coopbench::Maximum<T>{}", "coopbench::lowest<T>()", np.maximum, "iuf"),
    "&": ("cuda::std::bit_and<T>{}", "T(~T(0))", np.bitwise_and, "iu"),
    "|": ("cuda::std::bit_or<T>{}", "T(0)", np.bitwise_or, "iu"),
    "^": ("cuda::std::bit_xor<T>{}", "T(0)", np.bitwise_xor, "iu"),
}
# The logical operator that each one is on bools, as in NumPy.
_ON_BOOLS = {"+": "|", "max": "|", "|": "|", "*": "&", "min": "&", "&": "&", "^": "^"}
# The names that people and array libraries have for the operators.
_SYNONYMS = {
    "+": ("sum", "add"),
    "*": ("prod", "product", "mul", "multiply"),
    "min": ("min", "amin", "minimum"),
    "max": ("max", "amax", "maximum"),
    "&": ("and", "and_", "bitwise_and"),
    "|": ("or", "or_", "bitwise_or"),
    "^": ("xor", "bitwise_xor"),
}
_BY_SYNONYM = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms}
_LIBRARIES = ("builtins", "_operator", "math", "numpy", "cupy", "torch", "jax")


@dataclass(frozen=True)
class Operator:
    """An associative operator on one item type.

    Attributes:
        kind: Its part of a policy's key: `sum`, `commutative` or `general`.
        cpp: A C++ expression for the functor, in terms of the item type `T`.
        identity: A C++ expression for the value that changes no result. The user's own have none.
        works_as: The type that C++ computes in, which has the item type's size.
    """

    name: str
    kind: str
    cpp: str
    identity: str | None
    works_as: ItemType
    functions: tuple[ExternFunction, ...] = ()

    def declarations(self, *, has_gaps: bool) -> str:
        """Aliases for the item `T`, what a collective combines, `E`, and its functor `Op`, and `nothing()`.

        With no identity to fill the gaps of a partial tile, each item carries a flag instead.
        """
        flagged = has_gaps and self.identity is None
        return f"""
            using T = {self.works_as.cpp};
            using E = {"coopbench::Maybe<T>" if flagged else "T"};
            using Op = {f"coopbench::SkipMissing<decltype({self.cpp})>" if flagged else f"decltype({self.cpp})"};
            COOPBENCH_INLINE E nothing() {{ return {self.identity or "E{}"}; }}
        """

    @property
    def ignores_zeros(self) -> bool:
        return self.name in ("+", "|", "^")

    @property
    def most_bytes(self) -> int:
        """A bound on the size of `E`."""
        size = self.works_as.size
        return size if self.identity else size + min(size & -size, 8)

    def accumulate(self, items: Sequence[Any] | NDArray[Any], dtype: ItemType) -> NDArray[Any]:
        """The inclusive scan on the CPU."""
        results = np.array(items, dtype.numpy)
        if self.identity:
            return _NAMED[self.name][2].accumulate(results, dtype=dtype.numpy)
        for index in range(1, len(results)):
            results[index] = self.functions[0].python(results[index - 1], results[index])
        return results

    def python_identity(self, dtype: ItemType) -> Any:
        if self.name not in ("min", "max"):
            return np.array(_NAMED[self.name][2].identity).astype(dtype.numpy)[()]
        if dtype.kind == "b":
            return self.name == "min"
        if dtype.is_integer:
            return np.iinfo(dtype.numpy).max if self.name == "min" else np.iinfo(dtype.numpy).min
        return np.inf if self.name == "min" else -np.inf


@dataclass(frozen=True)
class OperatorPrimitive(Primitive):
    """A reduction or a scan."""

    op: Operator

    @property
    def is_slowed_by_valid(self) -> bool:
        return self.op.identity is None

    def problem(self) -> Problem:
        return super().problem()._replace(operator=self.op.kind)


def canonical_operator(op: Any) -> Any:
    """The name of an operator such as ``"sum"``, ``np.add`` or ``max``. Any other is given back as it is."""
    if isinstance(op, str):
        return _BY_SYNONYM.get(op, op)
    module = getattr(op, "__module__", None) or type(op).__module__
    if module.partition(".")[0] in _LIBRARIES:
        return _BY_SYNONYM.get(getattr(op, "__name__", "").removeprefix("cupy_"), op)
    return op


def parse_operator(op: Any, dtype: ItemType, commutative: bool = False) -> Operator:
    if isinstance(op, Operator):
        return op
    op = canonical_operator(op)
    kind = "commutative" if parse_flag("commutative", commutative) else "general"
    if isinstance(op, RawOp) or hasattr(getattr(op, "py_func", op), "__code__"):
        function = parse_function("op", op, (dtype, dtype), dtype)
        return Operator(function.symbol, kind, function.functor("T"), None, dtype, (function,))
    if not isinstance(op, str) or op not in _NAMED:
        raise ValueError(
            f"{op!r} is not an operator. Use one of {', '.join(map(repr, _NAMED))}, or a function of your own."
        )
    if dtype.kind == "b":
        logical = _ON_BOOLS[op]
        return Operator(op, "commutative", _NAMED[logical][0], f"T({int(logical == '&')})", dtype)
    cpp, identity, _, kinds = _NAMED[op]
    if dtype.kind not in kinds:
        needs = "an integer" if kinds == "iu" else "a real" if kinds == "iuf" else "a numeric"
        others = [repr(name) for name, (*_, takes) in _NAMED.items() if dtype.kind in takes]
        raise ValueError(f"op={op!r} needs {needs} dtype; got {dtype}. Use {', '.join([*others, 'a function'])}.")
    # Signed overflow is undefined in C++, and these results must wrap.
    works_as = dtype.unsigned if dtype.is_integer and op in "+*" else dtype
    return Operator(op, "sum" if op == "+" else "commutative", cpp, identity, works_as)


def constant(data: bytes) -> str:
    """A C++ expression for the `T` with exactly these bytes."""
    return f"coopbench::from_bytes<T, {', '.join(map(str, data))}>()"
