"""`map=`, `reverse=`, `argmax` and `argmin` against NumPy, by each way of handing out the items."""

import itertools

import numpy as np
import pytest
from numba import cuda
from op_support import LONG, MID, affine_maps, fresh, keys, numbers, running_maps, then, to_host
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.core import planner
from coopbench.ops.reduce import row_plan
from coopbench.ops.workloads import segments

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.usefixtures("small_tiles", "small_gpu"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

#: Shapes that are folded along axis 1, on a GPU and on the simulator.
SHAPES = {
    "rows": ((3001, 77), (3, 21)),
    "long_rows": ((2, LONG), (1, 301)),
    "columns": ((2, 50, 24), (1, 9, 4)),
    "odd_columns": ((2, MID, 3), (1, 9, 3)),
}
OFFSETS = np.array([2, 2, 9, 150, 150, 200] if ON_SIMULATOR else [2, 2, 9, 5000, 5000, 20_001])
LENGTH = OFFSETS[-1] + 3
SEGMENTS = [slice(*pair) for pair in itertools.pairwise(OFFSETS)]
STATISTICS = np.dtype([("total", "i8"), ("largest", "i4")], align=True)


@pytest.fixture
def small_gpu(monkeypatch):
    """Long rows are then cut into parts, as those of a large array are."""
    monkeypatch.setattr(row_plan, "MOST_CLUSTERED_BYTES", 0)
    monkeypatch.setattr(planner.Planner, "multiprocessors", 1)
    if ON_SIMULATOR:
        monkeypatch.setattr(segments, "MOST_ITEMS", 1)


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param][ON_SIMULATOR]


def weighted(value, weight):
    return value * weight + 1


def test_a_sum_and_a_scan_of_a_function_of_two_arrays(shape):
    x, weights = numbers("int16", *shape), (numbers("int8", *shape)[..., ::-1] > 0).copy()
    mapped = weighted(x, weights)
    assert_same(fresh("reduce")((x, weights), axis=1, map=weighted, initial=5), mapped.sum(1) + 5)
    assert_same(fresh("scan")((x, weights), axis=1, map=weighted), mapped.cumsum(1))


def test_a_least_square_ignores_the_spare_slots(shape):
    x = (np.abs(numbers("int8", *shape)) + 2).astype("bfloat16")
    assert_same(fresh("reduce")(x, "min", axis=1, map=np.square), (x * x).min(1))


def test_a_reverse_scan_of_an_operator_that_does_not_commute(shape):
    maps = affine_maps(*shape)
    assert_same(fresh("scan")(maps, then, axis=1, reverse=True), np.flip(running_maps(np.flip(maps, 1), 1), 1).copy())


@pytest.mark.parametrize(
    "dtype", ["float16", "int64", *(pytest.param(each, marks=pytest.mark.gpu) for each in ("f4", "f8", "u1", "u4"))]
)
def test_the_first_best_item_wins_and_a_nan_beats_all(shape, dtype):
    x = keys(dtype, *shape)
    x[0] = np.nan_to_num(x[0])
    assert_same(fresh("argmax")(x, axis=1), x.argmax(1))
    assert_same(fresh("argmin")(x, axis=1, keepdims=True), x.argmin(1, keepdims=True))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "uint64", "bfloat16", "float32", "float64"])
def test_the_two_zeros_tie_and_the_extremes_of_a_dtype_are_in_order(dtype):
    kind = np.dtype(dtype)
    least, most = (np.iinfo(kind).min, np.iinfo(kind).max) if kind.kind in "iu" else (-np.inf, np.inf)
    x = np.array([[-0.0, 0.0, -0.0], [0.0, -0.0, 0.0], [1, 0, 1], [0, 1, 1]]).astype(kind)
    x[-1, 1:] = (False, True) if dtype == "bool" else (least, most)
    assert_same(cb.ops.argmax(x, axis=1), x.argmax(1))
    assert_same(cb.ops.argmin(x, axis=1), x.argmin(1))


