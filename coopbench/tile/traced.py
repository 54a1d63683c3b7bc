"""The launch of a tile kernel within an autotuned function of several launches."""

import itertools
from collections.abc import Callable
from typing import Any

from coopbench.kernels.caller import KernelCaller
from coopbench.primitives.runtime.arguments import as_argument, map_leaves
from coopbench.primitives.runtime.symbols import Symbol
from coopbench.primitives.runtime.tracing import current_tracing, traced_grid, untraced_value

from .calls import TileCall, views_among
from .planner import Planner


def traced_launch(planner: Planner, caller: KernelCaller, grid: Any) -> Callable[..., None]:
    """The launch joins the function's plan, with the policy that it would have by itself."""
    tracing = current_tracing()
    assert tracing

    def description(value: Any) -> Any:
        plain = untraced_value(value, caller.name)
        if isinstance(plain, Symbol):
            return bool(plain) if isinstance(plain.value, bool) else plain
        return plain if type(plain) in (bool, int) else as_argument(plain)

    def launch(*args: Any, **kwargs: Any) -> None:
        if not (counts := traced_grid(grid, caller.name)):
            return
        given = zip(caller.parameters, caller.in_order(args, kwargs), strict=True)
        arguments = {name: map_leaves(description, value) for name, value in given}
        # The function's plan serves any addresses, so any two of its arrays may share memory.
        pairs = itertools.combinations(range(len(views_among(arguments.values()))), 2)
        call = TileCall(planner, arguments, grid=counts, shared_memory=dict.fromkeys(pairs, "tangled"))
        program = planner.read(call)
        lowered, kernel = planner.lower(program, planner.policy(call, program, tracing.plan.target))
        lowered.add_launch(tracing.plan, kernel)

    return launch
