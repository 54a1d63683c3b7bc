"""The ways in which a scan can start: a value, a carry, a callback, or the tiles before it."""

import sys

import numpy as np
import pytest
from structs import AFFINE, compose
from support import (
    ON_SIMULATOR,
    UFUNCS,
    assert_same,
    cuda,
    launch,
    python,
    random_items,
    rank,
    read_blocked,
    types,
    write_blocked,
)

import coopbench as cb
from coopbench.primitives.block.look_back import DELAY

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("scope", [cb.block, cb.warp])
@pytest.mark.parametrize("exclusive", [False, True])
def test_initial_values_aggregates_and_carries(scope, exclusive):
    scan = (scope.exclusive_sum if exclusive else scope.inclusive_sum)("int32", 32, 3)

    @cuda.jit
    def kernel(src, carried, scalars):
        items, cell = cuda.local.array(3, types.int32), cuda.local.array(1, types.int32)
        scalars[0, rank()] = scan(src[rank()], initial=100, aggregate=cell)
        scalars[1, rank()] = cell[0]
        cell[0] = 7
        for tile in range(3):
            read_blocked(src[96 * tile :], items)
            scan(items, items, carry=cell)
            write_blocked(carried[96 * tile :], items)
        scalars[2, rank()] = cell[0]

    src, carried, scalars = random_items("int8", 288).astype("i4"), np.zeros(288, "i4"), np.zeros((3, 32), "i4")
    launch(kernel, 1, 32, src, carried, scalars)
    running = np.cumsum(src) - src * exclusive
    np.testing.assert_array_equal(carried, 7 + running)
    np.testing.assert_array_equal(scalars, [100 + running[:32], [src[:32].sum()] * 32, [7 + src.sum()] * 32])


@pytest.mark.parametrize("algorithm", ["raking", "raking_memoize", "warp_scans"])
def test_a_prefix_callback_keeps_state(algorithm):
    books = np.dtype([("total", "i8"), ("calls", "i4")], align=True)

    def running(state, aggregate):
        before = state[0]["total"]
        state[0]["total"] += aggregate
        state[0]["calls"] += 1
        return before

    scan = cb.block.exclusive_sum("int32", 64, 2, algorithm, prefix_op=running, state_dtype=books)

    @cuda.jit
    def kernel(data, aggregates, state):
        items = cuda.local.array(2, types.int32)
        for tile in range(3):
            read_blocked(data[128 * tile :], items)
            aggregates[tile, rank()] = scan(items, items, state=state)
            write_blocked(data[128 * tile :], items)

    src, aggregates, state = random_items("int8", 384).astype("i4"), np.zeros((3, 64), "i4"), np.array([(5, 0)], books)
    launch(kernel, 1, 64, data := src.copy(), aggregates, state)
    np.testing.assert_array_equal(data, 5 + np.cumsum(src) - src)
    np.testing.assert_array_equal(aggregates, src.reshape(3, 128).sum(axis=1, keepdims=True).repeat(64, axis=1))
    assert state.tolist() == [(5 + src.sum(), 3)]


def whole_scan(scan, src):
    load, store, item = (
        cb.block.load(src.dtype, policy=scan.policy),
        cb.block.store(src.dtype, policy=scan.policy),
        src.dtype,
    )

    @cuda.jit
    def kernel(src, dst, state):
        items = cuda.local.array(scan.items_per_thread, item)
        start = cuda.blockIdx.x * scan.tile_size
        valid = load(src[start:], items)
        scan(items, items, state, cuda.blockIdx.x, valid=valid)
        store(dst[start:], items)

    tiles, dst = -(-src.size // scan.tile_size), np.zeros_like(src)
    launch(kernel, tiles, scan.threads_per_block, src, dst, scan.new_state(tiles))
    return dst


# Enough tiles that some look back over several windows, and that not all are resident at once.
COUNT = 500 if ON_SIMULATOR else 1_000_003


@pytest.mark.parametrize(
    ("delay", "dtype"), list(zip(DELAY.values, ["int32", "int64", "uint8", "float64"] * 2, strict=True))
)
def test_look_back_with_each_delay(delay, dtype):
    src = random_items(dtype, COUNT)
    shape = (32, 4) if ON_SIMULATOR else (64, 2)
    scan = cb.block.look_back_scan(dtype, *shape, delay=delay, delay_ns=100, l2_write_latency_ns=200)
    np.testing.assert_array_equal(whole_scan(scan, src), np.cumsum(src, dtype=dtype))


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("initial", [None, (3, 5)])
def test_look_back_keeps_the_order_of_structs(initial, repeatable):
    src = random_items(AFFINE, COUNT // 5)
    src["a"] |= 1
    options = {"initial": initial, "exclusive": initial is not None, "repeatable": repeatable}
    scan = cb.block.look_back_scan(AFFINE, 32, 1, op=compose, **options)
    expected = [initial] if initial else []
    for a, b in src.tolist():
        before = expected[-1] if expected else (1, 0)
        expected.append((a * before[0] % 2**32, (a * before[1] + b) % 2**32))
    assert_same(whole_scan(scan, src), np.array(expected[: src.size], AFFINE))


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "delay"), [("float32", "no_delay"), ("float64", "fixed_delay")])
def test_a_repeatable_look_back_gives_the_same_bits_each_time(dtype, delay):
    """There are more than 32 batches of 32 tiles, so the look back over batches has to move on."""
    src = np.random.default_rng(0).random(32 * 2 * 2500 + 7).astype(dtype)
    scan = cb.block.look_back_scan(dtype, 32, 2, delay=delay, repeatable=True)
    first, *others = (whole_scan(scan, src) for _ in range(5))
    np.testing.assert_allclose(first, np.cumsum(src, dtype="f8"), rtol=1e-5)
    assert {other.tobytes() for other in others} == {first.tobytes()}


