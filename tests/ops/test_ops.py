"""`cb.ops.reduce` and `scan` against NumPy, and what all the operations share."""

import dataclasses
import types

import numpy as np
import pytest
from numba import cuda
from op_support import AFFINE, LONG, MID, SORTED, fresh, in_order, keys, numbers, then, with_knobs
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.reduce import row_plan as reduce_plan
from coopbench.ops.workloads import alignment
from coopbench.tuning.space.policy_choice import choose_policy

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles")]


@pytest.mark.parametrize(
    ("dtype", "width"), [("int32", 1), ("float16", 33), ("bfloat16", 5), ("int64", MID), ("float32", LONG)]
)
def test_sums_of_rows(dtype, width):
    x = numbers(dtype, 3, width)
    exact = x.astype(np.float64)
    assert_same(cb.ops.reduce(x, axis=-1, dtype=dtype), exact.sum(axis=1).astype(dtype))
    assert_same(cb.ops.scan(x, axis=1, dtype=dtype), exact.cumsum(axis=1).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "op", "reference"),
    [("bool", "&", np.all), ("int8", "min", np.min), ("float16", "max", np.max), ("complex64", "+", np.sum)],
)
def test_named_operators_on_long_rows(dtype, op, reference):
    x = (numbers("int8", 2, LONG) + np.array([[4], [-3]])).astype(dtype)
    assert_same(cb.ops.reduce(x, op, axis=-1), reference(x, axis=1))


@pytest.mark.parametrize(
    ("dtype", "op", "shape"),
    [
        ("int8", "min", (5, 1, 61) if ON_SIMULATOR else (1500, 1, 1001)),
        ("float16", "+", (2, 2, 101) if ON_SIMULATOR else (250, 2, 2613)),
        ("int16", "max", (2, 2, LONG)),
    ],
)
def test_misaligned_rows_of_narrow_items_are_read_in_vectors(dtype, op, shape):
    """The first and last items of each row decide the result."""
    x = numbers(dtype, shape[0], shape[1] + 1, shape[2] + 1)
    x[::2, :, 1] = x[1::2, :, -1] = -50 if op == "min" else 50
    reference = {"min": np.min, "max": np.max, "+": np.sum}[op]
    found = fresh("reduce")(cuda.to_device(x)[:, 1:, 1:], op, axis=-1).copy_to_host()
    assert_same(found, reference(x[:, 1:, 1:].astype(np.float64), -1).astype(dtype))


@pytest.mark.gpu
@pytest.mark.parametrize(("field", "count"), [("u1", 3), ("f8", 5)])
def test_long_rows_of_structs_of_odd_sizes(field, count):
    x = numbers(field, 2, LONG * count).view(",".join([field] * count))
    assert_same(cb.ops.reduce(x, lambda a, b: b, axis=-1), x[:, -1])


@pytest.fixture
def no_clusters(monkeypatch):
    """Small arrays' long rows are then folded as large arrays' are."""
    monkeypatch.setattr(reduce_plan, "MOST_CLUSTERED_BYTES", 0)


@pytest.mark.parametrize(("dtype", "op", "reference"), [("int16", "min", np.min), ("float32", "+", np.sum)])
@pytest.mark.parametrize("index", [np.s_[:1, :-1], np.s_[:, 1:], np.s_[1:2, 3:], np.s_[:, :-4], np.s_[:, ::2]], ids=str)
@pytest.mark.usefixtures("no_clusters")
def test_the_parts_of_long_rows_start_and_end_at_any_alignment(monkeypatch, dtype, op, reference, index):
    monkeypatch.setattr(alignment, "FEW_ROWS", 0)
    x = numbers(dtype, 3, LONG // 8 * 8)
    x[index][::2, 0] = x[index][1::2, -1] = -50
    reduce = fresh("reduce", with_knobs(threads_per_block=32, items_per_thread=8))
    assert_same(reduce(cuda.to_device(x)[index], op, axis=-1).copy_to_host(), reference(x[index], axis=1))


@pytest.mark.usefixtures("no_clusters")
def test_many_long_rows_are_folded_in_a_second_launch(monkeypatch):
    monkeypatch.setattr(reduce_plan, "FEW_LONG_ROWS", 3)
    x = numbers("int32", 4, LONG)
    assert_same(fresh("reduce")(x, axis=-1, initial=7), x.sum(axis=1) + 7)


@pytest.mark.parametrize(("dtype", "op", "reference"), [("int64", "+", np.sum), ("int16", "max", np.max)])
@pytest.mark.usefixtures("no_clusters")
def test_totals_are_gathered_in_several_chunks(dtype, op, reference):
    def small(workload, item, size, target, call):
        return cb.Policy(
            choose_policy(workload, item, size, target).knobs | {"threads_per_block": 32, "items_per_thread": 4}
        )

    x = (numbers(dtype, 1, 8300) - 4) * 1000
    assert_same(fresh("reduce", small)(x, op, axis=-1), reference(x, axis=1))


@pytest.mark.usefixtures("no_clusters")
def test_a_call_owes_nothing_to_the_state_that_others_left():
    reduce = fresh("reduce")
    for turn in range(2):
        for x in (numbers("int64", 1, LONG) + turn, numbers("int32", 2, LONG // 2) - turn):
            assert_same(cb.ops.scan(x, axis=-1, dtype=x.dtype), x.cumsum(axis=1, dtype=x.dtype))
            assert_same(reduce(x, axis=-1, dtype=x.dtype), x.sum(axis=1, dtype=x.dtype))


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "shape"), [("float32", (8, 128_256)), ("float64", (1, 5_000_001))])
def test_a_float_scan_gives_the_same_bits_each_time(dtype, shape):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    on_gpu = cuda.to_device(x)
    results = [cb.ops.scan(on_gpu, axis=-1).copy_to_host() for _ in range(10)]
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], x.cumsum(axis=1, dtype=np.float64), atol=1e-2)


