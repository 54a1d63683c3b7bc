"""Turns a wrapper call into a call of its C++ shim."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, func, llvm, memref, scf
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.numba_cuda import types

from coopbench.primitives.build.calls import Parameter, Shim
from coopbench.primitives.build.lengths import trap_assembly
from coopbench.primitives.build.needs import CallSite
from coopbench.primitives.frontends.protocol import Collective

from . import values
from .signatures import TYPES

# A device function reaches its callers only as MLIR text. So each call of a shim has an attribute with a key, and
# a kernel finds all the wrappers that it reaches by the keys in its text.
_SITE_ATTRIBUTE = "coopbench.site"
_sites: dict[str, CallSite] = {}


def call_sites(mlir: str) -> list[CallSite]:
    return [_sites[key] for key in set(re.findall(rf'{re.escape(_SITE_ATTRIBUTE)} = "(\w+)"', mlir))]


class CallLowering(utilities.DeferredLowering):
    """The compiler calls this to lower a call of the wrapper."""

    def __init__(self, wrapper: Collective) -> None:
        self._wrapper = wrapper

    def __call__(self, builder: Any, target: Any, args: Sequence[Any], kwargs: Sequence[tuple[str, Any]]) -> None:
        wrapper = self._wrapper
        passed = wrapper._signature.bind(*args, **dict(kwargs)).arguments
        kinds = {name: builder.get_numba_type(variable) for name, variable in passed.items()}
        shim = TYPES.shim(wrapper, [kinds.get(name, types.none) for name in wrapper._signature.parameters])
        operands = []
        for parameter in shim.call.parameters:
            value = builder.load_var(passed[parameter.name])
            operands += _operands(builder, shim, parameter, kinds[parameter.name], value)
        if result := shim.call.result:
            with builder.alloca_insertion_point():
                operands.append(values.new_slot(result.size))
        prototype = ir.FunctionType.get([operand.type for operand in operands], [])
        utilities.get_or_insert_function(shim.symbol, prototype, builder.mlir_gpu_module)
        call = func.CallOp([], shim.symbol, operands)
        key = hashlib.sha256(f"{wrapper._type_name} {shim.symbol}".encode()).hexdigest()[:16]
        _sites[key] = wrapper._call_site(shim)
        call.attributes[_SITE_ATTRIBUTE] = ir.StringAttr.get(key)
        builder.store_var(target, values.read(operands[-1], result.numpy) if result else ir.NoneType.get())


def _operands(builder: Any, shim: Shim, parameter: Parameter, kind: Any, value: Any) -> list[Any]:
    if parameter.kind == "scalar":
        with builder.alloca_insertion_point():
            slot = values.new_slot(parameter.dtype.size)
        if parameter.dtype.is_struct:
            values.clear(slot, parameter.dtype.size)
        values.write(slot, parameter.dtype.numpy, kind, value)
        return [slot]
    data, length, stride = _array_parts(kind, value)
    if parameter.kind in ("items", "storage"):
        _guard_length(shim, parameter, length)
        return [data]
    return [data, length] if parameter.kind == "span" else [data, length, stride]


def _array_parts(kind: Any, array: Any) -> tuple[Any, Any, Any]:
    """The address, the length and the stride in bytes of a 1-D array."""
    if isinstance(kind, types.NestedArray):
        return array, values.integer(kind.shape[0]), values.integer(kind.strides[0])
    unit = ArrayStorageLayout(kind).unit_bytes
    _, _, length, stride = memref.extract_strided_metadata(array)
    stride_bytes = arith.muli(utilities.i64_of(stride), values.integer(unit))
    return utilities.memref_data_pointer(array, unit_bytes=unit), utilities.i64_of(length), stride_bytes


def _guard_length(shim: Shim, parameter: Parameter, length: Any) -> None:
    wrong = arith.CmpIPredicate.slt if parameter.kind == "storage" else arith.CmpIPredicate.ne
    branch = scf.IfOp(arith.cmpi(wrong, length, values.integer(parameter.length)))
    with ir.InsertionPoint(branch.then_block):
        llvm.inline_asm(None, [length], trap_assembly(shim, parameter), "l", has_side_effects=True)
        scf.yield_([])
