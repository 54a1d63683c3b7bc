"""Teaches Numba's type inference what a wrapper is."""

from collections.abc import Mapping, Sequence
from typing import Any

from numba.cuda import types
from numba.cuda.cudadecl import registry
from numba.cuda.extending import core_models, register_model
from numba.cuda.typing.templates import AttributeTemplate, Signature

from coopbench.primitives.frontends.protocol import Collective

from .values import TYPES


def call_wrapper() -> None:
    """The key under which the lowering of every wrapper call is registered."""


class WrapperType(types.Callable, types.Dummy):
    def __init__(self, wrapper: Collective) -> None:
        self.wrapper = wrapper
        super().__init__(wrapper._type_name)

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        result, folded = TYPES.type_call(self.wrapper, args, kws)
        return Signature(result, folded, self, self.wrapper._signature)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return call_wrapper


register_model(WrapperType)(core_models.OpaqueModel)


@registry.register_attr
class _WrapperAttributes(AttributeTemplate):
    key = WrapperType

    generic_resolve = TYPES.type_attribute
