"""`coopbench build`, and programs that then run from its cache on a stand-in for the driver."""

import shutil

import pytest
from support import ROOT, python, run_cli

from coopbench.calls.building.operation_kernels import of_operation
from coopbench.calls.building.subjects import of_recorded_call
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.views import View
from coopbench.results import calls

pytestmark = pytest.mark.slow

PROGRAM = """
import numba
import numpy as np
from numba import cuda
import coopbench as cb

scan = cb.block.inclusive_sum("int32", tile_size=2048)

@cb.jit
def scan_tile(items_of_block):
    items = cuda.local.array(scan.items_per_thread, numba.int32)
    scan(items, items)
    items_of_block[0] = items[0]

def inputs(dtype):
    return {"src": np.ones(9, dtype), "dst": np.ones(9, dtype), "scale": np.float32(2)}

@cb.autotune(inputs=inputs, reference=lambda: {}, grid=lambda src: len(src) // 9, dtypes=["int32"])
def first(policy, dtype):
    load = cb.block.load(dtype, policy=policy)

    @cuda.jit
    def kernel(src, dst, scale):
        items = cuda.local.array(load.items_per_thread, dtype)
        load(src, items)
        dst[0] = items[0] * scale

    return kernel

def larger(a, b):
    return max(a, b)

if __name__ == "__main__":
    x = np.ones((3, 40), np.int32)
    cb.ops.reduce(x, larger, axis=-1)
    first(np.ones(9, np.float32), np.ones(9, np.float32), 2)
    first(x[0], x[1], 0.5)
    cb.ops.scan(np.ones(20_000, np.int32), stream=7)
    scan_tile[1](x[0])
"""

# Runs a script on a card that is not there. With "built", every compiler is out of reach.
ON_A_CARD = f"""
import runpy, sys
sys.path.insert(0, {str(ROOT / "tests")!r})
import fake_driver
from coopbench.primitives.machine import targets
from coopbench.primitives.runtime import runtime

_, script, model, multiprocessors, state = sys.argv
driver = fake_driver.FakeDriver()
driver.targets = [targets.Target(targets.Arch(90), model, memory_bytes=1 << 34, multiprocessors=int(multiprocessors))]
targets.assume_gpu(driver.targets[0])
runtime.Driver = lambda: driver
if state == "built":
    import llvmlite.binding
    from numba.cuda import compiler as numbas
    from coopbench.primitives.build import compiler
    numbas.compile_cuda = compiler.NvrtcProgram = compiler.Linker = llvmlite.binding.TargetMachine.emit_object = None
runpy.run_path(script, run_name="__main__")
assert state != "built" or all(image.startswith(b"\\x7fELF") for image in driver.modules.values())
print(len(driver.launches))
"""


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in [folder, *folder.rglob("*")]}


def test_a_built_cache_serves_any_card_of_its_architecture_from_another_folder_that_is_read_only(tmp_path, monkeypatch):
    recorded, built, deployed = (tmp_path / name for name in ("recorded", "built", "deployed"))
    recorded.mkdir()
    (recorded / "program.py").write_text(PROGRAM)
    on_gpu = "-c", ON_A_CARD, "program.py", "NVIDIA H200", 132, "cold"
    run = python(*on_gpu, cwd=recorded, env={"COOPBENCH_RECORD": "calls.jsonl"})
    assert run.returncode == 0, run.stderr
    # The call that matches the kernel's own inputs is left to `program.py:first`.
    lines = (recorded / "calls.jsonl").read_text().splitlines(keepends=True)
    (recorded / "calls.jsonl").write_text("".join(line for line in lines if '"value":0.5' not in line))

    recorded.rename(built)
    monkeypatch.setenv("COOPBENCH_CACHE", str(built / "cache"))
    run = run_cli("build", "program.py:first", "--calls", "calls.jsonl", "--arch", "sm_90", cwd=built)
    assert run.returncode == 0 and "warning" not in run.stderr, run.stderr
    assert "NVIDIA H200" in run.stderr and "cards with no table" in run.stderr

    shutil.copytree(built, deployed, copy_function=shutil.copy)
    shutil.rmtree(built)
    (deployed / "cache").chmod(0o555)
    before = snapshot(deployed / "cache")
    for model, multiprocessors in (("NVIDIA H100 80GB HBM3", 132), ("NVIDIA H200", 132), ("A slice of another", 4)):
        on_gpu = "-c", ON_A_CARD, "program.py", model, multiprocessors, "built"
        run = python(*on_gpu, cwd=deployed, env={"COOPBENCH_CACHE": str(deployed / "cache")})
        assert (run.stdout, run.stderr) == ("5\n", "")
    assert snapshot(deployed / "cache") == before


