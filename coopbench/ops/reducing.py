"""`cb.ops.reduce`. Each tile is folded to one item, and so are those, until a row is one item."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import warp
from coopbench.primitives.block.look_back import state_words
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy

from . import rows
from .calling import call
from .folds import Fold, decoded, fold, group_for
from .gathering import gatherers
from .plans import PerCall, Plan
from .rows import LONG, Group, widened
from .views import View

# Up to this many long rows are folded in one launch. A block waits in each, which can cost more than a second launch.
_FEW_ROWS = 1024


def reduce(
    x: Any,
    op: Any = "+",
    *,
    axis: int | None = None,
    initial: Any = None,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Fold a whole array, or each row along the last axis, from left to right.

    Args:
        op: A name such as ``"+"`` or ``"max"``, an associative Python function, or a `RawOp`.
        axis: None, or the last.
        initial: The leftmost operand. Each value of it is compiled in.
        dtype: The type to compute in and return. By default ``x``'s, in which integers wrap.
    """
    return call(_plan, (fold(op, axis, initial, dtype),), (x,), out, stream)


def _folder(group: Group, dtype: Any, op: Any, work: ItemType, is_striped: bool) -> Any:
    """A device function that gives the group's first thread the fold of an array's first tile.

    A striped load coalesces at any width and alignment, but only an operator that commutes can take its order.
    """
    load = group.wrapper("load", work, memory_dtype=dtype, algorithm="striped" if is_striped else None)
    identity = work.numpy.type(parse_operator(op, work).python_identity(work)) if is_striped else 0
    combine, count, item = group.wrapper("reduce", work, op=op, broadcast=False), group.items, work.numpy

    @cuda.jit(device=True)
    def fold_tile(tile: Any) -> Any:
        items = cuda.local.array(count, item)
        if is_striped:
            load(tile, items, identity)
            return combine(items)
        valid = load(tile, items)
        return combine(items, valid=valid)

    return fold_tile


def _finisher(policy: Policy, op: Any, work: ItemType, initial: bytes | None, is_empty: bool = False) -> Any:
    """A device function that writes a row's result."""
    # A warp of one thread applies the operator to the initial value and the total, or gives that value alone.
    factory, has_start = warp.exclusive_scan if is_empty else warp.inclusive_scan, is_empty or initial is not None
    start = factory(
        work, Group(policy).threads, 1, threads_per_warp=1, op=op, initial=decoded(initial, work), arch=policy.arch
    )

    @cuda.jit(device=True)
    def finish(out: Any, at: int, total: Any) -> None:
        if has_start:
            out[at] = start(total)
        else:
            out[at] = total

    return finish


def reduce_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    op: Any = "+",
    work: ItemType | None = None,
    initial: bytes | None = None,
    is_empty: bool = False,
    is_striped: bool = False,
) -> Any:
    group, work, is_split = Group(policy), work or widened(parse_dtype(dtype)), size == LONG
    fold_tile, finish = _folder(group, dtype, op, work, is_striped), _finisher(policy, op, work, initial, is_empty)
    tile, locate = group.tile, group.locator(group.tile if is_split else None)

    @cuda.jit
    def reduce_tile(x: Any, out: Any) -> None:
        row, part, rank = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        total = fold_tile(x[row, part * tile :])
        if rank == 0:
            finish(out, np.int64(cuda.blockIdx.x) if is_split else row, total)

    return reduce_tile


def reduce_parts(policy: Policy, dtype: Any, op: str, work: ItemType, initial: bytes | None, is_striped: bool) -> Any:
    """The block with a row's last tile also folds all the tiles' totals."""
    group, finish = Group(policy), _finisher(policy, op, work, initial)
    fold_tile, tile, locate = _folder(group, dtype, op, work, is_striped), group.tile, group.locator(group.tile)
    publish, gather = gatherers(policy, op, work)

    @cuda.jit
    def reduce_part(x: Any, state: Any, out: Any, stamp: int) -> None:
        row, part, rank = locate(x.shape[1])
        total = fold_tile(x[row, part * tile :])
        if rank == 0:
            publish(state[row], stamp, part, total)
        if part == state.shape[2] - 1:
            whole = gather(state[row], stamp)
            if rank == 0:
                finish(out, row, whole)

    return reduce_part


def plan_rows(plan: Plan, x: View, out: View, op: Any, work: ItemType, initial: bytes | None = None) -> None:
    """Fold the rows of a matrix into a 1-D array."""
    count, width = x.shape
    group, size = group_for(plan, (WORKLOAD, WORKLOAD), x, work)
    coalescing = group.coalescing(plan, x)
    is_striped = coalescing is not group and isinstance(op, str)
    group = coalescing.striping() if is_striped else coalescing
    options = {"dtype": x.item, "op": op, "work": work, "is_striped": is_striped}
    if (parts := -(-width // group.tile)) <= 1:
        kernel = group.kernel(reduce_tiles, **options, size=size, initial=initial, is_empty=not width)
        plan.launch(kernel, group.blocks(count), x, out)
    elif isinstance(op, str) and parts <= group.tile and count <= _FEW_ROWS:
        state = plan.stamped((count, state_words(work.size), parts))
        kernel = group.kernel(reduce_parts, **options, initial=initial)
        plan.launch(kernel, count * parts, x, state, out, PerCall.STAMP)
    else:
        totals = plan.temporary((count, parts), work)
        plan.launch(group.kernel(reduce_tiles, **options, size=size), group.blocks(count, parts), x, totals.flat())
        plan_rows(plan, totals, out, op, work, initial)


def _plan(plan: Plan, x: View, how: Fold) -> None:
    split = how.split(x)
    x, work, result = how.types(x)
    out, x = plan.output(x.shape[:split], result, split), plan.matrix(x, split)
    if not x.shape[1] and how.initial is None and how.op not in ("+", "*", "&", "|", "^"):
        raise ValueError("there are no items to fold, and the operator has no identity. Pass initial=.")
    if x.shape[0]:
        plan_rows(plan, x, out.flat(), how.op, work, how.start(work))


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    x = rows.random_rows(rng, dtype, size, items, small=True)
    return {"x": x, "out": np.empty(len(x) * (x.shape[1] // 64 + 1 if size == LONG else 1), dtype)}


def _reference(x: Any, size: int, tile_size: int) -> dict[str, Any]:
    starts = np.arange(0, x.shape[1], tile_size if size == LONG else size)
    sums = rows.for_each_row(
        x, lambda x: {"out": np.add.reduceat(wide := rows.widened_array(x), starts, 1, wide.dtype)}
    )
    return {"out": sums["out"].ravel()}


WORKLOAD = rows.workload(
    "reduce",
    reduce_tiles,
    lambda dtype, size: rows.first_guess(size),
    (*rows.WIDTHS, LONG),
    inputs=_inputs,
    reference=_reference,
)
