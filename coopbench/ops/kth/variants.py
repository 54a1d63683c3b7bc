"""The calls that between them launch every kernel of `kth`. None depends on `k`."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall, at_any_address, powers_of_two, size_edges, sizes
from coopbench.ops.sort.variants import slab_counts
from coopbench.ops.topk.radix_plan import MOST_COUNTED_COLUMNS
from coopbench.ops.topk.variants import WIDELY_COUNTED

from .tuning import widest_held_row


def variants(scope: Scope) -> Iterator[VariantCall]:
    widest = widest_held_row(scope.item)
    yield from at_any_address(scope.rows([*size_edges(widest), WIDELY_COUNTED], (1, 2), k=0))
    yield from scope.columns([*sizes(2, widest), widest + 1], slab_counts(scope), k=0)
    yield from scope.columns([widest + 1, scope.many, WIDELY_COUNTED], powers_of_two(2, MOST_COUNTED_COLUMNS), k=0)
