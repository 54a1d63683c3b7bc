"""The operations on segments, against NumPy."""

import itertools

import numpy as np
import pytest
from numba import cuda
from op_support import affine_maps, fresh, in_order, keys, numbers, running_maps, softmax_of, then
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.sort import segment_plan
from coopbench.ops.workloads import segments

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.usefixtures("small_tiles", "small_segments"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

on_gpu = pytest.mark.gpu


@pytest.fixture(scope="module")
def small_segments():
    with pytest.MonkeyPatch.context() as patch:
        if ON_SIMULATOR:
            patch.setattr(segments, "MOST_ITEMS", 1)
            patch.setattr(segment_plan, "SIZES", (64,))
        yield


def layouts():
    """Offsets and the array's length. Some leave items before the first segment and after the last."""
    rng = np.random.default_rng(0)
    if ON_SIMULATOR:
        lengths = [[0, 3, 1, 0, 0, 150, 20, *[0] * 260, 2, 66, 40, 32, 0]]
    else:
        lengths = [
            np.concatenate([rng.integers(0, most, 700) for most in (2, 9, 15, 21, 27, 33, 40)]),
            np.minimum(rng.zipf(1.5, 600), 90_000),
            [1_200_000],
            [5, *[0] * 10_000, 9000, *[0] * 10_000],
            # The segments' ends fall on each place around the tiles' ends, and on each sort's limit.
            [*range(1900, 1935), *range(3950, 3985), *(size + more for size in segment_plan.SIZES for more in (0, 1))],
        ]
    for number, each in enumerate(lengths):
        margin = 3 * (number % 2 == 0)
        offsets = margin + np.cumsum([0, *each])
        yield offsets, offsets[-1] + margin


def each_segment(function, x, offsets):
    """The results for all the items, where those outside the offsets make two more segments."""
    return np.concatenate([function(part) for part in np.split(x, offsets) if len(part)])


def own_segments(x, offsets):
    return [x[start:end] for start, end in itertools.pairwise(offsets)]


@pytest.mark.parametrize("dtype", ["float32", *(pytest.param(name, marks=on_gpu) for name in ("bfloat16", "int64"))])
def test_sums(dtype):
    for offsets, length in layouts():
        x = numbers(dtype, length)
        exact = x.astype(np.float64)
        totals = np.array([part.sum() for part in own_segments(exact, offsets)])
        assert_same(cb.ops.reduce(x, offsets=offsets), totals.astype(dtype))
        assert_same(cb.ops.scan(x, offsets=offsets), each_segment(np.cumsum, exact, offsets).astype(dtype))


def test_sums_cross_tiles_whose_threads_have_several_items(monkeypatch):
    """The ends of the short segments leave spare slots in the tile in which the long one starts."""
    monkeypatch.setattr(segments, "MOST_ITEMS", 3)
    x, offsets = numbers("int64", 900), np.array([0, 2, 5, 890, 900])
    assert fresh("reduce")(x, offsets=offsets).tolist() == [part.sum() for part in own_segments(x, offsets)]
    assert_same(fresh("scan")(x, offsets=offsets), each_segment(np.cumsum, x, offsets))


def test_each_segment_starts_from_the_initial_value():
    for offsets, length in layouts():
        x = numbers("int8", length) * 40
        options = {"offsets": offsets.astype(np.uint32), "initial": 7, "dtype": "int64"}
        assert cb.ops.reduce(x, **options).tolist() == [7 + part.sum() for part in own_segments(x, offsets)]
        assert_same(cb.ops.scan(x, exclusive=True, **options), 7 + each_segment(np.cumsum, x, offsets) - x)


def test_an_operator_on_structs_that_does_not_commute():
    for offsets, length in layouts():
        x = affine_maps(length)
        running = each_segment(running_maps, x, offsets)
        assert_same(cb.ops.scan(x, then, offsets=offsets), running)
        totals = running[offsets[1:] - 1]
        totals[np.diff(offsets) == 0] = 0, 0
        assert_same(cb.ops.reduce(x, then, offsets=offsets), totals)


@pytest.mark.parametrize(("field", "count"), [pytest.param("u1", 3, marks=on_gpu), ("i8", 40)])
def test_structs_of_odd_sizes(field, count):
    x = np.arange(300 * count).astype(field).view([("values", field, count)])
    offsets = np.array([0, 5, 100, 120, 300])
    assert_same(cb.ops.reduce(x, lambda a, b: b, offsets=offsets), x[offsets[1:] - 1])
    assert_same(cb.ops.reduce(x.reshape(-1, 3), lambda a, b: b, axis=0), x[-3:])


@on_gpu
def test_an_operator_in_cpp():
    later = cb.RawOp('extern "C" __device__ void later(int* a, int* b, int* out) { *out = *b; }', "later")
    x = np.arange(20_000, dtype=np.int32)
    assert cb.ops.reduce(x, later, offsets=[0, 3, 3, 20_000], initial=-1).tolist() == [2, -1, 19_999]
    found = cb.ops.scan(x, later, offsets=[0, 3, 3, 20_000], initial=-1, exclusive=True)
    assert_same(found, np.where((x == 0) | (x == 3), -1, x - 1))


def test_an_empty_segment_gets_the_identity():
    x = np.array([1, 5, 2], np.float32)
    assert cb.ops.reduce(x, "max", offsets=[0, 0, 3]).tolist() == [-np.inf, 5]
    assert cb.ops.reduce(x[:0], "max", offsets=[0, 0]).tolist() == [-np.inf]
    assert cb.ops.reduce(x, offsets=[2]).shape == (0,)
    assert cb.ops.topk(x[:0], 2, offsets=[0, 0])[1].tolist() == [[-1, -1]]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=on_gpu)])
