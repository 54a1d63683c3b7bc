"""The binary operators of reductions and scans."""

from dataclasses import dataclass
from typing import Any

from .dtypes import ItemType


@dataclass(frozen=True)
class Operator:
    """An associative operator on one item type.

    Attributes:
        kind: Its part of a policy's key: operators of a kind are fastest with the same knobs.
        cpp: A C++ expression for the functor, in terms of the item type `T`.
        identity: A C++ expression for the value that changes no result.
        works_as: The type that C++ computes in, which has the item type's size.
    """

    name: str
    kind: str
    cpp: str
    identity: str
    works_as: ItemType


_NAMED = {
    "+": ("cuda::std::plus<>{}", "T(0)"),
    "*": ("coopbench::Times{}", "T(1)"),
    "min": ("coopbench::Minimum<T>{}", "coopbench::highest<T>()"),
    "max": ("coopbench::Maximum<T>{}", "coopbench::lowest<T>()"),
    "&": ("cuda::std::bit_and<T>{}", "T(~T(0))"),
    "|": ("cuda::std::bit_or<T>{}", "T(0)"),
    "^": ("cuda::std::bit_xor<T>{}", "T(0)"),
}


def parse_operator(op: Any, dtype: ItemType) -> Operator:
    if not isinstance(op, str) or op not in _NAMED:
        raise ValueError(f"{op!r} is not an operator. Use one of {', '.join(map(repr, _NAMED))}.")
    if op in "&|^" and not dtype.is_integer:
        raise ValueError(f"op={op!r} needs an integer dtype; got {dtype}. Use '+', '*', 'min' or 'max'.")
    # Signed overflow is undefined in C++, and these results must wrap.
    works_as = dtype.unsigned if dtype.is_integer and op in "+*" else dtype
    return Operator(op, "sum" if op == "+" else "commutative", *_NAMED[op], works_as)
