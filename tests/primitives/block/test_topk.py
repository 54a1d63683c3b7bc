import numpy as np
import pytest
from patterns import KEY_TYPES, PATTERNS, in_order, patterned
from support import ON_SIMULATOR, cuda, launch, rank

import coopbench as cb

pytestmark = pytest.mark.kernel

on_gpu = pytest.mark.gpu
UNTOUCHED = 77


def array_kernel(topk):
    @cuda.jit
    def kernel(src, begin, keys, indices, counts):
        counts[rank()] = topk(src[begin:], keys, indices)

    return kernel


def strided_kernel(topk):
    @cuda.jit
    def kernel(src, begin, keys, indices, counts):
        counts[rank()] = topk(src[begin::3], keys, indices)

    return kernel


def tile_kernel(topk, dtype, striped=False):
    """It hands in the tiles from the last to the first, and uses its state twice."""
    item = np.dtype(dtype)
    load = cb.block.load(dtype, algorithm="striped" if striped else "transpose", policy=topk.policy)

    @cuda.jit
    def kernel(src, begin, keys, indices, counts):
        state = cuda.shared.array(topk.storage_bytes, np.uint8)
        items = cuda.local.array(topk.items_per_thread, item)
        for turn in range(2):
            row_begin = turn * begin
            row = src[row_begin:]
            topk.start(state)
            for start in range(len(row) // topk.tile_size * topk.tile_size, -1, -topk.tile_size):
                valid = load(row[start:], items)
                topk.add(state, items, start, valid=valid)
            room = len(keys) if row_begin == begin else 0
            counts[rank()] = topk.finish(state, keys[:room], indices)

    return kernel


def check(kernel, topk, dtype, k, lengths, *, largest=True, is_sorted=True, step=1, index_dtype="int64"):
    threads = int(np.prod(topk.threads_per_block))
    for number, pattern in enumerate(PATTERNS):
        for length in (lengths[0], lengths[number % len(lengths)]):
            # The row begins at each alignment, and its results are sometimes given less room than k.
            begin = number
            room = max(k // 3, 1) if number % 4 == 3 else k + 2
            src = patterned(pattern, dtype, begin + length * step)
            row = src[begin::step]
            keys, indices = np.full(room, UNTOUCHED).astype(dtype), np.full(room, UNTOUCHED, index_dtype)
            counts = np.zeros(threads, np.int32)
            launch(kernel, 1, topk.threads_per_block, src, begin, keys, indices, counts)
            best = in_order(row, largest)[: min(k, room)]
            count = len(best)
            np.testing.assert_array_equal(counts, count)
            arrange = (lambda found: found) if is_sorted else np.sort
            np.testing.assert_array_equal(arrange(indices[:count]), arrange(best), f"{pattern} of {length}")
            assert keys[:count].tobytes() == row[indices[:count]].tobytes(), (pattern, length)
            assert (indices[count:] == UNTOUCHED).all()
            assert keys[count:].tobytes() == np.full(room - count, UNTOUCHED).astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_every_key_type(dtype):
    largest = KEY_TYPES.index(dtype) % 3 > 0
    topk = cb.block.topk(dtype, 2 if ON_SIMULATOR else 64, 16, k=50, largest=largest, spare_candidates=100)
    check(array_kernel(topk), topk, dtype, 50, [7001, 0, 1, 49, 50, 1024, 2049], largest=largest)


@on_gpu
@pytest.mark.parametrize(
    ("dtype", "threads", "items", "k", "options"),
    [
        ("float32", 32, 1, 1, {"spare_candidates": 0, "largest": False}),
        ("float32", 100, 7, 300, {"radix_bits": 3, "double_buffer": True}),
        ("float32", (16, 8), 40, 65, {"radix_bits": 11, "sorted": False}),
        ("bfloat16", 512, 16, 2049, {"largest": False, "double_buffer": True}),
        ("float64", 256, 4, 4096, {}),
        ("int16", 5, 6, 4096, {"sorted": False}),
    ],
)
def test_any_shape_and_k(dtype, threads, items, k, options):
    topk = cb.block.topk(dtype, threads, items, k=k, **options)
    lengths = [3 * topk.tile_size + 5 * k + 2000, k - 1, k + 1, topk.tile_size]
    meaning = {"largest": options.get("largest", True), "is_sorted": options.get("sorted", True)}
    check(array_kernel(topk), topk, dtype, k, lengths, **meaning)


def test_a_strided_array_and_narrow_indices():
    topk = cb.block.topk("float32", 2 if ON_SIMULATOR else 64, 4, k=20, sorted=False, spare_candidates=64)
    check(strided_kernel(topk), topk, "float32", 20, [1500, 7], is_sorted=False, step=3, index_dtype="int32")


@pytest.mark.parametrize(("dtype", "striped", "largest"), [("float32", False, False), ("int64", True, True)])
def test_tile_after_tile(dtype, striped, largest):
    threads, lengths = (2, [23, 0, 10]) if ON_SIMULATOR else (96, [3001, 0, 10, 480])
    topk = cb.block.topk(dtype, threads, 5, k=12, largest=largest, striped=striped, spare_candidates=40)
    check(tile_kernel(topk, dtype, striped), topk, dtype, 12, lengths, largest=largest)


@on_gpu
def test_unsorted_results_come_in_the_same_order_each_time():
    topk = cb.block.topk("float32", 256, 8, k=500, sorted=False)
    kernel, src = array_kernel(topk), patterned("normal", "float32", 30_000)
    orders = set()
    for _ in range(5):
        indices = np.zeros(500, np.int64)
        launch(kernel, 1, 256, src, 0, np.zeros(500, np.float32), indices, np.zeros(256, np.int32))
        orders.add(indices.tobytes())
    assert len(orders) == 1


@pytest.mark.skipif(not ON_SIMULATOR, reason="on a GPU it traps, which ends the context")
def test_a_finished_state_takes_no_tile():
    topk = cb.block.topk("int32", 2, 1, k=1)

    @cuda.jit
    def kernel(keys, indices):
        state = cuda.shared.array(topk.storage_bytes, np.uint8)
        topk.start(state)
        topk.finish(state, keys, indices)
        topk.add(state, cuda.local.array(1, np.int32), 0)

    with pytest.raises(ValueError, match=r"Call topk.start\(state\) first"):
        launch(kernel, 1, 2, np.zeros(1, np.int32), np.zeros(1, np.int32))