@pytest.mark.parametrize("tiles", [1, COUNT // 7])
@pytest.mark.parametrize(("dtype", "op"), [("int32", "+"), ("int64", "max"), ("uint8", "^"), ("complex128", "+")])
def test_the_last_block_gets_the_fold_of_every_blocks_total(dtype, op, tiles):
    across = cb.block.grid_reduce(dtype, 32, 2, op=op)
    totals, dst = random_items(dtype, tiles), np.zeros(1, dtype)

    @cuda.jit
    def kernel(totals, dst, state):
        result = across(totals[cuda.blockIdx.x], state, cuda.blockIdx.x, cuda.gridDim.x)
        if cuda.blockIdx.x == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
            dst[0] = result

    launch(kernel, tiles, 32, totals, dst, across.new_state(tiles))
    assert dst[0] == UFUNCS[op].reduce(totals, dtype=dtype)


def stamped_sums(dtype):
    """Gives each thread of `tiles` blocks the running sum of `value`. All its launches share a state."""
    scan = cb.block.look_back_scan(dtype, 32, 1)
    state, item = scan.new_state(COUNT // 128), np.dtype(dtype)

    @cuda.jit
    def kernel(dst, state, value, stamp):
        items = cuda.local.array(1, item)
        items[0] = value
        scan(items, items, state, cuda.blockIdx.x, stamp=stamp)
        dst[cuda.grid(1)] = items[0]

    def run(value, stamp, tiles=COUNT // 128):
        dst = cuda.to_device(np.zeros(32 * tiles, dtype))
        kernel[tiles, 32](dst, state, value, stamp)
        return dst.copy_to_host()

    return run


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_launches_with_stamps_of_their_own_share_a_state(dtype):
    run = stamped_sums(dtype)
    for value, stamp in enumerate([0, 1, 2**30 - 1, 2**30, -2, 2**40 + 7], 1):
        found = run(value, stamp)
        np.testing.assert_array_equal(found, value * np.arange(1, found.size + 1))


def test_a_stamp_that_the_state_holds_is_refused():
    """In a process of its own, since a trap ends the GPU's context."""
    code = "import test_prefixes as t; run = t.stamped_sums('i4'); run(1, 5, 1); print('once'); run(1, 5 + 2**30, 1)"
    run = python("-c", f"import sys; sys.path[:0] = {sys.path}; {code}")
    assert run.stdout == "once\n"
    assert ("a stamp= of its own" if ON_SIMULATOR else "CUDA_ERROR") in run.stderr


def test_storage_may_follow_valid_without_its_name():
    scan = cb.block.look_back_scan("int32", 32, 1)

    @cuda.jit
    def kernel(dst, state):
        items, storage = cuda.local.array(1, types.int32), cuda.shared.array(scan.storage_bytes, types.uint8)
        items[0] = 1
        scan(items, items, state, 0, 32, storage)
        dst[rank()] = items[0]

    launch(kernel, 1, 32, dst := np.zeros(32, np.int32), scan.new_state(1))
    np.testing.assert_array_equal(dst, np.arange(1, 33))
