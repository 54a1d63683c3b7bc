"""A case's arrays on their way to the GPU's worker: as stretches of bytes, and views of those."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from coopbench.primitives.runtime.snapshots import ALIGNMENT, Region, shared_regions
from coopbench.primitives.runtime.views import View


@dataclass(frozen=True, eq=False)
class HostMemory:
    """The bytes of one array, or of several that overlap. An output that the kernel need not read has no `data`."""

    size: int
    data: NDArray[np.uint8] | None
    misalignment: int = 0


@dataclass(frozen=True)
class HostArray:
    """An array of any strides. The view's offset counts from the start of its memory."""

    view: View
    memory: HostMemory

    @property
    def start(self) -> int:
        """Where in the memory its lowest byte is."""
        return int(self.view.offset) + self.view.extent()[0]

    @property
    def span(self) -> int:
        low, high = self.view.extent()
        return high - low


def to_host_arrays(
    arrays: Mapping[str, NDArray[Any]], blank: Container[str], *, keeps_placement: bool
) -> dict[str, HostArray]:
    """With `keeps_placement`, arrays that overlap go on doing so, and each keeps its alignment."""
    names = list(arrays)
    extents = [byte_bounds(array) if array.size else (0, 0) for array in arrays.values()]
    regions = [Region(start, end, [number]) for number, (start, end) in enumerate(extents)]
    found = {}
    for start, end, members in shared_regions(extents) if keeps_placement else regions:
        lowest = arrays[names[members[0]]]
        is_blank = len(members) == 1 and names[members[0]] in blank and lowest.flags.c_contiguous
        data = None if is_blank or start == end else bytes_from(lowest, end - start)
        memory = HostMemory(end - start, data, start % ALIGNMENT if keeps_placement else 0)
        for number in members:
            array = arrays[names[number]]
            offset = array.ctypes.data - start if array.size else 0
            found[names[number]] = HostArray(View.of_numpy(array)._replace(offset=offset), memory)
    return {name: found[name] for name in names}


def bytes_from(array: NDArray[Any], size: int) -> NDArray[np.uint8]:
    """That many bytes, from the array's lowest on."""
    lowest = np.atleast_1d(array)[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    return as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,), writeable=False)
