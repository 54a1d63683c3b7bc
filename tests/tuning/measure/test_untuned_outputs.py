"""What the tuner learns from the untuned call, and what that call cannot excuse. NumPy functions are the kernels."""

import functools

import numpy as np
import pytest
from host_gpu import HostGpu, study, use_host_memory

from coopbench.primitives.runtime.snapshots import aligned_bytes, array_in, shared_regions
from coopbench.primitives.runtime.views import View
from coopbench.results.records import read_records
from coopbench.tuning.measure.host_arrays import pack

X = np.random.default_rng(0).standard_normal((64, 256), np.float32)


@pytest.fixture
def rejected(home, monkeypatch):
    """Gives the names of the kernels that a study rejects."""
    use_host_memory(monkeypatch)
    return lambda *args, **options: [name for name, reason in study(*args, **options).items() if reason]


def double_into(count):
    def kernel(x, out):
        out[:count] = x[:count] + x[:count]

    return kernel


@pytest.mark.parametrize(("dtype", "step"), [("bool", 1), ("int8", -2), ("float16", 1), ("f4", -2), ("complex64", 1)])
@pytest.mark.parametrize("has_reference", [False, True])
def test_an_output_that_is_right_already_hides_no_candidate_that_writes_too_little(
    rejected, dtype, step, has_reference
):
    x = np.arange(1, 21).astype(dtype)
    out = np.zeros(20 * abs(step), dtype)[::step]
    double_into(15)(x, out)
    reference = (lambda x, out: {"out": np.concatenate([x[:15] + x[:15], out[15:]])}) if has_reference else None
    kernels = {count: double_into(count) for count in (15, 14, 16)}
    assert rejected({"x": x, "out": out}, kernels, reference=reference) == [14, 16]


def test_outputs_that_interleave_with_each_other_and_an_input_are_each_checked(rejected):
    def kernel(x, first, second, skipped=None):
        for name, out in {"first": first, "second": second}.items():
            if name != skipped:
                out[:] = 3 * x

    matrix = X[:, :3].copy()
    arrays = dict(zip(["x", "first", "second"], matrix.T, strict=True))
    kernel(**arrays)
    kernels = {name: functools.partial(kernel, skipped=name) for name in (None, "first", "second")}
    assert rejected(arrays, kernels) == ["first", "second"]


def test_arrays_that_the_call_reads_keep_their_values(rejected, home):
    starts = []

    def kernel(x, total, tickets):
        starts.append([x.tolist(), total.tolist(), tickets.tolist()])
        total += x.sum()
        x *= 3
        tickets += 4

    arrays = {"x": np.arange(4.0), "total": np.zeros(1), "tickets": np.zeros(1, np.int32)}
    assert rejected(arrays, {"right": kernel}) == []
    assert starts[-1] == [[0, 1, 2, 3], [0], [0]]
    header, _ = read_records(*(home / "trials").iterdir())
    assert header.bytes_moved == 2 * sum(array.nbytes for array in arrays.values())


def test_a_candidate_may_add_to_zeros_that_the_reference_takes(rejected):
    kernels = {"stores": lambda x, out: np.copyto(out, x.sum(1)), "adds": lambda x, out: np.add(out, x.sum(1), out=out)}
    arrays = {"x": X, "out": np.zeros(64, np.float32)}
    assert rejected(arrays, kernels, reference=lambda x, out: {"out": out + x.sum(1)}) == []


def test_in_place_rounding_may_leave_an_item_as_it_was_but_a_small_update_may_not(rejected):
    def centre(x, order=slice(None)):
        x -= x[:, order].cumsum(1)[:, -1:] / 256

    x = X.copy()
    centre(x)
    orders = {seed: np.random.default_rng(seed).permutation(256) for seed in range(6)}
    assert rejected({"x": x}, {seed: functools.partial(centre, order=order) for seed, order in orders.items()}) == []

    def decay(x, first=0):
        x.ravel()[first:] *= np.float32(1 - 1e-5)

    kernels = {"all": decay, "skips": functools.partial(decay, first=1)}
    assert rejected({"x": X}, kernels) == ["skips"]
    assert rejected({"x": X}, kernels, reference=lambda x: {"x": x * (1 - 1e-5)}) == ["skips"]


def test_one_array_passed_twice_stays_one(rejected):
    x = np.arange(8, dtype=np.int32)
    assert rejected({"x": x, "out": x}, {"out": double_into(8), "x": lambda x, out: np.add(x, x, out=x)}) == []


def test_a_candidate_may_not_write_to_an_input(home, monkeypatch):
    use_host_memory(monkeypatch)

    def clobber(x, out):
        double_into(64)(x, out)
        x[3, 3] = 0

    reasons = study({"x": X, "out": np.empty_like(X)}, {"right": double_into(64), "clobbers": clobber})
    assert reasons == {"right": None, "clobbers": "it wrote to x, which the untuned call only reads"}


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_call_that_writes_nothing_or_varies_cannot_be_the_reference(rejected, dtype):
    rng = np.random.default_rng(0)
    arrays = {"x": X, "out": np.zeros(64, dtype)}
    with pytest.raises(RuntimeError, match="writes to none"):
        rejected({"x": X}, {"idle": lambda x: None})
    with pytest.raises(RuntimeError, match=r"differ from run to run.*out is wrong"):
        rejected(arrays, {"race": lambda x, out: np.copyto(out, 100 + x[:, 0] + rng.random(64), casting="unsafe")})


