"""Fills the gaps that numba-cuda-mlir 0.6 has in its arrays of structs and FP8."""

import operator
import sys
from typing import Any

from numba_cuda_mlir import extending
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir.dialects import memref
from numba_cuda_mlir.lowering_utilities import index_of
from numba_cuda_mlir.lowering_utilities.type_conversions import to_mlir_type
from numba_cuda_mlir.mlir_lowering import MLIRLower
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.datamodel.models import PrimitiveModel
from numba_cuda_mlir.type_defs.vector_types import VectorType

from coopbench.primitives.frontends import fp8_type
from coopbench.primitives.frontends.import_hooks import when_imported

from . import IR_PACKAGE, values
from .signatures import TYPES

# These take a second to import, which a program whose kernels are all in the cache is spared.
_CUDA_LOWERING = "numba_cuda_mlir.lowering.cuda"
_ARRAY_LOWERING = "numba_cuda_mlir.lowering.numpy"


def install() -> None:
    when_imported(_CUDA_LOWERING, lambda: _allow_local_structs(sys.modules[_CUDA_LOWERING]))
    when_imported(_ARRAY_LOWERING, lambda: _allow_rows_of_structs(sys.modules[_ARRAY_LOWERING]))
    when_imported(_ARRAY_LOWERING, lambda: _store_structs_as_words(sys.modules[_ARRAY_LOWERING]))
    _allow_fp8_copies(fp8_type.install(IR_PACKAGE))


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


def _store_structs_as_words(lowering: Any) -> None:
    """The compiler copies a struct a byte at a time, even one that is aligned."""
    store_bytes = lowering._lower_record_array_setitem

    def store_words(builder: Any, target: Any, args: Any, kwargs: Any) -> Any:
        kind = builder.get_numba_type(args[0].name)
        size = TYPES.aligned_word_bytes(kind)
        if size == 1 or kind.ndim > 1:
            return store_bytes(builder, target, args, kwargs)
        array, index, record = map(builder.load_var, args)
        index = lowering._normalize_negative_index(array, index, 0, builder.get_numba_type(args[1]))
        address = utilities.memref_to_llvm_ptr(array, [index_of(index)])
        starts = range(0, kind.dtype.size, size)
        word_type = values.integer_type(8 * size)
        words = [utilities.llvm_ptr_load(word_type, values.offset(record, start), alignment=size) for start in starts]
        for start, word in zip(starts, words, strict=True):
            utilities.llvm_ptr_store(word, values.offset(address, start), alignment=size)
        return None

    lowering._lower_record_array_setitem = store_words


def _allow_fp8_copies(fp8_class: Any) -> None:
    def set_item(*args: Any) -> Any:
        return sys.modules[_ARRAY_LOWERING].lower_array_setitem(*args)

    extending.register_model(fp8_class)(_Fp8Model)
    to_mlir_type.register(fp8_class)(lambda kind: values.integer_type(8))
    extending.lowering_registry.lower(operator.setitem, types.Array, types.Integer, fp8_class)(set_item)
    lower_expression = MLIRLower.lower_expr_assign

    # The compiler reads an item at several indices only if it is a number.
    def lower_fp8_too(builder: Any, target: Any, expression: Any) -> None:
        is_fp8_item = expression.op in ("getitem", "static_getitem") and isinstance(
            builder.get_numba_type(target), fp8_class
        )
        if is_fp8_item and getattr(builder.get_numba_type(expression.value), "ndim", 1) > 1:
            index = expression.index if expression.op == "getitem" else expression.index_var
            builder.store_var(target, _item(sys.modules[_ARRAY_LOWERING], builder, expression.value, index))
        else:
            lower_expression(builder, target, expression)

    MLIRLower.lower_expr_assign = lower_fp8_too


def _item(lowering: Any, builder: Any, array_variable: Any, index: Any) -> Any:
    array = builder.load_var(array_variable)
    parts = enumerate(zip(builder.load_var(index), builder.get_numba_type(index), strict=True))
    places = [lowering._normalize_negative_index(array, place, axis, kind) for axis, (place, kind) in parts]
    is_dynamic = builder._is_dynamic_shared_memory(array)
    kind = builder.get_numba_type(array_variable)
    return utilities.array_element_value_load(kind, array, places, dynamic_shared_memory=is_dynamic)


class _Fp8Model(PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, values.integer_type(8))
