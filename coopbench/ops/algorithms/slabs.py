"""Hands columns to a tile function that orders a row.

Its threads hold a whole row, so their own accesses to a column would not coalesce. A block therefore copies a slab of
neighbouring columns to shared memory, with neighbouring threads on neighbouring addresses. The function gets the
columns there, and its results go back the same way. Warps take a column each, and a whole block takes them in turn.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import threads_for
from coopbench.ops.core.rows import is_columnar, row_count, row_index, rows_in
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import OLDEST, round_up
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.policy import Policy

from .keys import SortedRows
from .row_functions import Layout, RowFunction, lowered
from .row_groups import group_knobs
from .tile_rows import capacity, team_size

#: A few lanes take a row this wide, so a warp reads whole sectors with no slab.
WIDEST_COLUMN_WITHOUT_SLAB = 64
#: In a block whose warps, or parts of warps, take a column each.
SIDE_BY_SIDE_THREADS = 256
WARP = 32
# A block that takes columns in turn has a slab this wide, if shared memory allows.
_WIDEST_BYTES = 32
# A slab is halved so that two blocks fit a multiprocessor, but not to less than this.
_LEAST_SHARING_BYTES = 16
_ALL_BANKS_BYTES = 128
# For what the driver and a kernel's smaller wrappers take of a block's shared memory.
_RESERVED_BYTES = 2048
# A thread's loads that are on their way at once take this many registers.
_LOADING_WORDS = 32
# With a bound on its column, a function may write 32-bit indices.
_LONGEST = 1 << 30
_ANY_GRID = 1 << 40, 1, 1


class Room(NamedTuple):
    """The shared memory that a function needs.

    Attributes:
        results: The most keys, and indices of the type `place`, that it writes over its column.
        sort_bytes: Gives the scratch of its sort for a policy. It lies over the columns whose keys are in registers.
    """

    results: int
    place: ItemType
    sort_bytes: Callable[[Policy], int] | None = None


class _Slab(NamedTuple):
    """A column's results begin at a multiple of `pitch` bytes, and its keys `start` bytes later."""

    columns: int
    pitch: int
    start: int
    storage_bytes: int


def has_long_columns(planner: Planner, view: View) -> bool:
    """Whether the kernels for rows would waste most of each sector. That costs a small array little."""
    return bool(is_columnar(view) & (view.shape[-1] > WIDEST_COLUMN_WITHOUT_SLAB)) and not planner.is_small(view)


def column_policy(planner: Planner, key: ItemType, size: int, items: int, min_blocks: int, **knobs: Any) -> Policy:
    """For threads that hold `size` keys, with about `items` each. `min_blocks` is for warps that work side by side."""
    threads = threads_for(size, items)
    if threads == 2 * WARP and key.size <= 4:
        # Warps work side by side, which is worth twice the items.
        threads = WARP
    shape = group_knobs(size, threads, SIDE_BY_SIDE_THREADS)
    # One block loads its slab while another works.
    shape[MIN_BLOCKS.name] = min_blocks if shape["lanes"] else 0
    return Policy(shape | knobs, arch=planner.arch_name)


def launch_on_slabs(
    planner: Planner, policy: Policy, function: RowFunction, room: Room, x: View, to: SortedRows, *last: View | Size
) -> bool:
    """False, with nothing planned, if there is no room for two columns. The `last` argument is lengths or a count."""
    if not (found := _widest_slab(planner, policy, room, x, to)):
        return False
    policy, slab = found
    bits = x.seen_as(x.item.unsigned)
    results = to._replace(keys=to.keys and to.keys.seen_as(bits.item)).arguments(bits)
    (given,) = last or (1,)
    lengths, count = (given, 1) if isinstance(given, View) else (View.dense(bits.item, (*x.shape[:-1], 0)), given)
    taken = {"key": x.item, "lengths": lengths.item, "extra": "lengths" if lengths is given else "count" * len(last)}
    options = {"policy": policy, "function": function, "room": room._replace(sort_bytes=None), "slab": slab}
    kernel = Kernel(
        _slab_kernel, policy.knobs[THREADS.name], {**options, **taken, **to.options, "writes_keys": bool(to.keys)}
    )
    blocks, shared_bytes = ceil_div(row_count(x), slab.columns), slab.start + slab.columns * slab.pitch
    planner.launch(kernel, blocks, bits, *results, lengths, count, shared_bytes=shared_bytes)
    return True


