"""Prints the seconds that a new process takes to define one kernel, and then for its first call. host_time.py runs it.

Usage: first_call.py NAME
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba import cuda

import coopbench as cb


def tile_scan(op: Any) -> Callable[[Any, Any], None]:
    scan = cb.block.inclusive_scan("float32", op=op, tile_size=1024)
    load = cb.block.load("float32", policy=scan.policy)
    store = cb.block.store("float32", policy=scan.policy)

    @cb.jit
    def scan_rows(src: Any, dst: Any) -> None:
        items = cuda.local.array(scan.items_per_thread, numba.float32)
        load(src[cuda.blockIdx.x], items)
        scan(items, items)
        store(dst[cuda.blockIdx.x], items)

    return lambda x, out: scan_rows[len(x)](x, out)


def rms_norm() -> Callable[[Any, Any], None]:
    kernel = runpy.run_path(str(Path(__file__).parent.parent / "examples/rms_norm.py"))["rms_norm"]
    return lambda x, out: kernel(x, x[0], out, 1e-6)


KERNELS: dict[str, tuple[str, Callable[[], Callable[[Any, Any], object]]]] = {
    "cb.jit": ("float32", lambda: tile_scan("+")),
    "cb.jit, Python operator": ("float32", lambda: tile_scan(lambda a, b: a + b)),
    "autotuned": ("bfloat16", rms_norm),
    "cb.ops.scan": ("float32", lambda: lambda x, out, scan=cb.ops.scan: scan(x, axis=-1, out=out)),
}


def main(name: str) -> None:
    dtype, define = KERNELS[name]
    x = torch.ones(64, 1024, dtype=getattr(torch, dtype), device="cuda")
    out = torch.zeros_like(x)
    torch.cuda.synchronize()
    start = time.perf_counter()
    call = define()
    defined = time.perf_counter()
    call(x, out)
    torch.cuda.synchronize()
    called = time.perf_counter()
    assert out[-1, -1] == (1 if name == "autotuned" else 1024)
    print(defined - start, called - defined)


if __name__ == "__main__":
    main(sys.argv[1])
