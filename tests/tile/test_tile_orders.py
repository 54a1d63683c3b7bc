"""The tile language's sorts, top-ks and order of keys, against NumPy."""

import numpy as np
import pytest
from patterns import in_order, patterned
from tile_support import TEAMS, check, integers, normal, pinned

from coopbench import tile

pytestmark = pytest.mark.kernel

ONE_BLOCK = [name for name in TEAMS if name != "cluster"]


@tile.jit
def first_in_order(x, values, keys, indices, moved):
    row = tile.program_id()
    t = tile.load(x[row])
    t, order = tile.sort(t, tile.arange(len(t)), descending=True)
    tile.store(keys[row], t[: keys.shape[1]])
    tile.store(indices[row], order)
    tile.store(moved[row], values[row][order[: moved.shape[1]]])


@tile.jit
def moves_by_sorting(x, out):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], np.sort(t) - t)


@pytest.mark.parametrize("store", ["vectorize", "transpose"])
@pytest.mark.parametrize("team", ONE_BLOCK)
def test_sorted_tiles_and_their_first_items_are_stored_in_order(team, store):
    x, knobs = integers(0, 9, (3, 29), "float32"), {**TEAMS[team], "store_algorithm": store}
    results = np.zeros((3, 5), "float32"), np.zeros(x.shape, "int64"), np.zeros((3, 11), "float32")
    check(pinned(first_in_order, **knobs), 3, x, normal(x.shape), *results)
    check(pinned(moves_by_sorting, **knobs), 3, x, np.zeros_like(x))


@tile.jit
def ordinals(x, rising, falling):
    t = tile.load(x, x.dtype)
    tile.store(rising, tile.ordinal(t))
    tile.store(falling, tile.ordinal(t, descending=True))
    falling[0] = tile.ordinal(x[0], descending=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "bfloat16", "float32", "int64", "float64"])
def test_ordinals_order_as_their_keys_do(dtype):
    x = np.concatenate([patterned(pattern, dtype, 40) for pattern in ("any_bits", "extremes")])
    _, rising, falling = check(ordinals, 1, x, np.zeros(80, "uint64"), np.zeros(80, "uint64"))
    for numbers, descending in (rising, False), (falling, True):
        np.testing.assert_array_equal(np.argsort(numbers, kind="stable"), in_order(x, descending))


@tile.jit
def best_in_place(x, keys, indices, last):
    row = tile.program_id()
    best, found = tile.topk(tile.load(x[row]), keys.shape[1], out=(keys[row], indices[row]))
    last[row] = best[-1] + found[-1]


@pytest.mark.parametrize(
    ("dtypes", "width"),
    [(("float32", "float32", "int64"), 40), (("float16", "float32", "int16"), 40), (("int32",) * 3, 2100)],
    ids=["direct", "converted", "by_a_block"],
)
def test_a_topk_stores_its_results_and_gives_them_too(dtypes, width):
    x = integers(0, 99, (2, width), dtypes[0])
    check(best_in_place, 2, x, np.zeros((2, 6), dtypes[1]), np.zeros((2, 6), dtypes[2]), np.zeros(2))


def test_the_arrays_of_a_topk_must_have_k_items():
    with pytest.raises(ValueError, match="does not have k items"):
        best_in_place[2](normal((2, 9)), np.zeros((2, 3), "float32"), np.zeros((2, 4), "int64"), np.zeros(2))


@tile.jit
def padded(x, at_end, around):
    row = tile.program_id()
    t = tile.load(x[row]) + 1
    tile.store(at_end[row], np.pad(t, (0, at_end.shape[1] - len(t)), constant_values=-7))
    tile.store(around[row], np.pad(t, 2))


@pytest.mark.parametrize("team", ONE_BLOCK)
@pytest.mark.parametrize("length", [13, 50, pytest.param(20_000, marks=pytest.mark.gpu)])
def test_a_tile_is_padded_as_in_numpy(team, length):
    check(pinned(padded, **TEAMS[team]), 2, normal((2, 13)), np.zeros((2, length), "f4"), np.ones((2, 17), "f4"))
