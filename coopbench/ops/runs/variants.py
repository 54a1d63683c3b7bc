"""The calls that between them launch every kernel that finds runs."""

from collections.abc import Iterator

from coopbench.ops.core.counted import MOST_INT32
from coopbench.ops.core.variants import Scope, VariantCall


def variants(scope: Scope) -> Iterator[VariantCall]:
    """A small array, a large one, and one whose count needs 64 bits."""
    return scope.rows([1, scope.many, MOST_INT32 + 1])
