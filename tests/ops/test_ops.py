"""`cb.ops` against NumPy. On the simulator, tiles are made small so that long rows are short enough to run."""

import dataclasses
import types

import numpy as np
import pytest
from numba import cuda
from numba.cuda import config
from support import assert_same, random_items, stable_order

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.common import row_sizes
from coopbench.ops.reduce import plan as reduce_plan
from coopbench.ops.sort import plan as sort_plan
from coopbench.ops.topk import kernels as topk_kernels
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.targets import Arch
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.policy_choice import choose_policy
from coopbench.tuning.space.builder import SpaceBuilder

pytestmark = pytest.mark.kernel

AFFINE = np.dtype([("a", np.int32), ("b", np.int32)])
MID, LONG, SORTED = (100, 700, 150) if config.ENABLE_CUDASIM else (5000, 70_001, 70_001)


@pytest.fixture(autouse=True, scope="module")
def _small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        if config.ENABLE_CUDASIM:
            patch.setattr(row_sizes, "MOST_ITEMS", 128)
            patch.setattr(topk_kernels, "NARROWEST", 128)
        yield


def fresh(name, choose=choose_policy):
    """An operation's function that has planned nothing yet, and takes its policies from `choose`."""
    return type(registry.operations()[name])(choose_policy=choose).function


def numbers(dtype, *shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def keys(dtype, *shape):
    """With many ties, and for floats both zeros, infinities, and NaNs of both signs."""
    x = np.random.default_rng(0).integers(-40, 40, shape).astype(dtype)
    if x.dtype.kind in "fV":
        for value, special in enumerate([-0.0, np.inf, -np.inf, np.nan, -np.nan], 1):
            x[x == value] = special
    return x


def in_order(x, descending):
    """Through float64, since NumPy has no order for bfloat16's NaNs."""
    return np.array([stable_order(row.astype(float), descending) for row in x])


def then(first, second):
    return second.a * first.a, second.a * first.b + second.b


@pytest.mark.parametrize(
    ("dtype", "width"), [("int32", 1), ("float16", 33), ("bfloat16", 5), ("int64", MID), ("float32", LONG)]
)
def test_sums_of_rows(dtype, width):
    x = numbers(dtype, 3, width)
    exact = x.astype(np.float64)
    assert_same(cb.ops.reduce(x, axis=-1), exact.sum(axis=1).astype(dtype))
    assert_same(cb.ops.scan(x, axis=1), exact.cumsum(axis=1).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "op", "reference"),
    [("bool", "&", np.all), ("int8", "min", np.min), ("float16", "max", np.max), ("complex64", "+", np.sum)],
)
def test_named_operators_on_long_rows(dtype, op, reference):
    x = (numbers("int8", 2, LONG) + np.array([[4], [-3]])).astype(dtype)
    assert_same(cb.ops.reduce(x, op, axis=-1), reference(x, axis=1))


@pytest.mark.gpu
@pytest.mark.parametrize(("field", "count"), [("u1", 3), ("f8", 5)])
def test_long_rows_of_structs_of_odd_sizes(field, count):
    x = numbers(field, 2, LONG * count).view(",".join([field] * count))
    assert_same(cb.ops.reduce(x, lambda a, b: b, axis=-1), x[:, -1])


def test_many_long_rows_are_folded_in_a_second_launch(monkeypatch):
    monkeypatch.setattr(reduce_plan, "FEW_ROWS", 3)
    x = numbers("int32", 4, LONG)
    assert_same(fresh("reduce")(x, axis=-1, initial=7), x.sum(axis=1, dtype=np.int32) + 7)


@pytest.mark.parametrize(("dtype", "op", "reference"), [("int64", "+", np.sum), ("int16", "max", np.max)])
def test_totals_are_gathered_in_several_chunks(dtype, op, reference):
    def small(workload, item, size, target):
        return cb.Policy(
            choose_policy(workload, item, size, target).knobs | {"threads_per_block": 32, "items_per_thread": 4}
        )

    x = (numbers(dtype, 1, 8300) - 4) * 1000
    assert_same(fresh("reduce", small)(x, op, axis=-1), reference(x, axis=1))


