"""The calls that between them launch every kernel of a softmax."""

from collections.abc import Iterator

from coopbench.ops.algorithms.tile_rows import capacity, part_policy
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall
from coopbench.ops.reduce.variants import at_each_alignment, column_variants, counts_of_totals, tile_variants
from coopbench.primitives.runtime.views import View

from .kernels import summary_type, widest_cluster_row


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    yield from tile_variants(scope, widest_cluster_row(item))
    yield from column_variants(scope)

    # The summaries of a long row's parts are reduced as a row of their own.
    for planner in scope.planners():
        length = capacity(part_policy(planner, [View.dense(item, (1, LONG))]).knobs)
        counts = counts_of_totals(scope, summary_type(item), MOST_BYTES // (length * item.size))
        widths = [count * length for count in {*counts, widest_cluster_row(item) // length + 1}]
        yield from at_each_alignment(scope, widths, (1, 2))
