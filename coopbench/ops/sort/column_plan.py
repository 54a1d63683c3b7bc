"""The launches that sort columns: short ones in slabs, and long ones as rows in the buffers of the radix passes."""

import functools

from coopbench.ops.algorithms.keys import SortedRows
from coopbench.ops.algorithms.row_functions import RowFunction, launch_on_parts, plain_policy
from coopbench.ops.algorithms.row_groups import group_wrapper
from coopbench.ops.algorithms.slabs import WARP, Room, column_policy
from coopbench.ops.algorithms.tile_rows import capacity
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import is_columnar, memory_order, row_count
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import Shape, View, dense_strides
from coopbench.results.policy import Policy

from .kernels import ORIGIN, origin_follower
from .long_plan import Buffers, place_type, plan_long_rows

# For each thread that sorts a column, and half as many if that fills no more than a warp.
_ITEMS_PER_THREAD = 16
# In a longer column, a thread takes twice as many keys of up to four bytes.
_LONG_COLUMN = 2048
_VECTOR = 4


def slab_shape(planner: Planner, key: ItemType, size: int, *, is_indexed: bool) -> tuple[Policy, Room]:
    """For columns of up to `size` keys."""
    items = _ITEMS_PER_THREAD // 2 if size <= WARP * _ITEMS_PER_THREAD // 2 else _ITEMS_PER_THREAD
    if size > _LONG_COLUMN and key.size <= 4:
        items *= 2
    policy = column_policy(planner, key, size, items, 3 if key.size <= 2 else 2, method="network", multiply_add=True)
    origin = parse_dtype(ORIGIN)
    sort_bytes = functools.partial(_sort_bytes, key, origin if is_indexed else None)
    return policy, Room(capacity(policy.knobs), origin, sort_bytes)


def _sort_bytes(key: ItemType, origin: ItemType | None, policy: Policy) -> int:
    return int(group_wrapper("sort", key, policy, algorithm="network", value_dtype=origin, striped=True).storage_bytes)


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

    origins = planner.temporary(place_type(shape[1]), (min(key.size, 2), *shape) if to.is_indexed else (2, 0, 0))
    # The last pass reads only the second matrix of origins.
    last_origins = origins.permuted([1, 2]) if to.is_indexed else None
    buffers = Buffers(spare.seen_as(key.unsigned), origins)
    plan_long_rows(planner, source, SortedRows(to.descending, rows, last_origins), buffers)

    if to.keys:
        planner.copy(_reshaped(rows, x.shape), to.keys)
    if last_origins and (result := to.indices or to.moved):
        lanes, vector = 1 if is_columnar(result) else WARP, _VECTOR if shape[1] % _VECTOR == 0 else 1
        policy = plain_policy(planner, lanes, _ITEMS_PER_THREAD, vector)
        function = RowFunction(origin_follower, {"length": capacity(policy.knobs)})
        arrays = _reshaped(last_origins, x.shape), to.indices, to.values, to.moved
        launch_on_parts(planner, policy, function, arrays, ceil_div(shape[1], capacity(policy.knobs)))


def _memory_of(view: View, shape: Shape) -> View | None:
    """A dense array of that shape in the same memory, unless the view has gaps or runs backwards."""
    in_order = view.permuted(memory_order(view, range(len(view.shape))))
    return _reshaped(view, shape) if in_order.is_contiguous else None


def _reshaped(view: View, shape: Shape) -> View:
    return view._replace(shape=shape, strides=dense_strides(shape, view.item.size))
