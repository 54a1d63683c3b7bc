"""The launches that fold rows, or columns."""

from typing import Any

from coopbench.ops.algorithms.column_grids import ColumnGrid, column_grid
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.words import can_unpack
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import is_columnar, row_count
from coopbench.ops.folds.fold import Fold, folding_group
from coopbench.ops.workloads.restrictions import suits_vectors
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.policy.cluster import CLUSTER, MAX_BLOCKS, cluster_size
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Policy

from .column_kernel import reduce_columns
from .kernels import reduce_parts, reduce_tiles
from .tuning import WORKLOAD
from .word_kernel import reduce_words

#: Up to this many long rows are folded in one launch. A block waits in each, which can cost more than a second launch.
FEW_ROWS = 1024
#: Up to this many bytes, an array's long rows get a block or a cluster each, if that keeps the GPU busy enough.
MOST_CLUSTERED_BYTES = 1 << 26
#: A shorter row has too few words for its edges not to count.
LEAST_BYTES_IN_WORDS = 512
# A block reads this much in the time that passing totals on through memory would take.
QUICK_BYTES = 1 << 17
_WORDS_PER_THREAD = 8
LINE_BYTES = 128
# A cluster has at most a block for this much of a row.
LEAST_BLOCK_BYTES = 1 << 15


def plan_rows(planner: Planner, x: View, out: View, fold: Fold) -> None:
    """Fold `x` along its last axis. `out` has its other axes."""
    x, out = planner.rows([x], [out.with_axis()])
    if is_columnar(x):
        _plan_columns(planner, x, out, fold)
        return
    out = out.without_last_axis()
    count = row_count(x)
    width = x.shape[-1]
    work = fold.work
    is_named = isinstance(fold.op, str)
    # Integers that are folded in a wider type take no more room or time to load, so their own policy suits them.
    is_widened = is_named and x.item.kind in "biu" and work.is_integer
    tuned_as = x.item if is_widened else work
    group, size = folding_group(planner, x, tuned_as, WORKLOAD, WORKLOAD, rows=[x], commutes=is_named)
    options = {"dtype": x.item, "is_striped": group.knobs.get("is_striped", False)}
    parts = ceil_div(width, group.tile)
    if is_named and can_unpack(x.item, work) and (in_words := _word_group(planner, x, group)):
        kernel = in_words.kernel(reduce_words, dtype=x.item, **fold.options)
        blocks = in_words.blocks(count, cluster_size(in_words.knobs))
        planner.launch(kernel, blocks, x, out, fold.initial, x.misalignment)
    elif parts <= 1:
        kernel = group.kernel(reduce_tiles, **options, **fold.options, size=size, is_empty=not width)
        planner.launch(kernel, group.blocks(count), x, out, fold.initial)
    elif is_named and (parts <= group.tile) & (count <= FEW_ROWS):
        state = planner.plan.state((count, state_words(work.size), parts))
        kernel = group.kernel(reduce_parts, **options, **fold.options)
        planner.launch(kernel, count * parts, x, state, out, NEW_STAMP, fold.initial)
    else:
        totals = planner.temporary(work, (*out.shape, parts))
        of_parts = fold.without_initial()
        kernel = group.kernel(reduce_tiles, **options, **of_parts.options, size=size)
        flat_totals = planner.input_rows(totals, 0).flattened()
        planner.launch(kernel, group.blocks(count, parts), x, flat_totals, of_parts.initial)
        plan_rows(planner, totals, out, fold)


def _plan_columns(planner: Planner, x: View, out: View, fold: Fold) -> None:
    """`out` has one item in each column."""
    grid = column_grid(planner, [x], fold.work, least_blocks=planner.multiprocessors * 3 // 2)
    # In stretches, the levels of a narrow array would each read a small piece of another cache line.
    is_striped = isinstance(fold.op, str) and bool((x.strides[-1] < LINE_BYTES) & (x.strides[-1] > -LINE_BYTES))
    if grid.parts == 1:
        launch_columns(planner, grid, x, out, fold, is_striped=is_striped)
        return
    totals = grid.for_each_part(planner, x, fold.work)
    launch_columns(planner, grid, x, totals, fold.without_initial(), is_striped=is_striped)
    plan_rows(planner, totals, out.without_last_axis(), fold)


def launch_columns(planner: Planner, grid: ColumnGrid, x: View, totals: View, fold: Fold, **options: Any) -> None:
    arguments = grid.words(x), grid.slots(totals), fold.initial
    grid.launch(planner, reduce_columns, arguments, dtype=x.item, **fold.options, **options)


def _word_group(planner: Planner, x: View, tiled: RowGroup) -> RowGroup | None:
    """None if the rows are better read in tiles, by the group `tiled`."""
    if x.strides[-1] != x.item.size:
        return None
    row_bytes = x.shape[-1] * x.item.size
    if x.shape[-1] > tiled.tile:
        shape = _cluster_shape(planner, x)
    # A tile that is partial or misaligned is read an item at a time, which is slow for narrow ones.
    elif x.item.size > 2 or planner.is_small(x) or row_bytes < LEAST_BYTES_IN_WORDS or suits_vectors(tiled.knobs, [x]):
        shape = None
    else:
        shape = {THREADS.name: 128, "lanes": 8 if row_bytes < 4 * LEAST_BYTES_IN_WORDS else 32}
    knobs = {
        ITEMS.name: _WORDS_PER_THREAD,
        MIN_BLOCKS.name: 0,
        CLUSTER.name: 1,
        "load_algorithm": "vector_striped",
        "warp_load_algorithm": "striped",
        "load_modifier": "default",
        "reduce_algorithm": "warp_reductions",
    }
    return RowGroup(Policy(knobs | shape, arch=planner.arch_name)) if shape else None


def _cluster_shape(planner: Planner, x: View) -> dict[str, int] | None:
    """None if the rows are better spread over more blocks than a cluster has."""
    count = row_count(x)
    row_bytes = x.shape[-1] * x.item.size
    if count * row_bytes > MOST_CLUSTERED_BYTES:
        return None
    blocks = MAX_BLOCKS if planner.has_clusters else 1
    while blocks > 1 and (count * blocks > 4 * planner.multiprocessors) | (row_bytes < blocks * LEAST_BLOCK_BYTES):
        blocks //= 2
    leaves_some_idle = count * blocks < planner.multiprocessors
    if leaves_some_idle & (row_bytes > blocks * QUICK_BYTES):
        return None
    return {THREADS.name: 512 if leaves_some_idle else 256, CLUSTER.name: blocks}
