"""`block.sort` and `warp.sort`, whose algorithms must all give the same bits."""

import numpy as np
import pytest
from patterns import KEY_TYPES, PATTERNS, in_order, patterned
from support import ON_SIMULATOR, counts_around, launch, random_items, sort_kernel

import coopbench as cb

pytestmark = pytest.mark.kernel

ALGORITHMS = ["network", "radix", "merge"]
# The simulator has one sort for all algorithms and shapes.
on_gpu = pytest.mark.gpu


def check(factory, dtype, threads, items, algorithm, *, value_dtype=None, descending=False, striped=False, **options):
    sort = factory(
        dtype, threads, items, algorithm, value_dtype=value_dtype, descending=descending, striped=striped, **options
    )
    kernel = sort_kernel(sort, dtype, value_dtype)
    tile, size = sort.tile_size, int(np.prod(threads)) * items
    payload = random_items(value_dtype or "int32", size, seed=2)
    partial_counts = [0, *counts_around(tile, items)]

    def tiles(array):
        rows = array.reshape(-1, tile)
        return rows.reshape(len(rows), -1, items).transpose(0, 2, 1).reshape(rows.shape) if striped else rows

    for number, pattern in enumerate(PATTERNS):
        original = patterned(pattern, dtype, size)
        for valid in (tile, partial_counts[number % len(partial_counts)]):
            keys, values = original.copy(), payload.copy()
            launch(kernel, 1, threads, keys, values, valid)
            rows = original.reshape(-1, tile), payload.reshape(-1, tile), tiles(keys), tiles(values)
            for given_keys, given_values, found_keys, found_values in zip(*rows, strict=True):
                order = in_order(given_keys[:valid], descending)
                assert found_keys[:valid].tobytes() == given_keys[order].tobytes(), (pattern, valid)
                if value_dtype:
                    assert found_values[:valid].tobytes() == given_values[order].tobytes(), (pattern, valid)


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_every_key_type(dtype):
    number = KEY_TYPES.index(dtype)
    threads, items = (4, 5) if ON_SIMULATOR else (64, 6)
    check(cb.block.sort, dtype, threads, items, "network", descending=number % 2 == 1)


@pytest.mark.parametrize(
    ("dtype", "value_dtype", "descending", "striped"),
    [
        ("float32", "int32", False, False),
        ("float32", "int64", True, True),
        ("bfloat16", "uint16", True, False),
        ("int8", "float64", False, True),
        ("int64", "uint8", True, False),
        ("float64", "int32", False, True),
    ],
)
def test_pairs(dtype, value_dtype, descending, striped):
    threads, items = (4, 3) if ON_SIMULATOR else (128, 4)
    options = {"value_dtype": value_dtype, "descending": descending, "striped": striped}
    check(cb.block.sort, dtype, threads, items, "network", **options)


@on_gpu
@pytest.mark.parametrize(
    ("threads", "items", "value_dtype"),
    [
        (1, 1, "int32"),
        (1, 13, None),
        (7, 3, "int32"),
        (32, 64, None),
        (32, 1, "int32"),
        (100, 7, None),
        (100, 1, "int32"),
        (160, 12, "int32"),
        ((8, 4, 2), 2, "int32"),
        (1024, 7, None),
    ],
)
def test_the_network_takes_any_shape(threads, items, value_dtype):
    options = {"value_dtype": value_dtype, "striped": items % 2 == 1, "multiply_add": items > 8}
    check(cb.block.sort, "float32", threads, items, "network", **options)


@on_gpu
@pytest.mark.parametrize("algorithm", ["radix", "merge"])
@pytest.mark.parametrize(
    ("dtype", "value_dtype", "descending", "striped"),
    [
        ("float32", None, False, True),
        ("float16", "int32", True, False),
        ("float64", "int8", True, True),
        ("int16", None, False, False),
    ],
)
def test_the_other_algorithms_give_the_same_bits(algorithm, dtype, value_dtype, descending, striped):
    check(cb.block.sort, dtype, 64, 5, algorithm, value_dtype=value_dtype, descending=descending, striped=striped)


@pytest.mark.parametrize("algorithm", ALGORITHMS[: 1 if ON_SIMULATOR else None])
@pytest.mark.parametrize(
    ("lanes", "items", "dtype", "value_dtype"),
    [(32, 4, "float32", None), (8, 3, "float32", "int32"), (1, 5, "int64", None), (4, 2, "bfloat16", "int16")],
)
def test_each_warp_sorts_its_own_tile(algorithm, lanes, items, dtype, value_dtype):
    options = {"value_dtype": value_dtype, "descending": lanes == 8, "striped": items % 2 == 0}
    threads = 2 * lanes if ON_SIMULATOR else 64
    check(cb.warp.sort, dtype, threads, items, algorithm, threads_per_warp=lanes, **options)
