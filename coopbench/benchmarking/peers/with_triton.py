"""Triton: the usual kernel with a row in each block, or several short ones, at the best of a few shapes."""

import functools
from typing import Any

import triton
import triton.language as tl

from coopbench.benchmarking.work import Entrant, UnsuitedError, Work

from .with_torch import tensor

_WIDEST, _WIDEST_SORT, _LEAST_TILE = 65536, 8192, 1024


def version() -> dict[str, str]:
    return {"triton": triton.__version__}


@triton.jit
def _rows(
    x: tl.tensor,
    out: tl.tensor,
    indices: tl.tensor,
    count: tl.tensor,
    operation: tl.constexpr,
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
    at, is_kept = row * kept + column, (row < count) & (column < kept)
    if operation == "copy":
        tl.store(out + at, items, is_kept)
    elif operation == "reduce":
        tl.store(out + row, tl.sum(items, 1, keep_dims=True), row < count)
    elif operation == "scan":
        tl.store(out + at, tl.cumsum(items, 1), is_kept)
    elif operation == "softmax":
        powers = tl.exp(items - tl.max(items, 1, keep_dims=True))
        tl.store(out + at, powers / tl.sum(powers, 1, keep_dims=True), is_kept)
    elif operation == "sort":
        tl.store(out + at, tl.sort(items, 1), is_kept)
    else:
        # tl.sort takes no values, so each key's position goes into its low bits.
        bits = items.to(tl.int32, bitcast=True)
        if wide == tl.float32:
            bits = tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
        if operation == "topk":
            places = tl.arange(0, kept)[None, :]
            order = ~tl.topk(bits.to(tl.int64) << 32 | (~column).to(tl.uint32).to(tl.int64), kept, 1) & 0xFFFFFFFF
            to, is_due = row * kept + places, (row < count) & (places < kept)
        else:
            order = tl.sort(bits.to(tl.int64) << 32 | column.to(tl.int64), 1) & 0xFFFFFFFF
            to, is_due = at, is_kept
        tl.store(out + to, tl.load(x + row * width + order, is_due), is_due)
        tl.store(indices + to, order, is_due)


def _padding(work: Work) -> float:
    if work.operation in ("copy", "reduce", "scan"):
        return 0
    item, is_lowest = work.x.item, work.operation in ("softmax", "topk")
    if item.kind == "f":
        return float("-inf" if is_lowest else "inf")
    lowest = -(item.kind == "i") << 8 * item.size - 1
    return lowest if is_lowest else lowest + (1 << 8 * item.size) - 1


def entrants(work: Work) -> list[Entrant]:
    if work.operation not in ("copy", "reduce", "scan", "softmax", "sort", "argsort", "topk"):
        raise UnsuitedError(f"our kernel for it has no {work.operation}")
    (count, width), item, sorts = work.x.shape, work.x.item, work.operation in ("sort", "argsort", "topk")
    if width > (widest := _WIDEST_SORT if sorts else _WIDEST):
        raise UnsuitedError(f"its kernel holds a row in one block, which takes up to {widest:,} items")
    if len(work.outputs) > 1 and (item.size > 4 or item.name == "uint32"):
        raise UnsuitedError("its sort has no values, and these keys leave no room for an index")
    if work.operation == "topk" and work.k.bit_count() > 1:
        raise UnsuitedError("tl.topk needs k to be a power of two")
    x, *outputs = (tensor(memory, work.target.ordinal) for memory in (work.x, *work.outputs))
    columns: int = triton.next_power_of_2(width)
    rows = max(_LEAST_TILE // columns, 1)
    wide: Any = getattr(tl, item.name) if item.size >= 4 else tl.float32 if item.kind == "f" else tl.int32
    arguments = x, outputs[0], outputs[-1], count, work.operation, width, work.k, _padding(work), rows, columns, wide
    warps = {min(max(rows * columns // 32 // items, 1), 32) for items in ((8, 16, 32) if sorts else (4, 8, 16, 32, 64))}
    launch = functools.partial(_rows[(triton.cdiv(count, rows),)], *arguments)
    return [Entrant("Triton", functools.partial(launch, num_warps=each)) for each in sorted(warps)]
