"""Teaches Numba's type inference what a wrapper is."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.cudadecl import registry
from numba.cuda.extending import core_models, register_model
from numba.cuda.typing.templates import AttributeTemplate, Signature

from coopbench.primitives.build.calls import CallError, Shim
from coopbench.primitives.frontends.protocol import Collective

from .values import describe, numba_type

CONSTANTS = (
    "threads_per_block",
    "items_per_thread",
    "tile_size",
    "threads_per_warp",
    "blocks_per_cluster",
    "storage_bytes",
)


def call_wrapper() -> None:
    """The key under which the lowering of every wrapper call is registered."""


class WrapperType(types.Callable, types.Dummy):
    """Equal wrappers have one type, so a device function that takes one is compiled once.

    Numba keeps the first instance of a type, so the name covers all that a build asks of `wrapper`.
    """

    def __init__(self, wrapper: Collective) -> None:
        self.wrapper = wrapper
        identity = repr((wrapper._identity_parts(exact=True), wrapper._tuned_problem))
        super().__init__(f"{str(wrapper).partition('(')[0]}[{hashlib.sha256(identity.encode()).hexdigest()[:16]}]")

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        python_signature = self.wrapper._signature
        try:
            bound = python_signature.bind(*args, **dict(kws)).arguments
        except TypeError as error:
            raise TypingError(f"{self.wrapper} takes {python_signature}: {error}.") from None
        folded = [types.unliteral(bound.get(name, types.none)) for name in python_signature.parameters]
        try:
            result = self.shim(folded).call.result
        except CallError as error:
            raise TypingError(str(error)) from None
        return Signature(numba_type(result.numpy) if result else types.none, folded, self, python_signature)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return call_wrapper

    def shim(self, argument_types: Sequence[Any]) -> Shim:
        parameters = self.wrapper._signature.parameters.values()
        return self.wrapper._shim(
            {
                parameter.name: describe(kind)
                for parameter, kind in zip(parameters, argument_types, strict=True)
                if parameter.default is parameter.empty or not isinstance(kind, types.NoneType | types.Omitted)
            }
        )


register_model(WrapperType)(core_models.OpaqueModel)


@registry.register_attr
class _WrapperAttributes(AttributeTemplate):
    key = WrapperType

    def generic_resolve(self, kind: WrapperType, name: str) -> Any:
        if name in kind.wrapper._methods:
            return WrapperType(getattr(kind.wrapper, name))
        if name not in CONSTANTS:
            return None
        value = getattr(kind.wrapper, name)
        return types.literal(value) if isinstance(value, int) else types.Tuple([types.literal(n) for n in value])
