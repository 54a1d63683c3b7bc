"""The calls that between them launch every kernel of a softmax."""

from collections.abc import Iterator

from coopbench.ops.algorithms.tile_rows import capacity, part_policy
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.variants import Scope, VariantCall
from coopbench.ops.folds.variants import of_shares, of_totals
from coopbench.primitives.runtime.views import View

from .kernels import widest_cluster_row


def variants(scope: Scope) -> Iterator[VariantCall]:
    policy = part_policy(next(scope.planners()), [View.dense(scope.item, (1, LONG))])
    yield from of_shares(scope, widest_cluster_row(scope.item))
    yield from of_totals(scope, [capacity(policy.knobs)])
