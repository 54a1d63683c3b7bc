"""The operations along any axis of any view, against NumPy."""

import functools
import math
import operator

import numpy as np
import pytest
from numba import cuda
from op_support import AFFINE, affine_maps, in_order, keys, numbers, running_maps, softmax_of, then, to_host, viewed
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.algorithms import slabs
from coopbench.ops.core import planner
from coopbench.ops.workloads import columns

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles", "small_blocks")]

on_gpu = pytest.mark.gpu


@pytest.fixture(scope="module")
def small_blocks():
    """On the simulator, the GPU is made small, so that a small array takes each way."""
    with pytest.MonkeyPatch.context() as patch:
        if ON_SIMULATOR:
            patch.setattr(columns, "MOST_THREADS", 16)
            patch.setattr(planner, "_USUAL_MULTIPROCESSORS", 4)
            patch.setattr(planner, "SMALL_TILE", 8)
            patch.setattr(slabs, "WIDEST_COLUMN_WITHOUT_SLAB", 8)
        yield


#: Shapes that are folded along axis 1, on a GPU and on the simulator.
COLUMNS = {
    "many_short": ((301, 3, 1000), (3, 3, 8)),
    "shared_by_levels": ((3, 700, 136), (2, 45, 8)),
    "odd": ((2, 333, 37), (2, 21, 3)),
    "one_word_wide": ((3, 5000, 2), (2, 70, 2)),
    "in_parts": ((1, 200_003, 8), (1, 1201, 2)),
}


@pytest.mark.parametrize("way", COLUMNS)
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float32", marks=on_gpu)])
def test_columns_of_floats(way, dtype):
    x = numbers(dtype, *COLUMNS[way][ON_SIMULATOR])
    exact = x.astype(np.float64)
    assert_same(cb.ops.reduce(x, axis=1), exact.sum(1).astype(dtype))
    assert_same(cb.ops.scan(x, axis=-2), exact.cumsum(1).astype(dtype))
    x[0, 1:, 0] = -np.inf
    x[0, 2, 1] = np.nan
    found = cb.ops.softmax(x, axis=1).astype(np.float64)
    np.testing.assert_allclose(found, softmax_of(x, 1), rtol=1e-2 if x.itemsize == 2 else 1e-4)


@pytest.mark.parametrize("way", ["shared_by_levels", "in_parts"])
def test_columns_with_an_initial_value_and_another_dtype(way):
    x = numbers("int8", *COLUMNS[way][ON_SIMULATOR]) * 40
    assert_same(cb.ops.reduce(x, axis=1, initial=7, dtype="int64", keepdims=True), x.sum(1, keepdims=True) + 7)
    assert_same(cb.ops.scan(x, axis=1, initial=7, dtype="int64", exclusive=True), x.cumsum(1) - x + 7)
    assert_same(cb.ops.scan(x, "max", axis=1), np.maximum.accumulate(x, 1))


@pytest.mark.parametrize("way", ["odd", "in_parts"])
def test_columns_under_an_operator_that_does_not_commute(way):
    x = affine_maps(*COLUMNS[way][ON_SIMULATOR])
    expected = running_maps(x, 1)
    assert_same(cb.ops.scan(x, then, axis=1), expected)
    assert_same(cb.ops.reduce(x, then, axis=1), expected[:, -1])


@pytest.mark.parametrize("axis", [(0, 2), (3, 0, 1), (), None, (1, -1)], ids=str)
def test_several_axes_are_folded_in_c_order(axis):
    shape = 2, 3, 2, 4
    folded = range(4) if axis is None else sorted(each % 4 for each in axis)
    kept = [each for each in range(4) if each not in folded]
    x = affine_maps(*shape)
    in_rows = x.transpose(*kept, *folded).reshape(*(shape[each] for each in kept), -1)
    found = cb.ops.reduce(viewed(x, (3, 1, 0, 2)), then, axis=axis)
    assert np.asarray(to_host(found), AFFINE).tobytes() == running_maps(in_rows, -1)[..., -1].tobytes()
    y = numbers("int32", *shape)
    found = cb.ops.reduce(viewed(y, (3, 1, 0, 2)), axis=axis, keepdims=True, initial=5)
    assert_same(to_host(found), y.sum(axis, keepdims=True) + 5)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 2, 20), (0, 2, 1, 3)),
        ((2, 2, 2, 2, 2, 3), (4, 3, 2, 1, 0, 5)),
        ((17, 2, 18), (2, 1, 0)),
        pytest.param((2, 3, 40_001), (1, 0, 2), marks=on_gpu),
        pytest.param((3, 1001, 515), (0, 2, 1), marks=on_gpu),
    ],
    ids=str,
)
def test_rows_of_permuted_views(shape, axes):
    x = numbers("float32", *shape)
    view = viewed(x, axes)
    order = np.argsort(x, kind="stable")
    assert_same(to_host(cb.ops.reduce(view, axis=-1)), x.sum(-1))
    assert_same(to_host(cb.ops.scan(view, axis=-1)), x.cumsum(-1))
    np.testing.assert_allclose(to_host(cb.ops.softmax(view)), softmax_of(x, -1), rtol=1e-4)
    assert_same(to_host(cb.ops.argsort(view)), order)
    assert_same(to_host(cb.ops.topk(view, 2, largest=False)[1]), order[..., :2])
    assert_same(to_host(cb.ops.kth(view, 1)[1]), order[..., 1])
    assert_same(to_host(cb.ops.scan(view)), x.cumsum())


