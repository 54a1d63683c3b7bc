"""Fills the gaps that numba-cuda 0.30 has in its arrays of bfloat16, FP8 and structs."""

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, cudaimpl, types
from numba.cuda.extending import core_models, register_model
from numba.cuda.np import arrayobj

from coopbench.primitives.frontends import fp8_type

from . import IR_PACKAGE
from .values import POINTER, TYPES


class _Fp8Model(core_models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.IntType(8))


def install() -> None:
    fp8_class = fp8_type.install(IR_PACKAGE)
    register_model(fp8_class)(_Fp8Model)
    _allow_local_arrays(fp8_class)
    _store_structs_as_words()
    _offset_structs_as_bytes()


def _allow_local_arrays(fp8_class: Any) -> None:
    """Numba has no local or shared arrays of bfloat16 or FP8, and aligns one of structs only to a byte."""
    allocate = cudaimpl._generic_array

    def allocate_any(context: Any, builder: Any, shape: Any, dtype: Any, *args: Any, **options: Any) -> Any:
        if dtype == types.bfloat16 or isinstance(dtype, fp8_class):
            # To LLVM they are integers.
            dtype = types.Integer.from_bitwidth(dtype.bitwidth, signed=False)
        elif isinstance(dtype, types.Record):
            options["alignment"] = max(options.get("alignment") or 1, TYPES.word_bytes(dtype))
        return allocate(context, builder, shape, dtype, *args, **options)

    cudaimpl._generic_array = allocate_any


def _store_structs_as_words() -> None:
    """Numba copies a struct a byte at a time, even one whose fields it reads as aligned."""
    store_item = arrayobj.store_item

    def store_item_as_words(context: Any, builder: Any, array_kind: Any, value: Any, address: Any) -> Any:
        size = TYPES.aligned_word_bytes(array_kind)
        if size == 1:
            return store_item(context, builder, array_kind, value, address)
        pointer = ir.IntType(8 * size).as_pointer()
        source, target = builder.bitcast(value, pointer), builder.bitcast(address, pointer)
        places = [[ir.IntType(32)(index)] for index in range(array_kind.dtype.size // size)]
        words = [builder.load(builder.gep(source, place, inbounds=True), align=size) for place in places]
        for place, word in zip(places, words, strict=True):
            builder.store(word, builder.gep(target, place, inbounds=True), align=size)
        return None

    arrayobj.store_item = store_item_as_words


def _offset_structs_as_bytes() -> None:
    """Numba computes the address of a strided array's item as an integer, and casts that to a pointer.

    If the item is a struct, CUDA 13.0 fails to link `__isGlobal` of such a pointer.
    """
    pointer_add = cgutils.pointer_add

    def add_bytes(builder: Any, pointer: Any, offset: Any, return_type: Any = None) -> Any:
        if not isinstance(pointer.type.pointee, ir.Aggregate):
            return pointer_add(builder, pointer, offset, return_type)
        steps = [cgutils.intp_t(offset) if isinstance(offset, int) else offset]
        return builder.bitcast(builder.gep(builder.bitcast(pointer, POINTER), steps), return_type or pointer.type)

    cgutils.pointer_add = add_bytes
