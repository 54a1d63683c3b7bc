"""Mends two gaps of numba-cuda-mlir 0.6 that kernels on structs would fall into. Without this, neither compiles."""

import sys
from typing import Any

from numba_cuda_mlir._mlir.dialects import memref
from numba_cuda_mlir.lowering_utilities import index_of
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.type_defs.vector_types import VectorType

from coopbench.primitives.frontends.import_hooks import when_imported

# These take a second to import, which a program whose kernels are all in the cache is spared.
_CUDA_LOWERING = "numba_cuda_mlir.lowering.cuda"
_ARRAY_LOWERING = "numba_cuda_mlir.lowering.numpy"


def install() -> None:
    when_imported(_CUDA_LOWERING, lambda: _allow_local_structs(sys.modules[_CUDA_LOWERING]))
    when_imported(_ARRAY_LOWERING, lambda: _allow_rows_of_structs(sys.modules[_ARRAY_LOWERING]))


def _allow_local_structs(lowering: Any) -> None:
    """A local array of aligned structs is to hold vectors of bytes, as any other array of them does."""
    item_of = lowering._resolve_numba_dtype

    def item_or_bytes(builder: Any, dtype: Any) -> Any:
        item = item_of(builder, dtype)
        return VectorType(types.uint8, item.size) if isinstance(item, types.Record) else item

    lowering._resolve_numba_dtype = item_or_bytes


def _allow_rows_of_structs(lowering: Any) -> None:
    """One index into a matrix of structs is to give a row."""
    get_record = lowering._lower_record_array_getitem

    def get_record_or_row(builder: Any, target: Any, args: Any, kwargs: Any) -> None:
        if isinstance(builder.get_numba_type(target), types.Array):
            builder.store_var(target, _row(lowering, builder, *args))
        else:
            get_record(builder, target, args, kwargs)

    lowering._lower_record_array_getitem = get_record_or_row


def _row(lowering: Any, builder: Any, array_variable: Any, index: Any) -> Any:
    array = builder.load_var(array_variable)
    if isinstance(index, int):
        row = lowering._normalize_negative_index(array, index, 0)
    else:
        row = lowering._normalize_negative_index(array, builder.load_var(index), 0, builder.get_numba_type(index))
    inner_axes = range(1, array.type.rank)
    offsets = [row, *(index_of(0) for _ in inner_axes)]
    sizes = [index_of(1), *(memref.dim(array, index_of(axis)) for axis in inner_axes)]
    is_dropped = [axis == 0 for axis in range(array.type.rank)]
    return lowering._rank_reducing_subview(array, offsets, sizes, [index_of(1)] * array.type.rank, is_dropped)
