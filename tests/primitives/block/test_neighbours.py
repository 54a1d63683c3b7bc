"""The block collectives that have no workload of their own."""

import numpy as np
import pytest
from structs import PACKED
from support import (
    assert_same,
    cuda,
    launch,
    random_items,
    rank,
    read_blocked,
    sort_kernel,
    stable_order,
    types,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel


def striped(tile, threads, items):
    """What blocked reads see when each group of `threads` holds its part of `tile` striped."""
    return tile.reshape(-1, items, threads).transpose(0, 2, 1).ravel()


def tile_to_tile(wrapper, dtype):
    item = np.dtype(dtype)

    @cuda.jit
    def kernel(src, dst):
        items = cuda.local.array(wrapper.items_per_thread, item)
        read_blocked(src, items)
        wrapper(items, items)
        write_blocked(dst, items)

    return kernel


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(("arrangement", "stripe", "dtype"), [("striped", 64, "int32"), ("warp_striped", 32, PACKED)])
def test_exchange(arrangement, stripe, dtype, sliced):
    src = random_items(dtype, 192)
    there, back = np.zeros((2, 192), dtype)
    for pattern, before, after in (
        (f"blocked_to_{arrangement}", src, there),
        (f"{arrangement}_to_blocked", there, back),
    ):
        launch(
            tile_to_tile(cb.block.exchange(dtype, 64, 3, pattern=pattern, warp_time_slicing=sliced), dtype),
            1,
            64,
            before,
            after,
        )
    assert_same(there, striped(src, stripe, 3))
    assert_same(back, src)


@pytest.mark.parametrize("sliced", [False, True])
def test_scatters(sliced):
    to_blocked, to_striped = (
        cb.block.exchange("float32", 64, 3, pattern=f"scatter_to_{name}", warp_time_slicing=sliced)
        for name in ("blocked", "striped")
    )
    guarded, flagged = (
        cb.block.exchange("float32", 64, 3, pattern=f"scatter_to_striped_{name}") for name in ("guarded", "flagged")
    )

    @cuda.jit
    def kernel(src, places, out):
        items, moved = cuda.local.array(3, types.float32), cuda.local.array(3, types.float32)
        ranks, flags = cuda.local.array(3, types.int32), cuda.local.array(3, types.boolean)
        read_blocked(src, items)
        read_blocked(places, ranks)
        to_blocked(items, moved, ranks)
        write_blocked(out[0], moved)
        to_striped(items, moved, ranks)
        write_blocked(out[1], moved)
        for i in range(3):
            flags[i] = ranks[i] < 100
            ranks[i] = ranks[i] if flags[i] else 0
        flagged(items, moved, ranks, flags)
        write_blocked(out[2], moved)
        for i in range(3):
            ranks[i] = ranks[i] if flags[i] else -1
        guarded(items, moved, ranks)
        write_blocked(out[3], moved)

    src, places, out = random_items("float32", 192), np.random.default_rng(0).permutation(192), np.zeros((4, 192), "f4")
    launch(kernel, 1, 64, src, places, out)
    expected, written = src[np.argsort(places)], striped(np.arange(192), 64, 3) < 100
    np.testing.assert_array_equal(out[:2], [expected, striped(expected, 64, 3)])
    np.testing.assert_array_equal(out[2:, written], [striped(expected, 64, 3)[written]] * 2)


@pytest.mark.parametrize("factory", [cb.block.radix_sort, cb.block.merge_sort])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_give_striped_output(factory, descending):
    original, indices = random_items("float32", 192), np.arange(192)
    keys, sort = original.copy(), factory("float32", 64, 3, value_dtype="int64", striped=True, descending=descending)
    launch(sort_kernel(sort, "float32", "int64"), 1, 64, keys, indices, 192)
    np.testing.assert_array_equal(indices, striped(stable_order(original, descending), 64, 3))
    np.testing.assert_array_equal(keys, original[indices])


def test_a_sort_by_fields_gives_striped_output():
    original = random_items(PACKED, 192)
    keys, sort = original.copy(), cb.block.radix_sort(PACKED, 64, 3, fields=("w", "key"), striped=True)
    launch(sort_kernel(sort, PACKED), 1, 64, keys, keys[:1].copy(), 192)
    assert_same(keys, striped(original[np.lexsort((original["key"], original["w"]))], 64, 3))


@pytest.mark.parametrize(("op", "reference"), [(None, np.not_equal), (lambda a, b: b > a, np.less)])
def test_discontinuity(op, reference):
    flag = cb.block.discontinuity("int32", 40, 3, op=op)

    @cuda.jit
    def kernel(src, out):
        items, heads, tails = (
            cuda.local.array(3, types.int32),
            cuda.local.array(3, types.boolean),
            cuda.local.array(3, types.int32),
        )
        read_blocked(src[1:], items)
        flag(items, heads)
        flag(items, tails=tails, after=src[121])
        write_blocked(out[0], heads)
        write_blocked(out[1], tails)
        flag(items, heads, tails, before=src[0])
        write_blocked(out[2], heads)
        write_blocked(out[3], tails)
        flag(items, heads, tails, src[0], src[121])
        write_blocked(out[4], heads)
        write_blocked(out[5], tails)

    src, out = random_items("int32", 122) % 3, np.zeros((6, 120), "i4")
    src[0], src[-1] = src[1], src[-2]
    launch(kernel, 1, 40, src, out)
    cuts = reference(src[:-1], src[1:])
    np.testing.assert_array_equal(out, [[1, *cuts[1:-1]], cuts[1:], cuts[:-1], [*cuts[1:-1], 1], cuts[:-1], cuts[1:]])


@pytest.mark.parametrize("direction", ["left", "right"])
@pytest.mark.parametrize(("dtype", "op"), [("int32", None), ("float16", None), ("float32", lambda a, b: a - 2 * b)])
def test_adjacent_difference(direction, dtype, op):
    subtract, item = cb.block.adjacent_difference(dtype, 40, 3, op=op, direction=direction), np.dtype(dtype)

    @cuda.jit
    def kernel(src, out):
        items, result = cuda.local.array(3, item), cuda.local.array(3, item)
        read_blocked(src, items)
        subtract(items, result, neighbor=7)
        write_blocked(out[0], result)
        subtract(items, result, valid=50)
        write_blocked(out[1], result)
        subtract(items, items)
        write_blocked(out[2], items)

    src, out = random_items(dtype, 120), np.zeros((3, 120), dtype)
    launch(kernel, 1, 40, src, out)
    for found, count, edge in zip(out, (120, 50, 120), (7, 0, 0), strict=True):
        others = np.array([edge, *src[: count - 1]] if direction == "left" else [*src[1:count], edge], dtype)
        np.testing.assert_array_equal(found, [*(op or np.subtract)(src[:count], others), *src[count:]])


def test_shuffle():
    offset, rotate = (cb.block.shuffle("int64", 40, mode=mode) for mode in ("offset", "rotate"))

    @cuda.jit
    def kernel(distance, out):
        out[0, rank()] = offset(rank(), distance=distance)
        out[1, rank()] = rotate(rank(), distance=distance)

    own, out = np.arange(40), np.zeros((2, 40), "i8")
    for distance in (1, -3, 0, 95, -(2**40)):
        launch(kernel, 1, 40, distance, out)
        other = own + distance
        np.testing.assert_array_equal(out, [np.where((other >= 0) & (other < 40), other, own), other % 40])
    src, moved = np.arange(120, dtype="i2"), np.zeros(120, "i2")
    for mode, expected in (("up", [0, *src[:-1]]), ("down", [*src[1:], 119])):
        launch(tile_to_tile(cb.block.shuffle("int16", 40, 3, mode=mode), "int16"), 1, 40, src, moved)
        np.testing.assert_array_equal(moved, expected)


@pytest.mark.parametrize("algorithm", ["sort", "atomic"])
@pytest.mark.parametrize(
    ("dtype", "bins", "counter"), [("int32", 10, "int32"), ("uint8", 256, "uint64"), ("int64", 255, "int64")]
)
def test_histogram(algorithm, dtype, bins, counter):
    fresh = cb.block.histogram(dtype, 64, 3, algorithm, bins=bins)
    adding, item = cb.block.histogram(dtype, 64, 3, algorithm, bins=bins, accumulate=True), np.dtype(dtype)

    @cuda.jit
    def kernel(src, each, shared):
        items = cuda.local.array(3, item)
        read_blocked(src[192 * cuda.blockIdx.x :], items)
        fresh(items, each[cuda.blockIdx.x], valid=150)
        adding(items, shared)

    src = np.random.default_rng(0).integers(-3, bins + 3, 384).astype(dtype)
    each, shared = np.ones((2, bins + 1), counter), np.ones(bins, counter)
    launch(kernel, 2, 64, src, each, shared)
    hits = src[:, None].astype("i8") == np.arange(bins)
    np.testing.assert_array_equal(each, [[*hits[start : start + 150].sum(axis=0), 1] for start in (0, 192)])
    np.testing.assert_array_equal(shared, hits.sum(axis=0) + 1)


@pytest.mark.parametrize("offset_dtype", ["uint32", "uint64"])
def test_run_length_decode(offset_dtype):
    decode = cb.block.run_length_decode("float32", 32, 3, runs_per_thread=2, offset_dtype=offset_dtype)

    @cuda.jit
    def kernel(run_values, run_lengths, decoded, within, size):
        values, lengths = cuda.local.array(2, types.float32), cuda.local.array(2, types.int64)
        out, offsets = cuda.local.array(3, types.float32), cuda.local.array(3, types.int32)
        read_blocked(run_values, values)
        read_blocked(run_lengths, lengths)
        for start in range(0, 288, 96):
            size[0] = decode(values, lengths, out, start, offsets)
            write_blocked(decoded[start:], out)
            write_blocked(within[start:], offsets)

    values, rng = random_items("float32", 64), np.random.default_rng(0)
    for lengths in (rng.integers(1, 5, 64), rng.integers(0, 5, 64), rng.integers(1, 5, 64) * (np.arange(64) < 50)):
        decoded, within, size = np.zeros(288, "f4"), np.zeros(288, "i4"), np.zeros(1, "i8")
        launch(kernel, 1, 32, values, lengths, decoded, within, size)
        np.testing.assert_array_equal(decoded[: size[0]], np.repeat(values, lengths))
        np.testing.assert_array_equal(within[: size[0]], np.concatenate([np.arange(n) for n in lengths]))


@pytest.mark.parametrize(("bits", "descending", "warp_striped"), [(5, False, False), (7, True, False), (5, True, True)])
@pytest.mark.parametrize(
    ("algorithm", "knobs"),
    [
        ("basic", {"bank_size": "eight_byte"}),
        ("memoize", {"inner_scan": "raking"}),
        ("match", {}),
        ("match_early_counts_any", {"parts": 2}),
        ("match_early_counts_atomic_or", {}),
    ],
)
def test_radix_rank(algorithm, knobs, bits, descending, warp_striped):
    meaning = {"radix_bits": bits, "begin_bit": 5, "descending": descending, "warp_striped": warp_striped}
    place = cb.block.radix_rank("uint32", 64, 3, algorithm, **meaning, **knobs)

    @cuda.jit
    def kernel(src, out, prefixes):
        keys, ranks = cuda.local.array(3, types.uint32), cuda.local.array(3, types.int32)
        read_blocked(src, keys)
        place(keys, ranks, prefixes=prefixes)
        write_blocked(out, ranks)

    src, out, prefixes = random_items("uint32", 192), np.zeros(192, "i4"), np.zeros(1 << bits, "i4")
    launch(kernel, 1, 64, src, out, prefixes)
    if warp_striped:
        src, out = (each.reshape(2, 32, 3).swapaxes(1, 2).ravel() for each in (src, out))
    digits, earlier = src >> 5 & (1 << bits) - 1, np.greater if descending else np.less
    np.testing.assert_array_equal(np.argsort(out), stable_order(digits, descending))
    np.testing.assert_array_equal(prefixes, earlier(digits[:, None], np.arange(1 << bits)).sum(axis=0))
