"""The calls that between them launch every kernel of a reduction."""

from collections.abc import Iterator
from typing import Any

from coopbench.ops.algorithms.tile_rows import capacity
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.variants import Scope, VariantCall, at_any_address
from coopbench.ops.folds.rows import program_policy
from coopbench.ops.folds.variants import of_shares, of_totals, sum_dtypes
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.views import View

from .tuning import WORKLOAD


def variants(scope: Scope) -> Iterator[VariantCall]:
    for dtype in sum_dtypes(scope.item):
        yield from with_items(scope, scope.item, dtype=dtype)
        # Empty columns are folded as rows.
        yield from at_any_address([*scope.rows([0], axis=-1, dtype=dtype), *scope.columns([0], [4], dtype=dtype)])


def with_items(scope: Scope, held: ItemType, **options: Any) -> Iterator[VariantCall]:
    """The calls that are not empty. Long rows take the knobs of the type `held`."""
    rows = [View.dense(scope.item, (1, LONG))]
    policies = [program_policy(planner, WORKLOAD, held, rows, True, LONG) for planner in scope.planners()]
    yield from of_shares(scope, **options)
    yield from of_totals(scope, {capacity(policy.knobs) for policy in policies}, **options)
