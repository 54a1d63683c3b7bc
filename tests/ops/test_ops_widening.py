"""Sums and products of bools and narrow integers, and bools whose bytes are not just 0 and 1."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import GPU_BYTES, DeviceArray, FakeDriver, JaxArray
from numba import cuda
from op_functions import function_on
from op_support import LONG, SORTED, fresh, numbers, to_host, with_knobs
from support import ON_SIMULATOR, UFUNCS, assert_same

import coopbench as cb
from coopbench.ops.core import planner
from coopbench.ops.folds import promotion
from coopbench.ops.reduce import row_plan
from coopbench.ops.workloads import segments
from coopbench.primitives.items.dtypes import parse_dtype

pytestmark = pytest.mark.usefixtures("small_tiles")

NARROW = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"]


def extremes(dtype, *shape):
    """Any two of these overflow the dtype."""
    if dtype == "bool":
        return np.ones(shape, bool)
    limits = np.iinfo(dtype)
    return np.full(shape, limits.min or limits.max, dtype)


def odd_bools(*shape):
    """Bools as an image's mask may hold them, and the same bools as zeros and ones."""
    data = np.random.default_rng(0).choice(np.array([0, 0, 1, 2, 128, 255], np.uint8), shape)
    return data.view(bool), data != 0


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", NARROW)
def test_sums_and_products_widen_as_in_numpy(dtype):
    x = extremes(dtype, 3, 40)
    assert_same(cb.ops.reduce(x, axis=-1), x.sum(-1))
    assert_same(cb.ops.scan(x, np.multiply, axis=-1), x.cumprod(-1))


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["bool", "int16", "uint32"])
def test_every_axis_and_segments_widen(monkeypatch, dtype):
    if ON_SIMULATOR:
        monkeypatch.setattr(segments, "MOST_ITEMS", 1)
    x = extremes(dtype, 20, 8)
    assert_same(cb.ops.reduce(x, axis=0), x.sum(0))
    assert_same(cb.ops.scan(x, axis=0), x.cumsum(0))
    assert_same(cb.ops.reduce(x.ravel(), offsets=[0, 60, 160]), np.array([x.ravel()[:60].sum(), x.ravel()[60:].sum()]))
    assert_same(cb.ops.scan(x.ravel(), offsets=[0, 160]), x.cumsum())


@pytest.mark.kernel
@pytest.mark.parametrize("clustered_bytes", [0, row_plan.MOST_CLUSTERED_BYTES], ids=["tiles", "words"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_long_rows_widen(monkeypatch, dtype, clustered_bytes):
    monkeypatch.setattr(row_plan, "MOST_CLUSTERED_BYTES", clustered_bytes)
    x = extremes(dtype, LONG)
    assert_same(np.asarray(fresh("reduce")(x, initial=70_000)), np.asarray(x.sum() + 70_000))


@pytest.mark.kernel
def test_dtype_or_out_decides_instead():
    x = np.full(5, 200, np.uint8)
    assert_same(cb.ops.scan(x, dtype="uint8"), x.cumsum(dtype=np.uint8))
    for dtype in ("uint8", "int32", "uint64"):
        assert_same(cb.ops.scan(x, out=np.zeros(5, dtype)), x.cumsum(dtype=dtype))
    assert cb.ops.reduce(x > 0, dtype=bool) is np.True_
    with pytest.raises(ValueError, match=r"dtype int8; the result has \(5,\) and uint64"):
        cb.ops.scan(x, out=np.zeros(5, np.int8))


@pytest.mark.kernel
def test_other_operators_keep_the_dtype():
    x = numbers("int8", 9)
    assert {cb.ops.reduce(x, op).dtype for op in ("max", "^", lambda a, b: a + b)} == {x.dtype}


@pytest.mark.parametrize(("has_64_bits", "expected"), [(False, "int32 uint32 int32"), (True, "int64 uint64 int64")])
def test_jax_widens_to_the_integers_that_it_has_enabled(monkeypatch, has_64_bits, expected):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(config=SimpleNamespace(jax_enable_x64=has_64_bits)))
    rule = promotion.promotion_of(JaxArray)
    assert " ".join(rule.result("+", parse_dtype(name)).name for name in ("bool", "uint8", "int32")) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_each_library_gets_the_dtype_and_value_of_its_own_sum(monkeypatch, library):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    for dtype in ("bool", "uint8", "int32"):
        host = extremes(dtype, 500) if dtype != "int32" else np.full(500, 10**6, dtype)
        x = module.asarray(host, **({"device": "cuda"} if library == "torch" else {}))
        found, expected = cb.ops.reduce(x, keepdims=True), x.sum()
        assert parse_dtype(found.dtype) == parse_dtype(expected.dtype)
        assert int(found[0]) == int(expected)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("reduce", "bool", (9000, 2048)),
        ("reduce", "int32", (1 << 26,)),
        ("scan", "bool", (1 << 26,)),
    ],
)
def test_a_widened_call_copies_and_spills_nothing(compiled_kernels, name, dtype, shape):
    driver, workspace = FakeDriver(), [0]
    driver.on_launch = lambda launch: workspace.extend(driver.allocations.values())
    x = DeviceArray(shape, dtype, address=GPU_BYTES + (1 << 39))
    out = DeviceArray(shape if name == "scan" else shape[:-1], "int64")
    function_on(driver.runtime(), name)(x, axis=-1, out=out)
    assert x.address in driver.launches[0].words
    assert {kernel.local_bytes for kernel in compiled_kernels()} == {0}
    assert max(workspace) < np.prod(shape) / 10


