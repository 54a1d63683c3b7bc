"""The knobs that an autotuned kernel gets before it has a winner."""

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda
from winners import use_tables

import coopbench as cb
from coopbench.kernels.autotune import Autotuned

pytestmark = pytest.mark.usefixtures("shipped")

RECORD = np.dtype([(name, "f8") for name in "abcd"], align=True)


def copying(make_kernel, **options):
    """`make_kernel` takes a load, a store and the type of their items."""

    @cb.autotune(**{"grid": lambda x: x.shape[0]} | options)
    def copy(policy, dtype):
        item = np.dtype("f4") if dtype.itemsize == 2 else dtype
        load, store = (each(item, memory_dtype=dtype, policy=policy) for each in (cb.block.load, cb.block.store))
        return cb.jit(make_kernel(load, store, item))

    return copy


def one_tile(load, store, item):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, item)
        load(x[cuda.blockIdx.x], items)
        store(out[cuda.blockIdx.x], items)

    return kernel


def looping(load, store, item):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, item)
        for start in range(0, x.shape[1], load.tile_size):
            load(x[cuda.blockIdx.x, start:], items)
            store(out[cuda.blockIdx.x, start:], items)

    return kernel


def by_tiles(load, store, item):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, item)
        load(x[cuda.blockIdx.x * load.tile_size :], items)
        store(out[cuda.blockIdx.x * load.tile_size :], items)

    return kernel


def reshaped(load, store, item):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, item)
        load(x.reshape(x.size), items)
        store(out.reshape(x.size), items)

    return kernel


def down_columns(load, store, item):
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, item)
        for start in range(0, len(x), load.tile_size):
            load(x[start:, cuda.blockIdx.x], items)
            store(out[start:, cuda.blockIdx.x], items)

    return kernel


def with_a_shared_array(load, store, item):
    def kernel(x, out):
        items, flags = cuda.local.array(load.items_per_thread, item), cuda.shared.array(64, np.int32)
        flags[cuda.threadIdx.x % 64] = 0
        load(x[cuda.blockIdx.x], items)
        store(out[cuda.blockIdx.x], items)

    return kernel


def to_places_in_memory(load, store, item):
    def kernel(x, out, starts):
        items = cuda.local.array(load.items_per_thread, item)
        load(x[cuda.blockIdx.x], items)
        out[starts[cuda.blockIdx.x] + cuda.threadIdx.x] = items[0]

    return kernel


def knobs_of(kernel, dtype, width, rows=None):
    return kernel.policy(dtype, width, rows=rows, arch="sm_90").knobs


def shape_of(*arguments, **keywords):
    knobs = knobs_of(*arguments, **keywords)
    return knobs["threads_per_block"], knobs["items_per_thread"]


@pytest.mark.parametrize(
    ("make_kernel", "dtype", "width", "rows", "shape", "load", "store"),
    [
        (looping, "float32", 100, 100_000, (32, 8), "warp_transpose", "warp_transpose"),
        (looping, "float32", 1001, 100_000, (64, 16), "warp_transpose", "warp_transpose"),
        (looping, "float32", 1001, 4, (256, 4), "warp_transpose", "warp_transpose"),
        (looping, "float64", 20_000, 100_000, (256, 8), "warp_transpose", "warp_transpose"),
        (looping, "bfloat16", 128_256, 4096, (256, 16), "vectorize", "warp_transpose"),
        (looping, "bfloat16", 128_256, 4, (512, 16), "vectorize", "warp_transpose"),
        (one_tile, "bfloat16", 7168, 4096, (224, 32), "vectorize", "warp_transpose"),
        (one_tile, "bfloat16", 9001, 4096, (512, 32), "warp_transpose", "warp_transpose"),
        (one_tile, "float32", 16_384, 4096, (512, 32), "vectorize", "warp_transpose_timesliced"),
        (by_tiles, RECORD, 8_000_000, 1, (256, 2), "vectorize", "vectorize"),
    ],
)
def test_the_knobs_suit_the_width_the_items_and_the_rows(make_kernel, dtype, width, rows, shape, load, store):
    knobs = knobs_of(copying(make_kernel), dtype, width, rows)
    assert (knobs["threads_per_block"], knobs["items_per_thread"]) == shape
    assert (knobs["load_algorithm"], knobs["store_algorithm"], knobs["min_blocks_per_sm"]) == (load, store, 0)