def test_floats_may_vary_by_rounding_from_run_to_run(rejected):
    rng = np.random.default_rng(0)

    def atomics(x, out):
        out[:] = rng.permutation(x, axis=1).cumsum(1)[:, -1]

    x = X - X.mean(1, keepdims=True) * (np.arange(64) % 2)[:, None].astype(np.float32)
    out = np.empty(64, np.float32)
    atomics(x, out)
    assert rejected({"x": x, "out": out}, {"first": atomics, "again": atomics, "idle": lambda x, out: None}) == ["idle"]


def counts(x):
    return np.bincount(np.clip(x.ravel() * 8 + 32, 0, 63).astype(int), minlength=64)


SCALES = np.resize(np.float32([1e-7, 1e3, 1e3, 1e3]), 64)[:, None]
WRONG_UNTUNED_CALLS = {
    "zeros": (X * SCALES, lambda x: x.sum(1), lambda x: x.sum(1) * (np.arange(64) % 4 > 0)),
    "noisy": (X, lambda x: x.sum(1), lambda x: x.astype(np.float16).cumsum(1)[:, -1]),
    "count": (X.astype(np.float16), counts, lambda x: counts(x) - (np.arange(64) == 32)),
}


@pytest.mark.parametrize("kind", WRONG_UNTUNED_CALLS)
def test_a_wrong_untuned_call_does_not_excuse_itself_from_a_reference(rejected, kind):
    x, right, wrong = WRONG_UNTUNED_CALLS[kind]
    kernels = {"untuned": lambda x, out: np.copyto(out, wrong(x)), "right": lambda x, out: np.copyto(out, right(x))}
    assert rejected({"x": x, "out": right(x)}, kernels, reference=lambda x: {"out": right(x)}) == ["untuned"]


def test_a_kernel_need_not_be_as_exact_as_its_reference_far_out_in_a_tail(rejected):
    def gelu(x):
        return x / 2 * (1 + np.tanh(0.8 * (x + 0.045 * x**3)))

    kernels = {"float32": lambda x, out: np.copyto(out, gelu(x))}
    assert rejected({"x": 3 * X, "out": X.copy()}, kernels, reference=lambda x: {"out": gelu(x.astype(float))}) == []


@pytest.mark.parametrize("reference", [None, lambda x: {"out": x + x}])
def test_a_kernel_that_faults_on_perturbed_inputs_is_checked_without_them(rejected, reference):
    def fussy(x, out, count=64):
        if not np.array_equal(x, X):
            raise IndexError
        double_into(count)(x, out)

    kernels = {count: functools.partial(fussy, count=count) for count in (64, 63)}
    gpu = HostGpu(list(kernels.values()))
    assert rejected({"x": X, "out": np.zeros_like(X)}, kernels, gpu, reference=reference) == [63]
    assert gpu.faults == 1


PAIR = np.dtype([("count", "i1"), ("value", "f4")])


def three_outputs(x, sums, codes, pairs, error=0.0, step=0, count=0):
    sums[:] = 1 + x[:, 0] ** 2 + error
    codes[:] = np.arange(64) - 2**62 * (np.arange(64) % 2) - step
    pairs["count"], pairs["value"] = count - 1, x[:, 1]


@pytest.mark.parametrize(
    ("options", "wrong"),
    [
        ({}, ["1e-3", "one", "two", "count"]),
        ({"atol": 5}, ["one", "two", "count"]),
        ({"atol": {"codes": 1}}, ["1e-3", "two", "count"]),
        ({"atol": {"sums": 0.01, "pairs": 1}}, ["one", "two"]),
        ({"rtol": {"sums": np.float32(0.01), "codes": 1}}, ["one", "two", "count"]),
        ({"rtol": {"sums": 0}}, ["1e-6", "1e-3", "one", "two", "count"]),
    ],
)
def test_each_output_has_its_own_tolerance(rejected, options, wrong):
    changes = {"none": {}, "1e-6": {"error": 1e-6}, "1e-3": {"error": 1e-3}, "one": {"step": 1}, "two": {"step": 2}}
    changes["count"] = {"count": 1}
    kernels = {name: functools.partial(three_outputs, **change) for name, change in changes.items()}
    arrays = {"x": X, "sums": np.zeros(64, np.float32), "codes": np.zeros(64, np.int64), "pairs": np.zeros(64, PAIR)}
    assert rejected(arrays, kernels, **options) == wrong


@pytest.mark.parametrize("reference", [None, lambda x: {"out": x + x}])
@pytest.mark.parametrize(("name", "known"), [("uot", "x, out"), ("x", "out")])
def test_a_tolerance_for_anything_but_an_output_is_refused(rejected, reference, name, known):
    with pytest.raises(ValueError, match=rf"atol names '{name}', which is none of the .*: {known}\."):
        rejected({"x": X, "out": X.copy()}, {"right": double_into(64)}, reference=reference, atol={name: 1})


def test_arrays_share_memory_if_their_extents_overlap():
    regions = shared_regions([(50, 60), (0, 10), (55, 55), (5, 30), (20, 25), (30, 40)])
    assert regions == [(0, 30, [1, 3, 4]), (30, 40, [5]), (50, 60, [0]), (55, 55, [2])]


def test_a_real_calls_arrays_keep_their_alignment_and_made_up_ones_do_not():
    view = View.of_numpy(np.ones((3, 5), np.int16))
    arrays = {"x": array_in(aligned_bytes(30, 1002), view, 0)}
    kept, moved = (pack(arrays, (), keeps_placement=each).stretches[0] for each in (True, False))
    assert (kept.misalignment, moved.misalignment) == (1002 % 256, 0)
