"""The calls that between them launch every kernel of an argmax. They are those of a reduction that have items."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall
from coopbench.ops.reduce.variants import fold_variants

from .plan import work_types


def variants(scope: Scope) -> Iterator[VariantCall]:
    for work in work_types(scope.item):
        yield from fold_variants(scope, work)
