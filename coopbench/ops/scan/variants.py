"""The calls that between them launch every kernel of a scan."""

from collections.abc import Iterator

from coopbench.ops.core.row_sizes import widened, widest_short_row
from coopbench.ops.core.variants import Scope, VariantCall, at_any_address, size_edges
from coopbench.ops.reduce.variants import column_variants, long_tiles, sum_dtypes

from .tuning import LONG_WORKLOAD, SMALL_LONG_WORKLOAD


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    widest = widest_short_row(item.size)
    counts = 1, scope.many
    for dtype in sum_dtypes(item):
        yield from at_any_address(scope.rows(size_edges(widest), counts, axis=-1, dtype=dtype))
        for workload in SMALL_LONG_WORKLOAD, LONG_WORKLOAD:
            whole_tiles = [(widest // tile + 1) * tile for tile in long_tiles(scope, workload, item, widened(dtype))]
            yield from scope.rows(whole_tiles, counts, axis=-1, dtype=dtype)
        yield from column_variants(scope, dtype=dtype)
