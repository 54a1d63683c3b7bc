"""A program for release 9d4fb36. Its kernels reach each kind of value that a fingerprint describes."""

import collections
import enum
import functools
import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

Limits = collections.namedtuple("Limits", "low high")


class Mode(enum.IntEnum):
    PLAIN = 0
    CLAMPED = 1


LIMITS = Limits(-1000, 1000)
WEIGHTS = np.array([1, 2, 3], np.int32)
MODE = Mode.CLAMPED
SMALL = cb.Policy({"threads_per_block": 32, "items_per_thread": 1})
LARGER = cb.RawOp('extern "C" __device__ void op(int* a, int* b, int* c) { *c = max(*a, *b); }', "op")
warp_total = cb.warp.sum("int32", 32, policy=SMALL)
warp_largest = cb.warp.reduce("int32", 32, op=LARGER)
load_of = functools.partial(cb.block.load, algorithm="striped")


@cuda.jit(device=True)
def clamp(value):
    return min(max(value, LIMITS.low), LIMITS.high) if MODE == Mode.CLAMPED else value


def inputs(rng, dtype, size):
    x = rng.integers(-9, 10, (4, size)).astype(dtype)
    return {"x": x, "out": np.empty(len(x), dtype), "scale": 1}


@cb.autotune(
    inputs=inputs,
    reference=lambda x: {"out": x.sum(axis=1) * 2},
    grid=lambda x: x.size // x.shape[1],
    dtypes=["int32"],
    sizes=[100],
    constraints=lambda tile_size, size: size <= tile_size < 2 * size + 32,
    table="tuned.json",
)
def row_sums(policy, dtype):
    load, add = load_of(dtype, policy=policy), cb.block.sum(dtype, policy=policy)

    @cuda.jit
    def kernel(x, out, scale):
        items = cuda.local.array(load.items_per_thread, numba.int32)
        load(x[cuda.blockIdx.x], items)
        out[cuda.blockIdx.x] = clamp(add(items)) * WEIGHTS[1] * math.floor(scale)

    return kernel


@cb.autotune(
    inputs=lambda: {"x": np.ones(32, np.int32), "out": np.empty(2, np.int32)},
    reference=lambda x: {"out": np.array([x.sum(), x.max()])},
    grid=lambda: 1,
    dtypes=["int32"],
    pin={"threads_per_block": SMALL.knobs["threads_per_block"]},
    knobs={"extra": [0, 1, 2]},
    table="tuned.json",
)
def summary(policy, extra):
    assert SMALL.knobs["items_per_thread"] == 1

    @cuda.jit(fastmath=True)
    def kernel(x, out):
        out[0], out[1] = warp_total(x[cuda.threadIdx.x]) + 0 * extra, warp_largest(x[cuda.threadIdx.x])

    return kernel


scan = cb.block.inclusive_sum("int32", 32, 2)
load, store = cb.block.load("int32", policy=scan.policy), cb.block.store("int32", policy=scan.policy)


@cuda.jit(link=scan.files)
def scan_tile(src, dst):
    items = cuda.local.array(scan.items_per_thread, numba.int32)
    load(src, items)
    scan(items, items)
    store(dst, items)


def main():
    x = np.arange(200, dtype=np.int32).reshape(2, 100) % 7
    sums = np.zeros(2, np.int32)
    row_sums(x, sums, 1)
    assert sums.tolist() == (2 * x.sum(axis=1)).tolist()

    stream, out = cuda.stream(), cuda.device_array(2, np.int32)
    row_sums(cuda.to_device(x), out, 3.5, stream=stream)
    stream.synchronize()
    assert out.copy_to_host().tolist() == (6 * x.sum(axis=1)).tolist()

    threads = row_sums.policy("int32", 100).knobs["threads_per_block"]
    row_sums.kernel("int32", 100)[2, threads](x, sums, 0)
    assert sums.tolist() == [0, 0]

    scanned = np.zeros(50, np.int32)
    scan_tile[1, scan.threads_per_block](np.ones(50, np.int32), scanned)
    assert scanned.tolist() == cb.ops.scan(np.ones(50, np.int32), initial=0).tolist()
    assert cb.ops.reduce(x, "max", initial=9) == 9
    assert cb.ops.topk(x, k=1)[1].tolist() == [[6], [4]]


if __name__ == "__main__":
    main()
