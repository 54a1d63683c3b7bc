"""The calls that between them launch every kernel of a scan."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall
from coopbench.ops.folds.variants import of_shares, sum_dtypes


def variants(scope: Scope) -> Iterator[VariantCall]:
    for dtype in sum_dtypes(scope.item):
        yield from of_shares(scope, dtype=dtype)
