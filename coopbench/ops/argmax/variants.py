"""The calls that between them launch every kernel of an argmax. They are those of a reduction that have items."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall
from coopbench.ops.reduce.variants import with_items

from .plan import RANKED


def variants(scope: Scope) -> Iterator[VariantCall]:
    for held in scope.item, RANKED:
        yield from with_items(scope, held)
