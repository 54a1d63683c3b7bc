"""The calls that between them launch every kernel of a selection."""

from collections.abc import Iterator

from coopbench.ops.core.variants import Scope, VariantCall, at_any_address
from coopbench.ops.runs import variants as runs
from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.runtime.views import View


def variants(scope: Scope) -> Iterator[VariantCall]:
    """The arrays of `runs`, with flags that can be read in packs and with flags that cannot."""
    for variant in at_any_address(runs.variants(scope)):
        for misalignment in 0, 1:
            yield {**variant, "flags": View.dense(BOOL, variant["x"].shape)._replace(misalignment=misalignment)}
