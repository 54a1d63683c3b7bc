"""`tune_on` beside Triton's autotuner, on an RMS norm and a softmax. Each tuning is in a new process, with no cache.

Targets: our final kernel is at least as fast, and `tune_on(effort="quick")` takes at most 10 s.
Usage: versus_triton.py [NUMBER OF A CASE...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import row_kernels
import torch
import triton
import triton.language as tl
from graph_timing import microseconds, report

from coopbench.results import paths
from coopbench.results.records import read_records

CASES = [
    ("rms_norm", "bfloat16", 16_384, 4096),
    ("softmax", "float32", 16_384, 2048),
    ("rms_norm", "float16", 512, 5120),
    ("softmax", "bfloat16", 8192, 3000),
]
MOST_SECONDS = 10
NEAR_BEST = 1.05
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


def arguments_and_answer(name: str, dtype: str, rows: int, width: int) -> tuple[list[Any], Any]:
    torch.manual_seed(0)
    x = torch.randn(rows, width, device="cuda").to(getattr(torch, dtype))
    if name == "softmax":
        return [x, torch.empty_like(x)], x.float().softmax(1)
    weight = torch.rand(width, device="cuda").to(x.dtype)
    return [x, weight, torch.empty_like(x)], torch.rms_norm(x.float(), [width], weight.float(), 1e-6)


def tune_ours(name: str, arguments: list[Any]) -> tuple[Any, list[tuple[float, float]]]:
    """The tuned call, and each trial's age and time."""
    kernel = getattr(row_kernels, name)
    kernel.tune_on(*arguments, effort="quick")
    _, trials = read_records(*paths.trials_dir().iterdir())
    return lambda: kernel(*arguments), [(each.elapsed_s, each.cost) for each in trials if not each.final]


def tune_triton(name: str, arguments: list[Any]) -> tuple[Any, list[tuple[float, float]]]:
    kernel = {"rms_norm": triton_rms_norm, "softmax": triton_softmax}[name]
    rows, width = arguments[0].shape
    trials = []
    started = time.perf_counter()
    bench = kernel._bench

    def bench_and_note(*args: Any, **kwargs: Any) -> Any:
        times = bench(*args, **kwargs)
        trials.append((time.perf_counter() - started, times[0]))
        return times

    kernel._bench = bench_and_note

    def run() -> None:
        kernel[(rows,)](*arguments, width, triton.next_power_of_2(width))

    run()
    return run, trials


def tune_and_time(tuner: str, number: int) -> dict[str, float]:
    name, *shape = CASES[number]
    arguments, answer = arguments_and_answer(name, *shape)
    torch.cuda.synchronize()
    started = time.perf_counter()
    run, trials = {"ours": tune_ours, "triton": tune_triton}[tuner](name, arguments)
    seconds = time.perf_counter() - started
    arguments[-1].zero_()
    run()
    torch.testing.assert_close(arguments[-1], answer.to(arguments[-1].dtype))
    best = min(cost for _, cost in trials)
    near_best_s = min(age for age, cost in trials if cost <= NEAR_BEST * best)
    time_us = min(microseconds(run) for _ in range(3))
    return {"seconds": seconds, "near_best_s": near_best_s, "trials": len(trials), "microseconds": time_us}


def in_new_process(tuner: str, number: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        cold = dict.fromkeys(("COOPBENCH_HOME", "COOPBENCH_CACHE", "TRITON_CACHE_DIR"), home)
        command = [sys.executable, __file__, tuner, str(number)]
        output = subprocess.run(command, env=os.environ | cold, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def compare(numbers: list[int]) -> Iterator[tuple[str, bool]]:
    for number in numbers:
        ours, theirs = (in_new_process(tuner, number) for tuner in ("ours", "triton"))
        sides = [
            f"{side}: {each['trials']} trials in {each['seconds']:.1f} s, within 5% of its best at "
            f"{each['near_best_s']:.1f} s, {each['microseconds']:.2f} µs"
            for side, each in (("ours", ours), ("Triton", theirs))
        ]
        is_met = ours["microseconds"] <= theirs["microseconds"] * NOISE and ours["seconds"] <= MOST_SECONDS
        yield f"{' '.join(map(str, CASES[number]))}. {'; '.join(sides)}", is_met


if __name__ == "__main__":
    if sys.argv[1:2] in (["ours"], ["triton"]):
        print(json.dumps(tune_and_time(sys.argv[1], int(sys.argv[2]))))
    else:
        report(compare([*map(int, sys.argv[1:])] or [*range(len(CASES))]))