@pytest.mark.parametrize(
    "shape",
    [(2, 7, 3), (1, 19, 17), pytest.param((3, 2001, 203), marks=on_gpu), pytest.param((1, 70_001, 17), marks=on_gpu)],
)
def test_keys_are_ordered_along_a_middle_axis(shape):
    x = keys("float16", *shape)
    values = np.arange(x.size, dtype=np.int32).reshape(shape)
    order = in_order(np.moveaxis(x, 1, -1).reshape(-1, shape[1]), True).reshape(shape[0], shape[2], -1).swapaxes(1, 2)
    found, moved, indices = cb.ops.sort(x, axis=1, values=values, descending=True, return_indices=True)
    assert_same(indices, order)
    assert_same(found, np.take_along_axis(x, order, 1))
    assert_same(moved, np.take_along_axis(values, order, 1))
    assert_same(cb.ops.topk(x, 3, axis=1)[1], order[:, :3])
    lengths = np.ones((shape[0], shape[2]), np.int32)
    assert cb.ops.topk(x, 2, axis=1, lengths=lengths)[1].tolist() == [[[0] * shape[2], [-1] * shape[2]]] * shape[0]


def test_columns_in_place():
    x = numbers("float32", 40, 6)
    on_device = cuda.to_device(x)
    cb.ops.scan(on_device, axis=0, out=on_device)
    cb.ops.sort(on_device, axis=0, out=on_device)
    cb.ops.softmax(on_device, axis=0, out=on_device)
    np.testing.assert_allclose(on_device.copy_to_host(), softmax_of(np.sort(x.cumsum(0), 0), 0), rtol=1e-4)


@pytest.mark.parametrize("axis", [0, -1])
def test_an_array_with_no_axes_is_one_item(axis):
    x = np.array(2.5, np.float32)
    found = [
        cb.ops.reduce(x, axis=axis, keepdims=True),
        cb.ops.scan(x, axis=axis),
        cb.ops.sort(x, axis=axis),
        cb.ops.softmax(x, axis=axis),
        cb.ops.argsort(x, axis=axis),
        *cb.ops.topk(x, 1, axis=axis),
        *cb.ops.kth(x, 0, axis=axis),
    ]
    assert [each.tolist() for each in found] == [2.5, 2.5, 2.5, 1, 0, 2.5, 0, 2.5, 0]


def test_empty_axes():
    x = np.zeros((3, 0, 2), np.int32)
    assert_same(cb.ops.reduce(x, "*", axis=1), np.ones((3, 2), np.int64))
    assert_same(cb.ops.reduce(x, axis=(0, 1), initial=4), np.full(2, 4, np.int64))
    assert cb.ops.reduce(x, "max", axis=(0, 2)).shape == (0,)
    assert cb.ops.scan(x, axis=0).shape == cb.ops.argsort(x, axis=0).shape == x.shape
    assert cb.ops.kth(x, 2, axis=0)[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("spellings", "reference"),
    [
        (("sum", "add", np.add, np.sum, sum, operator.add), operator.add),
        (("prod", np.multiply, math.prod, operator.mul), operator.mul),
        ((max, np.maximum, np.max, "amax"), max),
        ((min, np.minimum), min),
        ((np.bitwise_xor, operator.xor, "xor"), operator.xor),
    ],
)
def test_operators_go_by_their_everyday_names(spellings, reference):
    items = [3, -5, 7, 2]
    for op in spellings:
        assert cb.ops.reduce(np.array(items, np.int32), op) == functools.reduce(reference, items)


def test_a_function_of_the_users_keeps_its_meaning_whatever_its_name():
    def add(a, b):
        return a + b + 1

    assert cb.ops.reduce(np.ones(3, np.int32), add) == 5
