"""Moves values between MLIR and the memory that C++ reads. A record, or a subarray of one, is an address."""

import math
from typing import Any

import numpy as np
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, llvm
from numba_cuda_mlir.numba_cuda import types

from coopbench.primitives.build.calls import parts_of
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import parse_dtype

from .signatures import TYPES

_SLOT_ALIGNMENT = 16


def integer_type(bits: int = 64) -> Any:
    return ir.IntegerType.get_signless(bits)


def integer(value: int, bits: int = 64) -> Any:
    return arith.constant(integer_type(bits), value)


def offset(address: Any, count: int) -> Any:
    return utilities.llvm_ptr_add_bytes(address, integer(count))


def new_slot(size: int) -> Any:
    """Room for one value. It belongs in a function's first block, where the optimiser can turn it into registers."""
    return llvm.alloca(llvm.PointerType.get(), integer(size), integer_type(8), alignment=_SLOT_ALIGNMENT)


def clear(slot: Any, size: int) -> None:
    word = math.gcd(size, 8)
    for start in range(0, size, word):
        llvm.store(integer(0, 8 * word), offset(slot, start))


def read(address: Any, dtype: structs.DType) -> Any:
    """The value at an address of any alignment. For a record, that is a view."""
    if dtype.names:
        return address
    kind = TYPES.from_dtype(dtype)
    stored = utilities.llvm_ptr_load(utilities.get_storage_type(kind), address, alignment=1)
    return utilities.storage_to_value(kind, stored)


def write(address: Any, dtype: structs.DType, kind: Any, value: Any) -> None:
    """Convert a value for which `TYPES.describe(kind).converts_to(dtype)`, and store it with any alignment."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.BaseTuple):
        for (part, start), member_kind, member in zip(parts_of(dtype), kind, value, strict=True):
            write(offset(address, start), part, member_kind, member)
    elif isinstance(kind, types.Record):
        copy_fields(address, dtype, value, parse_dtype(kind).numpy)
    elif isinstance(kind, types.NestedArray):
        copy_fields(address, dtype, value, np.dtype((parse_dtype(kind.dtype).numpy, kind.shape)))
    else:
        wanted = TYPES.from_dtype(dtype)
        is_signed = utilities.get_conversion_signedness(kind, wanted)
        # A value may have another MLIR type than its Numba type says, as a length has MLIR's `index`.
        as_typed = utilities.convert(value, utilities.get_value_type(kind), signed=is_signed)
        utilities.llvm_ptr_store(utilities.value_to_storage(wanted, as_typed, signed=is_signed), address, alignment=1)


def copy_fields(to: Any, to_dtype: structs.DType, source: Any, dtype: structs.DType) -> None:
    """Copy between two layouts of the same fields."""
    for (to_start, _), (start, leaf) in zip(structs.leaves(to_dtype), structs.leaves(dtype), strict=True):
        stored = utilities.llvm_ptr_load(
            utilities.get_storage_type(TYPES.from_dtype(leaf)), offset(source, start), alignment=1
        )
        utilities.llvm_ptr_store(stored, offset(to, to_start), alignment=1)
