import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structs import AFFINE, compose
from support import (
    UFUNCS,
    check_folds,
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


@pytest.mark.parametrize("lanes", [1, 2, 8, 16, 32])
@settings(max_examples=3)
@given(
    case=st.sampled_from(
        [("int32", "+"), ("int32", "max"), ("uint8", "+"), ("float32", "min"), ("float64", "+"), ("int64", "^")]
    ),
    threads=st.sampled_from([64, (16, 6)]),
    items=st.integers(1, 3),
    data=st.data(),
)
def test_each_logical_warp_folds_by_itself(lanes, case, threads, items, data):
    dtype, op = case
    shape = {"threads_per_block": threads, "items_per_thread": items, "threads_per_warp": lanes, "op": op}
    src, tile = random_items(dtype, np.prod(threads) * items), lanes * items
    valid_counts = [data.draw(st.integers(1, tile)), tile]
    check_folds(cb.warp.reduce(dtype, **shape), cb.warp.inclusive_scan(dtype, **shape), src, UFUNCS[op], valid_counts)


def test_warps_keep_the_order_of_structs():
    shape = {"threads_per_block": 40, "items_per_thread": 2, "threads_per_warp": 8, "op": compose}
    reduce, scan = cb.warp.reduce(AFFINE, **shape), cb.warp.exclusive_scan(AFFINE, initial=(3, 5), **shape)
    check_folds(reduce, scan, random_items(AFFINE, 80), compose, [1, 9, 16], (3, 5), exclusive=True)


@pytest.mark.parametrize("lanes", [8, 32])
def test_segments(lanes):
    add = cb.warp.sum("int32", 64, threads_per_warp=lanes)

    @cuda.jit
    def kernel(src, flags, out):
        out[0, rank()] = add(src[rank()], head=flags[rank()])
        out[1, rank()] = add(src[rank()], tail=flags[rank()])

    src, flags, out = (
        random_items("int8", 64).astype("i4"),
        np.random.default_rng(0).random(64) < 0.25,
        np.zeros((2, 64), "i4"),
    )
    launch(kernel, 1, 64, src, flags, out)
    for found, heads in zip(out, (flags, np.roll(flags, 1)), strict=True):
        segment = np.cumsum(heads | (np.arange(64) % lanes == 0))
        np.testing.assert_array_equal(found, np.bincount(segment, src)[segment])


@pytest.mark.parametrize("algorithm", ["direct", "vectorize", "transpose", "striped"])
@pytest.mark.parametrize("lanes", [4, 32])
def test_load_and_store(algorithm, lanes):
    load = cb.warp.load("int32", 64, 4, algorithm, threads_per_warp=lanes)
    store = cb.warp.store("int32", 64, 4, algorithm, threads_per_warp=lanes)
    add = cb.block.sum("int32", 64, 4)

    @cuda.jit
    def kernel(src, seen, dst, total):
        items = cuda.local.array(4, types.int32)
        start = rank() // load.threads_per_warp * load.tile_size
        load(src[1 + start :], items, -1)
        write_blocked(seen, items)
        total[0] = add(items)
        store(dst[1 + start :], items)

    src, seen, dst, total = np.arange(150, dtype="i4"), np.zeros(256, "i4"), np.zeros(150, "i4"), np.zeros(1, "i4")
    launch(kernel, 1, 64, src, seen, dst, total)
    tiles = np.concatenate([src[1:], np.full(107, -1)])
    np.testing.assert_array_equal(
        seen, tiles.reshape(-1, 4, lanes).transpose(0, 2, 1).ravel() if algorithm == "striped" else tiles
    )
    np.testing.assert_array_equal(dst, src)
    assert total[0] == tiles.sum()


@pytest.mark.parametrize(
    ("lanes", "options"),
    [(8, {}), (32, {"descending": True}), (16, {"less": lambda a, b: a > b}), (8, {"striped": True})],
)
def test_merge_sort(lanes, options):
    sort = cb.warp.merge_sort("int16", 64, 3, threads_per_warp=lanes, value_dtype="float64", **options)
    kernel, original, tile = sort_kernel(sort, "int16", "float64"), random_items("int16", 192) % 9, 3 * lanes
    for valid in (5, tile):
        keys, values = original.copy(), np.arange(192.0) % tile
        launch(kernel, 1, 64, keys, values, valid)
        for before, found in zip(original.reshape(-1, tile), values.reshape(-1, lanes, 3), strict=True):
            found = found.T.ravel() if "striped" in options else found.ravel()
            np.testing.assert_array_equal(
                found[:valid], stable_order(before[:valid], bool(options.keys() - {"striped"}))
            )


@pytest.mark.parametrize(("algorithm", "items"), [("smem", 3), ("shuffle", 8)])
def test_exchange(algorithm, items):
    shape = {"threads_per_block": 64, "items_per_thread": items, "threads_per_warp": 8}
    stripe = cb.warp.exchange("int32", algorithm=algorithm, pattern="blocked_to_striped", **shape)
    unstripe = cb.warp.exchange("int32", algorithm=algorithm, pattern="striped_to_blocked", **shape)
    scatter = cb.warp.exchange("int32", pattern="scatter_to_striped", **shape)

    @cuda.jit
    def kernel(src, places, out):
        mine, ranks = cuda.local.array(items, types.int32), cuda.local.array(items, types.int64)
        read_blocked(src, mine)
        read_blocked(places, ranks)
        stripe(mine, mine)
        write_blocked(out[0], mine)
        unstripe(mine, mine)
        scatter(mine, mine, ranks)
        write_blocked(out[1], mine)

    src, out = random_items("int32", 64 * items), np.zeros((2, 64 * items), "i4")
    launch(kernel, 1, 64, src, np.tile(np.arange(8 * items)[::-1], 8), out)
    for found, tiles in zip(out, (src.reshape(8, -1), src.reshape(8, -1)[:, ::-1]), strict=True):
        np.testing.assert_array_equal(found, tiles.reshape(8, items, 8).transpose(0, 2, 1).ravel())


@pytest.mark.parametrize(
    ("dtype", "lanes", "count", "op", "reference", "algorithm"),
    [
        ("float32", 32, 32, "+", np.sum, "batched"),
        ("int32", 32, 5, "max", np.max, "batched"),
        ("float16", 4, 9, "min", np.min, "batched"),
        ("complex64", 8, 8, "+", np.sum, "batched"),
        ("int64", 8, 3, lambda a, b: b, lambda items, axis: items[:, -1], "batched"),
        ("float32", 16, 20, "+", np.sum, "separate"),
    ],
)
@pytest.mark.parametrize("together", [False, True])
def test_each_slot_is_folded_over_the_lanes(dtype, lanes, count, op, reference, algorithm, together):
    options = {"threads_per_warp": lanes, "op": op, "sync_physical_warp": together}
    reduce = cb.warp.batched_reduce(dtype, 32, count, algorithm, **options)
    item, totals_per_lane = np.dtype(dtype), -(-count // lanes)

    @cuda.jit
    def kernel(src, dst):
        items, totals = cuda.local.array(count, item), cuda.local.array(totals_per_lane, item)
        read_blocked(src, items)
        read_blocked(dst, totals)
        reduce(items, totals)
        write_blocked(dst, totals)

    src, dst = random_items(dtype, 32 * count), np.full(32 * totals_per_lane, 7, dtype)
    launch(kernel, 1, 32, src, dst)
    found = dst.reshape(-1, lanes, totals_per_lane).transpose(0, 2, 1).reshape(32 // lanes, -1)
    np.testing.assert_array_equal(found[:, :count], reference(src.reshape(-1, lanes, count), axis=1))
    assert (found[:, count:] == 7).all()
