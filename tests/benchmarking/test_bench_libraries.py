"""`cb.bench` on a GPU, with each library's arrays and compilers."""

import time

import numpy as np
import pytest
from numba import cuda
from support import coopbench

import coopbench as cb

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("home")]

BOTH_CACHES = pytest.mark.parametrize("cache", ["warm", "cold"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def rows(entrants, inputs, **options):
    return cb.bench(entrants, inputs, **options).set_index("entrant")


def assert_all_ok(frame):
    assert list(frame.status) == ["ok"] * len(frame), list(frame.reason)


@cuda.jit
def double(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = 2 * x[i]


@BOTH_CACHES
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_tensors_are_returned_written_or_changed_in_place(torch, cache, dtype):
    x = (100 * torch.randn(512, 1001, device="cuda")).to(getattr(torch, dtype))[:, 1:]
    before, out = x.clone(), torch.zeros_like(x)
    entrants = {
        "returns": lambda x, out: x * 2,
        "writes": lambda x, out: torch.mul(x, 2, out=out),
        "in place": lambda x, out: x.mul_(2),
    }
    found = rows(entrants, lambda: (x, out), cache=cache)
    assert_all_ok(found)
    assert found.uncaptured.isna().all()
    assert torch.equal(x, before)
    assert not out.any()


@BOTH_CACHES
def test_the_hosts_time_is_told_from_the_gpus(torch, cache):
    entrants = {
        "plain": lambda x: x + 1,
        "slow host": lambda x: time.sleep(0.004) or x + 1,
        "waits": lambda x: x + (1 + 0 * x[0].item()),
    }
    found = rows(entrants, lambda: (torch.ones(1000, device="cuda"),), cache=cache)
    assert_all_ok(found)
    assert found.host_us["slow host"] > 4000
    assert found.time_ms["slow host"] < 0.1
    assert list(found.uncaptured.notna()) == [False, False, True]


def test_a_call_that_cannot_be_captured_is_timed_and_spoils_nothing(torch):
    entrants = {
        "plain": lambda x, out: x * 2,
        "Numba": lambda x, out: double[4, 256](x, out),
        "random": lambda x, out: x * 2 + 0 * torch.rand_like(x),
    }
    for name in ("Numba", "random"):
        found = rows({each: entrants[each] for each in ("plain", name)}, lambda: tuple(torch.randn(2, 999).cuda()))
        assert_all_ok(found)
        assert "cannot be captured" in found.uncaptured[name]
    assert torch.randn(9, device="cuda").isfinite().all()


def test_work_on_a_stream_of_its_own_is_not_free(torch):
    side = torch.cuda.Stream()

    def aside(x):
        with torch.cuda.stream(side):
            return x + 1

    for size in (1000, 1 << 27):
        found = rows({"plain": lambda x: x + 1, "aside": aside}, lambda size=size: torch.ones(size, device="cuda"))
        assert "not on the current stream" in found.uncaptured["aside"]


def test_failures_leave_the_rest_to_go_on(torch):
    entrants = {
        "good": lambda x: x.sum(1),
        "wrong": lambda x: x[:, 1:].sum(1),
        "raises": lambda x: x.sum(5),
        "hungry": lambda x: x.new_empty(1 << 45),
        "ours": lambda x: cb.ops.reduce(x, axis=1),
    }
    with torch.cuda.stream(torch.cuda.Stream()):
        found = rows(entrants, lambda: (torch.randn(64, 3000, device="cuda"),))
    assert list(found.status) == ["ok", "wrong_output", "run_failed", "run_failed", "ok"]
    assert "OutOfMemory" in found.reason["hungry"]


def test_a_fault_names_its_entrant(torch, tmp_path):
    file = tmp_path / "faulty.py"
    file.write_text(
        "import torch, coopbench as cb\n"
        "def lookup(): cb.bench({'wild': lambda x: x[x + 99]}, lambda: torch.arange(9, device='cuda'))"
    )
    run = coopbench("bench", f"{file}:lookup")
    assert run.returncode
    assert "wild faulted on the GPU" in run.stderr


def test_ties_nans_fp8_and_gradients(torch):
    x = torch.randint(9, (64, 500), device="cuda").bfloat16()
    x[3, 7] = torch.nan
    assert_all_ok(rows({"PyTorch": lambda x: x.topk(20), "ours": lambda x: cb.ops.topk(x, 20)}, lambda: x))
    fp8 = torch.float8_e4m3fn
    casts = {"wide": lambda x: x / 3, "narrow": lambda x: (x / 3).to(fp8), "off": lambda x: (x / 4).to(fp8)}
    assert list(rows(casts, lambda: x).status) == ["ok", "ok", "wrong_output"]
    weight = torch.randn(256, 256, device="cuda", requires_grad=True)
    gradients = {"autograd": lambda w: torch.autograd.grad((w * w).sum(), w), "by hand": lambda w: 2 * w}
    assert_all_ok(rows(gradients, lambda: weight))
    assert_all_ok(rows({"matmul": lambda w: w @ w, "einsum": lambda w: torch.einsum("ij,jk", w, w)}, lambda: weight))


@pytest.mark.slow
@BOTH_CACHES
def test_tritons_autotuner_and_torch_compile(torch, cache):
    triton = pytest.importorskip("triton")
    global tl
    import triton.language as tl

    @triton.autotune([triton.Config({"block": block}) for block in (256, 1024)], key=["count"])
    @triton.jit
    def scale(x, out, count, block: tl.constexpr):
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(out + at, tl.load(x + at, at < count) * 2 + 1, at < count)

    def eager(x, out):
        return x * 2 + 1

    entrants = {
        "eager": eager,
        "Triton": lambda x, out: scale[lambda meta: (triton.cdiv(len(x), meta["block"]),)](x, out, len(x)),
        "compiled": torch.compile(eager),
    }

    def inputs(count):
        return torch.randn(count, device="cuda"), torch.empty(count, device="cuda")

    found = rows(entrants, inputs, over={"count": [1000, 100_000]}, cache=cache)
    assert_all_ok(found)
    assert found.uncaptured.isna().all()
    graphed = torch.compile(lambda x, out: 1 + 2 * x, mode="reduce-overhead")
    assert_all_ok(rows({"eager": eager, "graphed": graphed}, inputs, over={"count": [1000, 2000]}, cache=cache))


@BOTH_CACHES
def test_cupys_arrays(cache):
    cupy = pytest.importorskip("cupy")
    x = cupy.random.standard_normal((64, 500), "float32")[::-1]
    before = x.copy()
    found = rows(
        {"CuPy": cupy.sort, "in place": lambda x: cb.ops.sort(x, out=x), "ours": cb.ops.sort}, lambda: x.copy()
    )
    assert_all_ok(found)
    found = rows({"CuPy": lambda x: x.sum(1), "ours": lambda x: cb.ops.reduce(x, axis=1)}, lambda: x, cache=cache)
    assert_all_ok(found)
    assert found.uncaptured.isna().all()
    assert (x == before).all()


@BOTH_CACHES
def test_numbas_arrays(cache):
    x = cuda.to_device(np.ones(999, np.float32))
    entrants = {
        "host": lambda x, out: x.copy_to_host() * 2,
        "writes": lambda x, out: double[4, 256](x, out),
        "in place": lambda x, out: double[4, 256](x, x),
    }
    assert_all_ok(rows(entrants, lambda: (x, cuda.device_array_like(x)), cache=cache))
    scans = {"allocates": lambda x, out: cb.ops.scan(x), "writes": lambda x, out: cb.ops.scan(x, out=out)}
    assert_all_ok(rows(scans, lambda: (x, cuda.device_array_like(x)), cache=cache))
    assert (x.copy_to_host() == 1).all()


@BOTH_CACHES
def test_jaxs_arrays(cache, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.random.normal(jax.random.key(0), (64, 500), "bfloat16")
    entrants = {"JAX": jax.jit(jax.nn.softmax), "donates": jax.jit(jax.nn.softmax, donate_argnums=0)}
    found = rows(entrants | {"ours": cb.ops.softmax}, lambda: x, cache=cache)
    assert list(found.status) == ["ok", "run_failed", "ok"], list(found.reason)
    assert "not on the current stream" in found.uncaptured["JAX"]
    assert not x.is_deleted()
