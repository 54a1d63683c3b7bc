"""Records a program of 24 distinct calls, tunes it with `coopbench tune --calls`, and times each call before and after.

Targets: no call is slower, and their total GPU time is less. Usage: recorded_program.py [SECONDS TO TUNE]
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import row_kernels
import torch
from common import report
from contests import OURS, Contest, compile_ahead

import coopbench as cb
from coopbench.results import paths, tables

BUDGET_S = 120
# The tuning has a home of its own.
RECORDS = paths.trials_dir()
# One graph, captured twice, can differ by this much, since its results are then in other memory.
NOISE = 1.02
_CALLS_PER_GRAPH = 10


class Call(NamedTuple):
    """`times` is how often the program makes it."""

    name: str
    dtype: str
    rows: int
    width: int
    times: int
    k: int = 0

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {self.rows} × {self.width}" + (f", k = {self.k}" if self.k else "")

    def contest(self) -> Contest:
        return Contest({OURS: prepared(self)}, ())


# No shipped study has any of these shapes.
CALLS = [
    Call("rms_norm", "bfloat16", 48, 5120, 64),
    Call("rms_norm", "bfloat16", 6000, 5120, 16),
    Call("rms_norm", "bfloat16", 7000, 5120, 16),
    Call("rms_norm", "float16", 20_000, 768, 8),
    Call("row_softmax", "float32", 3000, 1500, 8),
    Call("softmax", "bfloat16", 9000, 577, 32),
    Call("softmax", "bfloat16", 10_000, 577, 32),
    Call("softmax", "float32", 96, 1200, 32),
    Call("softmax", "float32", 24, 32_000, 16),
    Call("softmax", "float16", 50_000, 77, 16),
    Call("reduce", "float32", 700, 3000, 32),
    Call("reduce", "bfloat16", 100_000, 96, 16),
    Call("reduce", "int64", 40, 900, 16),
    Call("scan", "float32", 64, 5000, 32),
    Call("scan", "int32", 1, 3_000_000, 16),
    Call("scan", "int32", 30_000, 200, 8),
    Call("topk", "float32", 3000, 384, 32, k=8),
    Call("topk", "bfloat16", 48, 32_000, 16, k=40),
    Call("topk", "float32", 600, 20_000, 4, k=100),
    Call("sort", "float32", 2500, 300, 8),
    Call("sort", "int32", 1, 1_500_000, 4),
    Call("argsort", "bfloat16", 900, 1500, 4),
    Call("argsort", "float32", 16, 640, 16),
    Call("kth", "float32", 2000, 900, 8, k=450),
]


def prepared(call: Call) -> Callable[[], Any]:
    torch.manual_seed(0)
    x = (100 * torch.randn(call.rows, call.width, device="cuda")).to(getattr(torch, call.dtype))
    if call.name in ("rms_norm", "row_softmax"):
        kernel = getattr(row_kernels, call.name.removeprefix("row_"))
        arguments = [x, *([x[0].clone()] if call.name == "rms_norm" else []), torch.empty_like(x)]
        return lambda: kernel(*arguments) or arguments[-1]
    options = {"dtype": x.dtype} if call.name in ("reduce", "scan") else {}
    return functools.partial(getattr(cb.ops, call.name), x, *([call.k] if call.k else []), axis=-1, **options)


def run_program(calls: Sequence[Call]) -> None:
    for call in calls:
        run = prepared(call)
        for _ in range(call.times):
            run()
    torch.cuda.synchronize()


def captured(run: Callable[[], Any]) -> Callable[[], Any]:
    """Makes the call several times, as the tables now have it, whatever they say later."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS_PER_GRAPH):
            results = run()
    return lambda: graph.replay() or results


def tune(folder: Path, seconds: float) -> None:
    """Record this script's program in one process, and tune it in another."""
    recording = os.environ | {"COOPBENCH_RECORD": str(folder / "calls.jsonl")}
    subprocess.run([sys.executable, sys.argv[0], "program"], env=recording, check=True)
    arguments = "tune", "--calls", str(folder / "calls.jsonl"), "--time-budget", str(seconds)
    subprocess.run([sys.executable, "-m", "coopbench", *arguments], check=True)


def times_around_tuning(name: str, calls: Sequence[Call], folder: Path, seconds: float) -> list[tuple[float, float]]:
    """Each call's time in µs before and after the tuning. The records hold the times of whole graphs."""
    compile_ahead(calls)
    runs = [prepared(call) for call in calls]
    before = list(map(captured, runs))
    tune(folder, seconds)
    tables.notify_subscribers()
    times = []
    for call, run, untuned in zip(calls, runs, before, strict=True):
        entrants = {OURS: captured(run), "untuned": untuned}
        point = call._asdict() | {"calls_per_graph": _CALLS_PER_GRAPH, "tuning_s": seconds}
        frame = cb.bench(entrants, lambda **_: (), [point], name=name, cache="warm", records=RECORDS, quiet=True)
        new_us, old_us = 1000 * frame.time_ms / _CALLS_PER_GRAPH
        print(f"{call!s:44}{old_us:9.2f} µs {new_us:9.2f} µs {old_us / new_us:6.2f}×")
        times.append((old_us, new_us))
    return times


def compare(folder: Path, seconds: float) -> Iterator[tuple[str, bool]]:
    times = times_around_tuning("recorded_program", CALLS, folder, seconds)
    saved_us = 0.0
    for call, (old_us, new_us) in zip(CALLS, times, strict=True):
        saved_us += call.times * (old_us - new_us)
        yield f"{call}: no slower", new_us <= old_us * NOISE
    yield "less time in all", saved_us > 0


def main(calls: Sequence[Call], judge: Callable[[Path, float], Iterator[tuple[str, bool]]], budget_s: float) -> None:
    if sys.argv[1:] == ["program"]:
        run_program(calls)
        return
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        report(judge(Path(home), float(sys.argv[1]) if sys.argv[1:] else budget_s))


if __name__ == "__main__":
    main(CALLS, compare, BUDGET_S)
