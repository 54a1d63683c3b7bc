"""An autotuned kernel that was right before a tuning is right after it, at any shape."""

import numpy as np
import pytest
from numba import cuda
from winners import store_winner, use_tables

import coopbench as cb

pytestmark = pytest.mark.kernel

# The simulator needs a thread of the host for each of a block's.
FEW_THREADS = {"threads_per_block": [32, 64]}


@pytest.fixture(autouse=True)
def _tables(home, monkeypatch):
    use_tables(monkeypatch)


def summing(make_kernel, **options):
    """`make_kernel` takes a load and a sum. The stored winner has a tile of 64, and was tuned at a width of 60."""

    @cb.autotune(**{"grid": lambda out: out.size, "pin": FEW_THREADS} | options)
    def sums(policy):
        return cb.jit(make_kernel(cb.block.load("float32", policy=policy), cb.block.sum("float32", policy=policy)))

    store_winner(sums, (32, 2), size=60)
    return sums


def one_tile(load, add):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[cuda.blockIdx.x], items)
        out[cuda.blockIdx.x] = add(items)

    return kernel


def output_first(load, add):
    def kernel(out, x):
        items = cuda.local.array(load.items_per_thread, np.float32)
        row = x[cuda.blockIdx.x, :]
        load(row, items)
        out[cuda.blockIdx.x] = add(items)

    return kernel


def in_a_device_function(load, add):
    @cuda.jit(device=True)
    def total(row):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(row, items)
        return add(items)

    def kernel(x, out):
        for row in range(cuda.blockIdx.x, len(x), cuda.gridDim.x):
            out[row] = total(x[row])

    return kernel


def beside_one_item(load, add):
    def kernel(x, out):
        row = cuda.blockIdx.x
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[row], items)
        out[row] = add(items) * x[row, int(x[row, 0])]

    return kernel


def two_tiles(load, add):
    tile = load.tile_size

    def kernel(x, out):
        first, second = cuda.local.array(load.items_per_thread, np.float32), cuda.local.array(len_of_tile, np.float32)
        load(x[cuda.blockIdx.x], first)
        load(x[cuda.blockIdx.x, tile:], second)
        out[cuda.blockIdx.x] = add(first) + add(second)

    len_of_tile = load.items_per_thread
    return kernel


def loaded_by_hand(load, add):
    def kernel(x, out):
        total = np.float32(0)
        for i in range(load.items_per_thread):
            column = i * cuda.blockDim.x + cuda.threadIdx.x
            if column < x.shape[1]:
                total += x[cuda.blockIdx.x, column]
        out[cuda.blockIdx.x] = add(total)

    return kernel


def flat_rows(load, add):
    def kernel(x, out):
        width = x.size // len(out)
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x.reshape(-1)[cuda.blockIdx.x * width :], items)
        out[cuda.blockIdx.x] = add(items, valid=width)

    return kernel


def clipped_by_a_branch(load, add):
    def kernel(x, out):
        start = cuda.blockIdx.x * x.shape[1]
        end = start + x.shape[1]
        if end > x.size:
            end = x.size
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x.reshape(x.size)[start:end], items)
        out[cuda.blockIdx.x] = add(items)

    return kernel


def kept_in_shared_memory(load, add):
    def kernel(x, out):
        kept, total = cuda.shared.array(load.tile_size, np.float32), np.float32(0)
        for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            kept[column] = x[cuda.blockIdx.x, column]
        for column in range(cuda.threadIdx.x, x.shape[1], cuda.blockDim.x):
            total += kept[column]
        out[cuda.blockIdx.x] = add(total)

    return kernel


def steps_of_its_own(load, add):
    def kernel(x, out):
        items, total = cuda.local.array(load.items_per_thread, np.float32), np.float32(0)
        for start in range(0, x.shape[1], 256):
            load(x[cuda.blockIdx.x, start : start + 256], items)
            total += add(items)
        out[cuda.blockIdx.x] = total

    return kernel


