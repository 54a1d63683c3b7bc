"""The sum, scan and softmax of rows in Triton. Each takes several rows in a program, and is tuned for each width."""

import functools

import torch
import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))
#: The items of a program at a time, and its warps.
_TILES = (1024, 4), (2048, 4), (4096, 4), (4096, 8), (8192, 8), (8192, 16), (16384, 16), (16384, 32), (32768, 32)
_MOST_ITEMS_OF_SEVERAL_ROWS = 4096


@triton.jit
def _sum(x, out, rows, width: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    row, totals = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.zeros([ROWS, STEP], tl.float32)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)[None, :]
        totals += tl.load(x + row[:, None] * width + column, (column < width) & (row[:, None] < rows), 0).to(tl.float32)
    tl.store(out + row, tl.sum(totals, 1), row < rows)


@triton.jit
def _scan(x, out, rows, width: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    row, before = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.zeros([ROWS, 1], tl.float32)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)[None, :]
        place, inside = row * width + column, (column < width) & (row < rows)
        t = tl.load(x + place, inside, 0).to(tl.float32)
        tl.store(out + place, before + tl.cumsum(t, 1), inside)
        before += tl.sum(t, 1)[:, None]


@triton.jit
def _softmax(x, out, rows, width: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, STEP)[None, :]
    place, inside = row * width + column, (column < width) & (row < rows)
    t = tl.load(x + place, inside, -INFINITY).to(tl.float32)
    powers = tl.exp(t - tl.max(t, 1)[:, None])
    tl.store(out + place, powers * (1 / tl.sum(powers, 1))[:, None], inside)


KERNELS = {"reduce": _sum, "scan": _scan, "softmax": _softmax}


def configurations(operation: str, width: int) -> list[triton.Config]:
    """A softmax holds its row whole. The others may also take a long one in a few steps."""
    columns = triton.next_power_of_2(width)
    least = columns if operation == "softmax" else columns // 4
    return [
        triton.Config({"ROWS": max(tile // columns, 1), "STEP": min(tile, columns)}, num_warps=warps)
        for tile, warps in _TILES
        if least <= tile <= max(columns, _MOST_ITEMS_OF_SEVERAL_ROWS)
    ]


@functools.cache
def _autotuned(operation: str, width: int):
    briefly = functools.partial(triton.testing.do_bench, warmup=1, rep=5)
    return triton.autotune(configurations(operation, width), key=["rows"], do_bench=briefly)(KERNELS[operation])


def in_triton(operation: str, x: torch.Tensor) -> torch.Tensor:
    rows, width = x.shape
    out = x.new_empty(rows) if operation == "reduce" else torch.empty_like(x)
    _autotuned(operation, width)[lambda knobs: (triton.cdiv(rows, knobs["ROWS"]),)](x, out, rows, width)
    return out
