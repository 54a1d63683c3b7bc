"""How numba-cuda-mlir passes a kernel's arguments."""

from collections.abc import Iterable, Iterator
from typing import Any

from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import complex as complex_dialect
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.numba_cuda import types

from coopbench.primitives.build.kernels import ArrayField
from coopbench.primitives.build.signatures import ArrayType
from coopbench.primitives.frontends.numba_types import NumbaTypes

from . import IR_PACKAGE

#: A memref: where its allocation starts, where its items start, an offset from there, and its shape and strides.
ARRAY_FIELDS = (ArrayField.ADDRESS, ArrayField.ADDRESS, ArrayField.ZERO, ArrayField.SHAPE, ArrayField.STRIDES)


class _MlirTypes(NumbaTypes):
    def array_type(self, kind: ArrayType) -> Any:
        """An aligned array's strides count items. A view of structs or complex numbers may step by part of an item."""
        has_whole_steps = kind.order != "A" or kind.item.kind not in "Vc"
        return types.Array(self.from_dtype(kind.item.numpy), kind.ndim, kind.order, aligned=has_whole_steps)


TYPES = _MlirTypes(IR_PACKAGE)


def stride_units(argument_types: Iterable[Any]) -> tuple[int, ...]:
    arrays = (kind for kind in _flattened(argument_types) if isinstance(kind, types.Array))
    return tuple(ArrayStorageLayout(kind).unit_bytes for kind in arrays)


def has_only_words(argument_types: Iterable[Any]) -> bool:
    """Whether the compiler's own parameters are the ones that our launcher passes."""
    return not any(isinstance(kind, types.Complex | types.NoneType) for kind in _flattened(argument_types))


def take_words(kernel: Any, argument_types: Iterable[Any]) -> None:
    """Give a `gpu.func` the parameters that our launcher passes: a word for None, and two for a complex number.

    The compiler gives None no parameter, and a complex number one that holds both parts.
    """
    entry = kernel.regions[0].blocks[0]
    old_parameters = list(entry.arguments)
    remaining = iter(old_parameters)

    def add(kind: Any) -> Any:
        return entry.add_argument(kind, kernel.location)

    with ir.InsertionPoint.at_block_begin(entry):
        for kind in _flattened(argument_types):
            if isinstance(kind, types.NoneType):
                add(ir.IntegerType.get_signless(64))
                continue
            old = next(remaining)
            if isinstance(kind, types.Complex):
                part = old.type.element_type
                old.replace_all_uses_with(complex_dialect.create_(old.type, add(part), add(part)))
            else:
                old.replace_all_uses_with(add(old.type))
    for _ in old_parameters:
        entry.erase_argument(0)
    kernel.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(list(entry.arguments.types), []))


def _flattened(argument_types: Iterable[Any]) -> Iterator[Any]:
    for kind in argument_types:
        if isinstance(kind, types.BaseTuple):
            yield from _flattened(kind)
        else:
            yield kind