@pytest.mark.parametrize(
    "make_kernel",
    [
        one_tile,
        output_first,
        in_a_device_function,
        beside_one_item,
        two_tiles,
        loaded_by_hand,
        flat_rows,
        clipped_by_a_branch,
        kept_in_shared_memory,
        steps_of_its_own,
    ],
)
def test_a_winner_for_short_rows_sums_all_of_long_ones(make_kernel):
    sums = summing(make_kernel)
    for width in (60, 2000, 65):
        x, out = np.ones((2, width), np.float32), np.zeros(2, np.float32)
        sums(x=x, out=out)
        assert out.tolist() == [width] * 2


def test_an_untuned_call_gets_a_tile_that_holds_its_row_and_its_policy_says_so(shipped):
    @cb.autotune(grid=lambda x: len(x), pin=FEW_THREADS)
    def sums(policy):
        return cb.jit(one_tile(cb.block.load("float32", policy=policy), cb.block.sum("float32", policy=policy)))

    out = np.zeros(1, np.float32)
    sums(np.ones((1, 3000), np.float32), out)
    assert out[0] == 3000
    knobs = sums.policy("float32", 3000).knobs
    assert knobs["threads_per_block"] * knobs["items_per_thread"] >= 3000
    with pytest.raises(ValueError, match=r"given 9,000 items of x, but its tile holds 5,056.*loop over the tiles"):
        sums(np.ones((1, 9000), np.float32), out)


def test_a_kernel_that_loops_keeps_its_winner():
    def looping(load, add):
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[0], items)
            total = add(items)
            for start in range(load.tile_size, x.shape[1], load.tile_size):
                load(x[0, start:], items)
                total += add(items)
            out[0, 0], out[0, 1] = total, load.tile_size

        return kernel

    sums, out = summing(looping, grid=lambda: 1), np.zeros((1, 2), np.float32)
    sums(np.ones((1, 300), np.float32), out)
    assert out.tolist() == [[300, 64]]
    assert sums.policy("float32", 300).knobs["items_per_thread"] == 2


def test_any_argument_can_be_the_long_one():
    def of_values(load, add):
        def kernel(q, v, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(v[cuda.blockIdx.x], items)
            out[cuda.blockIdx.x] = add(items) * q[0, 0]

        return kernel

    sums, out = summing(of_values), np.zeros(2, np.float32)
    for width in (32, 128):
        sums(np.ones((2, 60), np.float32), np.ones((2, width), np.float32), out)
        assert out.tolist() == [width] * 2


def test_a_length_that_is_an_argument_may_change_between_calls_on_one_array():
    def of_a_count(load, add):
        def kernel(x, count, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[cuda.blockIdx.x * count : (cuda.blockIdx.x + 1) * count], items)
            out[cuda.blockIdx.x] = add(items) + load.tile_size / 10_000

        return kernel

    sums = summing(of_a_count)
    x, out = cuda.to_device(np.ones(1000, np.float32)), cuda.device_array(2, np.float32)
    found = []
    for count in (10, 100, 500, 64):
        sums(x, count, out)
        found.append(divmod(round(10_000 * float(out[1])), 10_000))
    assert found == [(10, 64), (100, 128), (500, 512), (64, 64)]


def test_lengths_in_memory_are_bounded_by_their_array():
    def up_to_lengths(load, add):
        def kernel(x, lengths, out):
            batch, head = cuda.blockIdx.x // 2, cuda.blockIdx.x % 2
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[batch, head, : lengths[batch]], items)
            out[batch, head] = add(items)

        return kernel

    out = np.zeros((2, 2), np.float32)
    summing(up_to_lengths)(np.ones((2, 2, 256), np.float32), np.array([200, 3]), out)
    assert out.tolist() == [[200, 200], [3, 3]]


