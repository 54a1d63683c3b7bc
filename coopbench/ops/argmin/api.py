"""The call. All else is as for `argmax`."""

import functools
from typing import Any

from coopbench.ops.argmax.api import outputs, parsed
from coopbench.ops.argmax.plan import plan_places
from coopbench.ops.core.operation import Operation


def argmin(
    x: Any, *, axis: int | None = None, keepdims: bool = False, offsets: Any = None, out: Any = None, stream: Any = None
) -> Any:
    """The int64 index of the first least item, or of the first NaN. The arguments are as for `argmax`."""
    return parsed(x, axis, keepdims, offsets, out, stream)


OPERATION = Operation(argmin, outputs, functools.partial(plan_places, largest=False), input_names=("x", "offsets"))
