"""How the kernel on segments writes a result."""

from typing import Any

from numba import cuda

from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import ItemType
from coopbench.results.policy import Policy


def result_writer(
    policy: Policy,
    op: Any,
    work: ItemType,
    initial_kind: InitialKind,
    place_of: Any = None,
    *,
    is_empty: bool = False,
) -> Any:
    """A device function that writes a row's result."""
    if place_of:
        find_place = cuda.jit(device=True)(place_of)

        @cuda.jit(device=True)
        def write_place(out: Any, index: Any, total: Any, initial: Any) -> None:
            out[index] = -1 if is_empty else find_place(total)

        return write_place

    # A scan by a warp of one thread applies the operator to the initial value and the total. If it is exclusive, it
    # gives the initial value or the identity alone, which is an empty row's result.
    factory = warp.exclusive_scan if is_empty else warp.inclusive_scan
    prepend = factory(work, None, 1, threads_per_warp=1, op=op, policy=policy)
    read_initial = initial_reader(initial_kind)
    is_total_alone = initial_kind is InitialKind.ABSENT and not is_empty

    @cuda.jit(device=True)
    def write_result(out: Any, index: Any, total: Any, initial: Any) -> None:
        if is_total_alone:
            out[index] = total
        else:
            out[index] = prepend(total, initial=read_initial(initial))

    return write_result
