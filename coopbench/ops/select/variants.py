"""The calls that between them launch every kernel of a selection."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall, at_any_address
from coopbench.ops.runs import variants as runs
from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.runtime.views import View


def variants(scope: Scope) -> Iterator[VariantCall]:
    for variant in at_any_address(runs.variants(scope)):
        yield {**variant, "flags": View.dense(BOOL, variant["x"].shape)}
