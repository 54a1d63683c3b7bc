"""The calls that between them launch every kernel of a reduction."""

from collections.abc import Iterator

from coopbench.ops.core.row_sizes import widened, widest_short_row
from coopbench.ops.core.variants import MOST_BYTES, Scope, Variant, powers_of_two, size_edges
from coopbench.ops.folds.variants import column_variants, long_tiles, sum_dtypes
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.cluster import MAX_BLOCKS

from .row_plan import _LEAST_BLOCK_BYTES, _QUICK_BYTES, FEW_ROWS
from .tuning import WORKLOAD


def variants(scope: Scope) -> Iterator[Variant]:
    item = scope.item
    # Long rows get clusters that leave multiprocessors idle or fill them all, then one launch, and then several.
    filling = [4 * scope.card.multiprocessors // blocks for blocks in powers_of_two(1, MAX_BLOCKS)]
    for dtype in sum_dtypes(item):
        short_widths = 0, *size_edges(widest_short_row(item.size))
        yield from scope.rows_at_any_address(short_widths, (1, scope.many), axis=-1, dtype=dtype)
        work = widened(dtype)
        for width in row_widths(scope, item, work, MOST_BYTES // item.size) - {*short_widths[:-1]}:
            yield from scope.rows([width], (1, *filling, FEW_ROWS, scope.many), axis=-1, dtype=dtype)
        yield from column_variants(scope, dtype=dtype)


def row_widths(scope: Scope, item: ItemType, work: ItemType, most: int) -> set[int]:
    """A width up to `most` for each kernel that folds rows of `item`, or the totals of their tiles as `work`."""
    widest = widest_short_row(item.size)
    widths = set(size_edges(widest))
    for blocks in powers_of_two(1, MAX_BLOCKS):
        narrowest = blocks * _LEAST_BLOCK_BYTES // item.size
        widths |= {narrowest - 1, narrowest}
    for tile in long_tiles(scope, WORKLOAD, item, item):
        # Whole tiles and a partial one, in the narrowest long rows and in those that are too long for one cluster.
        for least in 0, widest, MAX_BLOCKS * _QUICK_BYTES // item.size:
            whole_tiles = (least // tile + 1) * tile
            widths |= {whole_tiles, whole_tiles + 1}
        if tile < most:
            widths |= {(parts - 1) * tile + 1 for parts in row_widths(scope, work, work, most // tile + 1)}
    return {width for width in widths if width <= most}
