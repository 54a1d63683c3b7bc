"""The calls that between them launch every kernel of a reduction. Scans and softmaxes share some of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from coopbench.ops.algorithms.tile_rows import widest_vector
from coopbench.ops.algorithms.words import MOST_WORD_BYTES
from coopbench.ops.core.row_sizes import LONG, widened, widest_short_row
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, at_any_address, powers_of_two, size_edges, sizes
from coopbench.ops.folds.fold import folding_group
from coopbench.ops.folds.promotion import JAX, NUMPY, TORCH
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.cluster import MAX_BLOCKS
from coopbench.primitives.runtime.views import View
from coopbench.tuning.workload.workload import Workload

from .row_plan import FEW_ROWS as FEW_LONG_ROWS
from .row_plan import LEAST_BLOCK_BYTES, LINE_BYTES, QUICK_BYTES
from .tuning import WORKLOAD

# A thread takes a few items of a very short column, and many of any other. A long one is cut into parts, and the
# totals of a very long one's parts are cut again.
_COLUMN_LENGTHS = 2, 5, 1 << 16, LONG


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    widest = widest_short_row(item.size)
    # Long rows get clusters that leave multiprocessors idle or fill them all, then one launch, and then several.
    filling = [4 * scope.card.multiprocessors // blocks for blocks in powers_of_two(1, MAX_BLOCKS)]
    short_widths = 0, *size_edges(widest)
    for dtype in sum_dtypes(item):
        yield from at_any_address(scope.rows(short_widths, (1, scope.many), axis=-1, dtype=dtype))
        widths = row_widths(scope, item, widened(dtype), MOST_BYTES // item.size)
        long_widths = [width for width in widths if width > widest]
        yield from scope.rows(long_widths, (1, *filling, FEW_LONG_ROWS, scope.many), axis=-1, dtype=dtype)
        # Empty columns are folded as rows.
        yield from at_any_address(scope.columns([0], [4], dtype=dtype))
        yield from column_variants(scope, dtype=dtype)


def tile_variants(scope: Scope, widest: int, counts: Iterable[int] = (), **options: Any) -> Iterator[VariantCall]:
    """Calls on rows that a program takes whole: of each size and alignment, and with few rows, some and many."""
    item_bytes = scope.item.size
    steps = powers_of_two(1, widest_vector(item_bytes))
    all_counts = {1, FEW_ROWS, MOST_SPREAD_ROWS, scope.many, *counts}
    for size in sizes(1, widest):
        widths = {size, *(size // step * step - step * odd for step in steps for odd in (0, 1))}
        for variant in scope.rows(sorted(width for width in widths if width > 0), all_counts, **options):
            yield variant
            if variant["x"].shape[1] == size:
                for step in steps[:-1]:
                    yield {**variant, "x": variant["x"]._replace(misalignment=step * item_bytes)}


def row_widths(scope: Scope, item: ItemType, work: ItemType, most: int) -> set[int]:
    """A width up to `most` for each kernel that folds rows of `item`, or the totals of their tiles as `work`."""
    widest = widest_short_row(item.size)
    widths = set(size_edges(widest))
    for blocks in powers_of_two(1, MAX_BLOCKS):
        narrowest = blocks * LEAST_BLOCK_BYTES // item.size
        widths |= {narrowest - 1, narrowest}
    for tile in long_tiles(scope, WORKLOAD, item, item):
        # Whole tiles and a partial one, in the narrowest long rows and in those that are too long for one cluster.
        for least in 0, widest, MAX_BLOCKS * QUICK_BYTES // item.size:
            whole_tiles = (least // tile + 1) * tile
            widths |= {whole_tiles, whole_tiles + 1}
        if tile < most:
            widths |= {(parts - 1) * tile + 1 for parts in row_widths(scope, work, work, most // tile + 1)}
    return {width for width in widths if width <= most}


def sum_dtypes(item: ItemType) -> list[ItemType]:
    """A sum has the dtype that its library gives it, or its items' own if `out` has that."""
    results = item, *(promotion.result("+", item) for promotion in (NUMPY, TORCH, JAX))
    return list(dict.fromkeys(results))


def long_tiles(scope: Scope, workload: Workload, item: ItemType, work: ItemType) -> set[int]:
    """The tiles in which long rows of `item` may be folded as `work`."""
    row = View.dense(item, (1, LONG))
    return {folding_group(planner, row, work, workload, workload)[0].tile for planner in scope.planners()}


def column_variants(scope: Scope, **options: Any) -> Iterator[VariantCall]:
    """A thread takes as many columns at once as divide their count, and a narrow matrix is read in another order."""
    vectors = powers_of_two(1, 2 * MOST_WORD_BYTES)
    counts = {count + vector for count in powers_of_two(1, 2 * LINE_BYTES) for vector in (0, *vectors)}
    return scope.columns(_COLUMN_LENGTHS, counts, **options)
