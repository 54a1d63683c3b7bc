"""Slabs, through which the kernels that order keys read and write columns.

A group holds a whole row, so its own accesses to a column would not coalesce. A block therefore copies a slab of
neighbouring columns to shared memory, with neighbouring threads on neighbouring addresses. Its groups work on the
columns there, and their results go back the same way. Warps take a column each, and a whole block takes them in turn.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import threads_for
from coopbench.ops.core.rows import is_columnar, row_count, row_index, rows_in
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import OLDEST, round_up
from coopbench.primitives.policy.knobs import MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.policy import Policy

from .row_groups import RowGroup, group_knobs

#: A few lanes take a row this wide, so a warp reads whole sectors with no slab.
WIDEST_COLUMN_WITHOUT_SLAB = 64
#: In a block whose warps, or parts of warps, take a column each.
SIDE_BY_SIDE_THREADS = 256
#: A block that takes columns in turn has a slab this wide, if shared memory allows.
WIDEST_BYTES = 32
#: A slab is halved so that two blocks fit a multiprocessor, but not to less than this.
LEAST_SHARING_BYTES = 16
WARP = 32
_ALL_BANKS_BYTES = 128
# For what the driver and a kernel's smaller wrappers take of a block's shared memory.
_RESERVED_BYTES = 2048
# A thread's loads that are on their way at once take this many registers.
_LOADING_WORDS = 32


class Slab(NamedTuple):
    """How a block's columns lie in its dynamic shared memory.

    Attributes:
        length: The most items of a column.
        run: The items of a column that one thread takes. Each run begins `run_pitch` items after the one before.
        pitch: The bytes from one column to the next.
        start: The bytes before the first column, which the kernel uses as it likes.
    """

    threads: int
    columns: int
    length: int
    run: int
    pitch: int
    start: int = 0

    @property
    def run_pitch(self) -> int:
        """An odd count keeps the threads' runs in different banks."""
        return self.run | 1

    @property
    def shared_bytes(self) -> int:
        return self.start + self.columns * self.pitch

    def launch(
        self, planner: Planner, group: RowGroup, make: Callable[..., Any], *arguments: Any, **options: Any
    ) -> None:
        """A block for each slab of the first argument."""
        blocks = ceil_div(row_count(arguments[0]), self.columns)
        planner.launch(group.kernel(make, slab=self, **options), blocks, *arguments, shared_bytes=self.shared_bytes)


def has_long_columns(planner: Planner, view: View) -> bool:
    """Whether the kernels for rows would waste most of each sector. That costs a small array little."""
    return bool(is_columnar(view) & (view.shape[-1] > WIDEST_COLUMN_WITHOUT_SLAB)) and not planner.is_small(view)


def column_group(planner: Planner, key: ItemType, size: int, items: int, **knobs: Any) -> RowGroup:
    """A group that holds `size` keys, with about `items` for each thread."""
    group_size = threads_for(size, items)
    if group_size == 2 * WARP and key.size <= 4:
        # Warps work side by side, which is worth twice the items.
        group_size = WARP
    shape = group_knobs(size, group_size, SIDE_BY_SIDE_THREADS)
    # One block loads its slab while another works.
    shape[MIN_BLOCKS.name] = 2 if shape["lanes"] else 0
    return RowGroup(Policy(shape | knobs, arch=planner.arch_name))


