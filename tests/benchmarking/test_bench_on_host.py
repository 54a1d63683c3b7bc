"""`cb.bench` to its end with host memory for a GPU: the checks and the records are real, and the times are made up."""

import contextlib
import ctypes
import json
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver
from host_gpu import HostInstruments, use_host_memory
from scripted import TARGET
from support import run_cli

import coopbench as cb
from coopbench.benchmarking import api, first_entrant, race
from coopbench.results.records import read_records
from coopbench.tuning.measure.timing import Timing

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 50), np.float32)


class OnGpu(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__


def on_gpu(*values):
    return tuple(np.array(each).view(OnGpu) for each in values)


def wrap(array, memory, like):
    raw = (ctypes.c_uint8 * memory.__cuda_array_interface__["shape"][0]).from_address(memory.address)
    raw.owner = memory
    return np.ndarray(array.shape, array.dtype, raw, array.address - memory.address, array.strides).view(OnGpu)


@pytest.fixture
def gpu(monkeypatch, home):
    """Its `times` are those of the entrants that are timed, in turn. `paces` gets how each was to be timed."""
    use_host_memory(monkeypatch)
    state = SimpleNamespace(times=[1.0] * 9, paces=[])

    def made_up_times(paces, *args, **options):
        for pace in paces:
            pace.series(3, undoes=True)
        state.paces += paces
        return [Timing(time, 0.01, 21) for time in state.times[: len(paces)]]

    success = driver.CUresult.CUDA_SUCCESS
    monkeypatch.setattr(driver, "cuCtxSynchronize", lambda: (success,))
    monkeypatch.setattr(driver, "cuMemGetInfo", lambda: (success, 1 << 40, 1 << 40))
    monkeypatch.setattr(api, "require_gpu", lambda user: replace(TARGET, l2_bytes=1 << 20))
    monkeypatch.setattr(api, "instruments", lambda ordinal: HostInstruments())
    monkeypatch.setattr(api, "memcpy_gb_per_s", lambda ordinal: 2.0)
    monkeypatch.setattr(api, "default_runtime", lambda: SimpleNamespace(driver=SimpleNamespace(device_of=lambda _: 0)))
    monkeypatch.setattr(first_entrant, "wrap", wrap)
    monkeypatch.setattr(race, "turn", lambda ordinal: contextlib.nullcontext())
    monkeypatch.setattr(race, "timer", lambda ordinal: SimpleNamespace(can_queue=lambda action: True))
    monkeypatch.setattr(race, "time_warm", made_up_times)
    return state


def reasons(entrants, *values, **options):
    frame = cb.bench(entrants, lambda: on_gpu(*values), quiet=True, **options)
    assert list(frame.status == "ok") == list(frame.time_ms.notna())
    return dict(zip(frame.entrant, frame.reason, strict=True))


def fault(right, found, **options):
    return reasons({"right": lambda: right, "found": lambda: found}, **options)["found"]


def writes(x, out, scale):
    np.multiply(x, scale, out=out)


def in_place(x, out, scale):
    x *= scale


STYLES = {"returns": lambda x, out, scale: x * scale, "writes": writes, "in place": in_place}


@pytest.mark.parametrize("first", STYLES)
@pytest.mark.parametrize("out", [np.zeros_like(X), 2 * X], ids=["blank", "holds the answer"])
def test_returning_writing_and_working_in_place_are_alike(gpu, first, out):
    given = on_gpu(X, out)
    others = {"idle": lambda *_: None, "half": lambda x, out, scale: writes(x[:2], out[:2], scale)}
    frame = cb.bench({first: STYLES[first]} | STYLES | others, lambda: (*given, 2), quiet=True)
    assert list(frame.status) == ["ok"] * 3 + ["wrong_output"] * 2
    assert [pace.run.func for pace in gpu.paces if pace.consumed] == [in_place]
    assert frame.gb_per_s[0] == pytest.approx(2 * X.nbytes / 1e6)
    np.testing.assert_array_equal(given, (X, out))


def test_a_call_in_place_always_finds_its_first_input(gpu):
    keys = RANDOM.permutation(100)
    seen = []

    def sort(x):
        seen.append(x.copy())
        x.sort()

    assert reasons({"sort": sort}, keys) == {"sort": None}
    np.testing.assert_array_equal(seen[-5:], [keys] * 5)


def test_views_keep_their_strides_and_share_their_memory(gpu):
    (x,) = on_gpu(X)

    def look(whole, column, again):
        assert again["x"][0] is whole
        assert np.shares_memory(whole, column)
        assert not np.shares_memory(whole, x)
        return column

    entrants = {"view": look, "copy": lambda whole, *_: whole[::-1, 3].copy()}
    assert list(cb.bench(entrants, lambda: (x, x[::-1, 3], {"x": [x]})).status) == ["ok", "ok"]


def test_failures_are_reported_and_the_rest_go_on(gpu):
    calls = []

    def tires(x):
        calls.append(1)
        return x if len(calls) < 4 else 1 / 0

    def hungry(x):
        raise MemoryError("no room")

    def strays(x):
        np.lib.stride_tricks.as_strided(x, (x.size + 1,), (4,))[-1] = 1
        return x

    found = reasons({"hungry": hungry, "good": np.copy, "tires": tires, "strays": strays, "off": lambda x: x + 1}, X)
    assert found.pop("off").startswith("the output differs from the first entrant's: 200 of 200 items differ")
    assert found == {
        "hungry": "MemoryError: no room",
        "good": None,
        "tires": "ZeroDivisionError: division by zero",
        "strays": "it wrote outside its arguments",
    }


def test_a_point_whose_inputs_do_not_fit_is_reported_but_a_mistake_in_them_is_raised(gpu):
    frame = cb.bench({"copy": np.copy}, lambda n: on_gpu(np.zeros(n)), {"n": [1 << 55, 3]})
    assert list(frame.status) == ["run_failed", "ok"]
    with pytest.raises(ZeroDivisionError):
        cb.bench({"copy": np.copy}, lambda: 1 / 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"])
def test_the_coarser_type_sets_the_tolerance(gpu, dtype):
    dtype = getattr(ml_dtypes, dtype, dtype)
    exact = np.append(X, [np.nan, 0]).astype(float)
    assert fault(exact, exact.astype(dtype)) is None
    assert fault(exact.astype(dtype), exact) is None
    assert "rtol" in fault(exact, (1.6 * exact).astype(dtype))
    assert "[200] is 0" in fault(exact, np.nan_to_num(exact).astype(dtype))
    assert "200 of 202 items differ, and" in fault(exact * (1 + 1e-9), exact.astype(dtype), rtol=0)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_fp8_has_its_value(gpu, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    assert fault(codes.astype(np.float32), codes, rtol=0) is None


def test_what_counts_as_equal(gpu):
    masked = np.where(np.arange(50) < 10, X, np.float32(-1e9))
    assert fault(masked, masked + np.float32(0.01))
    assert fault(X, X + np.float32(1e-6)) is None
    assert fault(X, X + np.float32(0.1), atol=0.2) is None
    assert fault(np.array([np.inf]), np.array([-np.inf]))
    assert fault(np.array([-1, 2], np.int32), np.array([-1, 2])) is None
    assert fault(np.array([2**62]), np.array([2**62 + 1]))
    assert fault(X + 1j, X + 1j) is None
    assert fault(X + 1j, X - 1j)
    assert fault(X.sum(1), X.sum(1, keepdims=True)) is None
    assert "float32[50, 4], where" in fault(X, X.T)
    assert fault(float(X.sum()), float(X.T.cumsum()[-1])) is None
    assert fault({"a": 1, "b": X}, {"b": X, "a": 1}) is None
    assert "outputs=" in fault((X, X), X)
    assert fault(X, X[::-1], outputs=lambda result: np.sort(result, 0)) is None


def test_indices_may_choose_among_ties_if_the_keys_come_with_them(gpu):
    x = np.array([[5, 9, 9, 9], [np.nan, np.nan, 1, np.nan]], np.float32).T
    keys = np.array([[9, 9], [np.nan, np.nan]], np.float32).T
    choices = {"first": [[1, 2], [0, 1]], "other": [[3, 1], [3, 0]], "twice": [[1, 1], [0, 1]], "off": [[0, 1], [0, 1]]}
    found = reasons({name: lambda x, each=each: (keys, np.array(each).T) for name, each in choices.items()}, x)
    assert [name for name, reason in found.items() if reason] == ["twice", "off"]


def test_a_first_entrant_with_no_output_gets_a_warning(gpu):
    with pytest.warns(UserWarning, match="nothing checks it"):
        assert reasons({"idle": lambda x: None}, X) == {"idle": None}


def test_the_frame_the_table_and_the_records_agree(gpu, home, capsys):
    gpu.times = [1.0, 0.5, 1.02, 1.1]
    entrants = dict.fromkeys(["[b]first", "quick", "alike", "slow"], np.copy)
    frame = cb.bench(entrants, lambda n, dtype: on_gpu(np.ones(n, dtype)), {"n": [3, 5], "dtype": [np.float32]})
    assert list(frame.columns[:5]) == ["n", "dtype", "entrant", "status", "time_ms"]
    assert list(frame.verdict) == [None, "faster", "within noise", "slower"] * 2
    assert frame.speed_up[1] == 2
    printed = capsys.readouterr()
    assert "Against [b]first" in printed.out
    assert printed.out.count("2.00× faster") == 2
    assert "[2/2]" in printed.err
    studies = sorted((read_records(path)[0] for path in (home / "trials").iterdir()), key=lambda each: each.items)
    assert [study.point for study in studies] == [{"n": 3, "dtype": "float32"}, {"n": 5, "dtype": "float32"}]
    assert {study.problem.workload for study in studies} == {"test_the_frame_the_table_and_the_records_agree"}
    assert sorted(cb.load_results(home / "trials").time_ms) == sorted(frame.time_ms)


DECLARED = """
import functools
import numpy as np
import coopbench as cb

def doubling():
    cb.bench({"times": lambda x: x * 2, "plus": lambda x: x + x}, lambda n: np.ones(n), {"n": [2, 3]})

broken = functools.partial(cb.bench, {"raises": lambda: 1 / 0}, lambda: ())

def idle():
    pass
"""


def test_the_command_runs_a_benchmark_that_a_file_declares(gpu, tmp_path, home):
    file = tmp_path / "declared.py"
    file.write_text(DECLARED)
    run = run_cli("bench", f"{file}:doubling", "--json")
    assert run.returncode == 0, run.stderr
    lines = list(map(json.loads, run.stdout.splitlines()))
    assert [(line["problem"]["workload"], line["point"]) for line in lines] == [("doubling", {"n": n}) for n in (2, 3)]
    assert lines[0]["trials"][1]["verdict"] == "within noise"
    assert run_cli("report", home / "trials", "-o", tmp_path / "report.md").returncode == 0
    for arguments, message in [
        ([f"{file}:broken"], "the first entrant, raises, was wrong or failed"),
        ([f"{file}:idle"], "did not call cb.bench"),
        ([f"{file}:absent"], f"Use {file}:doubling or "),
        ([f"{file}:doubling", "--size", "4"], "are for workloads"),
    ]:
        run = run_cli("bench", *arguments)
        assert run.returncode == 1
        assert message in run.stderr


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([abs], tuple), {}, "a dict of callables"),
        (({"a": X}, tuple), {}, "'a' is a ndarray"),
        (({"a": abs}, (X,)), {}, "inputs is a tuple"),
        (({"a": abs}, tuple, {"status": [1]}), {}, "name of a column"),
        (({"a": abs}, tuple), {"cache": "hot"}, "cold or warm"),
        (({"a": abs}, tuple), {"rounds": 1}, "from 3 up"),
        (({"a": abs}, tuple), {"rtol": -1}, "not a tolerance"),
        (({"a": abs}, dict), {}, "Return a tuple"),
    ],
)
def test_a_mistake_says_what_would_work(gpu, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cb.bench(*arguments, **options)


def test_with_no_gpu_it_says_so(monkeypatch):
    def no_gpu():
        raise api.NoGpuError("no NVIDIA driver is installed")

    monkeypatch.setattr(api, "current_gpu", no_gpu)
    with pytest.raises(RuntimeError, match=r"cb\.bench needs a GPU, but no NVIDIA driver"):
        cb.bench({"a": abs}, tuple)
