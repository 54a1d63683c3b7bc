import itertools

import numpy as np
import pytest
from support import (
    NUMBERS,
    ON_SIMULATOR,
    UFUNCS,
    counts_around,
    cuda,
    launch,
    random_items,
    rank,
    read_blocked,
    scalar_kernel,
    types,
    write_blocked,
)

import coopbench as cb
from coopbench.primitives.build import toolchain

pytestmark = pytest.mark.kernel

SHAPES = [(32, 3), (64, 4), (100, 2), (256, 1), (7, 5), ((8, 4, 2), 3), (33, 2), (1, 4)]
if ON_SIMULATOR:
    # Each GPU thread is a Python thread there, and a launch's time grows faster than their number.
    SHAPES = [(4, 3), (8, 1), (7, 5), ((2, 2, 2), 3), (3, 2), (1, 4)]
PAIRS = [(dtype, op) for dtype in NUMBERS for op in UFUNCS if "int" in dtype or op not in "&|^"]


def cases(algorithms, seed):
    """Every dtype and operator, with a seeded choice of algorithm and shape."""
    rng = np.random.default_rng(seed)
    return [
        (dtype, op, algorithm, SHAPES[rng.integers(len(SHAPES))])
        for (dtype, op), algorithm in zip(PAIRS, itertools.cycle(algorithms))
    ]