def widest_slab(
    planner: Planner,
    x: View,
    group: RowGroup,
    *,
    length: int,
    run: int,
    result_bytes: int = 0,
    start_for: Callable[[RowGroup, Slab], int] = lambda group, slab: 0,
) -> tuple[RowGroup, Slab] | None:
    """The slab, and the group in a block that suits it. None if shared memory does not hold two columns.

    Args:
        result_bytes: A column has room for at least this much.
        start_for: Gives the slab's `start`.
    """
    arch = planner.target.arch if planner.target else OLDEST
    column_bytes = max(length // run * (run | 1) * x.item.size, result_bytes)
    columns = group.threads // group.size if group.lanes else WIDEST_BYTES // x.item.size
    while columns > 1:
        if group.lanes:
            group = group.with_knobs({THREADS.name: columns * group.lanes})
        slab = Slab(group.threads, columns, length, run, column_pitch(column_bytes, columns))
        sharing_blocks = 2 if columns * x.item.size > LEAST_SHARING_BYTES else 1
        room = arch.shared_bytes_per_block // sharing_blocks - _RESERVED_BYTES
        fills_gpu = group.lanes or columns == 2 or row_count(x) >= columns * planner.multiprocessors
        # The wrappers that `start_for` makes would refuse a block that is far too large.
        if fills_gpu and slab.shared_bytes <= room:
            slab = slab._replace(start=round_up(start_for(group, slab), VECTOR_BYTES))
            if slab.shared_bytes <= room:
                return group, slab
        columns //= 2
    return None


def column_pitch(column_bytes: int, columns: int) -> int:
    """The columns begin in different banks, and each at a whole vector."""
    return round_up(column_bytes, _ALL_BANKS_BYTES) + max(_ALL_BANKS_BYTES // columns, VECTOR_BYTES)


def slab_loader(slab: Slab, item: ItemType) -> Any:
    """A device function that copies the rows of `x` from `first_row` on to `staged`. A barrier follows.

    A slab that reaches past the last row gets that row again.
    """
    find_share = _share_finder(slab)
    lines = slab.threads // slab.columns
    batch = min(_LOADING_WORDS // max(item.size // 4, 1), math.ceil(slab.length / lines))
    pitch = slab.pitch // item.size
    run = np.uint32(slab.run)
    gap = slab.run_pitch - slab.run
    kind = item.numpy

    @cuda.jit(device=True, forceinline=True)
    def load_slab(x: Any, first_row: int, staged: Any) -> None:
        column, line = find_share(x)
        own = x[row_index(x, min(first_row + column, rows_in(x) - 1))]
        last = np.uint32(own.size - 1)
        held = cuda.local.array(batch, kind)
        for first in range(0, own.size, batch * lines):
            # Past the end, the last item is read again, so that all the loads can start at once.
            for i in range(batch):
                held[i] = own[min(np.uint32(first + line + i * lines), last)]
            for i in range(batch):
                place = np.uint32(first + line + i * lines)
                if place <= last:
                    staged[np.uint32(column * pitch + place + np.uint32(place // run) * gap)] = held[i]
        cuda.syncthreads()

    return load_slab


def slab_storer(slab: Slab, item: ItemType) -> Any:
    """A device function that fills the rows of `to` from `first_row` on from `staged`, which has no gaps after runs."""
    find_share = _share_finder(slab)
    lines = slab.threads // slab.columns
    pitch = slab.pitch // item.size

    @cuda.jit(device=True, forceinline=True)
    def store_slab(to: Any, first_row: int, staged: Any) -> None:
        column, line = find_share(to)
        if first_row + column < rows_in(to):
            own = to[row_index(to, first_row + column)]
            for place in range(line, own.size, lines):
                own[np.uint32(place)] = staged[np.uint32(column * pitch + place)]

    return store_slab


def slab_gatherer(slab: Slab, origin: ItemType) -> Any:
    """As `slab_storer`, but `staged` has places in the rows of `values`, and `to` gets the items at those."""
    find_share = _share_finder(slab)
    lines = slab.threads // slab.columns
    pitch = slab.pitch // origin.size

    @cuda.jit(device=True, forceinline=True)
    def gather_slab(to: Any, first_row: int, staged: Any, values: Any) -> None:
        column, line = find_share(to)
        if first_row + column < rows_in(to):
            at = row_index(to, first_row + column)
            own = to[at]
            own_values = values[at]
            for place in range(line, own.size, lines):
                own[np.uint32(place)] = own_values[np.uint64(staged[np.uint32(column * pitch + place)])]

    return gather_slab


def _share_finder(slab: Slab) -> Any:
    """A device function from an array to this thread's column of the slab, and its first place in that column.

    A call's arrays need not all be columns. Neighbouring threads go whichever way this one's items are neighbours.
    """
    columns = slab.columns
    lines = slab.threads // slab.columns

    @cuda.jit(device=True, forceinline=True)
    def find_share(array: Any) -> tuple[Any, Any]:
        rank = np.uint32(cuda.threadIdx.x)
        if array.strides[-1] == array.itemsize:
            return np.int64(rank // lines), np.int64(rank % lines)
        return np.int64(rank % columns), np.int64(rank // columns)

    return find_share
