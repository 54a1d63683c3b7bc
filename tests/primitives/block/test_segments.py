"""The collectives that take a flag for each item: `select` and `segmented_scan`."""

import numpy as np
import pytest
from support import (
    ON_SIMULATOR,
    UFUNCS,
    assert_same,
    counts_around,
    cuda,
    launch,
    random_items,
    rank,
    read_blocked,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel

SHAPES = [(64, 4, "warp_scans"), (100, 3, "raking"), ((8, 8), 1, "raking_memoize"), (5, 9, "raking")]
if ON_SIMULATOR:
    SHAPES = [(4, 4, "warp_scans"), (5, 3, "raking"), ((2, 2), 1, "raking_memoize"), (1, 9, "raking")]
DENSITIES = [0, 0.03, 0.5, 1]
POINT = np.dtype([("x", "f4"), ("tag", "i2")], align=True)


def random_flags(count, density, dtype):
    """Any value but zero is a flag."""
    return (6 * (np.random.default_rng(count).random(count) < density)).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "flag_dtype", "striped"),
    list(zip(SHAPES, ["int32", "float16", POINT, "uint64"], "?iqB", [False, True, False, True], strict=True)),
)
def test_select_keeps_the_flagged_items_in_order(shape, dtype, flag_dtype, striped):
    select = cb.block.select(dtype, *shape, striped=striped)
    item, flag = np.dtype(dtype), np.dtype(flag_dtype)

    @cuda.jit
    def kernel(data, marks, valid, counts):
        items = cuda.local.array(select.items_per_thread, item)
        flags = cuda.local.array(select.items_per_thread, flag)
        read_blocked(data, items)
        read_blocked(marks, flags)
        counts[rank()] = select(items, flags, items, valid=valid)
        write_blocked(data, items)

    tile, items = select.tile_size, select.items_per_thread
    original = random_items(dtype, tile)
    slot_of = np.arange(tile).reshape(-1, items).T.ravel() if striped else np.arange(tile)
    for density in DENSITIES:
        for valid in (0, *counts_around(tile, items)):
            data, flags, counts = original.copy(), random_flags(tile, density, flag), np.zeros(tile // items, "i4")
            launch(kernel, 1, select.threads_per_block, data, flags, valid, counts)
            kept = original[:valid][flags[:valid] != 0]
            expected = original.copy()
            expected[slot_of[: len(kept)]] = kept
            np.testing.assert_array_equal(counts, len(kept))
            assert_same(data, expected)


def compose(a, b):
    """Of two maps `x -> high * x + low` on bytes. It does not commute."""
    high = (a >> 8) * (b >> 8) & 255
    return high << 8 | ((a & 255) * (b >> 8) + (b & 255)) & 255


def segmented_reference(items, heads, combine, initial, exclusive):
    scanned, running = [], None
    with np.errstate(over="ignore"):
        for item, is_head in zip(items, heads, strict=True):
            before = initial if is_head else running
            running = item if before is None else items.dtype.type(combine(before, item))
            scanned.append(before if exclusive else running)
    return np.array(scanned, items.dtype), running


@pytest.mark.parametrize(
    ("shape", "dtype", "op", "initial", "exclusive"),
    [
        (SHAPES[0], "int32", "+", None, False),
        (SHAPES[1], "float32", "+", 0, True),
        (SHAPES[2], "int8", "max", -5, False),
        (SHAPES[3], "uint64", "*", 3, True),
        (SHAPES[0], "uint32", compose, None, False),
        (SHAPES[1], "uint32", compose, 0x305, True),
    ],
)
@pytest.mark.parametrize("tiles", [1, 3])
def test_segmented_scan_starts_again_at_each_head(shape, dtype, op, initial, exclusive, tiles):
    """One tile starts by itself. Several pass a carry on."""
    scan = cb.block.segmented_scan(dtype, *shape, op=op, initial=initial, exclusive=exclusive)
    item = np.dtype(dtype)

    @cuda.jit
    def kernel(data, marks, length, lasts):
        items = cuda.local.array(scan.items_per_thread, item)
        heads = cuda.local.array(scan.items_per_thread, np.uint8)
        carry = cuda.local.array(1, item)
        carry[0] = 0
        for start in range(0, length, scan.tile_size):
            read_blocked(data[start:], items)
            read_blocked(marks[start:], heads)
            if tiles == 1:
                lasts[rank()] = scan(items, heads, items, valid=length)
            else:
                lasts[rank()] = scan(items, heads, items, valid=length - start, carry=carry)
            write_blocked(data[start:], items)

    size = tiles * scan.tile_size
    original = random_items(dtype, size, op=op) & 0xFFFF if op is compose else random_items(dtype, size, op=op)
    start = None if initial is None else item.type(initial)
    for density in DENSITIES:
        for length in counts_around(size, scan.items_per_thread):
            data, heads = original.copy(), random_flags(size, density, "u1")
            heads[0] = tiles > 1
            lasts = np.zeros(scan.tile_size // scan.items_per_thread, dtype)
            launch(kernel, 1, scan.threads_per_block, data, heads, length, lasts)
            heads[0] = True
            expected, last = segmented_reference(
                original[:length], heads[:length], UFUNCS.get(op, op), start, exclusive
            )
            np.testing.assert_array_equal(data[:length], expected)
            np.testing.assert_array_equal(lasts, last)


@pytest.mark.parametrize(
    ("shape", "dtype", "op", "initial", "exclusive"),
    [
        ((32, 3, "warp_scans"), "int32", "+", None, False),
        ((64, 2, "raking"), "float32", "+", 2, True),
        ((32, 2, "raking_memoize"), "uint32", compose, None, False),
        ((32, 1, "warp_scans"), "uint32", compose, 0x305, True),
    ],
)
def test_segments_run_on_across_blocks_whose_tiles_may_be_partial(shape, dtype, op, initial, exclusive):
    scan = cb.block.segmented_look_back_scan(dtype, *shape, op=op, initial=initial, exclusive=exclusive)
    item = np.dtype(dtype)

    @cuda.jit
    def kernel(data, marks, counts, state):
        tile = cuda.blockIdx.x
        items = cuda.local.array(scan.items_per_thread, item)
        heads = cuda.local.array(scan.items_per_thread, np.uint8)
        read_blocked(data[tile], items)
        read_blocked(marks[tile], heads)
        scan(items, heads, items, state, tile, valid=counts[tile])
        write_blocked(data[tile], items)

    counts = np.resize([0, scan.tile_size, 5, 0, scan.tile_size - 1], 5 if ON_SIMULATOR else 150)
    is_valid = np.arange(scan.tile_size) < counts[:, None]
    original = random_items(dtype, is_valid.size, op=op).reshape(is_valid.shape)
    original = original & 0xFFFF if op is compose else original
    start = None if initial is None else item.type(initial)
    for density in DENSITIES:
        data, heads = original.copy(), random_flags(original.size, density, "u1").reshape(original.shape)
        launch(kernel, len(counts), scan.threads_per_block, data, heads, counts, scan.new_state(len(counts)))
        heads[1, 0] = True
        expected, _ = segmented_reference(original[is_valid], heads[is_valid], UFUNCS.get(op, op), start, exclusive)
        np.testing.assert_array_equal(data[is_valid], expected)
