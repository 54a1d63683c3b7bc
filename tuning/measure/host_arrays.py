"""A case's arrays on their way to the GPU's worker: as stretches of bytes, and views of those."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from coopbench.primitives.runtime.snapshots import ALIGNMENT, Region, shared_regions
from coopbench.primitives.runtime.views import View

# Spoiling an array takes seconds for each gigabyte, which is not spent on one that the kernel is known to read.
_LARGEST_SPOILED = 1 << 26


class Stretch(NamedTuple):
    """The bytes of one array, or of several that overlap. An output that the kernel need not read has no `data`.

    Attributes:
        is_settled: Whether each run starts with its bytes as they are, neither poisoned nor spoiled. With no `data`,
            those are a filler.
    """

    size: int
    data: NDArray[np.uint8] | None
    misalignment: int
    is_settled: bool = False


class PackedArrays(NamedTuple):
    """A view's slot is the number of its stretch, and its offset counts from the start of that stretch."""

    stretches: list[Stretch]
    views: dict[str, View]


def pack(
    arrays: Mapping[str, NDArray[Any]],
    blank: Container[str],
    *,
    keeps_placement: bool,
    unread: Container[int] | None = None,
) -> PackedArrays:
    """With `keeps_placement`, arrays that overlap go on doing so, and each keeps its alignment.

    `unread` has the numbers of the arrays that the kernel only writes, if that is known.
    """
    names = list(arrays)
    extents = [byte_bounds(array) if array.size else (0, 0) for array in arrays.values()]
    separate = [Region(start, end, [number]) for number, (start, end) in enumerate(extents)]
    stretches, views = [], {}
    for slot, (start, end, members) in enumerate(shared_regions(extents) if keeps_placement else separate):
        lowest = arrays[names[members[0]]]
        is_blank = len(members) == 1 and names[members[0]] in blank and lowest.flags.c_contiguous
        is_unread = unread is not None and all(number in unread for number in members)
        is_settled = is_unread or (unread is not None and end - start > _LARGEST_SPOILED)
        data = None if is_blank or is_unread or start == end else bytes_from(lowest, end - start)
        stretches.append(Stretch(end - start, data, start % ALIGNMENT if keeps_placement else 0, is_settled))
        for number in members:
            array = arrays[names[number]]
            offset = array.ctypes.data - start if array.size else 0
            views[names[number]] = View.of_numpy(array)._replace(slot=slot, offset=offset)
    return PackedArrays(stretches, {name: views[name] for name in names})


def bytes_from(array: NDArray[Any], size: int) -> NDArray[np.uint8]:
    """That many bytes, from the array's lowest on."""
    lowest = np.atleast_1d(array)[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    return as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,), writeable=False)