def test_softmax(dtype):
    for offsets, length in layouts():
        x = numbers(dtype, length)
        x[[4, 9, 50, -20]] = -np.inf, -np.inf, -np.inf, np.nan
        expected = each_segment(softmax_of, x, offsets)
        found = cb.ops.softmax(x, offsets=offsets)
        np.testing.assert_allclose(found, expected, *((2e-3, 1e-7) if x.itemsize == 2 else (1e-4, 0)))


def segment_order(x, offsets, descending):
    return each_segment(lambda part: in_order([part], descending)[0], x, offsets)


@pytest.mark.parametrize(("dtype", "descending"), [("int8", True), pytest.param("float32", False, marks=on_gpu)])
def test_sort_with_values_and_indices(dtype, descending):
    for offsets, length in layouts():
        x = keys(dtype, length)
        order = segment_order(x, offsets, descending)
        sources = order + each_segment(lambda part: np.full_like(part, part[0]), np.arange(length), offsets)
        values = np.arange(length, dtype=np.float32)
        found = cb.ops.sort(x, offsets=offsets, values=values, descending=descending, return_indices=True)
        for each, expected in zip(found, (x[sources], values[sources], order), strict=True):
            assert_same(each, expected)


@on_gpu
def test_a_sort_in_place():
    for offsets, length in layouts():
        x = np.random.default_rng(0).integers(-(2**20), 2**20, length) << 8
        on_device = cuda.to_device(x)
        cb.ops.sort(on_device, offsets=offsets, out=on_device)
        assert_same(on_device.copy_to_host(), each_segment(np.sort, x, offsets))


def test_argsort_and_topk_count_from_each_segments_start():
    for offsets, length in layouts():
        x = keys("float16", length)
        order = segment_order(x, offsets, True)
        assert_same(cb.ops.argsort(x, offsets=offsets, descending=True), order)
        found, indices = cb.ops.topk(x, 3, offsets=offsets)
        expected = np.array([[*part[:3], -1, -1, -1][:3] for part in own_segments(order, offsets)])
        assert_same(indices, expected)
        assert_same(found, np.where(expected < 0, np.float16(-np.inf), x[offsets[:-1, None] + expected]))


X = np.ones(6, np.float32)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cb.ops.reduce(X, offsets=[0, 4, 2, 6]), "falls from 4 to 2 after place 1"),
        (lambda: cb.ops.scan(X, offsets=np.array([0, 4, 2], np.uint8)), "falls from 4 to 2"),
        (lambda: cb.ops.sort(X, offsets=[0, 7]), "from 0 to the length of x, 6"),
        (lambda: cb.ops.argsort(cuda.to_device(X), offsets=[-1, 6]), "runs from -1 to 6"),
        (lambda: cb.ops.softmax(X, offsets=[0.0, 6.0]), "offsets has dtype float64"),
        (lambda: cb.ops.softmax(X, offsets=np.zeros(0, int)), r"Use n \+ 1 integers"),
        (lambda: cb.ops.reduce(X, offsets=[[0, 6]]), r"shape \(1, 2\)"),
        (lambda: cb.ops.reduce(X.reshape(2, 3), offsets=[0, 2]), "Flatten it"),
        (lambda: cb.ops.reduce(X, offsets=[0, 2], axis=1), "does not go with offsets"),
        (lambda: cb.ops.reduce(X, offsets=[0, 2], keepdims=True), "does not go with offsets"),
        (lambda: cb.ops.topk(X, 1, offsets=[0, 2], lengths=1), "Pass only one"),
        (lambda: cb.ops.topk(X, -1, offsets=[0, 2]), "not a count"),
    ],
)
def test_a_mistake_is_refused(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