def test_a_call_owes_nothing_to_the_state_that_others_left():
    for turn in range(2):
        for x in (numbers("int64", 1, LONG) + turn, numbers("int32", 2, LONG // 2) - turn):
            assert_same(cb.ops.scan(x, axis=-1), x.cumsum(axis=1, dtype=x.dtype))
            assert_same(cb.ops.reduce(x, axis=-1), x.sum(axis=1, dtype=x.dtype))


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


@pytest.mark.parametrize(
    ("dtype", "width", "descending"),
    [
        ("int32", 1, False),
        ("float16", 33, True),
        ("bfloat16", MID, False),
        ("float32", MID, True),
        ("float32", SORTED, False),
        ("int64", SORTED // 2 + 60, True),
    ],
)
def test_sort(dtype, width, descending):
    x, values = keys(dtype, 2, width), numbers("int16", 2, width)
    order = in_order(x, descending)
    found = cb.ops.sort(x, values=values, descending=descending, return_indices=True)
    assert_same(found[2], order)
    assert_same(found[1], np.take_along_axis(values, order, 1))
    np.testing.assert_array_equal(found[0].astype(float), np.take_along_axis(x, order, 1).astype(float))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("knobs", [{"lanes": 0, "method": "radix"}, {"lanes": 16, "method": "merge"}], ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_each_way_to_sort_a_short_row(dtype, knobs, packed):
    def chosen(workload, item, size, target):
        space_builder = SpaceBuilder(workload, item, size, Arch(90))
        return cb.Policy(space_builder.nearest({"threads_per_block": 64, **knobs, "packed": packed}))

    x = np.concatenate([keys(dtype, 3, 60), random_items(dtype, 3 * 61).reshape(3, -1) // 3], axis=1, dtype=dtype)
    found, indices = fresh("sort", chosen)(x, descending=True, return_indices=True)
    assert_same(indices, np.array([stable_order(row, descending=True) for row in x]))
    np.testing.assert_array_equal(found, np.take_along_axis(x, indices, 1))


def test_a_long_sort_of_keys_alone_or_with_values_alone():
    x, values = keys("int16", LONG), np.arange(2 * LONG, dtype=np.int32).view(AFFINE)
    assert_same(cb.ops.sort(x), np.sort(x))
    assert_same(cb.ops.sort(x, values=values)[1], values[np.argsort(x, kind="stable")])


def test_a_long_sort_of_bytes_in_place_with_wide_places(monkeypatch):
    monkeypatch.setattr(sort_plan, "WIDEST_NARROW_ROW", 0)
    x = keys("int8", LONG + 1)
    on_gpu, order = cuda.to_device(x), cuda.to_device(np.zeros(x.size, np.int64))
    fresh("sort")(on_gpu, return_indices=True, out=(on_gpu, order))
    assert_same(on_gpu.copy_to_host(), np.sort(x))
    assert_same(order.copy_to_host(), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_the_long_sort_is_tuned_on_a_pass_that_its_reference_agrees_with(dtype):
    workload, item = registry.workloads()["ops.long_sort"], parse_dtype(dtype)
    policy = choose_policy(workload, item, row_sizes.LONG, None)
    case = Case(workload, item, row_sizes.LONG, LONG)
    arguments = {name: cuda.to_device(case.arrays[name]) if name in case.arrays else 0 for name in case.arguments}
    kernel = workload.kernel(item, row_sizes.LONG, policy)
    order = "x", "starts", "origins", "keys", "indices", "values", "moved", "shift"
    kernel[case.grid(policy.knobs), policy.knobs["threads_per_block"]](*map(arguments.get, order))
    assert_same(arguments["keys"].copy_to_host(), case.expected(policy.knobs)["keys"].values)


@pytest.mark.parametrize(("dtype", "descending"), [("float16", False), ("bfloat16", True), ("float64", False)])
def test_a_long_sort_of_any_bits(dtype, descending):
    item = parse_dtype(dtype)
    x = np.random.default_rng(0).integers(0, 256, SORTED * item.size, np.uint8).view(item.numpy)
    sign, infinity = 1 << 8 * item.size - 1, int(np.array(np.inf, item.numpy).view(item.unsigned.numpy))
    edges = [bits | side for bits in (0, 1, infinity - 1, infinity, infinity + 1, sign - 1) for side in (sign, 0)]
    x.view(item.unsigned.numpy)[:24] = edges * 2
    with np.errstate(invalid="ignore"):
        (order,) = in_order([x], descending)
    assert_same(cb.ops.sort(x, descending=descending, return_indices=True)[1], order)


@pytest.mark.parametrize(("worst", "largest"), [(np.int8(-128), True), (np.float32("nan"), False)])
def test_topk_of_keys_that_all_equal_the_padding(worst, largest):
    assert_same(cb.ops.topk(np.full(MID + 21, worst), 9, largest=largest)[1], np.arange(9))


@pytest.mark.parametrize(
    ("dtype", "width", "k", "largest"),
    [
        ("int64", 33, 33, True),
        ("float16", MID + 20, 32, False),
        ("float32", LONG, 7, True),
        ("uint8", LONG // 2, LONG // 4, True),
    ],
)
def test_topk(dtype, width, k, largest):
    x = keys(dtype, 2, width)
    order = in_order(x, largest)[:, :k]
    values, indices = cb.ops.topk(x, k, largest=largest)
    assert_same(indices, order)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "width"), [("float64", 1), ("float16", 33), ("float32", 4 * MID), ("float32", LONG)])
def test_softmax(dtype, width):
    x = (np.random.default_rng(0).normal(500, 3, (3, width))).astype(dtype)
    x[1, : width // 2], x[2, -1] = -np.inf, np.nan
    powers = np.exp(x.astype(float) - x.astype(float).max(axis=1, keepdims=True))
    tolerance = {"rtol": 1e-3, "atol": 1e-7} if dtype == "float16" else {"rtol": 2e-5}
    np.testing.assert_allclose(cb.ops.softmax(x), powers / powers.sum(axis=1, keepdims=True), **tolerance)


def test_empty_arrays():
    assert_same(cb.ops.reduce(np.zeros((2, 0), np.int32), "*", axis=-1), np.ones(2, np.int32))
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
        (lambda: cb.ops.reduce(X, axis=0), "not the last of 2 axes"),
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
