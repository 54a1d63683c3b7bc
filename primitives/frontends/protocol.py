"""What passes between the front ends and the rest of the package: a wrapper, and a declared kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from coopbench.primitives.build.calls import Argument, Shim
from coopbench.primitives.build.needs import Block, CallSite
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.items.structs import DType

from .traits import Repair, Traits


class Collective:
    """What a front end may ask of a `Wrapper`. It is a base class so that a compiler can tell one by its class."""

    _methods: tuple[str, ...]
    _signature: inspect.Signature
    _type_name: str
    _traits: Traits
    _repaired: Callable[[Repair], "Collective"]
    _struct_copier: Callable[[DType], "Collective"]
    _shim: Callable[[Mapping[str, Argument]], Shim]
    _block: Callable[[], Block]
    _call_site: Callable[[Shim], CallSite]
    _simulate: Callable[[Sequence[Mapping[str, Any]]], list[Any]]


class Declaration(NamedTuple):
    """A kernel of the front end's own, and the signatures that the user limited it to, if any."""

    kernel: Any
    signatures: tuple[Signature, ...] = ()
