"""Triton: the usual kernel with a row in each block, or several short ones, at the best of a few shapes."""

import functools

import triton
import triton.language as tl

from coopbench.benchmarking.entrants import Assignment, Entrant, UnsuitedError
from coopbench.ops.core.work import TritonStep
from coopbench.primitives.items.dtypes import ItemType

from .with_torch import tensor

_WIDEST = 65536
_WIDEST_SORT = 8192
_LEAST_TILE = 1024

_jit = functools.cache(triton.jit)


def version() -> dict[str, str]:
    return {"triton": triton.__version__}


@triton.jit
def _rows(
    x: tl.tensor,
    out: tl.tensor,
    indices: tl.tensor,
    count: tl.tensor,
    step: tl.constexpr,
    has_indices: tl.constexpr,
    is_descending: tl.constexpr,
    width: tl.constexpr,
    kept: tl.constexpr,
    padding: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    wide: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]
    column = tl.arange(0, columns)[None, :]
    items = tl.load(x + row * width + column, (row < count) & (column < width), padding).to(wide)
    if has_indices:
        # tl.sort takes no values, so each key's position goes into its low bits.
        bits = items.to(tl.int32, bitcast=True)
        if wide == tl.float32:
            bits = tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
        if is_descending:
            order = ~tl.topk(bits.to(tl.int64) << 32 | (~column).to(tl.uint32).to(tl.int64), kept, 1) & 0xFFFFFFFF
            column = tl.arange(0, kept)[None, :]
        else:
            order = tl.sort(bits.to(tl.int64) << 32 | column.to(tl.int64), 1) & 0xFFFFFFFF
        at = row * kept + column
        is_kept = (row < count) & (column < kept)
        tl.store(out + at, tl.load(x + row * width + order, is_kept), is_kept)
        tl.store(indices + at, order, is_kept)
    elif step is None:
        tl.store(out + (row * kept + column), tl.sort(items, 1), (row < count) & (column < kept))
    elif kept == 1:
        tl.store(out + row, step(items), row < count)
    else:
        tl.store(out + (row * kept + column), step(items), (row < count) & (column < kept))


def _padding(step: TritonStep, item: ItemType) -> float:
    if step.padding == "zero":
        return 0
    if item.kind == "f":
        return float("-inf" if step.padding == "lowest" else "inf")
    value_count = 1 << 8 * item.size
    lowest = -value_count // 2 if item.kind == "i" else 0
    return lowest if step.padding == "lowest" else lowest + value_count - 1


def entrants(assignment: Assignment) -> list[Entrant]:
    if (step := assignment.work.triton) is None:
        raise UnsuitedError(f"our kernel for it has no {assignment.name}")
    count, width = assignment.x.shape
    item = assignment.x.item
    sorts = step.function is None
    has_indices = len(assignment.outputs) > 1
    is_descending = has_indices and step.padding == "lowest"
    if width > (widest := _WIDEST_SORT if sorts else _WIDEST):
        raise UnsuitedError(f"its kernel holds a row in one block, which takes up to {widest:,} items")
    if has_indices and (item.size > 4 or item.name == "uint32"):
        raise UnsuitedError("its sort has no values, and these keys leave no room for an index")
    if is_descending and assignment.k.bit_count() > 1:
        raise UnsuitedError("tl.topk needs k to be a power of two")

    x, *outputs = (tensor(memory, assignment.target.ordinal) for memory in (assignment.x, *assignment.outputs))
    function = _jit(step.function) if step.function else None
    columns: int = triton.next_power_of_2(width)
    rows = max(_LEAST_TILE // columns, 1)
    wide = getattr(tl, item.name) if item.size >= 4 else tl.float32 if item.kind == "f" else tl.int32
    constants = function, has_indices, is_descending, width, assignment.k, _padding(step, item), rows, columns, wide
    launch = functools.partial(_rows[(triton.cdiv(count, rows),)], x, outputs[0], outputs[-1], count, *constants)
    item_counts = (8, 16, 32) if sorts else (4, 8, 16, 32, 64)
    warps = {min(max(rows * columns // 32 // items, 1), 32) for items in item_counts}
    return [Entrant("Triton", functools.partial(launch, num_warps=each)) for each in sorted(warps)]
