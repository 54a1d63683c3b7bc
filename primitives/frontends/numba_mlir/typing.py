"""Teaches the compiler's type inference what a wrapper is."""

from collections.abc import Mapping, Sequence
from typing import Any

from numba_cuda_mlir import extending
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.datamodel.models import PrimitiveModel
from numba_cuda_mlir.numba_cuda.typing.templates import AttributeTemplate, Signature

from coopbench.primitives.frontends.protocol import Collective

from . import values
from .lowering import CallLowering
from .signatures import TYPES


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
