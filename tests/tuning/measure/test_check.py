"""What the check accepts and rejects, in whole studies whose kernels are NumPy functions.

Right candidates add in other orders, in float32. Each test runs with a reference and without.
"""

import functools

import numpy as np
import pytest
from host_gpu import study, use_host_memory

from coopbench.primitives.items import fp8
from coopbench.primitives.items.dtypes import BFLOAT16, FP8_DTYPES
from coopbench.tuning.measure import checker

F = np.float32
HALVES = [np.dtype(np.float16), BFLOAT16]


@pytest.fixture(autouse=True)
def _host_gpu(home, monkeypatch):
    allocations = use_host_memory(monkeypatch)
    yield
    assert not allocations


@pytest.fixture(params=[False, True], ids=["untuned", "reference"])
def has_reference(request):
    return request.param


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F)


def row_sums(x, threads):
    """Each thread adds its items in turn, and a tree adds the threads' totals. With no threads, in float64."""
    if not threads:
        return x.astype(float).sum(1)
    totals = x.astype(F).reshape(len(x), -1, threads).cumsum(1)[:, -1]
    while totals.shape[1] > 1:
        totals = totals[:, ::2] + totals[:, 1::2]
    return totals[:, 0]


def judge(arrays, compute, faults, has_reference, *, rows=slice(None), reads_out=False, **options):
    """`compute(x, add)` gives `out[rows]`. A fault takes the right values and `x`, and gives wrong ones or None."""

    def kernel(x, out, threads=64, fault=lambda values, x: values):
        values = fault(compute(x, functools.partial(row_sums, threads=threads)), x)
        if values is not None:
            out[rows] = values

    def right(x):
        return compute(x.astype(float) if x.dtype.kind != "i" else x, functools.partial(row_sums, threads=0))

    def reference(x, out):
        out = out.copy()
        out[rows] = right(x)
        return {"out": out}

    if has_reference:
        options["reference"] = reference if reads_out else lambda x: {"out": right(x)}
    kernels = {threads: functools.partial(kernel, threads=threads) for threads in (64, 256, 4)}
    kernels |= {name: functools.partial(kernel, threads=16, fault=fault) for name, fault in faults.items()}
    reasons = study(arrays, kernels, **options)
    assert {name for name, reason in reasons.items() if reason} == set(faults), str(reasons)
    return reasons


def changed(index, change):
    def fault(values, x):
        values[index] = change(values[index])
        return values

    return fault


def sums(x, add):
    return add(x)


def centred(x, add):
    return x - (add(x) / x.shape[1])[:, None]


@pytest.mark.parametrize(("junk", "was_called"), [(3e30, False), (3e30, True), (np.nan, True), (0, False)])
def test_junk_in_unwritten_rows_widens_nothing(has_reference, junk, was_called):
    x = F(1e-7) * normal(16, 256)
    out = np.full((64, 256), junk, F)
    if was_called:
        out[::4] = centred(x, functools.partial(row_sums, threads=64))
    faults = {"zeros": lambda values, x: 0 * values, "1%": changed((3, 5), lambda v: v * 1.01), "idle": lambda *_: None}
    reasons = judge({"x": x, "out": out}, centred, faults, has_reference, rows=slice(0, 64, 4), reads_out=True)
    assert reasons["idle"].endswith("out[0, 0] was not written")
    assert reasons["1%"].startswith("out is wrong: 1 of 16,384 items differ, and out[12, 5] is ")


@pytest.mark.parametrize("mask", [-1e9, -1e4, -np.inf])
def test_masked_logits_leave_the_others_checked(has_reference, mask):
    def logits(x, add):
        return np.where(np.arange(256) < 8, centred(x, add), F(mask))

    faults = {"0.1%": changed((5, 3), lambda v: v * 1.001), "mask": changed((5, 9), lambda v: 0)}
    judge({"x": normal(64, 256), "out": np.empty((64, 256), F)}, logits, faults, has_reference)


@pytest.mark.parametrize("was_called", [False, True])
def test_variances_are_right_though_they_cancel(was_called):
    def variances(x, add):
        return add(x * x) / 256 - (add(x) / 256) ** 2

    x = normal(1000, 256) + 100
    out = variances(x, functools.partial(row_sums, threads=64)) * was_called
    faults = {"3%": changed(7, lambda v: v * 1.03), "idle": lambda *_: None}
    judge({"x": x, "out": out}, variances, faults, has_reference=False)


