"""Numba's type system, of which each compiler has its own copy."""

import enum
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from coopbench.primitives.build.calls import Argument, CallError, Shim
from coopbench.primitives.build.signatures import ArgumentType, ArrayType, ScalarType, TupleType
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import parse_dtype, supported_dtype

from .protocol import Collective

#: The attributes of a wrapper that a kernel can read.
CONSTANTS = (
    "threads_per_block",
    "items_per_thread",
    "tile_size",
    "threads_per_warp",
    "blocks_per_cluster",
    "storage_bytes",
)


class NumbaTypes:
    """Converts between our descriptions and the types of the compiler whose IR is in `package`.

    Attributes:
        from_dtype: That compiler's type for a NumPy dtype.
    """

    def __init__(self, package: str) -> None:
        self._types = importlib.import_module(f"{package}.types")
        self._errors = importlib.import_module(f"{package}.core.errors")
        self._sigutils = importlib.import_module(f"{package}.core.sigutils")
        self.from_dtype = importlib.import_module(f"{package}.np.numpy_support").from_dtype

    def parse_signature(self, signature: Any) -> tuple[Any, ...]:
        """The arguments' types, from a signature in any form that the compiler takes."""
        if isinstance(signature, tuple) and any(hasattr(each, "strides") for each in signature):
            raise TypeError(
                'only a tile kernel is compiled for example arrays. Give this one its types, as in "void(int32[::1])".'
            )
        argument_types, _ = self._sigutils.normalize_signature(signature)
        return tuple(argument_types)

    def describe(self, kind: Any) -> Argument:
        types = self._types
        kind = types.unliteral(kind)
        if isinstance(kind, types.NestedArray):
            row = kind.dtype if kind.ndim == 1 else types.NestedArray(kind.dtype, kind.shape[1:])
            members = (self.describe(row),) * kind.shape[0]
            return Argument(str(kind), supported_dtype(kind.dtype), kind.ndim, members=members)
        if isinstance(kind, types.Array):
            item = supported_dtype(kind.dtype)
            description = f"a {'' if kind.is_contig else 'strided '}{kind.ndim}-D array of {item or kind.dtype}"
            return Argument(description, item, kind.ndim, kind.is_contig, kind.mutable)
        if isinstance(kind, types.BaseTuple):
            members = tuple(map(self.describe, kind))
            return Argument(f"a tuple ({', '.join(member.description for member in members)})", members=members)
        return Argument(str(supported_dtype(kind) or kind), supported_dtype(kind))

    def word_bytes(self, record: Any) -> int:
        """What an array of these structs is aligned to. It is 1 for a struct that no wrapper takes."""
        item = supported_dtype(record)
        return structs.word_bytes(item.numpy) if item else 1

    def aligned_word_bytes(self, array: Any) -> int:
        """`word_bytes` for an array whose structs the compiler knows to be aligned, and 1 for any other."""
        is_aligned = isinstance(array.dtype, self._types.Record) and array.dtype.aligned and array.aligned
        return self.word_bytes(array.dtype) if is_aligned else 1

    def type_call(self, wrapper: Collective, args: Sequence[Any], kws: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        """The type of a call's result, and one for each of the wrapper's parameters."""
        signature = wrapper._signature
        try:
            bound = signature.bind(*args, **dict(kws)).arguments
        except TypeError as error:
            raise self._errors.TypingError(f"{wrapper} takes {signature}: {error}.") from None
        folded = [self._types.unliteral(bound.get(name, self._types.none)) for name in signature.parameters]
        try:
            result = self.shim(wrapper, folded).call.result
        except CallError as error:
            raise self._errors.TypingError(str(error)) from None
        return self.from_dtype(result.numpy) if result else self._types.none, folded

    def shim(self, wrapper: Collective, folded_types: Sequence[Any]) -> Shim:
        absent = self._types.NoneType, self._types.Omitted
        return wrapper._shim(
            {
                parameter.name: self.describe(kind)
                for parameter, kind in zip(wrapper._signature.parameters.values(), folded_types, strict=True)
                if parameter.default is parameter.empty or not isinstance(kind, absent)
            }
        )

    def type_attribute(self, wrapper_type: Any, name: str) -> Any:
        """A method is a wrapper too. A constant is a literal, which can size a local array. Any other name is None."""
        wrapper = wrapper_type.wrapper
        if name in wrapper._methods:
            return type(wrapper_type)(getattr(wrapper, name))
        if name not in CONSTANTS:
            return None
        value = getattr(wrapper, name)
        literal = self._types.literal
        return literal(value) if isinstance(value, int) else self._types.Tuple([literal(n) for n in value])

    def to_numba(self, kind: ArgumentType) -> Any:
        types = self._types
        if isinstance(kind, ArrayType):
            return self.array_type(kind)
        if isinstance(kind, TupleType):
            return types.BaseTuple.from_types([self.to_numba(member) for member in kind.members], kind.kind)
        if kind.item is None:
            return types.none
        value = self.from_dtype(kind.item.numpy)
        if kind.enum is None:
            return value
        return (types.IntEnumMember if issubclass(kind.enum, enum.IntEnum) else types.EnumMember)(kind.enum, value)

    def array_type(self, kind: ArrayType) -> Any:
        return self._types.Array(self.from_dtype(kind.item.numpy), kind.ndim, kind.order)

    def from_numba(self, kind: Any) -> ArgumentType:
        """For a signature that the user declared."""
        types = self._types
        if isinstance(kind, types.Array):
            return ArrayType(parse_dtype(kind.dtype), kind.ndim, kind.layout)
        if isinstance(kind, types.BaseTuple):
            return TupleType(getattr(kind, "instance_class", tuple), tuple(map(self.from_numba, kind.types)))
        if isinstance(kind, types.CPointer):
            raise TypeError(
                f"a signature has the pointer {kind}, which @cb.jit does not pass. Declare an array instead."
            )
        return ScalarType(None if kind == types.none else parse_dtype(kind))