def test_an_operation_is_built_once_and_a_kernel_that_fails_stops_no_other(tmp_path, empty_cache):
    (tmp_path / "program.py").write_text(PROGRAM.replace("items[0] * scale", "items.no_such_member"))
    run = run_cli("build", "ops.runs", "program.py:first", "--dtype", "int8", "--arch", "sm_80", cwd=tmp_path)
    assert run.returncode == 1 and "failed: first of int8, for sm_80" in run.stderr and "no_such_member" in run.stderr
    count = run.stdout.split()[0]
    assert int(count) > 1 and f"{count} of them compiled now" in run.stdout
    run = run_cli("build", "ops.runs", "--dtype", "int8", "--arch", "sm_80")
    assert run.returncode == 0 and run.stdout.startswith(f"{count} kernels, 0 of them compiled now")


def test_a_call_that_cannot_be_planned_fails_the_build_and_is_not_taken_for_absent():
    x = View.dense(parse_dtype("uint8"), (1 << 46, 2))
    call = registry.operations()["sort"].describe({"x": x})
    with pytest.raises(ValueError, match="a launch has at most"):
        of_recorded_call(call).pieces(Target(Arch(75)))


def test_an_operation_is_built_for_the_sums_of_every_library():
    operation, item, card = registry.operations()["scan"], parse_dtype("uint8"), Target(Arch(90), multiprocessors=132)
    built = {key for subject in of_operation(operation, item, card, all_axes=False) for key in subject.pieces(card)}
    for dtype in ("uint8", "uint32", "int64", "uint64"):
        call = operation.describe({"x": View.dense(item, (100, 20)), "axis": -1, "dtype": dtype})
        assert built >= of_recorded_call(call).pieces(card).keys()


FP8_PROGRAM = """
import numpy as np
from numba import cuda
import coopbench as cb

@cb.autotune(grid=lambda x: len(x))
def narrow(policy):
    load = cb.block.load("float32", memory_dtype="float8_e5m2", policy=policy)
    store = cb.block.store("float32", memory_dtype="float8_e4m3fn", policy=policy)

    @cb.jit
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[cuda.blockIdx.x], items)
        store(out[cuda.blockIdx.x], items)

    return kernel

if __name__ == "__main__":
    narrow(np.ones((9, 500), "float8_e5m2"), np.ones((9, 500), "float8_e4m3fn"))
"""


def test_a_recorded_call_on_fp8_is_built_ahead(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(FP8_PROGRAM)
    on_gpu = "-c", ON_A_CARD, "program.py", "NVIDIA H200", 132
    run = python(*on_gpu, "cold", cwd=tmp_path, env={"COOPBENCH_RECORD": "calls.jsonl"})
    assert run.returncode == 0, run.stderr
    monkeypatch.setenv("COOPBENCH_CACHE", str(tmp_path / "cache"))
    run = run_cli("build", "--calls", "calls.jsonl", "--arch", "sm_90", "--jobs", 1, cwd=tmp_path)
    assert run.returncode == 0 and "warning" not in run.stderr, run.stderr
    run = python(*on_gpu, "built", cwd=tmp_path)
    assert (run.stdout, run.stderr) == ("1\n", "")


def test_a_kernel_that_no_cache_can_serve_is_named(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM.replace("@cuda.jit", "@cuda.jit(lineinfo=True)"))
    run = run_cli("build", "program.py:first", "--arch", "sm_80", "--jobs", 1, cwd=tmp_path)
    assert run.returncode == 0 and "warning: first of int32 will still compile in each process" in run.stderr


def test_a_build_fails_if_the_code_of_every_call_is_gone(tmp_path):
    calls.append(tmp_path / "calls.jsonl", calls.StoredAutotunedCall(calls.CodePlace("first", "moved.py"), {}), 1)
    run = run_cli("build", "--calls", "calls.jsonl", "--arch", "sm_80", "--jobs", 1, cwd=tmp_path)
    assert run.returncode == 1
    assert "has no call that can be built" in run.stderr and "moved.py" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ops.shuffle"], "not an operation. Use ops.*, or one of ops.argmax"),
        (["kernels"], "not a workload"),
        (["ops.softmax", "--dtype", "int32"], "ops.softmax does not take int32"),
        (["ops.sort", "--dtype", "float33"], "not a dtype"),
        (["--calls", "absent.jsonl"], "absent.jsonl"),
        (["--calls", "empty.jsonl", "--arch", "sm_90"], "empty.jsonl has no call to build"),
        (["--calls", "empty.jsonl", "--dtype", "int8"], "--dtype is for the workloads that are named"),
        (["ops.sort", "--arch", "hopper"], "not an architecture"),
        (["ops.sort"], "no GPU here to build for. Name an architecture"),
        (["ops.sort", "--arch", "sm_90"], "is read-only. Name another in COOPBENCH_CACHE"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, empty_cache, arguments, message):
    (tmp_path / "empty.jsonl").touch()
    empty_cache.mkdir(mode=0o555)
    run = run_cli("build", *arguments, cwd=tmp_path, hide_gpu=True)
    assert run.returncode == 1 and message in run.stderr and run.stderr.count("\n") == 1