@pytest.mark.parametrize("dtype", [F, np.float16])
def test_variances_in_two_passes_are_checked_closely(has_reference, dtype):
    def variances(x, add):
        return add(centred(x.astype(np.result_type(x, F)), add) ** 2) / 256

    x = (normal(200, 256) + 100).astype(dtype)
    out = variances(x, functools.partial(row_sums, threads=64))
    faults = {"by n - 1": lambda values, x: values * F(256 / 255), "idle": lambda *_: None}
    judge({"x": x, "out": out}, variances, faults, has_reference, reads_out=True)


@pytest.mark.parametrize("compute", [sums, centred])
@pytest.mark.parametrize("dtype", [F, BFLOAT16])
@pytest.mark.parametrize("scales", [[1e-7, 1e3, 1e3, 1e3], [1e-7, 1e-7, 1e-7, 1e3], np.logspace(-7, 3, 100)])
def test_each_row_is_checked_at_its_own_scale(has_reference, compute, dtype, scales):
    x = normal(400 if compute is sums else 100, 256)
    x *= np.resize(scales, len(x))[:, None]
    out = compute(x, functools.partial(row_sums, threads=1)).astype(dtype)
    faults = {"zeros": changed(0, lambda v: 0), "off": changed(0, lambda v: v * (1.003 if dtype is F else 1.1))}
    judge({"x": x, "out": out}, compute, faults, has_reference)


@pytest.mark.parametrize("dtype", [F, *HALVES])
def test_a_wide_sum_of_narrow_items_is_checked_at_its_own_precision(has_reference, dtype):
    faults = {
        "one item": lambda values, x: values - x[:, -1].astype(F) * (np.arange(len(x)) == 9),
        "through a half": lambda values, x: values.astype(np.float16),
    }
    judge({"x": normal(100, 1024).astype(dtype), "out": np.empty(100, F)}, sums, faults, has_reference)


def test_doubles_that_cancel_are_right(has_reference):
    def sums_by_parts(x, add):
        return x.reshape(len(x), add.keywords["threads"] or 1, -1).sum(2).cumsum(1)[:, -1]

    x = np.random.default_rng(0).standard_normal((400, 256))
    x[::4] -= x[::4].mean(1, keepdims=True)
    faults = {"1e-8": changed(1, lambda v: v + 1e-8)}
    judge({"x": x, "out": np.empty(len(x))}, sums_by_parts, faults, has_reference)


def codes(x, add, most):
    wide = x.astype(np.result_type(x.dtype if x.itemsize > 2 else F))
    return np.rint(wide / np.sqrt(add(wide * wide) / x.shape[1])[:, None] * most)


@pytest.mark.parametrize(
    ("dtype", "most", "code_dtype"),
    [
        (F, 6000, np.int16),
        (np.float16, 6000, np.int32),
        (BFLOAT16, 6000, np.int64),
        (F, 300_000, np.int32),
        (F, 6000, F),
    ],
)
def test_codes_may_flip_but_not_be_off_by_one(has_reference, dtype, most, code_dtype):
    x = normal(128, 256).astype(dtype)
    compute = functools.partial(codes, most=most)
    first, second = (compute(x, functools.partial(row_sums, threads=threads)) for threads in (64, 4))
    assert (first != second).any()
    place = np.unravel_index(np.argmin(np.abs(np.abs(first) - 2000)), first.shape)
    faults = {"one": changed(place, lambda v: v + 1), "low": lambda values, x: values - (values % 7 == 0)}
    judge({"x": x, "out": np.empty(x.shape, code_dtype)}, compute, faults, has_reference)


@pytest.mark.parametrize(("dtype", "out_dtype"), [(F, FP8_DTYPES[0]), (BFLOAT16, FP8_DTYPES[1]), (*FP8_DTYPES,)])
def test_fp8_may_flip_but_not_be_scaled(has_reference, dtype, out_dtype):
    # This term makes each order of addition give another sum.
    large = 30_000 if dtype in FP8_DTYPES else 100

    def normalized(x, add):
        wide = x.astype(np.result_type(x.dtype if x.itemsize > 2 else F))
        sums = add(wide * wide + large) - large * x.shape[1]
        return fp8.astype(wide / np.sqrt(sums / x.shape[1])[:, None] * 150, out_dtype)

    def scaled(rows, factor):
        return changed(rows, lambda values: fp8.astype(values.astype(F) * factor, out_dtype))

    x = normal(256, 256).astype(dtype)
    first, second = (normalized(x, functools.partial(row_sums, threads=threads)) for threads in (64, 4))
    assert (first != second).any()
    faults = {"row": scaled(5, 1.5), "nan": changed((3, 3), lambda _: np.nan), "lazy": lambda values, x: None}
    if dtype not in FP8_DTYPES:
        faults["one step"] = scaled(7, 1.15)
    reasons = judge({"x": x, "out": np.empty(x.shape, out_dtype)}, normalized, faults, has_reference)
    assert f"out[3, 3] is nan, not {first[3, 3]!s}" in reasons["nan"]


