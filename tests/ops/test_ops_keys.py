"""`key=` against NumPy, and the names of the results' fields."""

import itertools
import pickle

import numpy as np
import pytest
from numba import cuda
from op_support import SORTED, affine_maps, fresh, in_order, keys
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.sort import segment_plan

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles")]

OFFSETS = np.array([1, 1, 3, 40, 45])


@pytest.mark.parametrize(("shape", "axis"), [((3, 21), 1), ((21, 3), 0), ((1, SORTED), 1)], ids=str)
def test_the_items_are_ordered_by_their_keys(shape, axis):
    x = keys("int8", *shape)
    order = np.abs(x).argsort(axis, kind="stable")
    items, indices = fresh("sort")(x, axis=axis, key=abs, return_indices=True)
    assert_same(items, np.take_along_axis(x, order, axis))
    assert_same(indices, order)
    assert_same(fresh("argsort")(x, axis=axis, key=np.abs), order)

    items, indices = fresh("topk")(x, 4, axis=axis, key=np.abs, largest=False)
    assert_same(indices, order.take(range(4), axis))
    assert_same(items, np.take_along_axis(x, indices, axis))
    item, index = fresh("kth")(x, 7, axis=axis, key=np.abs)
    assert_same(index, order.take(7, axis))
    assert_same(item, np.take_along_axis(x, order, axis).take(7, axis))


def test_structs_are_sorted_by_a_field_with_their_values():
    x, values = affine_maps(2, 19), keys("float32", 2, 19)
    order = in_order(x["a"], True)
    items, moved = cb.ops.sort(x, key=lambda item: item["a"], values=values, descending=True)
    assert_same(items, np.take_along_axis(x, order, 1))
    assert_same(moved, np.take_along_axis(values, order, 1))
    assert_same(cb.ops.topk(x, 3, key=lambda item: item["a"])[0], items[:, :3].copy())


def test_a_key_may_be_a_bool_and_the_result_may_be_the_input():
    x = keys("int32", 30)
    on_device = cuda.to_device(x)
    cb.ops.sort(on_device, key=lambda item: item % 2 == 1, out=on_device)
    assert_same(on_device.copy_to_host(), np.concatenate([x[x % 2 == 0], x[x % 2 == 1]]))


def test_the_indices_may_take_the_place_of_the_input():
    x = keys("int64", 12)
    on_device, items = cuda.to_device(x), cuda.to_device(np.zeros(12, np.int64))
    cb.ops.topk(on_device, 12, key=np.negative, out=(items, on_device))
    assert_same(items.copy_to_host(), np.sort(x))
    assert_same(on_device.copy_to_host(), x.argsort(kind="stable"))


def test_segments_and_short_rows_take_a_key(monkeypatch):
    if ON_SIMULATOR:
        monkeypatch.setattr(segment_plan, "SIZES", (64,))
    x = keys("int32", 47)
    by_size = [sorted(part.tolist(), key=abs) for part in np.split(x, OFFSETS)]
    assert fresh("sort")(x, offsets=OFFSETS, key=abs).tolist() == [*itertools.chain(*by_size)]
    items, indices = fresh("topk")(x, 3, offsets=OFFSETS, key=abs, largest=False)
    assert items.tolist() == [[*part, 0, 0, 0][:3] for part in by_size[1:-1]]
    assert (indices[0] == -1).all()
    items, _ = cb.ops.topk(np.array([[1, -5, 3], [-2, 9, 9]]), 2, key=abs, lengths=[3, 1])
    assert items.tolist() == [[-5, 3], [-2, 0]]


def test_a_key_must_be_a_real_number():
    with pytest.raises(ValueError, match=r"got complex128\. Return one from key="):
        cb.ops.sort(np.ones(3, complex), key=np.square)
    assert cb.ops.argsort(np.array([3j, 1, -2]), key=abs).tolist() == [1, 2, 0]


def test_results_that_are_tuples_have_names_and_can_be_pickled():
    x = np.array([3, 1, 1])
    best = cb.ops.topk(x, 1)
    assert (best.values.tolist(), best.indices.tolist()) == ([3], [0])
    assert cb.ops.kth(x, 0)._asdict() == {"values": 1, "indices": 1}
    assert cb.ops.sort(x, return_indices=True)._fields == ("values", "indices")
    assert cb.ops.sort(x, values=-x).values.tolist() == [-1, -1, -3]
    assert cb.ops.sort(x, values=x, return_indices=True)._fields == ("keys", "values", "indices")
    assert pickle.loads(pickle.dumps(cb.ops.runs(x))).offsets.tolist() == [0, 1, 3]