@pytest.mark.parametrize(
    ("dtype", "op", "algorithm", "shape"), cases(["warp_reductions", "raking", "raking_commutative_only"], 1)
)
def test_reduce(dtype, op, algorithm, shape):
    reduce, item = cb.block.reduce(dtype, *shape, algorithm, op=op), np.dtype(dtype).type

    @cuda.jit
    def kernel(src, valid, out):
        items = cuda.local.array(reduce.items_per_thread, item)
        read_blocked(src, items)
        out[0, rank()] = reduce(items)
        out[1, rank()] = reduce(items, valid=valid)
        out[2, rank()] = reduce(items[0])

    src = random_items(dtype, reduce.tile_size, op=op)
    for valid in counts_around(reduce.tile_size, shape[1]):
        out = np.zeros((3, src.size // shape[1]), dtype)
        launch(kernel, 1, shape[0], src, valid, out)
        for found, part in zip(out, (src, src[:valid], src[:: shape[1]]), strict=True):
            np.testing.assert_array_equal(found, UFUNCS[op].reduce(part, dtype=dtype))
    launch(kernel, 1, shape[0], src, 0, out)


@pytest.mark.parametrize(("dtype", "op", "algorithm", "shape"), cases(["raking", "raking_memoize", "warp_scans"], 2))
def test_scan(dtype, op, algorithm, shape):
    inclusive = cb.block.inclusive_scan(dtype, *shape, algorithm, op=op)
    exclusive = cb.block.exclusive_scan(dtype, *shape, algorithm, op=op, initial=3)
    item, ufunc = np.dtype(dtype).type, UFUNCS[op]

    @cuda.jit
    def kernel(src, valid, scanned, scalars):
        items = cuda.local.array(inclusive.items_per_thread, item)
        out = cuda.local.array(inclusive.items_per_thread, item)
        read_blocked(src, items)
        scalars[0, rank()] = inclusive(items[0])
        scalars[1, rank()] = inclusive(items, out)
        write_blocked(scanned[0], out)
        scalars[2, rank()] = exclusive(items, items, valid=valid)
        write_blocked(scanned[1], items)

    src = random_items(dtype, inclusive.tile_size, op=op)
    for valid in counts_around(inclusive.tile_size, shape[1]):
        scanned, scalars = np.zeros((2, src.size), dtype), np.zeros((3, src.size // shape[1]), dtype)
        launch(kernel, 1, shape[0], src, valid, scanned, scalars)
        np.testing.assert_array_equal(scanned[0], ufunc.accumulate(src, dtype=dtype))
        shifted = np.concatenate([[item(3)], src[: valid - 1]])
        np.testing.assert_array_equal(scanned[1, :valid], ufunc.accumulate(shifted, dtype=dtype))
        np.testing.assert_array_equal(scalars[0], ufunc.accumulate(src[:: shape[1]], dtype=dtype))
        np.testing.assert_array_equal(scalars[1], ufunc.reduce(src, dtype=dtype))
        np.testing.assert_array_equal(scalars[2], ufunc.reduce(src[:valid], dtype=dtype))
    launch(kernel, 1, shape[0], src, 0, scanned, scalars)


def test_exclusive_sum_starts_at_zero():
    src, out = np.arange(1, 65, dtype="f4"), np.ones(64, "f4")
    launch(scalar_kernel(cb.block.exclusive_sum("float32", 64)), 1, 64, src, out)
    np.testing.assert_array_equal(out, np.cumsum(src) - src)


def test_without_broadcast_thread_zero_has_the_sum():
    src, out = np.arange(128, dtype="i4"), np.zeros(128, "i4")
    launch(scalar_kernel(cb.block.sum("int32", 128, broadcast=False)), 1, 128, src, out)
    assert out[0] == src.sum()


def test_sums_wrap_before_they_widen():
    src, out = np.full(64, 2**31 - 1, "i4"), np.zeros(64, "i8")
    launch(scalar_kernel(cb.block.inclusive_sum("int32", 64)), 1, 64, src, out)
    np.testing.assert_array_equal(out, np.cumsum(src, dtype="i4"))


@pytest.mark.parametrize(("dtype", "op"), [("float32", "max"), ("float32", "min"), ("float64", "max")])
def test_a_nan_wins_wherever_it_is(dtype, op):
    kernel = scalar_kernel(cb.block.reduce(dtype, 64, op=op))
    for position in (0, 17, 63):
        src, out = np.arange(64, dtype=dtype), np.zeros(64, dtype)
        src[position] = np.nan
        launch(kernel, 1, 64, src, out)
        assert np.isnan(out).all()


@pytest.mark.skipif(toolchain.cub_version() < (3, 2), reason="needs CUB 3.2")
@pytest.mark.parametrize("dtype", ["int8", "int32", "float64"])
def test_nondeterministic_sum(dtype):
    src, out = random_items(dtype, 256), np.zeros(256, dtype)
    launch(scalar_kernel(cb.block.sum(dtype, 256, 1, "warp_reductions_nondeterministic")), 1, 256, src, out)
    np.testing.assert_array_equal(out, src.sum(dtype=dtype))


def test_scratch_is_aligned_after_a_one_byte_array():
    ints, doubles = cb.block.sum("int32", 64), cb.block.sum("float64", 64)

    @cuda.jit
    def kernel(out):
        byte = cuda.shared.array(1, types.int8)
        if cuda.threadIdx.x == 0:
            byte[0] = 3
        cuda.syncthreads()
        out[0, cuda.threadIdx.x] = ints(cuda.threadIdx.x)
        out[1, cuda.threadIdx.x] = doubles(0.5) + byte[0]

    out = np.zeros((2, 64))
    launch(kernel, 1, 64, out)
    np.testing.assert_array_equal(out, [[2016] * 64, [35] * 64])


def test_wrappers_in_a_loop_need_no_barrier():
    threads, count = (32, 300) if ON_SIMULATOR else (128, 5000)
    scan = cb.block.inclusive_sum("int32", threads, 4, "warp_scans")
    load = cb.block.load("int32", threads, 4, "warp_transpose")
    store = cb.block.store("int32", threads, 4, "transpose")

    @cuda.jit
    def kernel(src, dst):
        items = cuda.local.array(4, types.int32)
        carry = 0
        for start in range(0, src.size, scan.tile_size):
            valid = load(src[start:], items)
            total = scan(items, items, valid=valid)
            for i in range(4):
                items[i] += carry
            carry += total
            store(dst[start:], items)

    src, dst = np.random.default_rng(0).integers(-9, 9, count, "i4"), np.zeros(count, "i4")
    launch(kernel, 1, threads, src, dst)
    np.testing.assert_array_equal(dst, np.cumsum(src))


@pytest.mark.parametrize("threads", [32, 64] if ON_SIMULATOR else [32, 96, 320, 384, 992, 1024])
@pytest.mark.parametrize(("dtype", "op"), [("float32", "max"), ("int32", "+"), ("float64", "min"), ("int8", "^")])
def test_a_butterfly_gives_every_thread_the_total(dtype, op, threads):
    of_block = cb.block.reduce(dtype, threads, 1, "butterfly", op=op)
    of_lanes = cb.warp.reduce(dtype, threads, 1, op=op, threads_per_warp=8, algorithm="butterfly", converged=True)
    of_warp = cb.warp.reduce(dtype, threads, 1, op=op, algorithm="butterfly")

    @cuda.jit
    def kernel(src, out):
        out[0, rank()] = of_block(src[rank()], valid=threads - 3)
        out[1, rank()] = of_lanes(src[rank()])
        out[2, rank()] = of_warp(src[rank()])

    src, out = random_items(dtype, threads), np.zeros((3, threads), dtype)
    launch(kernel, 1, threads, src, out)
    np.testing.assert_array_equal(out[0], UFUNCS[op].reduce(src[:-3], dtype=dtype))
    for found, lanes in zip(out[1:], (8, 32), strict=True):
        np.testing.assert_array_equal(found, UFUNCS[op].reduce(src.reshape(-1, lanes), 1, dtype).repeat(lanes))
