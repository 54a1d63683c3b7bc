import numpy as np
import pytest
from support import (
    NUMBERS,
    ON_SIMULATOR,
    counts_around,
    cuda,
    launch,
    random_items,
    read_blocked,
    sort_kernel,
    stable_order,
    types,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel

SORTS = [cb.block.radix_sort, cb.block.merge_sort]
SHAPES = [(32, 3), (64, 4), ((8, 8), 2), (128, 1), (8, 5)]
if ON_SIMULATOR:
    SHAPES = [(8, 3), (4, 9), ((4, 2), 2), (16, 1), (8, 5)]


def awkward_keys(dtype, count):
    """Many ties, and the values that padding could be mistaken for."""
    if "int" in dtype:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        extremes = [-np.inf, np.inf, np.nan, 0.0, -0.0, np.finfo(dtype).max]
    return np.random.default_rng(1).choice(np.concatenate([np.array(extremes, dtype), random_items(dtype, 12)]), count)


def check(sort, dtype, value_dtype, descending):
    kernel, original = sort_kernel(sort, dtype, value_dtype), awkward_keys(dtype, sort.tile_size)
    payload = random_items(value_dtype or dtype, sort.tile_size, seed=2)
    for valid in (0, *counts_around(sort.tile_size, sort.items_per_thread)):
        keys, values = original.copy(), payload.copy()
        launch(kernel, 1, sort.threads_per_block, keys, values, valid)
        order = stable_order(original[:valid], descending)
        assert keys[:valid].tobytes() == original[order].tobytes()
        if value_dtype:
            np.testing.assert_array_equal(values[:valid], payload[order])


@pytest.mark.parametrize("factory", SORTS)
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_sorts_partial_tiles_stably(factory, descending, dtype):
    rng = np.random.default_rng([NUMBERS.index(dtype), descending])
    shape = SHAPES[rng.integers(len(SHAPES))]
    value_dtype = NUMBERS[rng.integers(len(NUMBERS))] if rng.random() < 0.7 else None
    check(factory(dtype, *shape, value_dtype=value_dtype, descending=descending), dtype, value_dtype, descending)


@pytest.mark.parametrize(
    ("threads", "knobs"),
    [
        (64, {"radix_bits": 1}),
        (64, {"radix_bits": 7, "memoize": False}),
        (96, {"radix_bits": 5, "inner_scan": "raking", "bank_size": "eight_byte"}),
        (100, {"radix_bits": 3, "inner_scan": "raking_memoize"}),
        (128, {"radix_bits": 6, "inner_scan": "warp_scans", "bank_size": "eight_byte", "memoize": False}),
    ],
)
def test_radix_knobs_change_nothing(threads, knobs):
    check(cb.block.radix_sort("int32", threads, 3, value_dtype="int32", **knobs), "int32", "int32", False)


def test_merge_sort_without_unrolling():
    check(cb.block.merge_sort("float32", 64, 4, unroll=False), "float32", None, False)


def test_bit_range_from_the_factory_and_from_the_call():
    sort = cb.block.radix_sort("uint32", 32, 4, begin_bit=4, end_bit=12)

    @cuda.jit
    def kernel(src, out, end):
        keys = cuda.local.array(4, types.uint32)
        read_blocked(src, keys)
        sort(keys, valid=100)
        write_blocked(out[0], keys)
        read_blocked(src, keys)
        sort(keys, begin_bit=0, end_bit=end)
        write_blocked(out[1], keys)

    src, out = random_items("uint32", 128), np.zeros((2, 128), "u4")
    launch(kernel, 1, 32, src, out, 3)
    np.testing.assert_array_equal(out[0, :100], src[stable_order(src[:100] >> 4 & 0xFF)])
    np.testing.assert_array_equal(out[1], src[stable_order(src & 7)])


@pytest.mark.parametrize("factory", SORTS)
def test_signed_zeros_tie(factory):
    keys, indices = np.tile(np.array([0.0, -0.0], "f4"), 32), np.arange(64, dtype="i4")
    launch(sort_kernel(factory("float32", 32, 2, value_dtype="int32"), "float32", "int32"), 1, 32, keys, indices, 64)
    np.testing.assert_array_equal(indices, np.arange(64))
