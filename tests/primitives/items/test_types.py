"""bool, half, complex and structured items."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structs import PACKED
from support import (
    BLOCKED,
    NUMBERS,
    ON_SIMULATOR,
    UFUNCS,
    assert_same,
    check_folds,
    copy_kernel,
    cuda,
    launch,
    random_items,
    scalar_kernel,
    sort_kernel,
    stable_order,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel

HALVES = ["float16", "bfloat16"]
NESTED = np.dtype([("key", "i2"), ("inner", [("x", "f4"), ("y", "i1")])], align=True)
SUBARRAY = np.dtype([("key", "i4"), ("v", "f4", (3,))])
GAPS = np.dtype({"names": ["w", "key"], "formats": ["f2", "i4"], "offsets": [10, 4], "itemsize": 16})
STRUCTS = {"nested": NESTED, "subarray": SUBARRAY, "packed": PACKED, "gaps": GAPS}
# Threads and items for a tile of 128.
SHAPE_OF_128 = (8, 16) if ON_SIMULATOR else (64, 2)
EVERYTHING = [*NUMBERS, *HALVES, "bool", "complex64", "complex128", *STRUCTS.values()]


@pytest.mark.parametrize("algorithm", [*BLOCKED, "striped"])
@pytest.mark.parametrize("dtype", HALVES)
def test_half_types_scan_under_each_load_and_store(dtype, algorithm):
    load, store = cb.block.load(dtype, 32, 4, algorithm), cb.block.store(dtype, 32, 4, algorithm)
    scan, item = cb.block.inclusive_sum(dtype, 32, 4), np.dtype(dtype)

    @cuda.jit
    def kernel(src, dst):
        items = cuda.local.array(4, item)
        load(src, items)
        scan(items, items)
        store(dst, items)

    dst = np.zeros(128, dtype)
    launch(kernel, 1, 32, np.ones(128, dtype), dst)
    expected = np.arange(1, 129)
    np.testing.assert_array_equal(
        dst.astype("f4"), expected.reshape(32, 4).T.ravel() if algorithm == "striped" else expected
    )


@pytest.mark.parametrize("dtype", EVERYTHING[len(NUMBERS) :], ids=str)
@settings(max_examples=2)
@given(
    shape=st.sampled_from([(32, 3), (64, 4), (32, 8)]),
    algorithms=st.tuples(st.sampled_from(BLOCKED[::-1]), st.sampled_from(BLOCKED)),
    modifier=st.sampled_from(["cs", "default"]),
    count=st.integers(1, 190),
)
def test_any_item_is_copied(dtype, shape, algorithms, modifier, count):
    load = cb.block.load(dtype, *shape, algorithms[0], cache_modifier=modifier)
    store = cb.block.store(dtype, *shape, algorithms[1], cache_modifier=modifier)
    src = random_items(dtype, load.tile_size + count)
    dst = np.zeros_like(src)
    launch(copy_kernel(load, store, dtype), 3, shape[0], src, dst)
    assert_same(dst, src)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [("bool", op) for op in UFUNCS]
    + [(d, op) for d in HALVES for op in ("*", "min", "max")]
    + [("complex64", "+"), ("complex128", "*")],
)
def test_named_operators(dtype, op):
    src = random_items(dtype, 128, op=op)
    if dtype == "complex128":
        src = np.random.default_rng(0).choice([1, -1, 1j, -1j], 128)
    reduce = cb.block.reduce(dtype, *SHAPE_OF_128, op=op)
    scan = cb.block.inclusive_scan(dtype, *SHAPE_OF_128, op=op)
    check_folds(reduce, scan, src, UFUNCS[op], [1, 77, 128])


def test_max_over_bools_with_one_true():
    out = np.zeros(64, bool)
    launch(scalar_kernel(cb.block.reduce("bool", 64, op="max")), 1, 64, np.arange(64) == 41, out)
    assert out.all()


def test_three_int8_added_by_field():
    triple = np.dtype([("x", "i1"), ("y", "i1"), ("z", "i1")])
    add = cb.block.reduce(triple, 32, op=lambda a, b: (a.x + b.x, a.y + b.y, a.z + b.z))
    out = np.zeros(32, triple)
    launch(scalar_kernel(add), 1, 32, np.array([(1, 2, 3)] * 32, triple), out)
    assert out.tolist() == [(32, 64, 96)] * 32


def test_the_whole_pixel_with_the_largest_green():
    pixel = np.dtype([("r", "i4"), ("g", "i4"), ("b", "i4")])
    src, out = random_items(pixel, 64), np.zeros(64, pixel)
    launch(scalar_kernel(cb.block.reduce(pixel, 64, op=lambda a, b: a if a.g > b.g else b)), 1, 64, src, out)
    assert out.tolist() == [src[src["g"].argmax()].item()] * 64


STRUCT_OPERATORS = {
    "nested": lambda a, b: (a["key"] + b["key"], (a["inner"]["x"] + b["inner"]["x"], b["inner"]["y"])),
    "subarray": lambda a, b: (b["key"], (a["v"][0] + b["v"][0], a["v"][1], b["v"][2])),
    "packed": lambda a, b: (a["tag"] ^ b["tag"], max(a["key"], b["key"]), a["w"] + b["w"]),
    "gaps": lambda a, b: (a["w"], a["key"] + b["key"]),
}


@pytest.mark.parametrize(
    ("name", "op"),
    [
        *STRUCT_OPERATORS.items(),
        ("nested", lambda a, b: (b["key"], a["inner"])),
        ("subarray", lambda a, b: (a["key"], b["v"])),
        ("packed", lambda a, b: b if b["key"] > a["key"] else a),
    ],
)
def test_struct_fields_are_found_by_their_offsets(name, op):
    dtype = STRUCTS[name]
    reduce = cb.block.reduce(dtype, *SHAPE_OF_128, op=op)
    scan = cb.block.inclusive_scan(dtype, *SHAPE_OF_128, op=op)
    check_folds(reduce, scan, random_items(dtype, 128), op, [1, 77, 128])


def test_a_struct_is_filled_and_started_from_tuples():
    load = cb.block.load(SUBARRAY, 32, 2)
    scan = cb.block.exclusive_scan(SUBARRAY, 32, 2, op=STRUCT_OPERATORS["subarray"], initial=(7, (1, 2, 3)))

    @cuda.jit
    def kernel(src, out):
        items = cuda.local.array(2, SUBARRAY)
        load(src, items, (5, (0.5, 0, 9)))
        scan(items, items)
        write_blocked(out, items)

    out = np.zeros(64, SUBARRAY)
    launch(kernel, 1, 32, np.array([(1, (1, 1, 1))], SUBARRAY), out)
    assert_same(out[[0, 1, 63]], np.array([(7, (1, 2, 3)), (1, (2, 2, 1)), (5, (33, 2, 9))], SUBARRAY))


@pytest.mark.parametrize(
    ("local", "memory", "algorithm"),
    [
        ("float32", "float16", "vectorize"),
        ("float32", "bfloat16", "warp_transpose"),
        ("float64", "int8", "striped"),
        ("int64", "float32", "direct"),
        ("bfloat16", "float16", "transpose"),
    ],
)
def test_loads_and_stores_convert(local, memory, algorithm):
    load = cb.block.load(local, 32, 4, algorithm, memory_dtype=memory)
    store, plain = cb.block.store(local, 32, 4, algorithm, memory_dtype=memory), cb.block.store(local, 32, 4, algorithm)
    item = np.dtype(local)

    @cuda.jit
    def kernel(src, wide, back):
        items = cuda.local.array(4, item)
        load(src, items, 1 << 20)
        plain(wide, items)
        store(back, items)

    src = random_items(memory, 100)
    wide, back = np.zeros(128, local), np.zeros_like(src)
    launch(kernel, 1, 32, src, wide, back)
    np.testing.assert_array_equal(wide.astype("f8"), [*src.astype("f8"), *[1 << 20] * 28])
    assert_same(back, src)


@pytest.mark.parametrize("factory", [cb.block.radix_sort, cb.block.merge_sort])
@pytest.mark.parametrize(
    ("dtype", "value_dtype", "descending"),
    [("float16", PACKED, False), ("bfloat16", "complex128", True), ("bool", NESTED, False), ("float16", "bool", True)],
)
def test_sorts_take_them_as_keys_and_values(factory, dtype, value_dtype, descending):
    original, payload = random_items(dtype, 96), random_items(value_dtype, 96)
    if dtype != "bool":
        original[:5] = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    keys, values = original.copy(), payload.copy()
    sort = factory(dtype, 32, 3, value_dtype=value_dtype, descending=descending)
    launch(sort_kernel(sort, dtype, value_dtype), 1, 32, keys, values, 80)
    order = stable_order(original[:80].astype("f4"), descending)
    assert_same(keys[:80], original[order])
    assert_same(values[:80], payload[order])


def test_complex_keys_sort_as_in_numpy():
    keys = random_items("complex64", 96)
    keys.real %= 5
    expected = np.sort(keys[:70])
    launch(sort_kernel(cb.block.merge_sort("complex64", 32, 3), "complex64"), 1, 32, keys, keys[:1].copy(), 70)
    np.testing.assert_array_equal(keys[:70], expected)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("dtype", "fields", "columns"),
    [
        (PACKED, ("tag", "w"), lambda k: (k["w"], k["tag"])),
        (NESTED, ("inner.y", "inner.x", "key"), lambda k: (k["key"], k["inner"]["x"], k["inner"]["y"])),
        (GAPS, "w", lambda k: (k["w"],)),
    ],
)
def test_radix_sort_by_fields(dtype, fields, columns, descending):
    original, indices = random_items(dtype, 96), np.arange(96, dtype="i2")
    columns(original)[-1][:] %= 3
    keys = original.copy()
    sort = cb.block.radix_sort(dtype, 32, 3, fields=fields, value_dtype="int16", descending=descending)
    launch(sort_kernel(sort, dtype, "int16"), 1, 32, keys, indices, 70)
    order = np.lexsort([column.astype("f8") * (-1 if descending else 1) for column in columns(original[:70])])
    np.testing.assert_array_equal(indices[:70], order)
    assert_same(keys[:70], original[order])


@pytest.mark.parametrize("dtype", STRUCTS.values(), ids=STRUCTS)
def test_merge_sort_of_structs(dtype):
    original = random_items(dtype, 96)
    original["key"] %= 20
    keys = original.copy()
    sort = cb.block.merge_sort(dtype, 32, 3, less=lambda a, b: a.key < b.key)
    launch(sort_kernel(sort, dtype), 1, 32, keys, keys[:1].copy(), 70)
    assert_same(keys[:70], original[stable_order(original["key"][:70])])