def test_whole_arrays_with_an_initial_value_and_another_dtype():
    x = numbers("int8", 2, LONG) * 40
    total = cb.ops.reduce(x, initial=7, dtype="int64")
    assert (type(total), total) == (np.int64, x.sum() + 7)
    assert_same(cb.ops.scan(x, exclusive=True, initial=7, dtype="int64"), 7 + x.cumsum() - x.ravel())
    assert cb.ops.reduce(x[0, :9] > 0, dtype="int32") == (x[0, :9] > 0).sum()


@pytest.mark.parametrize(("dtype", "width"), [("float16", 5), ("complex128", 5), ("uint64", LONG)])
def test_each_call_has_its_own_initial_value(dtype, width):
    x = (numbers("int8", 2, width) + 3).astype(dtype)
    for initial in (0, 7, x.dtype.type(12)):
        assert_same(cb.ops.reduce(x, axis=-1, initial=initial), x.sum(axis=1) + initial)
        assert_same(cb.ops.scan(x, axis=-1, initial=initial, exclusive=True), x.cumsum(axis=1) - x + initial)


@pytest.mark.parametrize("width", [20, LONG])
def test_an_operator_on_structs_that_does_not_commute(width):
    x = np.zeros(width, AFFINE)
    x["a"], x["b"] = numbers("int32", width) | 1, np.arange(width)
    expected, a, b = np.zeros_like(x), 1, 5
    for index, (factor, term) in enumerate(x.tolist()):
        a, b = a * factor % 2**32, (factor * b + term) % 2**32
        expected.view(np.uint32)[2 * index : 2 * index + 2] = a, b
    assert_same(cb.ops.scan(x, then, initial=(1, 5)), expected)
    assert cb.ops.reduce(x, then, initial=(1, 5)) == expected[-1]


def test_an_operator_is_built_again_when_its_closure_changes():
    x = np.array([1, 2, 3], np.int32)
    for extra in (0, 10):
        assert cb.ops.reduce(x, lambda a, b: a + b + extra) == 6 + 2 * extra  # noqa: B023


def test_an_operator_is_built_again_when_a_module_that_it_reads_changes():
    x, settings = np.array([1, 2, 3], np.int32), types.ModuleType("settings")
    for settings.extra in (0, 10):
        assert cb.ops.reduce(x, lambda a, b: a + b + settings.extra) == 6 + 2 * settings.extra


@pytest.mark.parametrize("width", [64, 61])
def test_knobs_that_were_tuned_on_whole_tiles_suit_any_row(width):
    def tuned(*problem):
        policy = choose_policy(*problem)
        vectors = {name: "vectorize" for name in policy.knobs if name.endswith(("load_algorithm", "store_algorithm"))}
        return dataclasses.replace(policy, source="measured", knobs=policy.knobs | vectors)

    x = numbers("float32", 5, width) - 9
    assert_same(fresh("reduce", tuned)(x, "max", axis=-1), x.max(axis=1))
    assert_same(fresh("reduce", tuned)(x, lambda a, b: b, axis=-1), x[:, -1])
    assert_same(fresh("scan", tuned)(x, axis=-1), x.cumsum(axis=1))


def test_empty_arrays():
    assert_same(cb.ops.reduce(np.zeros((2, 0), np.int32), "*", axis=-1), np.ones(2, np.int64))
    assert cb.ops.reduce(np.zeros(0, np.float32), "max", initial=-1) == -1
    for shape in ((0, 4), (4, 0), (0, 70_001)):
        x = np.zeros(shape, np.float32)
        assert cb.ops.scan(x, axis=-1).shape == cb.ops.sort(x).shape == cb.ops.softmax(x).shape == shape
        assert cb.ops.topk(x, 0)[1].shape == (shape[0], 0)


