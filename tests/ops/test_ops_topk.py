"""`cb.ops.topk` against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from op_support import MID, fresh, in_order, keys, to_host, with_knobs
from patterns import KEY_TYPES, PATTERNS, patterned
from support import ON_SIMULATOR, assert_same, cuda

import coopbench as cb
from coopbench.ops import registry
from coopbench.ops.core.planner import Planner
from coopbench.ops.topk import halving, restrictions, selection
from coopbench.ops.topk import plan as topk_plan

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("small_tiles")]

on_gpu = pytest.mark.gpu


@pytest.fixture
def topk(monkeypatch):
    """Its limits are lowered so that small arrays take each way."""
    if not ON_SIMULATOR:
        monkeypatch.setattr(selection, "LEAST_SPARED_ITEMS", 20_000)
        return fresh("topk")
    for name, limit in {"NARROWEST": 96, "MAX_K": 128}.items():
        monkeypatch.setattr(topk_plan, name, limit)
    monkeypatch.setattr(selection, "LEAST_SPARED_ITEMS", 1000)
    monkeypatch.setattr(restrictions, "LEAST_BLOCK_ITEMS", 100)
    return fresh("topk", with_knobs(threads_per_block=32, blocks_per_cluster=2))


def check_topk(topk, x, k, *, largest=True, is_sorted=True, lengths=None):
    found, indices = topk(x, k, largest=largest, sorted=is_sorted, lengths=lengths)
    worst = np.array([False, True] if x.dtype == bool else limits(x.dtype), x.dtype)[0 if largest else 1]
    for number, row in enumerate(x):
        best = in_order([row[: None if lengths is None else lengths[number]]], largest)[0][:k]
        count = len(best)
        arrange = np.copy if is_sorted else np.sort
        np.testing.assert_array_equal(arrange(indices[number, :count]), arrange(best), f"row {number}")
        assert found[number, :count].tobytes() == row[indices[number, :count]].tobytes()
        assert (indices[number, count:] == -1).all()
        assert_same(found[number, count:], np.full(k - count, worst))


def limits(dtype):
    return [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind in "iu" else [-np.inf, np.nan]


#: For each way that a call can take: its width and k, on a GPU and on the simulator.
WAYS = {
    "sorted_whole": ((700, 400), (20, 12)),
    "short_row": ((2047, 9), (100, 9)),
    "one_block": ((12_001, 300), (150, 70)),
    "cluster": ((70_001, 1000), (700, 5)),
    "best_chunks": ((700_001, 70), (5001, 3)),
    "radix_select": ((20_001, 9000), (300, 140)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("dtype", "largest", "is_sorted"),
    [
        ("float32", True, True),
        pytest.param("int64", False, True, marks=on_gpu),
        pytest.param("float16", True, False, marks=on_gpu),
    ],
)
def test_each_way_on_patterned_rows(topk, way, dtype, largest, is_sorted):
    width, k = WAYS[way][ON_SIMULATOR]
    x = np.array([patterned(pattern, dtype, width) for pattern in (PATTERNS[::7] if ON_SIMULATOR else PATTERNS)])
    check_topk(topk, x, k, largest=largest, is_sorted=is_sorted)


@pytest.mark.parametrize("way", WAYS)
def test_each_way_with_lengths(topk, way):
    number = list(WAYS).index(way)
    dtype = ["bool", "uint64", "bfloat16", "float64", "int8", "bfloat16"][number]
    width, k = WAYS[way][ON_SIMULATOR]
    lengths = np.array([width * 2 // 3, k - 1, 0, width], np.int32)[: 3 if ON_SIMULATOR else 4]
    x = patterned("extremes", dtype, len(lengths) * width).reshape(-1, width)
    check_topk(topk, x, k, largest=number % 2 == 1, is_sorted=number % 3 == 0, lengths=lengths)


@pytest.mark.parametrize(("dtype", "largest"), [("bfloat16", True), ("int64", False)])
def test_rows_that_are_narrowed_down_need_no_array_of_their_keys(topk, monkeypatch, dtype, largest):
    monkeypatch.setattr(topk_plan, "plan_keys", None)
    width, k = WAYS["best_chunks"][ON_SIMULATOR]
    x, lengths = keys(dtype, 2, width), np.array([width - 3, k - 1])
    found, indices = topk(x, k, largest=largest, key=abs, lengths=lengths)
    for row, length, items, places in zip(x, lengths, found, indices, strict=True):
        best = in_order([abs(row[:length])], largest)[0][:k]
        assert places.tolist() == [*best, -1][:k]
        assert_same(items[: len(best)], row[best])


@pytest.mark.parametrize("axis", [0, 1])
def test_what_a_study_checks_of_an_unsorted_call_is_in_the_order_of_the_indices(axis):
    x = np.random.default_rng(0).standard_normal((3, 300)).astype("float32")
    best = np.sort(np.argsort(-x)[:, :5])
    operation = replace(registry.operations()["topk"], plan=topk_plan.plan_in_order_of_indices)
    lay_out = np.asarray if axis else np.transpose
    found = registry.new_caller(operation).function(cuda.to_device(lay_out(x).copy()), 5, axis=axis, sorted=False)
    assert_same(found.indices.copy_to_host(), lay_out(best))
    assert_same(found.values.copy_to_host(), lay_out(np.take_along_axis(x, best, 1)))


@pytest.fixture
def by_halving(monkeypatch):
    """Any rows are many, and a call that goes another way fails."""
    monkeypatch.setattr(halving, "LEAST_ROWS_PER_MULTIPROCESSOR", 0)
    monkeypatch.setattr(halving, "BUSY_THREADS", 0)
    monkeypatch.setattr(Planner, "is_small", lambda *arguments: False)
    for other_way in "sort_plan", "plan_selection", "plan_radix_select":
        monkeypatch.setattr(topk_plan, other_way, None)
    return fresh("topk")


@pytest.mark.parametrize(
    ("dtype", "width", "k", "largest"),
    [
        ("bfloat16", 77, 16, True),
        ("float32", 601, 70, False),
        pytest.param("float16", 9, 9, False, marks=on_gpu),
        pytest.param("bfloat16", 1001, 16, False, marks=on_gpu),
        pytest.param("float16", 30_001, 32, True, marks=on_gpu),
        pytest.param("float32", 4096, 512, True, marks=on_gpu),
        pytest.param("int8", 2500, 1, True, marks=on_gpu),
        pytest.param("uint32", 255, 17, False, marks=on_gpu),
    ],
)
def test_halving_on_patterned_rows(by_halving, dtype, width, k, largest):
    x = np.array([patterned(pattern, dtype, width) for pattern in (PATTERNS[::5] if ON_SIMULATOR else PATTERNS)])
    check_topk(by_halving, x, k, largest=largest)
    check_topk(by_halving, x, k, largest=largest, lengths=np.resize([k - 1, width, 0, width * 2 // 3], len(x)))


@pytest.mark.parametrize(
    ("dtype", "key"),
    [("bfloat16", abs), ("float32", lambda item: -item), ("int8", lambda item: np.float32(item) * item)],
    ids=["abs", "negative", "wider"],
)
def test_halving_needs_no_array_of_the_keys(by_halving, monkeypatch, dtype, key):
    monkeypatch.setattr(topk_plan, "plan_keys", None)
    x, lengths, k = keys(dtype, 3, 203), np.array([203, 150, 4]), 5
    found, indices = by_halving(x, k, key=key, lengths=lengths)
    for row, length, items, places in zip(x, lengths, found, indices, strict=True):
        best = in_order([key(row[:length])], True)[0][:k]
        assert places.tolist() == [*best, -1][:k]
        assert items.tobytes() == row[best].tobytes().ljust(items.nbytes, b"\0")


def test_halving_of_rows_with_two_batch_axes_and_gaps(by_halving):
    x = keys("float32", 2, 3, 50)
    found, indices = by_halving((x if ON_SIMULATOR else cuda.to_device(x))[:, :2, 1:44], 5)
    assert_same(to_host(indices), np.array([in_order(rows, True)[:, :5] for rows in x[:, :2, 1:44]]))
    assert_same(to_host(found), np.take_along_axis(x[:, :2, 1:44], to_host(indices), 2))


@on_gpu
@pytest.mark.parametrize(("rows", "width", "k"), [(30_001, 40, 16), (4001, 1001, 16), (2001, 4096, 512)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_many_rows_with_the_shipped_knobs(dtype, rows, width, k):
    x = keys(dtype, 101, width)
    found, indices = cb.ops.topk(np.resize(x, (rows, width)), k)
    best = in_order(x, True)[:, :k]
    assert_same(indices, np.resize(best, (rows, k)))
    assert found.tobytes() == np.resize(np.take_along_axis(x, best, 1), (rows, k)).tobytes()


@on_gpu
@pytest.mark.parametrize("k", [1, 64, 65, 2048, 2049, 4096, 4097])
def test_many_rows_at_each_limit_of_k(k):
    check_topk(cb.ops.topk, keys("float32", 140, 17_000), k)


@on_gpu
@pytest.mark.parametrize("dtype", KEY_TYPES)
def test_every_key_type_with_a_large_k(dtype):
    x = np.array([patterned(pattern, dtype, 10_000) for pattern in PATTERNS])
    check_topk(cb.ops.topk, x, 5000, largest=KEY_TYPES.index(dtype) % 2 == 0, is_sorted=False)


@pytest.mark.parametrize(("worst", "largest"), [(np.int8(-128), True), (np.float32("nan"), False)])
def test_topk_of_keys_that_all_equal_the_padding(topk, worst, largest):
    assert_same(topk(np.full(MID + 21, worst), 9, largest=largest)[1], np.arange(9))
