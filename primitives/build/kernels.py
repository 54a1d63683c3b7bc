"""A finished kernel: its cubin, and all that a launch must know of it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from . import cache
from .needs import Block


class ArrayField(StrEnum):
    """The 64-bit parameters that can stand for an array. `SHAPE` and `STRIDES` are one for each axis."""

    ZERO = "zero"
    SIZE = "size"
    ITEM_BYTES = "item_bytes"
    ADDRESS = "address"
    SHAPE = "shape"
    STRIDES = "strides"


class DebugError(NamedTuple):
    """An exception that a kernel with debug=True can raise, and where in its source."""

    kind: type[BaseException]
    args: tuple[object, ...]
    place: str


@dataclass(frozen=True)
class Cubin:
    """What the linker made of one kernel.

    Attributes:
        registers: For each thread, as are `local_bytes` and `spill_bytes`.
        static_shared_bytes: For each block.
        written_parameters: The kernel's pointer parameters, by number, through which it is seen to write.
    """

    image: bytes = field(repr=False)
    registers: int = 0
    static_shared_bytes: int = 0
    local_bytes: int = 0
    spill_bytes: int = 0
    written_parameters: tuple[int, ...] = ()

    def to_bytes(self) -> bytes:
        facts = {name: value for name, value in vars(self).items() if name != "image"}
        return json.dumps(facts).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, data: bytes) -> "Cubin":
        header, image = data.split(b"\n", 1)
        return msgspec.convert(json.loads(header) | {"image": image}, cls)


@dataclass(frozen=True, eq=False)
class BuiltKernel:
    """A kernel that is ready to load.

    Attributes:
        name: The entry point's symbol in the cubin.
        cubin_key: Where the cache has the cubin, if it does.
        array_fields: How its front end passes an array.
        stride_units: For each array argument, the bytes that its strides count in. Left out, they count bytes.
        block: The block that its wrappers were built for. None if it calls none.
        scratch_bytes: The dynamic shared memory that its wrappers need.
        is_cooperative: Whether it has a barrier for the whole grid.
        carveout: The share of the L1 cache, in percent, that it prefers as shared memory.
        debug_errors: With debug=True, the exceptions by the code that the kernel leaves in a global.
        look_back_states: The positions of the arguments that must be zeros when it starts.
        captured: Device arrays whose addresses are compiled in, and which must live as long as the kernel.
        gather_evidence: Lowers and links it again, and gives the `Evidence` for its findings. A pickle leaves this out.
    """

    name: str
    cubin: Cubin
    cubin_key: str | None = None
    array_fields: tuple[ArrayField, ...] = ()
    stride_units: tuple[int, ...] = ()
    block: Block | None = None
    blocks_per_cluster: int = 1
    scratch_bytes: int = 0
    is_cooperative: bool = False
    carveout: int | None = None
    debug_errors: Mapping[int, DebugError] | None = None
    look_back_states: tuple[int, ...] = ()
    captured: tuple[object, ...] = ()
    gather_evidence: Any = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"gather_evidence": None}

    @property
    def shared_bytes(self) -> int:
        return self.cubin.static_shared_bytes + self.scratch_bytes


def cached_kernel(inputs: tuple[object, ...], build: Callable[[], BuiltKernel]) -> BuiltKernel:
    """The kernel that `build` gave for these inputs in any process, or else its result now.

    A cubin is stored once, under the hash of its lowered code. This entry only leads there, so that a later
    process need not lower the kernel to find it.
    """
    key = cache.key_for(inputs)
    if stored := cache.load(key):
        note = json.loads(stored)
        # The cache may have dropped the cubin.
        if cubin := cache.load(note["cubin_key"]):
            return msgspec.convert(note | {"cubin": Cubin.from_bytes(cubin)}, BuiltKernel)
    kernel = build()
    if kernel.cubin_key and kernel.debug_errors is None and not kernel.captured:
        cache.store(key, msgspec.json.encode(vars(kernel) | {"cubin": None}))
    return kernel
