"""Teaches the compiler what a wrapper is, and turns a call of one into a call of its C++ shim."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from numba_cuda_mlir import extending
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, func, llvm, memref, scf
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.datamodel.models import PrimitiveModel
from numba_cuda_mlir.numba_cuda.typing.templates import AttributeTemplate, Signature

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


class WrapperType(types.Function):
    """The compiler lowers a call of a `Function` through the type's `typing_key`, whatever the value is."""

    templates = ()

    def __init__(self, wrapper: Collective) -> None:
        self.wrapper = wrapper
        self.typing_key = CallLowering(wrapper)
        types.Type.__init__(self, wrapper._type_name)

    @property
    def key(self) -> str:
        return str(self.name)

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        result, folded = TYPES.type_call(self.wrapper, args, kws)
        return Signature(result, folded, None, self.wrapper._signature)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True


class _WrapperModel(PrimitiveModel):
    """All of a wrapper is in its type. A device function that takes one is passed a byte that it never reads."""

    def __init__(self, manager: Any, kind: WrapperType) -> None:
        super().__init__(manager, kind, values.integer_type(8))

    def as_argument(self, builder: Any, value: Any) -> Any:
        return values.integer(0, bits=8)


class _WrapperAttributes(AttributeTemplate):
    key = WrapperType

    generic_resolve = TYPES.type_attribute


def _lower_attribute(context: Any, builder: Any, target: Any, wrapper_variable: Any, name: str) -> None:
    value = getattr(builder.get_numba_type(wrapper_variable).wrapper, name)
    builder.store_var(target, builder.lower_literal_if_needed(value))


def install() -> None:
    extending.typeof_impl.register(Collective)(lambda wrapper, _: WrapperType(wrapper))
    extending.register_model(WrapperType)(_WrapperModel)
    extending.typing_registry.register_attr(_WrapperAttributes)
    extending.lowering_registry.lower_getattr_generic(WrapperType)(_lower_attribute)
    # A context that has not been set up yet will read the registries when it is, which takes a second.
    mlir_target.refresh_registries(typing=mlir_target._typingctx_initialized, target=mlir_target._targetctx_initialized)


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
