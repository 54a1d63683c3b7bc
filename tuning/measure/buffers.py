"""A case's arrays on the GPU, each between guard zones and with a copy of how it was at first."""

from collections.abc import Iterable

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from coopbench.primitives.machine.targets import checked, round_up
from coopbench.primitives.runtime.device import DEFAULT_STREAM

from .host_arrays import HostArray, HostMemory
from .instruments import allocate, download, free, upload

FILLER = 0xA5
_GUARD_BYTES = 1 << 20


class Allocation:
    """One `HostMemory` on the GPU.

    Attributes:
        live: The address of what the kernels work on, guard zones included.
        original: The address of a copy of all that, from which it is put back.
        start: How far into both of those the memory itself starts.
        is_read: Whether a kernel's work depends on what the memory held before it.
    """

    def __init__(self, memory: HostMemory) -> None:
        self.memory = memory
        self.is_read = memory.data is not None
        self.start = _GUARD_BYTES + memory.misalignment
        self.size = round_up(self.start + memory.size, 8) + _GUARD_BYTES
        self.live = allocate(self.size, FILLER)
        self.original = allocate(self.size, FILLER)
        if memory.data is not None:
            upload(self.original + self.start, memory.data)

    def free(self) -> None:
        free(self.live)
        free(self.original)


class Buffer:
    """One array in its allocation. Its bytes are those from its lowest to its highest, whatever its strides."""

    def __init__(self, array: HostArray, allocation: Allocation) -> None:
        self.array = array
        self.allocation = allocation
        self.address = allocation.live + allocation.start + int(array.view.offset)
        #: How far into the allocation its bytes start.
        self.start = allocation.start + array.start

    @property
    def is_blank(self) -> bool:
        """Whether it is an output that comes with no values."""
        return self.array.memory.data is None

    def read(self) -> NDArray[np.uint8]:
        return download(self.allocation.live + self.start, self.array.span, np.uint8)

    def first_bytes(self) -> NDArray[np.uint8]:
        """Those that it has before each run."""
        return download(self.allocation.original + self.start, self.array.span, np.uint8)

    def start_from(self, data: NDArray[np.uint8]) -> None:
        """Make these the bytes that it has before each run."""
        upload(self.allocation.original + self.start, data)


def restore(allocations: Iterable[Allocation]) -> None:
    """Guard zones included."""
    for each in allocations:
        checked(driver.cuMemcpyDtoDAsync(each.live, each.original, each.size, DEFAULT_STREAM))


def restore_data(allocations: Iterable[Allocation], stream: int) -> None:
    for each in allocations:
        checked(driver.cuMemcpyDtoDAsync(each.live + each.start, each.original + each.start, each.memory.size, stream))