def test_places_from_a_running_sum_may_flip(has_reference):
    def places(x, add):
        return np.floor(x.astype(float).cumsum(1).astype(x.dtype) / add(x)[:, None] * 200_000)

    arrays = {"x": np.abs(normal(64, 1024)), "out": np.empty((64, 1024), np.int32)}
    judge(arrays, places, {"one": changed((3, 500), lambda v: v - 1)}, has_reference)


def test_a_code_of_a_whole_sum_may_flip(has_reference):
    faults = {"one": changed(3, lambda v: v - 1)}
    arrays = {"x": normal(1000, 256), "out": np.empty(1000, np.int64)}
    judge(arrays, lambda x, add: np.floor(add(x) * 5000), faults, has_reference)


def histogram(x, add):
    return np.bincount(np.clip(x.astype(F).ravel() * 8 + 32, 0, 63).astype(int), minlength=64)


def last_largest(values, x):
    return x.shape[1] - 1 - x.astype(F)[:, ::-1].argmax(1)


def unstable_order(values, x):
    return x.shape[1] - 1 - np.argsort(x.astype(F)[:, ::-1], kind="stable")


EXACT = {
    "counts": (histogram, {"one less": changed(32, lambda v: v - 1)}),
    "indices": (lambda x, add: x.astype(F).argmax(1), {"next": changed(5, lambda v: v + 1), "last": last_largest}),
    "values in their keys' order": (
        lambda x, add: normal(256, seed=1)[np.argsort(x.astype(F), kind="stable")],
        {"swap": changed((5, slice(20, 22)), lambda v: v[::-1])},
    ),
    "order": (
        lambda x, add: np.argsort(x.astype(F), kind="stable"),
        {"swap": changed((5, slice(100, 102)), lambda v: v[::-1]), "unstable": unstable_order},
    ),
}


@pytest.mark.parametrize("dtype", [F, *HALVES])
@pytest.mark.parametrize("kind", EXACT)
def test_a_wrong_count_index_or_order_fails_though_the_probes_change_it(has_reference, dtype, kind):
    compute, faults = EXACT[kind]
    x = normal(128, 256).astype(dtype)
    x[7, 200] = x[7].astype(F).max()
    judge({"x": x, "out": compute(x, None)}, compute, faults, has_reference)


@pytest.mark.parametrize("dtype", [F, np.float16])
def test_a_count_that_is_wrong_now_and_then_fails(dtype):
    runs = []

    def race(values, x):
        runs.append(None)
        return values - (np.arange(64) == 31 + len(runs))

    judge({"x": normal(128, 256).astype(dtype), "out": np.empty(64, int)}, histogram, {"race": race}, False)


def test_a_gross_error_is_found_among_more_suspects_than_can_be_listed(monkeypatch):
    monkeypatch.setattr(checker, "MOST_LISTED", 1024)

    def normalised(x, add):
        return centred(x, add) / np.sqrt(add(x * x) / 256 - (add(x) / 256) ** 2)[:, None]

    faults = {"sign": changed((200, 77), lambda v: -v)}
    judge({"x": normal(256, 256) + 100, "out": np.empty((256, 256), F)}, normalised, faults, has_reference=False)


def test_losses_near_zero_and_nans_are_right(has_reference):
    def losses(x, add):
        return np.log(add(np.exp(x - x.max(1, keepdims=True))))

    x = normal(1000, 256)
    x[::4, 0] = np.linspace(0, 22, len(x) // 4)
    x[3, 3] = np.nan
    faults = {"no NaN": changed(3, lambda v: 0), "NaN": changed(4, lambda v: np.nan)}
    judge({"x": x, "out": np.empty(len(x), F)}, losses, faults, has_reference)


def test_whole_numbers_are_not_perturbed_and_keep_a_tolerance_of_their_scale(has_reference):
    x = np.rint(10 * normal(1000, 256))
    x[::2] = np.abs(x[::2]) * 2**24
    faults = {"zero": changed(1, lambda v: 0)}
    judge({"x": x, "out": np.empty(len(x), F)}, lambda x, add: add(x * x.dtype.type(0.1)), faults, has_reference)
