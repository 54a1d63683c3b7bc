"""The calls that between them launch every kernel of a softmax."""

from collections.abc import Iterator

from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall
from coopbench.ops.reduce.variants import column_variants, row_widths, tile_variants

from .kernels import summary_type, widest_cluster_row


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    yield from tile_variants(scope, widest_cluster_row(item))
    yield from column_variants(scope)

    # The summaries of a long row's parts are reduced as a row of their own.
    summary = summary_type(item)
    tile = 256 * min(16, 64 // item.size)
    parts = row_widths(scope, summary, summary, MOST_BYTES // (tile * item.size))
    yield from scope.rows([count * tile for count in parts], (1, 2))
