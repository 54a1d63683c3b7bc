"""The launches that sort columns: short ones in slabs, and long ones as rows in the buffers of the radix passes."""

from coopbench.ops.algorithms.keys import Lengths, SortedRows
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.slabs import WARP, Slab, column_group, column_pitch, has_long_columns, widest_slab
from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import memory_order, row_count
from coopbench.primitives.runtime.symbols import ceil_div, minimum
from coopbench.primitives.runtime.views import Shape, View, dense_strides

from .column_kernels import ORIGIN, column_sorter, follow_origins, sort_slabs, sorted_key_bytes
from .long_plan import Buffers, place_type, plan_long_rows

#: For each thread that sorts a column, and half as many if that fills no more than a warp.
ITEMS_PER_THREAD = 16
# In a longer column, a thread takes twice as many keys of up to four bytes.
_LONG_COLUMN = 2048
_FOLLOWING_THREADS = 256
_FOLLOWED_ITEMS = 4096


def plan_short_columns(planner: Planner, x: View, to: SortedRows, lengths: Lengths, size: int) -> bool:
    """False, with nothing planned, if the arrays need no slab or there is no room for one."""
    if not any(view and has_long_columns(planner, view) for view in (x, to.keys, to.indices, to.moved)):
        return False
    key = x.item
    fewer_items = ITEMS_PER_THREAD // 2
    items = fewer_items if size <= WARP * fewer_items else ITEMS_PER_THREAD
    if size > _LONG_COLUMN and key.size <= 4:
        items *= 2
    group = column_group(planner, key, size, items, multiply_add=True)

    def further_scratch_bytes(group: RowGroup, slab: Slab) -> int:
        freed_bytes = group.threads // group.size * slab.pitch
        return max(int(column_sorter(group, key, is_indexed=to.is_indexed).storage_bytes) - freed_bytes, 0)

    result_bytes = sorted_key_bytes(group, key) + (group.tile * ORIGIN.size if to.is_indexed else 0)
    found = widest_slab(
        planner,
        x,
        group,
        length=group.tile,
        run=group.items,
        result_bytes=result_bytes,
        start_for=further_scratch_bytes,
    )
    if not found:
        return False
    group, slab = found
    bits = x.seen_as(key.unsigned)
    results = to._replace(keys=to.keys and to.keys.seen_as(key.unsigned)).arguments(bits)
    options = {"key": key, "descending": to.descending, "padding": lengths.padding, **to.options}
    slab.launch(planner, group, sort_slabs, bits, lengths.counts, *results, **options)
    return True


def plan_long_columns(planner: Planner, x: View, to: SortedRows) -> None:
    """For any arrays that are not all rows of matrices.

    A pass scatters runs of keys along a row, so it cannot write columns. But the passes go back and forth between two
    buffers anyway. The keys are transposed into one and end there, and the result's memory is the other until then.
    """
    key = x.item
    shape = row_count(x), x.shape[-1]
    rows = planner.temporary(key, shape)
    spare = (to.keys and _memory_of(to.keys, shape)) or planner.temporary(key, shape)
    # Bytes take one pass, from one buffer to the other.
    source = rows if key.size > 1 else spare
    planner.copy(x, _reshaped(source, x.shape))

    place = place_type(shape[1])
    origins = planner.temporary(place, (min(key.size, 2), *shape) if to.is_indexed else (2, 0, 0))
    # The last pass reads only the second matrix of origins.
    last_origins = origins.permuted([1, 2]) if to.is_indexed else None
    buffers = Buffers(spare.seen_as(key.unsigned), origins)
    plan_long_rows(planner, source, SortedRows(to.descending, rows, last_origins), buffers)

    if to.keys:
        planner.copy(_reshaped(rows, x.shape), to.keys)
    if last_origins:
        columns = 1 << int((minimum(shape[0], WARP) - 1).bit_length())
        length = _FOLLOWED_ITEMS // columns
        slab = Slab(_FOLLOWING_THREADS, columns, length, 1, column_pitch(length * place.size, columns))
        slabs = ceil_div(shape[0], columns)
        kernel = Kernel(follow_origins, slab.threads, {"slab": slab, "place": place, **to.options})
        _, *arrays = to.arguments(x)
        blocks = slabs * ceil_div(shape[1], length)
        planner.launch(kernel, blocks, last_origins, *arrays, slabs, shared_bytes=slab.shared_bytes)


def _memory_of(view: View, shape: Shape) -> View | None:
    """A dense array of that shape in the same memory, unless the view has gaps or runs backwards."""
    in_order = view.permuted(memory_order(view, range(len(view.shape))))
    return _reshaped(view, shape) if in_order.is_contiguous else None


def _reshaped(view: View, shape: Shape) -> View:
    return view._replace(shape=shape, strides=dense_strides(shape, view.item.size))