@pytest.mark.parametrize("index", [np.s_[:, :, 1:], np.s_[0, :, ::2], np.s_[::2, 1:, :5]], ids=str)
def test_strided_arrays_in_and_out(index):
    x = numbers("int32", 3, 3, 9)
    on_gpu, out = cuda.to_device(x), cuda.to_device(np.full_like(x, 99))
    view = out[index]
    assert cb.ops.scan(on_gpu[index], axis=-1, out=view) is view
    expected = np.full_like(x, 99)
    expected[index] = x[index].cumsum(axis=-1)
    assert_same(out.copy_to_host(), expected)


def test_out_may_be_the_input_or_overlap_it():
    x = numbers("int32", SORTED)
    on_gpu = cuda.to_device(x)
    cb.ops.scan(on_gpu[:-3], out=on_gpu[3:])
    x[3:] = x[:-3].cumsum()
    cb.ops.sort(on_gpu, out=on_gpu)
    assert_same(on_gpu.copy_to_host(), np.sort(x))


def test_two_outputs_may_be_columns_of_one_matrix():
    x, both = keys("int64", 3, 20), cuda.to_device(np.zeros((3, 8), np.int64))
    cb.ops.topk(cuda.to_device(x), 4, out=(both[:, :4], both[:, 4:]))
    order = in_order(x, descending=True)[:, :4]
    assert_same(both.copy_to_host(), np.hstack([np.take_along_axis(x, order, 1), order]))


X = np.ones((2, 4), np.float32)
SHARED = np.zeros(12, np.int64)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cb.ops.reduce([1, 2]), "a list is not an array"),
        (lambda: cb.ops.reduce(X, axis=2), "Use one from -2 to 1"),
        (lambda: cb.ops.reduce(X, axis=(1, -1)), "the same axis twice"),
        (lambda: cb.ops.scan(X, axis=(0, 1)), "not one axis"),
        (lambda: cb.ops.sort(X, axis=True), "not one axis"),
        (lambda: cb.ops.argsort(X, axis=None), "not one axis"),
        (lambda: cb.ops.kth(X, 4), "not a place in rows of 4 items"),
        (lambda: cb.ops.reduce(X, np.subtract), "not an operator. Use one of"),
        (lambda: cb.ops.reduce(X, "-"), "not an operator"),
        (lambda: cb.ops.reduce(X, "&"), "needs an integer"),
        (lambda: cb.ops.reduce(X[:0], "max"), "Pass initial="),
        (lambda: cb.ops.reduce(X.astype(int), initial=0.5), "not a value of int64"),
        (lambda: cb.ops.reduce(X, dtype="complex64"), "does not convert"),
        (lambda: cb.ops.scan(X, lambda a, b: a, exclusive=True), "Pass initial="),
        (lambda: cb.ops.scan(X, out=X), r"out has shape \(2, 4\).*the result has \(8,\)"),
        (lambda: cb.ops.scan(X.astype(">f4")), "big-endian"),
        (lambda: cb.ops.scan(X, stream="main"), "not a stream"),
        (lambda: cb.ops.sort(X.astype(complex)), "needs integers or floats"),
        (lambda: cb.ops.sort(X, values=X[0]), "must be the same"),
        (lambda: cb.ops.sort(np.ma.array(X)), "mask"),
        (lambda: cb.ops.topk(X, 5), "from 0 to the rows' width, 4"),
        (lambda: cb.ops.topk(X, 1, sorted="no"), "Use True or False"),
        (lambda: cb.ops.topk(X, 1, lengths=[1, 5]), "lengths has 5, which is not from 0 to the rows' width, 4"),
        (lambda: cb.ops.topk(X, 1, lengths=[1]), r"an integer for each row: shape \(2,\)"),
        (lambda: cb.ops.topk(X, 1, lengths=X[:, 0]), "lengths has dtype float32"),
        (lambda: cb.ops.topk(X, 4, out=X.copy()), "out has 1 arrays, and the call has 2"),
        (
            lambda: cb.ops.topk(X.astype(int), 4, out=(SHARED[:8].reshape(2, 4), SHARED[4:].reshape(2, 4))),
            "same memory",
        ),
        (lambda: cb.ops.softmax(X, out=np.broadcast_to(X, X.shape)), "out is read-only"),
        (lambda: cb.ops.reduce(np.float32(1)), "a float32 is not an array"),
        (lambda: cb.ops.reduce(X.astype(int).astype("M8[D]")), "is not supported"),
        (lambda: cb.ops.softmax(X.astype(int)), "needs an array of floats"),
    ],
)
def test_a_mistake_is_refused(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
