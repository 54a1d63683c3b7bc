"""The kernels that fold long rows, with a block for each tile."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.item_maps import ItemMap, mapped_type
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.ops.folds.rows import tile_loader
from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import BOOL, INT32, UINT8, ItemType, parse_dtype
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from .grid_reduce import grid_reduce

# Any byte but zero is true, so "any" and "all" need not turn each byte into 0 or 1 first.
_ON_BYTES_OF_BOOLS = {"max": "|", "|": "|", "min": "min", "&": "min"}


def reduce_tiles(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    item_map: ItemMap | None = None,
    is_striped: bool = False,
) -> Any:
    """One result for each tile of a long row."""
    group = RowGroup(policy)
    tile = group.tile
    locate = group.locator(tile)
    item = parse_dtype(dtype)
    lead, fold_tile = _tile_folder(group, item, op, work or widened(item), item_map, is_striped)

    @cuda.jit
    def reduce_tile(x: Any, totals: Any) -> None:
        row, part, rank = locate(lead(x).shape[-1])
        if row >= rows_in(lead(x)):
            return
        total = fold_tile(x, row_index(lead(x), row), part * tile)
        if rank == 0:
            totals[row, part] = total

    return reduce_tile


def reduce_parts(
    policy: Policy,
    dtype: ItemType,
    op: str,
    work: ItemType,
    initial_kind: InitialKind,
    item_map: ItemMap | None,
    is_striped: bool,
    place_of: Any = None,
) -> Any:
    """One result for each long row. The block with a row's last tile also folds all the tiles' totals."""
    group = RowGroup(policy)
    tile = group.tile
    locate = group.locator(tile)
    lead, fold_tile = _tile_folder(group, dtype, op, work, item_map, is_striped)
    write_result = result_writer(policy, op, work, initial_kind, place_of)
    publish, gather = grid_reduce(policy, op, work)

    @cuda.jit
    def reduce_part(x: Any, state: Any, out: Any, stamp: int, initial: Any) -> None:
        row, part, rank = locate(lead(x).shape[-1])
        at = row_index(lead(x), row)
        total = fold_tile(x, at, part * tile)
        if rank == 0:
            publish(state[row], stamp, part, total)
        if part == state.shape[2] - 1:
            row_total = gather(state[row], stamp)
            if rank == 0:
                write_result(out, at, row_total, initial)

    return reduce_part


def tile_total_type(op: Any, dtype: ItemType, work: ItemType) -> ItemType:
    """The type to fold one tile in. No tile has so many narrow integers that their sum needs over 32 bits."""
    if work == BOOL and isinstance(op, str):
        # Zeros and ones take fewer instructions as whole registers than as bytes.
        return INT32
    is_narrow_sum = op == "+" and dtype.kind in "biu" and dtype.size <= 2
    return INT32 if is_narrow_sum and work.is_integer and work.size > INT32.size else work


def _tile_folder(
    group: RowGroup, dtype: ItemType, op: Any, work: ItemType, item_map: ItemMap | None, is_striped: bool
) -> tuple[Any, Any]:
    """A loader's `lead`, and a device function that gives the group's first thread the fold of a row's tile.

    That takes `x`, the row's index and the tile's start. A striped load coalesces at any width and alignment, but only
    an operator that commutes can take its order.
    """
    if dtype == work == BOOL and op in _ON_BYTES_OF_BOOLS and item_map is None:
        lead, fold_bytes = _tile_folder(group, UINT8, _ON_BYTES_OF_BOOLS[op], UINT8, None, is_striped)
        return lead, cuda.jit(device=True)(lambda x, at, start: fold_bytes(x[at][start:].view(np.uint8), (), 0) != 0)
    folded = mapped_type(dtype, item_map, work)
    narrow, as_work = tile_total_type(op, folded, work), work.numpy.type
    padded = BOOL if folded == BOOL else narrow
    identity = padded.numpy.type(parse_operator(op, padded).python_identity(padded)) if is_striped else None
    lead, pick, load = tile_loader(group, dtype, narrow, item_map, identity)
    combine = group.wrapper("reduce", narrow, op=op, broadcast=False)
    count, item, is_narrow = group.items, narrow.numpy, narrow != work

    @cuda.jit(device=True)
    def fold_tile(x: Any, at: Any, start: int) -> Any:
        items = cuda.local.array(count, item)
        valid = load(pick(pick(x, at), slice(start, None)), items, start)
        return combine(items) if is_striped else combine(items, valid=valid)

    return lead, cuda.jit(device=True)(
        lambda x, at, start: as_work(fold_tile(x, at, start))
    ) if is_narrow else fold_tile


def result_writer(
    policy: Policy,
    op: Any,
    work: ItemType,
    initial_kind: InitialKind,
    place_of: Any = None,
    *,
    is_empty: bool = False,
) -> Any:
    """A device function that writes a row's result."""
    if place_of:
        find_place = cuda.jit(device=True)(place_of)

        @cuda.jit(device=True)
        def write_place(out: Any, index: Any, total: Any, initial: Any) -> None:
            out[index] = -1 if is_empty else find_place(total)

        return write_place

    # A scan by a warp of one thread applies the operator to the initial value and the total. If it is exclusive, it
    # gives the initial value or the identity alone, which is an empty row's result.
    factory = warp.exclusive_scan if is_empty else warp.inclusive_scan
    prepend = factory(work, None, 1, threads_per_warp=1, op=op, policy=policy)
    read_initial = initial_reader(initial_kind)
    is_total_alone = initial_kind is InitialKind.ABSENT and not is_empty

    @cuda.jit(device=True)
    def write_result(out: Any, index: Any, total: Any, initial: Any) -> None:
        if is_total_alone:
            out[index] = total
        else:
            out[index] = prepend(total, initial=read_initial(initial))

    return write_result