@pytest.mark.parametrize("make_kernel", [by_tiles, reshaped, down_columns, with_a_shared_array, to_places_in_memory])
def test_a_short_last_axis_shrinks_no_block_that_may_need_more(make_kernel):
    tabled = cb.block.load("float32", arch="sm_90")
    assert shape_of(copying(make_kernel), "float32", 3) == (tabled.threads_per_block, tabled.items_per_thread)


@pytest.mark.parametrize(
    ("options", "width", "shape"),
    [
        ({"pin": {"tile_size": 2048}}, 100, (128, 16)),
        ({"pin": {"threads_per_block": 256}}, 100, (256, 8)),
        ({"constraints": lambda tile_size, size: size <= tile_size < 1.5 * size}, 7168, (224, 32)),
        ({"constraints": lambda tile_size, size: size <= tile_size < 1.5 * size}, 100, (32, 4)),
    ],
)
def test_pins_and_constraints_come_first(options, width, shape):
    assert shape_of(copying(looping, **options), "float32", width) == shape


def test_a_kernel_that_lists_its_sizes_has_one_variant_for_each():
    kernel = copying(looping, inputs=lambda: {}, dtypes=["float32"], sizes=[1000])
    assert knobs_of(kernel, "float32", 1000, rows=1) == knobs_of(kernel, "float32", 1000, rows=100_000)


def test_a_warp_gets_the_items_that_hold_its_row():
    @cb.autotune(grid=lambda x, threads_per_block: -(-32 * len(x) // threads_per_block))
    def copy(policy):
        load, store = cb.warp.load("float32", policy=policy), cb.warp.store("float32", policy=policy)

        @cb.jit
        def kernel(x, out):
            row, items = cuda.grid(1) // 32, cuda.local.array(load.items_per_thread, np.float32)
            if row < len(x):
                load(x[row], items)
                store(out[row], items)

        return kernel

    assert [shape_of(copy, "float32", width) for width in (100, 500, 1000)] == [(128, 4), (128, 16), (128, 32)]


@pytest.mark.parametrize(("make_kernel", "rows", "most"), [(looping, 8, 6), (looping, 9000, 5), (one_tile, 9000, 9)])
def test_a_growing_width_needs_few_kernels(make_kernel, rows, most):
    kernel = copying(make_kernel)
    widths = [int(1.6**power) | 1 for power in range(6, 23)]
    assert len({tuple(knobs_of(kernel, "bfloat16", width, rows).values()) for width in widths}) <= most


def test_a_call_launches_the_block_for_its_own_rows():
    driver = FakeDriver()
    kernel = Autotuned(copying(looping)._workload, None, driver.runtime())
    for rows in (4, 100_000):
        kernel(DeviceArray((rows, 200)), DeviceArray((rows, 200)))
    assert [launch.block[0] for launch in driver.launches] == [64, 32]


@pytest.mark.kernel
@pytest.mark.parametrize(("make_kernel", "shape"), [(one_tile, (2, 300)), (looping, (2, 5)), (reshaped, (120, 3))])
def test_an_untuned_call_covers_its_arrays(make_kernel, shape, monkeypatch):
    use_tables(monkeypatch)
    x, out = np.random.default_rng(0).random(shape, np.float32), np.zeros(shape, np.float32)
    copying(make_kernel, grid=lambda x: min(len(x), 2))(x, out)
    np.testing.assert_array_equal(out, x)
