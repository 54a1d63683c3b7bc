"""The operations that order keys, along long columns, against NumPy."""

import numpy as np
import pytest
from numba import cuda
from op_support import affine_maps, fresh, in_order, keys, to_host, viewed
from support import ON_SIMULATOR, assert_same

from coopbench.ops.algorithms import slabs
from coopbench.ops.core import planner, row_sizes
from coopbench.ops.topk import plan as topk_plan

pytestmark = pytest.mark.kernel

on_gpu = pytest.mark.gpu
ON_GPU_ONLY = [pytest.param(dtype, marks=on_gpu) for dtype in ("float32", "int64", "int8")]

#: Shapes that are ordered along axis 1, on a GPU and on the simulator.
SHAPES = {
    "side_by_side": ((3, 301, 203), (2, 21, 5)),
    "in_turn": ((3, 3001, 59), (2, 521, 3)),
    "long": ((2, 20_011, 19), (2, 1100, 2)),
}


@pytest.fixture(autouse=True)
def small_gpu(monkeypatch):
    """The GPU is made small, so that a small array takes the kernels for columns."""
    monkeypatch.setattr(planner.Planner, "multiprocessors", 1)
    monkeypatch.setattr(planner, "SMALL_TILE", 8)
    if ON_SIMULATOR:
        monkeypatch.setattr(row_sizes, "MOST_ITEMS", 1024)
        monkeypatch.setattr(slabs, "WIDEST_COLUMN_WITHOUT_SLAB", 8)
        monkeypatch.setattr(slabs, "SIDE_BY_SIDE_THREADS", 32)
        monkeypatch.setattr(slabs, "WARP", 8)


def columns(way, dtype):
    return keys(dtype, *SHAPES[way][ON_SIMULATOR])


def order_of(x, descending=False):
    """Along axis 1."""
    rows = x.swapaxes(1, 2)
    return in_order(rows.reshape(-1, x.shape[1]), descending).reshape(rows.shape).swapaxes(1, 2)


def assert_taken(found, x, order):
    assert_same(to_host(found[0]), np.take_along_axis(x, order, 1))
    assert_same(to_host(found[-1]), order)


@pytest.mark.parametrize("way", SHAPES)
@pytest.mark.parametrize("dtype", ["bfloat16", *ON_GPU_ONLY])
def test_sort_with_values_and_indices(way, dtype):
    x = columns(way, dtype)
    values = affine_maps(*x.shape)
    order = order_of(x, True)
    found = fresh("sort")(x, axis=1, values=values, descending=True, return_indices=True)
    assert_taken(found, x, order)
    assert_same(found[1], np.take_along_axis(values, order, 1))


@pytest.mark.parametrize("way", SHAPES)
@pytest.mark.parametrize("dtype", ["int8", "int16", pytest.param("float64", marks=on_gpu)])
def test_sort_in_place(way, dtype):
    x = columns(way, dtype)[:1]
    on_device = cuda.to_device(x.copy())
    fresh("sort")(on_device, axis=1, out=on_device)
    assert_same(on_device.copy_to_host(), np.take_along_axis(x, order_of(x), 1))


@pytest.mark.parametrize("way", SHAPES)
def test_argsort_from_columns_to_rows(way):
    x = columns(way, "uint8")
    found = fresh("argsort")(viewed(x.swapaxes(1, 2), (0, 2, 1)))
    assert_same(to_host(found).swapaxes(1, 2), order_of(x))


@pytest.mark.parametrize("way", ["side_by_side", "long"])
def test_sort_from_rows_to_columns_with_gaps(way):
    x = columns(way, "int16")[0]
    memory = cuda.to_device(np.full((len(x), x.shape[1] + 2), 77, x.dtype))
    fresh("sort")(viewed(x, (1, 0)), axis=0, out=memory[:, 1:-1])
    assert_same(memory.copy_to_host(), np.pad(np.sort(x, 0), [(0, 0), (1, 1)], constant_values=77))


@pytest.mark.parametrize("way", SHAPES)
@pytest.mark.parametrize("dtype", ["bfloat16", *ON_GPU_ONLY])
def test_kth(way, dtype):
    x = columns(way, dtype)
    order = order_of(x)
    for k in (x.shape[1] // 2, x.shape[1] - 1):
        found = fresh("kth")(x, k, axis=1)
        assert_taken([each[:, None] for each in found], x, order[:, k : k + 1])


@pytest.mark.parametrize("way", SHAPES)
@pytest.mark.parametrize("dtype", ["bfloat16", *ON_GPU_ONLY])
def test_topk(way, dtype):
    x = columns(way, dtype)
    assert_taken(fresh("topk")(x, 2, axis=1), x, order_of(x, True)[:, :2])


@pytest.mark.parametrize(
    ("way", "k"),
    [
        ("side_by_side", 13),
        ("in_turn", 3),
        ("in_turn", 101),
        ("long", 2),
        ("long", 101),
        ("long", 205),
        pytest.param("in_turn", 2000, marks=on_gpu),
        pytest.param("long", 10_000, marks=on_gpu),
    ],
)
def test_topk_with_lengths(way, k, monkeypatch):
    if way == "long":
        # So the larger counts take the radix passes.
        monkeypatch.setattr(topk_plan, "MAX_K", 128)
    x = columns(way, "int16")
    lengths = np.resize([x.shape[1], 0, k - 1, x.shape[1] // 2], (len(x), x.shape[2]))
    is_valid = np.arange(x.shape[1])[:, None] < lengths[:, None]
    padded = np.where(is_valid, x, np.iinfo(x.dtype).max)
    order = order_of(padded)[:, :k]
    found, indices = fresh("topk")(x, k, axis=1, largest=False, lengths=lengths)
    assert_same(found, np.take_along_axis(padded, order, 1))
    assert_same(indices, np.where(is_valid[:, :k], order, -1))


@pytest.mark.parametrize("way", ["in_turn", "long"])
def test_unsorted_topk_of_a_view_that_starts_at_an_odd_item(way):
    x = columns(way, "float16")
    _, indices = fresh("topk")(cuda.to_device(x)[:, 1:, 1:], 70, axis=1, sorted=False)
    assert_same(np.sort(to_host(indices), 1), np.sort(order_of(x[:, 1:, 1:], True)[:, :70], 1))