def test_a_loop_may_take_over_from_the_first_tile_of_a_segment():
    def of_segments(load, add):
        def kernel(x, offsets, out):
            first, end = offsets[cuda.blockIdx.x], offsets[cuda.blockIdx.x + 1]
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[first:end], items)
            total = add(items)
            for start in range(first + load.tile_size, end, load.tile_size):
                load(x[start:end], items)
                total += add(items)
            out[cuda.blockIdx.x] = total + load.tile_size / 1024

        return kernel

    out = np.zeros(2, np.float32)
    summing(of_segments)(np.ones(300, np.float32), np.array([0, 9, 300]), out)
    assert out.tolist() == [9 + 64 / 1024, 291 + 64 / 1024]


def test_a_grid_that_drops_a_partial_tile_gets_a_tile_that_divides_the_array():
    def of_tiles(load, add):
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[cuda.blockIdx.x * load.tile_size :], items)
            total = add(items)
            if cuda.threadIdx.x == 0:
                cuda.atomic.add(out, 0, total)

        return kernel

    out = np.zeros(1, np.float32)
    summing(of_tiles, grid=lambda x, tile_size: len(x) // tile_size)(np.ones(96, np.float32), out)
    assert out[0] == 96


def test_a_kernel_that_adds_its_padding_up_gets_a_tile_that_leaves_none():
    def variance(load, add):
        def kernel(x, out):
            items, squares = cuda.local.array(load.items_per_thread, np.float32), np.float32(0)
            for start in range(0, x.shape[1], load.tile_size):
                load(x[0, start:], items)
                for i in range(load.items_per_thread):
                    squares += (items[i] - 3) ** 2
            out[0] = add(squares)

        return kernel

    out = np.zeros(1, np.float32)
    summing(variance)(np.ones((1, 96), np.float32), out)
    assert out[0] == 4 * 96


def test_a_kernel_that_skips_tiles_on_purpose_keeps_its_winner():
    def sampling(load, add):
        def kernel(x, out):
            items = cuda.local.array(load.items_per_thread, np.float32)
            load(x[2 * cuda.blockIdx.x * load.tile_size :], items)
            out[cuda.blockIdx.x] = add(items)

        return kernel

    out = np.zeros(2, np.float32)
    summing(sampling)(np.ones(50_000, np.float32), out)
    assert out.tolist() == [64, 64]


def test_a_block_with_no_wrapper_has_a_thread_for_each_item():
    @cb.autotune(grid=lambda x: len(x), pin={"threads_per_block": [32, 64, 128]})
    def double(policy):
        @cb.jit
        def kernel(x, count):
            if cuda.threadIdx.x >= count:
                return
            x[cuda.blockIdx.x, cuda.threadIdx.x] *= 2

        return kernel

    store_winner(double, (32, 1), size=20)
    x = np.ones((2, 500), np.float32)
    double(x, 50)
    assert x.sum(axis=1).tolist() == [550, 550]


def test_each_of_several_launches_covers_its_arrays():
    @cb.autotune(pin=FEW_THREADS)
    def total(policy):
        sum_rows = cb.jit(one_tile(cb.block.load("float32", policy=policy), cb.block.sum("float32", policy=policy)))

        def run(x, out):
            sums = cb.temporary((1, x.shape[0]), x.dtype)
            sum_rows[x.shape[0]](x, sums[0])
            sum_rows[1](sums, out)

        return run

    store_winner(total, (32, 1), size=20)
    out = np.zeros(1, np.float32)
    for shape in ((3, 20), (3, 200), (40, 3)):
        total(np.ones(shape, np.float32), out)
        assert out[0] == shape[0] * shape[1]


SCALE = 2


@pytest.mark.filterwarnings("ignore:.*code has changed since it was tuned")
def test_a_rebound_global_reaches_an_autotuned_kernel(monkeypatch):
    def scaled(load, add):
        def kernel(out):
            out[0] = add(np.float32(SCALE)) / cuda.blockDim.x

        return kernel

    sums, out = summing(scaled), cuda.device_array(1, np.float32)
    sums(out)
    assert out[0] == 2
    monkeypatch.setitem(globals(), "SCALE", 5)
    sums(out)
    assert out[0] == 5
