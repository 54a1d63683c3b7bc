"""What the interpreter notes of a kernel."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from coopbench.primitives.frontends.protocol import Collective
from coopbench.primitives.frontends.traits import NO_REPAIR, Repair, Traits
from coopbench.primitives.items.structs import DType

from .inlining import SourceSite
from .values import Guard, Op, Padding, Path, Value


@dataclass(eq=False)
class WrapperCall:
    """One call of a wrapper.

    Attributes:
        arguments: Those that were given, by the names of the wrapper's parameters.
        tile: The argument that it works on, which is a local array or one value for each thread.
        tile_variable: What the source calls that.
        padding: The tile's, before the call.
        shared_by: How many consecutive threads all make the call, if one does.
        repair: How it must change. That is decided once all the kernel's calls are known.
    """

    site: SourceSite
    wrapper: Collective
    traits: Traits
    arguments: Mapping[str, Value]
    tile: Value
    tile_variable: str
    padding: Padding
    guards: tuple[Guard, ...]
    shared_by: int
    is_result_used: bool
    repair: Repair = NO_REPAIR

    @functools.cached_property
    def repaired_wrapper(self) -> Collective:
        return self.wrapper if self.repair == NO_REPAIR else self.wrapper._repaired(self.repair)

    @property
    def loaded_tile(self) -> Path | None:
        """The local array that a load fills. None for any other call."""
        return self.tile.parts[0] if self.traits.role == "load" and self.tile.op is Op.LOCAL_ARRAY else None

    @property
    def may_diverge(self) -> bool:
        """Whether some threads of its group may make it without the others."""
        return self.shared_by < self.traits.threads

    @property
    def unshared_array(self) -> Value | None:
        """The array that it loads or stores, if that may differ between the threads of its group."""
        array = self.arguments.get("src") or self.arguments.get("dst")
        return array if array and array.shared_by < self.traits.threads else None

    def padding_after(self, name: str) -> Padding | None:
        """That of the local array which is given as `name`. None if the call leaves that array as it is."""
        traits = self.traits
        if traits.role == "load":
            if "fill" in self.arguments or name != "items":
                return Padding(loader=traits)
            return Padding(frozenset({self.tile.parts[0]}), is_zero=True, loader=traits)
        if (traits.role, name) in (("scan", "out"), ("sort", "keys"), ("sort", "values")):
            # The real items stay at the front of a blocked tile.
            loader = self.padding.loader
            is_blocked = loader and "striped" not in (loader.gives, traits.gives)
            return Padding(self.padding.loaded_into, loader=loader) if is_blocked else Padding()
        return None if name == "items" else Padding()


class Access(NamedTuple):
    """An index into one of the kernel's arguments. With a `call`, a load or store of the tile at its start."""

    array: Value
    guards: tuple[Guard, ...]
    is_write: bool
    call: WrapperCall | None = None


class BufferFill(NamedTuple):
    """A loop whose variable indexes a write to a local or shared array of this length."""

    length: Value
    loop: Value
    guards: tuple[Guard, ...]


@dataclass
class Findings:
    """Local arrays go by the paths of their allocations.

    Attributes:
        callees: The code of the device functions that the kernel was followed into.
        lost_arrays: Arguments, or parts of them, that go where the analysis cannot follow.
        read_arrays: The local arrays that the kernel's own code reads.
        accumulated_tiles: The local arrays whose padding changes a running total in the kernel's own code.
        minuends: The constants that it subtracts from. A kernel that counts its own padding has its tile among them.
        struct_copies: The assignments in loops of a struct that a wrapper gave, with that wrapper and the dtype.
        has_shared_arrays: Whether the kernel's own code declares any.
    """

    callees: set[CodeType] = field(default_factory=set)
    calls: list[WrapperCall] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    buffer_fills: list[BufferFill] = field(default_factory=list)
    lost_arrays: list[Value] = field(default_factory=list)
    read_arrays: set[Path] = field(default_factory=set)
    accumulated_tiles: set[Path] = field(default_factory=set)
    minuends: set[int] = field(default_factory=set)
    struct_copies: dict[Path, tuple[Collective, DType]] = field(default_factory=dict)
    has_shared_arrays: bool = False
