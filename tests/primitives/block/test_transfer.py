import itertools

import numpy as np
import pytest
from support import (
    BLOCKED,
    NUMBERS,
    ON_SIMULATOR,
    copy_kernel,
    cuda,
    launch,
    random_items,
    read_blocked,
    types,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel

SHAPES = [(32, 4), (64, 7), (128, 16), (96, 2), (32, 1), (64, 6), ((16, 4), 8)]
COPIES = list(itertools.product(NUMBERS, [*BLOCKED, "striped"]))
if ON_SIMULATOR:
    # Each dtype and each algorithm at least once, in blocks of one warp.
    SHAPES = [(32, 4), (32, 7), (32, 1), ((16, 2), 2)]
    COPIES = list(zip(NUMBERS, itertools.cycle([*BLOCKED, "striped"])))


@pytest.mark.parametrize(
    ("dtype", "algorithm", "shape"), [(*pair, shape) for pair, shape in zip(COPIES, itertools.cycle(SHAPES))]
)
def test_copies_any_length_and_nothing_more(dtype, algorithm, shape):
    load, store = cb.block.load(dtype, *shape, algorithm), cb.block.store(dtype, *shape, algorithm)
    kernel, tile = copy_kernel(load, store, dtype), load.tile_size
    for count in (0, 1, tile - 1, tile, tile + 1):
        src, dst = random_items(dtype, count), np.full(2 * tile + 8, 7, dtype)
        on_device = cuda.to_device(dst)
        launch(kernel, 2, load.threads_per_block, src, on_device[:count])
        np.testing.assert_array_equal(on_device.copy_to_host(), np.concatenate([src, dst[count:]]))


@pytest.mark.parametrize("algorithm", [*BLOCKED, "striped"])
def test_load_arranges_fills_and_counts(algorithm):
    load = cb.block.load("int32", 64, 4, algorithm)

    @cuda.jit
    def kernel(src, filled, zeroed, counts):
        items = cuda.local.array(4, types.int32)
        counts[cuda.threadIdx.x] = load(src, items, -5)
        write_blocked(filled, items)
        load(src, items)
        write_blocked(zeroed, items)

    src, (filled, zeroed), counts = np.arange(1, 101, dtype="i4"), np.ones((2, 256), "i4"), np.zeros(64, "i8")
    launch(kernel, 1, 64, src, filled, zeroed, counts)
    for found, fill in ((filled, -5), (zeroed, 0)):
        tile = np.concatenate([src, np.full(156, fill)])
        np.testing.assert_array_equal(found, tile.reshape(4, 64).T.ravel() if algorithm == "striped" else tile)
    assert set(counts) == {100}


@pytest.mark.parametrize(
    ("dtype", "memory_dtype", "items", "run"),
    [("int32", None, 8, 4), ("int8", None, 6, 2), ("float32", "float16", 16, 8)],
)
def test_vector_stripes_at_any_alignment_and_length(dtype, memory_dtype, items, run):
    shape = dtype, 3, items, "vector_striped"
    load = cb.block.load(*shape, memory_dtype=memory_dtype, cache_modifier="cs")
    store = cb.block.store(*shape, memory_dtype=memory_dtype)
    item = np.dtype(dtype)

    @cuda.jit
    def kernel(src, begin, end, held, dst):
        tile = cuda.local.array(items, item)
        load(src[begin:end], tile, -5)
        write_blocked(held, tile)
        store(dst[begin:end], tile)

    size = load.tile_size
    src = np.arange(1, size + 9).astype(memory_dtype or dtype)
    for begin, end in ((0, size + 8), (0, 2 * run), (0, run + 1), (1, size + 1), (0, 0)):
        held, dst, expected = np.zeros(size, dtype), np.zeros_like(src), np.zeros_like(src)
        launch(kernel, 1, 3, src, begin, end, held, dst)
        moved = src[begin:end][:size]
        expected[begin : begin + moved.size] = moved
        tile = np.concatenate([moved, np.full(size - moved.size, -5)])
        np.testing.assert_array_equal(held, tile.reshape(-1, 3, run).transpose(1, 0, 2).ravel())
        np.testing.assert_array_equal(dst, expected)


@pytest.mark.parametrize("algorithm", ["transpose", "warp_transpose", "warp_transpose_timesliced"])
def test_store_leaves_its_items(algorithm):
    store = cb.block.store("int32", 64, 4, algorithm)

    @cuda.jit
    def kernel(src, stored, after):
        items = cuda.local.array(4, types.int32)
        read_blocked(src, items)
        store(stored, items)
        write_blocked(after, items)

    src, (stored, after) = np.arange(256, dtype="i4"), np.zeros((2, 256), "i4")
    launch(kernel, 1, 64, src, stored, after)
    np.testing.assert_array_equal([stored, after], [src, src])


@pytest.mark.parametrize(
    ("load_modifier", "store_modifier", "algorithm", "dtype"),
    [
        ("ca", "wb", "direct", "int8"),
        ("cg", "cg", "vectorize", "int32"),
        ("cs", "cs", "warp_transpose", "float64"),
        ("cv", "wt", "transpose", "uint16"),
        ("ldg", "default", "vectorize", "float32"),
        ("volatile", "volatile", "direct", "int64"),
    ],
)
def test_cache_modifiers_change_nothing(load_modifier, store_modifier, algorithm, dtype):
    load = cb.block.load(dtype, 64, 4, algorithm, cache_modifier=load_modifier)
    store = cb.block.store(dtype, 64, 4, algorithm, cache_modifier=store_modifier)
    src, dst = random_items(dtype, 600), np.zeros(600, dtype)
    launch(copy_kernel(load, store, dtype), 3, 64, src, dst)
    np.testing.assert_array_equal(dst, src)


@pytest.mark.parametrize(("dtype", "items"), [("int32", 4), ("int8", 16), ("float64", 4), ("int16", 2)])
def test_vectorize_on_unaligned_slices(dtype, items):
    load, store = (
        cb.block.load(dtype, 32, items, "vectorize"),
        cb.block.store(dtype, 32, items, "vectorize", cache_modifier="default"),
    )
    kernel, data = copy_kernel(load, store, dtype), random_items(dtype, 64 * items + 3)
    for offset in range(4):
        dst = cuda.to_device(np.zeros_like(data))
        launch(kernel, 3, 32, cuda.to_device(data)[offset:], dst[offset:])
        np.testing.assert_array_equal(dst.copy_to_host()[offset:], data[offset:])


@pytest.mark.parametrize(("algorithm", "modifier"), [("vectorize", "default"), ("warp_transpose", "cs")])
def test_any_stride(algorithm, modifier):
    load = cb.block.load("float32", 32, 4, algorithm, cache_modifier=modifier)
    store = cb.block.store("float32", 32, 4, algorithm, cache_modifier=modifier)

    @cuda.jit
    def kernel(x, matrix, evens, backwards, column):
        items = cuda.local.array(4, types.float32)
        load(x[::2], items)
        store(evens, items)
        load(x, items)
        store(backwards[::-1], items)
        load(matrix[:, 1], items)
        store(column[:, 2], items)

    x, matrix = np.arange(200, dtype="f4"), np.arange(384, dtype="f4").reshape(128, 3)
    evens, backwards, column = np.zeros(100, "f4"), np.zeros(128, "f4"), np.zeros((128, 3), "f4")
    launch(kernel, 1, 32, x, matrix, evens, backwards, column)
    np.testing.assert_array_equal(evens, x[::2])
    np.testing.assert_array_equal(backwards, x[:128][::-1])
    np.testing.assert_array_equal(column, np.stack([np.zeros(128), np.zeros(128), matrix[:, 1]], axis=1))


def test_code_written_for_cuda_cooperative():
    shape = {"threads_in_block": 32, "items_per_thread": 4, "algorithm": "striped"}
    load, store = cb.block.load(dtype=types.int32, **shape), cb.block.store(dtype="int32", **shape)

    @cuda.jit(link=load.files + store.files)
    def empty():
        pass

    launch(empty, 1, 32)
    src, dst = np.arange(128, dtype="i4"), np.zeros(128, "i4")
    launch(copy_kernel(load, store, "int32", link=load.files + store.files), 1, 32, src, dst)
    np.testing.assert_array_equal(dst, src)


def test_a_prefetch_of_any_array_changes_nothing():
    prefetch = cb.block.prefetch("int16", 64, 5)

    @cuda.jit
    def kernel(src, out):
        own = cuda.shared.array(64, types.int16)
        prefetch(src)
        prefetch(src[1:])
        prefetch(src[src.size - 3 :])
        prefetch(src[src.size :])
        prefetch(src[::-2])
        prefetch(own)
        out[cuda.threadIdx.x] = src[cuda.threadIdx.x]

    src, out = random_items("int16", 1001), np.zeros(64, np.int16)
    launch(kernel, 1, 64, src, out)
    np.testing.assert_array_equal(out, src[:64])
