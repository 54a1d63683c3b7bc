"""A case's arrays on the GPU, each between guard zones and with a copy of how it was at first."""

from collections.abc import Iterable

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from coopbench.primitives.machine.targets import checked, round_up
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.views import View

from .host_arrays import Stretch
from .instruments import allocate, download, free, upload

FILLER = 0xA5
_GUARD_BYTES = 1 << 20


class GuardedMemory:
    """One `Stretch` on the GPU.

    Attributes:
        live: The address of what the kernels work on, guard zones included.
        original: The address of a copy of all that, from which it is put back.
        start, end: How far into both of those the stretch itself starts and ends.
        is_read: Whether a kernel's work depends on what the memory held before it.
    """

    def __init__(self, stretch: Stretch) -> None:
        self.stretch = stretch
        self.is_read = stretch.data is not None
        self.start = _GUARD_BYTES + stretch.misalignment
        self.end = self.start + stretch.size
        self.size = round_up(self.end, 8) + _GUARD_BYTES
        self.live = allocate(self.size, FILLER)
        try:
            self.original = allocate(self.size, FILLER)
        except RuntimeError:
            free(self.live)
            raise
        if stretch.data is not None:
            upload(self.original + self.start, stretch.data)


class Buffer:
    """One array on the GPU. Its bytes are those from its lowest to its highest, whatever its strides.

    Attributes:
        start, end: How far into the memory its bytes start and end.
        live, original: The addresses of its bytes in the memory's two copies.
        is_blank: Whether it is an output that comes with no values.
    """

    def __init__(self, view: View, memory: GuardedMemory) -> None:
        self.view = view
        self.memory = memory
        first_item = memory.start + int(view.offset)
        self.address = memory.live + first_item
        self.start, self.end = (first_item + offset for offset in view.extent())
        self.span = self.end - self.start
        self.live = memory.live + self.start
        self.original = memory.original + self.start
        self.is_blank = memory.stretch.data is None and not memory.stretch.is_settled

    def read(self) -> NDArray[np.uint8]:
        return download(self.live, self.span, np.uint8)


def restore(memories: Iterable[GuardedMemory]) -> None:
    """Guard zones included."""
    for each in memories:
        checked(driver.cuMemcpyDtoDAsync(each.live, each.original, each.size, DEFAULT_STREAM))


def restore_data(memories: Iterable[GuardedMemory], stream: int) -> None:
    for each in memories:
        checked(driver.cuMemcpyDtoDAsync(each.live + each.start, each.original + each.start, each.stretch.size, stream))
