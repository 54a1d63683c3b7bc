"""The first call of a new process, from a cache that was built with no GPU and is read-only.

Usage: first_call.py. It needs a GPU and PyTorch. It exits with 1 if a first call takes over 0.2 s, compiles, or
writes to the cache.

Each call is recorded in a process of its own. `coopbench build --calls` then runs with the GPU hidden. Last, each call
is timed in a new process that has made its imports and its tensors, while the others wait.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import cuda

from coopbench import autotune, block, jit, ops  # noqa: F401 (the example takes autotune, which loads when it is named)
from coopbench.primitives.build import cache
from coopbench.primitives.machine.targets import current_gpu

TARGET_S = 0.2
ROWS, WIDTH = 64, 1024
LONG_WIDTH = 1 << 22


def define_scan_rows() -> Any:
    scan = block.inclusive_sum("float32", tile_size=WIDTH)
    load = block.load("float32", policy=scan.policy)
    store = block.store("float32", policy=scan.policy)

    @jit
    def scan_rows(src: Any, dst: Any) -> None:
        items = cuda.local.array(scan.items_per_thread, numba.float32)
        load(src[cuda.blockIdx.x], items)
        scan(items, items)
        store(dst[cuda.blockIdx.x], items)

    return scan_rows


def define_rms_norm() -> Any:
    return runpy.run_path(str(Path(__file__).resolve().parent.parent / "examples/rms_norm.py"))["rms_norm"]


DEFINITIONS = {"cb.jit": define_scan_rows, "autotuned": define_rms_norm}
#: The process's one kernel, if its call has any. `coopbench build` runs this file, and finds the first by this name.
kernel: Any = None if __name__ == "__main__" else define_scan_rows()


def larger(left: float, right: float) -> float:
    return max(left, right)


def call_jit(x: Any, out: Any) -> Any:
    kernel[len(x)](x, out)
    return out


def call_autotuned(x: Any, out: Any) -> Any:
    kernel(x, x[0], out, 1e-6)
    return out


#: For each call on an array of ones: the dtype, the width, the call, and its result's last item.
CALLS: dict[str, tuple[str, int, Callable[[Any, Any], Any], float]] = {
    "cb.jit": ("float32", WIDTH, call_jit, WIDTH),
    "autotuned": ("float16", WIDTH, call_autotuned, 1),
    "reduce": ("float32", WIDTH, lambda x, _: ops.reduce(x, axis=-1), WIDTH),
    "reduce, Python operator": ("float32", WIDTH, lambda x, _: ops.reduce(x, larger, axis=-1), 1),
    "scan": ("float32", WIDTH, lambda x, _: ops.scan(x, axis=-1), WIDTH),
    "scan, long rows on a stream": ("int32", LONG_WIDTH, lambda x, _: ops.scan(x, axis=-1, dtype="i4"), LONG_WIDTH),
    "sort": ("float32", WIDTH, lambda x, _: ops.sort(x), 1),
    "argsort, long rows": ("float32", LONG_WIDTH, lambda x, _: ops.argsort(x), LONG_WIDTH - 1),
    "topk, long rows": ("bfloat16", LONG_WIDTH, lambda x, _: ops.topk(x, 50)[1], 49),
    "kth": ("float32", WIDTH, lambda x, _: ops.kth(x, 7)[1], 7),
    "softmax": ("float32", WIDTH, lambda x, _: ops.softmax(x), 1 / WIDTH),
    "select": ("int32", WIDTH, lambda x, _: ops.select(x, x), 1),
    "runs": ("int32", WIDTH, lambda x, _: ops.runs(x)[1], ROWS * WIDTH),
    "bincount": ("int32", WIDTH, lambda x, _: ops.bincount(x, 2), ROWS * WIDTH),
}


def make_call(name: str) -> None:
    """Wait for a line of input. Then print the seconds for the definition and the call, and what had to be compiled."""
    import torch

    global kernel
    dtype, width, call, expected = CALLS[name]
    x = torch.ones(ROWS if width == WIDTH else 2, width, dtype=getattr(torch, dtype), device="cuda")
    out = torch.zeros_like(x)
    if "stream" in name:
        torch.cuda.set_stream(torch.cuda.Stream())
    # PyTorch then has memory at hand for the results.
    torch.empty(4 * x.numel(), dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    compiled: list[str] = []
    cache.store = lambda key, data: compiled.append(cache.kind_of(key))
    print("ready", flush=True)
    sys.stdin.readline()

    start = time.perf_counter()
    if name in DEFINITIONS:
        kernel = DEFINITIONS[name]()
    defined = time.perf_counter()
    result = call(x, out)
    torch.cuda.synchronize()
    called = time.perf_counter()
    assert abs(result.flatten()[-1].item() - expected) <= 1e-6 * expected, result
    print(defined - start, called - defined, *compiled, flush=True)
    # A process that ends takes time from the one that is being timed.
    sys.stdin.read()


def start_processes(**variables: str) -> dict[str, subprocess.Popen[str]]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | variables
    return {name: subprocess.Popen([sys.executable, __file__, name], env=environment, **pipes) for name in CALLS}


def finish(processes: dict[str, subprocess.Popen[str]]) -> None:
    for process in processes.values():
        assert process.stdin
        process.stdin.close()
    if failed := [name for name, process in processes.items() if process.wait()]:
        sys.exit(f"These calls failed: {'; '.join(failed)}")


def time_calls(built: Path) -> list[str]:
    """Gives the targets that were missed."""
    processes = start_processes(COOPBENCH_CACHE=str(built))
    for process in processes.values():
        assert process.stdout
        process.stdout.readline()
    missed = []
    print("| Call | Definition (s) | First call (s) |\n|---|---|---|")
    for name, process in processes.items():
        assert process.stdin and process.stdout
        if process.poll() is None:
            print(file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            continue
        definition, call, *compiled = line.split()
        print(f"| {name} | {float(definition):.3f} | {float(call):.3f} |", flush=True)
        if float(call) > TARGET_S:
            missed.append(f"the first call of {name} takes over {TARGET_S} s")
        if compiled:
            missed.append(f"{name} did not find its {', '.join(compiled)} in the cache")
    finish(processes)
    return missed


def changes(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        calls_file = str(folder / "calls.jsonl")
        built = folder / "built cache"
        finish(start_processes(COOPBENCH_RECORD=calls_file, COOPBENCH_CACHE=str(folder / "another cache")))
        command = [sys.executable, "-m", "coopbench", "build", "--calls", calls_file, "--arch", current_gpu().arch.name]
        without_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "COOPBENCH_CACHE": str(built)}
        subprocess.run(command, env=without_gpu, check=True)
        subprocess.run(["chmod", "-R", "a-w", built], check=True)
        before = changes(built)
        missed = time_calls(built)
        if changes(built) != before:
            missed.append("the cache was written to")
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    if sys.argv[1:]:
        make_call(sys.argv[1])
    else:
        main()
