"""Copies a call's arguments to the host, with their strides, their alignment, and the memory that they share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arguments import unflattened
from .arrays.library import Loan, is_array, view_of
from .borrowing import Borrowing
from .captures import refuse_capture
from .runtime import Runtime
from .views import View

#: A copy's address is the same as its original's modulo this.
ALIGNMENT = 256


class Region(NamedTuple):
    """A stretch of memory, and the numbers of the arrays that lie in it."""

    start: int
    end: int
    members: list[int]


class Snapshot(NamedTuple):
    """A call's arguments with NumPy's arrays in place of its own, and the GPU that it would run on."""

    arguments: list[Any]
    device: int


def shared_regions(extents: Sequence[tuple[int, int]]) -> list[Region]:
    """Joins the extents that overlap. Each is a first address and the one after the last."""
    regions: list[Region] = []
    for number, (start, end) in sorted(enumerate(extents), key=lambda pair: pair[1]):
        if regions and start < regions[-1].end and start < end:
            last = regions[-1]
            regions[-1] = Region(last.start, max(last.end, end), [*last.members, number])
        elif start < end:
            regions.append(Region(start, end, [number]))
    empty = [Region(start, end, [number]) for number, (start, end) in enumerate(extents) if start == end]
    return regions + empty


def aligned_bytes(size: int, address: int) -> NDArray[np.uint8]:
    """Zeros on the host that are aligned as that address is."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    skipped = (address - memory.ctypes.data) % ALIGNMENT
    return memory[skipped : skipped + size]


def array_in(memory: NDArray[np.uint8], view: View, offset: int) -> NDArray[Any]:
    """An array with the view's layout, whose first item is that many bytes into the memory."""
    shape, strides = (tuple(map(int, sizes)) for sizes in (view.shape, view.strides))
    return np.ndarray(shape, view.item.numpy, memory, offset, strides if memory.size else None)


def take_snapshot(runtime: Runtime, loans: Sequence[Loan], stream: Any) -> Snapshot:
    """It waits for the work that is still to fill the arrays, and writes to none of them."""
    borrowing = Borrowing(runtime, loans, stream)
    # A capture that is not known here, such as another thread's, must survive the copies too.
    with runtime.device(borrowing.device).current(), runtime.driver.despite_captures():
        streams = [borrowing.stream_handle, *(loan.own_stream for loan in loans if loan.own_stream)]
        refuse_capture(runtime.driver, streams)
        return _copy_arguments(runtime, borrowing)


def _copy_arguments(runtime: Runtime, borrowing: Borrowing) -> Snapshot:
    values = borrowing.values
    with borrowing:
        words = borrowing.addresses_for_reading()
        layouts = borrowing.layouts
        positions = [position for position, layout in enumerate(layouts) if is_array(layout)]
        views = [view_of(layouts[position]) for position in positions]
        addresses = [words[position] for position in positions]
        extents = [view.extent(address) for address, view in zip(addresses, views, strict=True)]
        for start, end, members in shared_regions(extents):
            memory = aligned_bytes(end - start, start)
            if memory.size:
                runtime.driver.copy(memory.ctypes.data, start, memory.size, borrowing.stream_handle)
                runtime.driver.synchronize(borrowing.stream_handle)
            for number in members:
                values[positions[number]] = array_in(memory, views[number], addresses[number] - start)
    return Snapshot(unflattened(values), borrowing.device)
