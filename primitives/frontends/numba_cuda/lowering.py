"""Teaches Numba what a wrapper is, and turns a call of one into a call of its C++ shim."""

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, cudadecl, types
from numba.cuda.cudaimpl import registry
from numba.cuda.extending import core_models, register_model
from numba.cuda.typing.templates import AttributeTemplate, Signature

from coopbench.primitives.build.calls import Parameter, Shim
from coopbench.primitives.build.lengths import trap_assembly
from coopbench.primitives.frontends.protocol import Collective

from . import values


def call_wrapper() -> None:
    """The key under which the lowering of every wrapper call is registered."""


class WrapperType(types.Callable, types.Dummy):
    def __init__(self, wrapper: Collective) -> None:
        self.wrapper = wrapper
        super().__init__(wrapper._type_name)

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        result, folded = values.TYPES.type_call(self.wrapper, args, kws)
        return Signature(result, folded, self, self.wrapper._signature)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return call_wrapper


class _WrapperAttributes(AttributeTemplate):
    key = WrapperType

    generic_resolve = values.TYPES.type_attribute


def install() -> None:
    register_model(WrapperType)(core_models.OpaqueModel)
    cudadecl.registry.register_attr(_WrapperAttributes)
    registry.lower(call_wrapper, WrapperType, types.VarArg(types.Any))(_lower_call)
    registry.lower_getattr_generic(WrapperType)(_lower_constant_attribute)
    registry.lower_constant(WrapperType)(lambda context, builder, kind, value: context.get_dummy_value())


def _lower_constant_attribute(context: Any, builder: Any, kind: WrapperType, value: Any, name: str) -> Any:
    result = context.typing_context.resolve_getattr(kind, name)
    return context.get_constant_generic(builder, types.unliteral(result), getattr(kind.wrapper, name))


def _lower_call(context: Any, builder: Any, signature: Any, passed_values: Sequence[Any]) -> Any:
    wrapper_kind, *kinds = signature.args
    wrapper = wrapper_kind.wrapper
    shim = values.TYPES.shim(wrapper, kinds)
    # Numba compiles a device function once, and hands its files to every caller. With the call site among those
    # files, a kernel learns of all the wrappers that it reaches.
    for file in (wrapper._call_site(shim), *(file for function in shim.call.functions for file in function.files)):
        context.active_code_library.add_linking_file(file)
    passed = dict(zip(wrapper._signature.parameters, zip(kinds, passed_values[1:], strict=True), strict=True))
    operands = []
    for parameter in shim.call.parameters:
        operands += _operands(context, builder, shim, parameter, *passed[parameter.name])
    if result := shim.call.result:
        new_slot = values.new_returnable_slot if result.is_struct else values.new_slot
        operands.append(new_slot(builder, result.size))
    prototype = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, shim.symbol), operands)
    return values.read(context, builder, operands[-1], result.numpy) if result else None


def _operands(context: Any, builder: Any, shim: Shim, parameter: Parameter, kind: Any, value: Any) -> list[Any]:
    if parameter.kind == "scalar":
        slot = values.new_slot(builder, parameter.dtype.size)
        values.write(context, builder, slot, parameter.dtype.numpy, kind, value)
        return [slot]
    array = context.make_array(kind)(context, builder, value)
    data, length = builder.bitcast(array.data, values.POINTER), builder.extract_value(array.shape, 0)
    if parameter.kind in ("items", "storage"):
        _guard_length(context, builder, shim, parameter, length)
        return [data]
    return [data, length] if parameter.kind == "span" else [data, length, builder.extract_value(array.strides, 0)]


def _guard_length(context: Any, builder: Any, shim: Shim, parameter: Parameter, length: Any) -> None:
    wrong = "<" if parameter.kind == "storage" else "!="
    with builder.if_then(builder.icmp_signed(wrong, length, length.type(parameter.length)), likely=False):
        if "g" in context.active_code_library._nvvm_options:
            message = f"{parameter.name} must have {parameter.length} items, as the wrapper was built for"
            context.fndesc.call_conv.return_user_exc(builder, ValueError, (message,))
        else:
            text = trap_assembly(shim, parameter)
            builder.asm(ir.FunctionType(ir.VoidType(), [length.type]), text, "l", [length], side_effect=True)
