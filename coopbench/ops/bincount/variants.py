"""The calls that between them launch every kernel that counts items by bin."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall

from .api import MOST_BINS


def variants(scope: Scope) -> Iterator[VariantCall]:
    """Bins that fit in shared memory and bins that do not. An empty array only has its counts cleared."""
    for bins in 1, MOST_BINS:
        yield from scope.rows([0, 1], bins=bins)