def test_an_index_counts_through_a_view_in_c_order():
    x = keys("int32", 3, 4, 5)
    assert to_host(cb.ops.argmin(cuda.to_device(x)[:, 1:, ::2])) == x[:, 1:, ::2].argmin()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_an_index_counts_from_its_segments_start(dtype):
    x = keys(dtype, LENGTH)
    expected = [x[each].argmax() if x[each].size else -1 for each in SEGMENTS]
    assert fresh("argmax")(x, offsets=OFFSETS).tolist() == expected


def test_segments_take_a_map_and_run_backwards():
    x, weights = numbers("int32", LENGTH), np.arange(LENGTH, dtype=np.int32) % 5
    mapped = weighted(x, weights)
    assert fresh("reduce")((x, weights), offsets=OFFSETS, map=weighted).tolist() == [mapped[s].sum() for s in SEGMENTS]
    parts = [part[::-1] for part in np.split(mapped, OFFSETS)]
    expected = np.concatenate([(part.cumsum() - part)[::-1] for part in parts])
    assert_same(fresh("scan")((x, weights), offsets=OFFSETS, map=weighted, reverse=True, exclusive=True), expected)


def test_a_reverse_scan_of_a_whole_array_in_place():
    x = numbers("float32", 3, 7)
    on_device = cuda.to_device(x.ravel())
    cb.ops.scan(on_device, reverse=True, out=on_device, initial=2)
    assert_same(on_device.copy_to_host(), x.ravel()[::-1].cumsum()[::-1] + 2)


def test_a_map_over_axes_that_cannot_be_merged_is_applied_once():
    x = numbers("int32", 3, 4, 5)
    assert_same(cb.ops.reduce(x, axis=(0, 2), map=lambda item: item * item + 1), (x * x + 1).sum((0, 2)))


def test_a_count_widens_and_a_half_type_is_computed_in_float32():
    x = np.full(40, 300, np.float16)
    assert_same(cb.ops.reduce(x, map=lambda item: item > 0), np.int64(40))
    assert_same(cb.ops.reduce(x, "max", map=lambda item: item * item / 1000), np.float16(90))
    assert_same(cb.ops.reduce(x, map=np.square, dtype="float32"), np.float32(3_600_000))


def test_a_tuple_that_a_map_returns_fills_a_struct():
    x = numbers("int32", 2, 30)

    def join(first, second):
        return first.total + second.total, max(first.largest, second.largest)

    found = cb.ops.reduce(x, join, axis=1, map=lambda item: (item * item, item), dtype=STATISTICS)
    assert found.tolist() == list(zip((x * x).sum(1), x.max(1), strict=True))
    assert_same(cb.ops.reduce(found, map=lambda item: item["total"]), (x * x).sum())


def test_a_map_sees_the_present_values_of_its_closure():
    x = np.arange(9)
    assert [cb.ops.reduce(x, map=lambda item, limit=limit: item > limit) for limit in (2, 6)] == [6, 2]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cb.ops.reduce((X, X)), "needs map="),
        (lambda: cb.ops.reduce((X, X[0]), map=np.multiply), r"shapes \(2, 3\) and \(3,\). Broadcast"),
        (lambda: cb.ops.reduce((X,) * 9, map=np.multiply), "from 1 to 8"),
        (lambda: cb.ops.scan(X, map=3), "map=3 is not a function"),
        (lambda: cb.ops.scan(X, map=weighted), "weighted takes"),
        (lambda: cb.ops.reduce(X, map=lambda item: (item, item)), "pass a dtype= with a field for each"),
        (lambda: cb.ops.sort(X, key=lambda item: (item, item)), "Return one number. Only a map="),
        (lambda: cb.ops.sort(X, key=lambda item: None), "returns None. Return a number"),
        (
            lambda: cb.ops.reduce(X, lambda a, b: a, map=lambda item: (item,), dtype=np.dtype("f4,f4")),
            "a tuple of 1. Return one value for each of f0, f1",
        ),
        (lambda: cb.ops.scan(X, reverse=1), "reverse=1 is not valid"),
        (lambda: cb.ops.argmax(X[:, :0], axis=1), "there are no items"),
        (lambda: cb.ops.argmax(X, axis=(0, 1)), "is not one axis"),
        (lambda: cb.ops.argmin(X.astype(complex)), "only bools, integers and floats"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
