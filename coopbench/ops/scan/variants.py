"""The calls that between them launch every kernel of a scan."""

from collections.abc import Iterator

from coopbench.ops.core.row_sizes import widest_short_row
from coopbench.ops.core.variants import Scope, VariantCall
from coopbench.ops.folds.rows import VERY_MANY_ROWS
from coopbench.ops.reduce.variants import at_each_alignment, column_variants, sum_dtypes, tile_variants
from coopbench.ops.workloads.tiles import WIDEST_FINE_SIZE, WIDEST_SIZE


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    widest = widest_short_row(item.size)
    for dtype in sum_dtypes(item):
        yield from tile_variants(scope, WIDEST_FINE_SIZE, axis=-1, dtype=dtype)
        yield from at_each_alignment(scope, [WIDEST_SIZE], [VERY_MANY_ROWS], axis=-1, dtype=dtype)
        yield from at_each_alignment(scope, [widest + 1, scope.many], (1, 2), axis=-1, dtype=dtype)
        yield from column_variants(scope, dtype=dtype)
