"""Converts the types of a kernel's arguments to Numba's, and back."""

import enum
from typing import Any

from numba.cuda import types

from coopbench.primitives.build.kernels import ArrayField
from coopbench.primitives.build.signatures import ArgumentType, ArrayType, ScalarType, TupleType
from coopbench.primitives.dtypes import parse_dtype

from .values import numba_type

#: The first two are an array's owner and its Python object, which no kernel reads.
ARRAY_FIELDS = (
    ArrayField.ZERO,
    ArrayField.ZERO,
    ArrayField.SIZE,
    ArrayField.ITEM_BYTES,
    ArrayField.ADDRESS,
    ArrayField.SHAPE,
    ArrayField.STRIDES,
)


def to_numba(kind: ArgumentType) -> Any:
    if isinstance(kind, ArrayType):
        return types.Array(numba_type(kind.item.numpy), kind.ndim, kind.order)
    if isinstance(kind, TupleType):
        return types.BaseTuple.from_types([to_numba(member) for member in kind.members], kind.kind)
    if kind.item is None:
        return types.none
    value = numba_type(kind.item.numpy)
    if kind.enum is None:
        return value
    return (types.IntEnumMember if issubclass(kind.enum, enum.IntEnum) else types.EnumMember)(kind.enum, value)


def from_numba(kind: Any) -> ArgumentType:
    """For a signature that the user declared."""
    if isinstance(kind, types.Array):
        return ArrayType(parse_dtype(kind.dtype), kind.ndim, kind.layout)
    if isinstance(kind, types.BaseTuple):
        return TupleType(getattr(kind, "instance_class", tuple), tuple(map(from_numba, kind.types)))
    if isinstance(kind, types.CPointer):
        raise TypeError(f"a signature has the pointer {kind}, which @cb.jit does not pass. Declare an array instead.")
    return ScalarType(None if kind == types.none else parse_dtype(kind))
