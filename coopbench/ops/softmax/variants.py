"""The calls that between them launch every kernel of a softmax."""

from collections.abc import Iterator

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, at_any_address, size_edges
from coopbench.ops.reduce.variants import column_variants, row_widths

from .cluster_kernel import widest_cluster_row
from .kernels import long_part_size, summary_type
from .tuning import WORKLOAD


def variants(scope: Scope) -> Iterator[VariantCall]:
    item = scope.item
    yield from at_any_address(scope.rows(size_edges(widest_cluster_row(item))))
    yield from column_variants(scope)
    # The summaries of a long row's parts are reduced as a row of their own.
    summary = summary_type(item)
    for tile in {RowGroup(planner.policy(WORKLOAD, item, long_part_size(item))).tile for planner in scope.planners()}:
        parts = row_widths(scope, summary, summary, MOST_BYTES // (tile * item.size))
        yield from scope.rows([count * tile for count in parts], (1, 2))