@pytest.mark.kernel
@pytest.mark.parametrize("op", ["+", "&", "^"])
@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_any_byte_but_zero_is_true_in_a_fold(op, dtype):
    x, clean = odd_bools(7, 12)
    # With no false item, the operator "&" has to combine different bytes.
    x.view(np.uint8)[0], clean[0] = np.arange(1, 13), True
    for axis in (0, 1):
        assert_same(cb.ops.reduce(x, op, axis=axis, dtype=dtype), UFUNCS[op].reduce(clean, axis, dtype))
        found = cb.ops.scan(x, op, axis=axis, dtype=dtype)
        assert found.tobytes() == UFUNCS[op].accumulate(clean, axis, dtype).tobytes()


@pytest.mark.kernel
def test_any_byte_but_zero_counts_once(monkeypatch):
    if ON_SIMULATOR:
        monkeypatch.setattr(segments, "MOST_ITEMS", 1)
        monkeypatch.setattr(planner, "SMALL_TILE", 0)
    x, clean = odd_bools(LONG)
    assert cb.ops.reduce(x) == clean.sum()
    assert_same(cb.ops.scan(x), clean.cumsum())
    trues = (np.arange(LONG) % 255 + 1).astype(np.uint8).view(bool)
    assert [cb.ops.reduce(trues, op).tobytes() for op in ("&", "|", "min", "max")] == [b"\x01"] * 4
    assert not cb.ops.reduce(x, "&")
    assert cb.ops.reduce(x[:100], offsets=[0, 30, 100]).tolist() == [clean[:30].sum(), clean[30:100].sum()]
    assert cb.ops.reduce(x[:100], lambda a, b: a + b, dtype="int32") == clean[:100].sum()
    one_warp = with_knobs(threads_per_block=32)
    assert fresh("bincount", one_warp)(x, 3).tolist() == [(~clean).sum(), clean.sum(), 0]
    assert fresh("bincount", one_warp)(x, 1).tolist() == [(~clean).sum()]
    _, offsets = fresh("runs", one_warp)(x)
    assert offsets.tolist() == [0, *np.flatnonzero(np.diff(clean)) + 1, LONG]


@pytest.mark.gpu
@pytest.mark.parametrize("step", [1, 3])
def test_any_byte_but_zero_counts_once_in_many_blocks(step):
    x, clean = odd_bools(9_000_001)
    trues = np.maximum(x.view(np.uint8), 2).view(bool)
    x, trues, clean = cuda.to_device(x)[::step], cuda.to_device(trues)[::step], clean[::step]
    assert cb.ops.bincount(x, 2).copy_to_host().tolist() == [(~clean).sum(), clean.sum()]
    folds = [cb.ops.reduce(each, op).copy_to_host().tobytes() for each in (x, trues) for op in "&|"]
    assert folds == [b"\x00", b"\x01", b"\x01", b"\x01"]


@pytest.mark.kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_all_true_bools_tie(axis):
    x, clean = odd_bools(9, 11)
    order = clean.argsort(axis, kind="stable")
    on_gpu = cuda.to_device(x)
    keys, indices = map(to_host, cb.ops.sort(on_gpu, axis=axis, return_indices=True))
    assert keys.tobytes() == np.sort(clean, axis).tobytes()
    assert_same(indices, order)
    assert_same(to_host(cb.ops.kth(on_gpu, 7, axis=axis)[1]), order.take(7, axis))
    assert_same(to_host(cb.ops.topk(on_gpu, 8, axis=axis, largest=False)[1]), order.take(range(8), axis))


@pytest.mark.kernel
def test_true_bools_tie_in_long_rows_and_come_before_padding():
    x, clean = odd_bools(SORTED)
    assert_same(cb.ops.argsort(x), clean.argsort(kind="stable"))
    trues = np.full((1, 5), 255, np.uint8).view(bool)
    assert cb.ops.topk(trues, 3, largest=False, lengths=[2])[1].tolist() == [[0, 1, -1]]
