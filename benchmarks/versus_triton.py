"""`tune_on` beside Triton's autotuner, on an RMS norm and a softmax. Each tunes in its first call, with no cache.

Usage: versus_triton.py [NUMBER OF A CASE]. With no number, each case runs in a new process.
"""

import os
import subprocess
import sys
import tempfile
from typing import Any

import row_kernels
import torch
import triton
import triton.language as tl
from common import in_home, report

import coopbench as cb
from coopbench.results import paths
from coopbench.results.records import OURS

CASES = [
    ("rms_norm", "bfloat16", 16_384, 4096),
    ("softmax", "float32", 16_384, 2048),
    ("rms_norm", "float16", 512, 5120),
    ("softmax", "bfloat16", 8192, 3000),
]
# Two timings of one kernel differ by about this much.
NOISE = 1.005

with_any_warps = triton.autotune([triton.Config({}, num_warps=1 << shift) for shift in range(6)], key=["width"])


@with_any_warps
@triton.jit
def triton_rms_norm(x, weight, out, width: tl.constexpr, columns: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width
    column = tl.arange(0, columns)
    items = tl.load(x + start + column, column < width, 0).to(tl.float32)
    weights = tl.load(weight + column, column < width, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(items * items) / width + 1e-6)
    tl.store(out + start + column, items * scale * weights, column < width)


@with_any_warps
@triton.jit
def triton_softmax(x, out, width: tl.constexpr, columns: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * width
    column = tl.arange(0, columns)
    items = tl.load(x + start + column, column < width, float("-inf")).to(tl.float32)
    powers = tl.exp(items - tl.max(items))
    tl.store(out + start + column, powers * (1 / tl.sum(powers)), column < width)


def inputs(kernel: str, dtype: str, rows: int, width: int) -> list[Any]:
    torch.manual_seed(0)
    x = torch.randn(rows, width, device="cuda").to(getattr(torch, dtype))
    return [x, *([torch.rand_like(x[0])] if kernel == "rms_norm" else []), torch.empty_like(x)]


def compare(kernel: str, dtype: str, rows: int, width: int) -> None:
    records = paths.trials_dir()
    ours, theirs = getattr(row_kernels, kernel), globals()[f"triton_{kernel}"]
    tunings = []

    def tuned(*arguments: Any) -> None:
        if not tunings:
            tunings.append(ours.tune_on(*arguments, effort="quick"))
        ours(*arguments)

    def in_triton(*arguments: Any) -> None:
        theirs[(rows,)](*arguments, width, triton.next_power_of_2(width))

    with tempfile.TemporaryDirectory() as home:
        os.environ |= in_home(home) | {"TRITON_CACHE_DIR": home}
        point = {"kernel": kernel, "dtype": dtype, "rows": rows, "width": width}
        options = {"name": "autotuners", "cache": "warm", "records": records}
        frame = cb.bench({OURS: tuned, "Triton": in_triton}, inputs, [point], **options)
    report([("Triton's speed", frame.speed_up[1] <= NOISE), ("tuning in 10 s", frame.first_call_s[0] <= 10)])


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(*CASES[int(sys.argv[1])])
    runs = [subprocess.run([sys.executable, __file__, str(number)]) for number in range(len(CASES))]
    sys.exit(any(run.returncode for run in runs))