def _widest_slab(planner: Planner, policy: Policy, room: Room, x: View, to: SortedRows) -> tuple[Policy, _Slab] | None:
    """With the policy for a block that suits it."""
    arch, key, lanes = planner.target.arch if planner.target else OLDEST, x.item, policy.knobs.get("lanes")
    result_bytes = _key_bytes(room, key) + (room.results * room.place.size if to.is_indexed else 0)
    # An odd count of items from one thread's run to the next keeps them in different banks.
    column_bytes = max(team_size(policy.knobs) * (policy.knobs[ITEMS.name] | 1) * key.size, result_bytes)
    columns = policy.knobs[THREADS.name] // lanes if lanes else _WIDEST_BYTES // key.size
    while columns > 1:
        if lanes:
            policy = replace(policy, knobs={**policy.knobs, THREADS.name: columns * lanes})
        # The columns begin in different banks, and each at a whole vector.
        pitch = round_up(column_bytes, _ALL_BANKS_BYTES) + max(_ALL_BANKS_BYTES // columns, VECTOR_BYTES)
        sharing_blocks = 2 if columns * key.size > _LEAST_SHARING_BYTES else 1
        spare = arch.shared_bytes_per_block // sharing_blocks - _RESERVED_BYTES - columns * pitch
        fills_gpu = lanes or columns == 2 or row_count(x) >= columns * planner.multiprocessors
        # A sort's wrapper would refuse a block that is far too large.
        if fills_gpu and spare >= 0:
            storage_bytes = room.sort_bytes(policy) if room.sort_bytes else 0
            start = round_up(max(storage_bytes - (columns if lanes else 1) * pitch, 0), VECTOR_BYTES)
            if start <= spare:
                return policy, _Slab(columns, pitch, start, storage_bytes)
        columns //= 2
    return None


def _key_bytes(room: Room, key: ItemType) -> int:
    """A column's results have their keys in this much, and then their indices."""
    return round_up(room.results * key.size, VECTOR_BYTES)


def _slab_kernel(
    policy: Policy,
    function: RowFunction,
    room: Room,
    slab: _Slab,
    key: ItemType,
    lengths: ItemType,
    extra: str,
    writes_keys: bool,
    writes_indices: bool,
    moves_values: bool,
) -> Any:
    """`x` and `keys` have the keys' bits. `extra` names the function's last argument, if it has one."""
    is_indexed = writes_indices or moves_values

    def hand(order_row: Any) -> Any:
        def run(arguments: Any) -> None:
            x, keys, indices, own_lengths, count = arguments
            last = (own_lengths,) if extra == "lengths" else (count,) if extra == "count" else ()
            order_row(x[:_LONGEST], keys if writes_keys else None, indices if is_indexed else None, None, None, *last)

        return run

    layouts = Layout(key), Layout(key), Layout(room.place), Layout(lengths, is_dense=False), int
    order_column = cuda.jit(device=True, forceinline=True)(
        lowered(policy, function, hand, {"arguments": layouts}, is_in_slab=True)
    )
    threads, team = policy.knobs[THREADS.name], team_size(policy.knobs)
    load_keys = _loader(policy, slab, key)
    store, gather = (_storer(threads, slab, gathers) for gathers in (False, True))
    item, bits, place = key.numpy, key.unsigned.numpy, room.place.numpy
    # Numba would make a float64 of a choice between a uint64 and a plain 0, and so round the keys.
    no_bits = bits.type(0)
    columns, pitch, start, storage_bytes = slab
    indices_start, slots, side_by_side = _key_bytes(room, key), policy.knobs[ITEMS.name], threads // team

    @cuda.jit
    def order_slab(x: Any, keys: Any, indices: Any, values: Any, moved: Any, lengths: Any, count: int) -> None:
        memory = cuda.shared.array(0, np.uint64).view(np.uint8)
        first_row = np.int64(cuda.blockIdx.x) * columns
        rank = np.uint32(cuda.threadIdx.x) % team
        width, wanted = x.shape[-1], max(keys.shape[-1], indices.shape[-1], moved.shape[-1])
        load_keys(x, first_row, memory[start:].view(bits))

        items = cuda.local.array(slots, item)
        # With a constant count, the one turn of warps that work side by side needs no loop.
        turns = 1 if side_by_side == columns else min(columns, rows_in(x) - first_row)
        for first_column in range(turns):
            column = first_column + np.uint32(cuda.threadIdx.x) // team % side_by_side
            own = memory[np.uint32(column * pitch) :]
            staged, item_bits = own[start:].view(bits), items.view(bits)
            for i in range(slots):
                # A stray NaN in a spare slot would slow a sort down.
                loaded = staged[np.uint32(rank * (slots | 1) + i)]
                item_bits[i] = loaded if np.int32(rank * slots + i) < np.int32(width) else no_bits
            cuda.syncthreads()
            arrays = own[start:].view(item)[:width], own.view(item)[:wanted], own[indices_start:].view(place)[:wanted]
            own_lengths = lengths[row_index(x, min(first_row + column, rows_in(x) - 1))]
            storage = memory[first_column * pitch : first_column * pitch + storage_bytes]
            order_column(*arrays, own_lengths, count, *_ANY_GRID, items, storage)
        cuda.syncthreads()

        if writes_keys:
            store(keys, first_row, memory.view(bits), None)
        if writes_indices:
            store(indices, first_row, memory[indices_start:].view(place), None)
        if moves_values:
            gather(moved, first_row, memory[indices_start:].view(place), values)

    return order_slab


def _loader(policy: Policy, slab: _Slab, key: ItemType) -> Any:
    """A device function that copies the rows of `x` from `first_row` on to `staged`. A barrier follows.

    A slab that reaches past the last row gets that row again.
    """
    columns, lines, pitch = slab.columns, policy.knobs[THREADS.name] // slab.columns, slab.pitch // key.size
    length, items = capacity(policy.knobs), policy.knobs[ITEMS.name]
    batch = min(_LOADING_WORDS // max(key.size // 4, 1), math.ceil(length / lines))
    run, gap, bits = np.uint32(items), 1 - items % 2, key.unsigned.numpy
    has_whole_batches = length % (batch * lines) == 0
    # After so many of a thread's items, it is at the same place in a run. The later ones then need no division.
    period = math.lcm(lines, items) // lines
    period_pitch = period * lines + period * lines // items * gap

    @cuda.jit(device=True, forceinline=True)
    def load_slab(x: Any, first_row: int, staged: Any) -> None:
        column, line = _find_share(x, columns, lines)
        own = x[row_index(x, min(first_row + column, rows_in(x) - 1))]
        last = np.uint32(own.size - 1)
        held = cuda.local.array(batch, bits)
        for first in range(0, own.size, batch * lines):
            # Past the end, the last item is read again, so that all the loads can start at once.
            for i in range(batch):
                held[i] = own[min(np.uint32(first + line + i * lines), last)]
            for i in range(batch):
                place = np.uint32(first + line + i % period * lines)
                at = np.uint32(column * pitch + place + np.uint32(place // run) * gap)
                if has_whole_batches or np.uint32(first + line + i * lines) < length:
                    staged[np.uint64(at) + np.uint64(i // period * period_pitch)] = held[i]
        cuda.syncthreads()

    return load_slab


def _storer(threads: int, slab: _Slab, gathers: bool) -> Any:
    """A device function that fills the rows of `to` from `first_row` on from `staged`, or from `values` at those."""
    columns, lines, pitch = slab.columns, threads // slab.columns, slab.pitch

    @cuda.jit(device=True, forceinline=True)
    def store_slab(to: Any, first_row: int, staged: Any, values: Any) -> None:
        column, line = _find_share(to, columns, lines)
        if first_row + column < rows_in(to):
            at = row_index(to, first_row + column)
            own = to[at]
            for place in range(line, own.size, lines):
                found = staged[np.uint32(column * (pitch // staged.itemsize) + place)]
                if gathers:
                    own[np.uint32(place)] = values[at][np.uint64(found)]
                else:
                    own[np.uint32(place)] = found

    return store_slab


@cuda.jit(device=True)
def _find_share(array: Any, columns: int, lines: int) -> tuple[Any, Any]:
    """This thread's column of the slab, and its first place in that column.

    A call's arrays need not all be columns. Neighbouring threads go whichever way this one's items are neighbours.
    """
    rank = np.uint32(cuda.threadIdx.x)
    if array.strides[-1] == array.itemsize:
        return np.int64(rank // lines), np.int64(rank % lines)
    return np.int64(rank % columns), np.int64(rank // columns)
