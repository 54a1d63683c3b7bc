"""Moves values between Numba and the memory that C++ reads."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types

from coopbench.primitives.build.calls import parts_of
from coopbench.primitives.frontends.numba_types import NumbaTypes
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import parse_dtype

from . import IR_PACKAGE

POINTER = ir.IntType(8).as_pointer()
TYPES = NumbaTypes(IR_PACKAGE)


def new_slot(builder: Any, size: int) -> Any:
    slot = cgutils.alloca_once(builder, ir.ArrayType(ir.IntType(8), size), zfill=True)
    slot.align = 16
    return builder.bitcast(slot, POINTER)


def new_returnable_slot(builder: Any, size: int) -> Any:
    """For a record that a device function may return, which to Numba is a pointer into that function's frame.

    LLVM's inliner gives a callee's arrays to the next callee, and ends the life of its other slots at its return.
    It leaves alone a struct whose life is marked already.
    """
    slot = cgutils.alloca_once(builder, ir.LiteralStructType([ir.ArrayType(ir.IntType(8), size)]))
    slot.align = 16
    address = builder.bitcast(slot, POINTER)
    prototype = ir.FunctionType(ir.VoidType(), [ir.IntType(64), POINTER])
    start_life = cgutils.get_or_insert_function(builder.module, prototype, "llvm.lifetime.start.p0i8")
    builder.call(start_life, [ir.IntType(64)(size), address])
    return address


def read(context: Any, builder: Any, address: Any, dtype: structs.DType) -> Any:
    """The value at an address. For a record, that is a view."""
    kind = TYPES.from_dtype(dtype)
    return context.unpack_value(builder, kind, builder.bitcast(address, context.get_data_type(kind).as_pointer()))


def write(context: Any, builder: Any, address: Any, dtype: structs.DType, kind: Any, value: Any) -> None:
    """Convert a value for which `TYPES.describe(kind).converts_to(dtype)`, and store it with any alignment."""
    if isinstance(kind, types.BaseTuple):
        for index, (part, offset) in enumerate(parts_of(dtype)):
            member_address = _offset(builder, address, offset)
            write(context, builder, member_address, part, kind[index], builder.extract_value(value, index))
    elif isinstance(kind, types.Record):
        copy_fields(context, builder, address, dtype, builder.bitcast(value, POINTER), parse_dtype(kind).numpy)
    elif isinstance(kind, types.NestedArray):
        data = builder.bitcast(context.make_array(kind)(context, builder, value).data, POINTER)
        source = np.dtype((parse_dtype(kind.dtype).numpy, kind.shape))
        copy_fields(context, builder, address, dtype, data, source)
    else:
        wanted = TYPES.from_dtype(dtype)
        converted = context.get_value_as_data(builder, wanted, context.cast(builder, value, kind, wanted))
        builder.store(converted, builder.bitcast(address, converted.type.as_pointer()), align=1)


def copy_fields(
    context: Any, builder: Any, to: Any, to_dtype: structs.DType, source: Any, dtype: structs.DType
) -> None:
    """Copy between two layouts of the same fields."""
    for (to_offset, to_leaf), (offset, leaf) in zip(structs.leaves(to_dtype), structs.leaves(dtype), strict=True):
        kind = TYPES.from_dtype(leaf)
        address = builder.bitcast(_offset(builder, source, offset), context.get_data_type(kind).as_pointer())
        value = context.unpack_value(builder, kind, address, align=1)
        write(context, builder, _offset(builder, to, to_offset), to_leaf, kind, value)


def _offset(builder: Any, address: Any, offset: int) -> Any:
    return builder.gep(address, [ir.IntType(64)(offset)], inbounds=True)
