"""Records a program of 24 distinct calls, tunes it with `coopbench tune --calls`, and times each call before and after.

Targets: no call is slower, their total GPU time is less, and the gains that the tuner reports for the calls of odd
widths are within 10% of those that the program then has. Usage: recorded_program.py [SECONDS TO TUNE]
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import row_kernels
import torch
from common import report
from contests import OURS, Contest, compile_ahead

import coopbench as cb
from coopbench.results import paths, tables
from coopbench.results.benchmark_records import AFTER, BEFORE
from coopbench.results.records import read_records

BUDGET_S = 90
MOST_DIFFERENCE = 0.1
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


# Each of these looks up one policy, so one span's record speaks for the whole call.
ODD_WIDTHS = [
    Call(name, "bfloat16", rows, width, times)
    for name, times in (("scan", 32), ("softmax", 16), ("reduce", 16), ("sort", 4))
    for rows, width in ((1835, 2365), (43_086, 111))
]
# No shipped study has any of these shapes.
CALLS = [
    *ODD_WIDTHS,
    Call("rms_norm", "bfloat16", 48, 5120, 64),
    Call("rms_norm", "bfloat16", 6000, 5120, 16),
    Call("rms_norm", "bfloat16", 7000, 5120, 16),
    Call("row_softmax", "float32", 3000, 1500, 8),
    Call("softmax", "bfloat16", 9000, 577, 32),
    Call("softmax", "float32", 96, 1200, 32),
    Call("softmax", "float32", 24, 32_000, 16),
    Call("reduce", "float32", 700, 3000, 32),
    Call("scan", "float32", 64, 5000, 32),
    Call("scan", "int32", 1, 3_000_000, 16),
    Call("topk", "float32", 3000, 384, 32, k=8),
    Call("topk", "bfloat16", 48, 32_000, 16, k=40),
    Call("topk", "float32", 600, 20_000, 4, k=100),
    Call("sort", "int32", 1, 1_500_000, 4),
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


def run_program() -> None:
    for call in CALLS:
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


def reported_gain(call: Call) -> float:
    """A span's study ends with a record for each of its calls, which has the times before and after."""
    start = f"ops.{call.name}(x={call.dtype}[{call.rows}, {call.width}]"
    for study, trials in map(read_records, paths.trials_dir().glob("*.jsonl")):
        if study.first_entrant == BEFORE and study.call.startswith(start):
            times = {trial.entrant: trial.time_ms for trial in trials}
            return times[BEFORE] / times[AFTER]
    # The time ran out before its study, or that failed.
    return 1


def compare(folder: Path, seconds: float) -> Iterator[tuple[str, bool]]:
    """The records hold the times of whole graphs."""
    compile_ahead(CALLS)
    runs = [prepared(call) for call in CALLS]
    before = list(map(captured, runs))
    tune(folder, seconds)
    tables.notify_subscribers()
    saved_us = 0.0
    options = {"name": "recorded_program", "cache": "warm", "records": RECORDS, "quiet": True}
    for call, run, untuned in zip(CALLS, runs, before, strict=True):
        point = call._asdict() | {"calls_per_graph": _CALLS_PER_GRAPH, "tuning_s": seconds}
        frame = cb.bench({OURS: captured(run), "untuned": untuned}, lambda **_: (), [point], **options)
        new_us, old_us = 1000 * frame.time_ms / _CALLS_PER_GRAPH
        print(f"{call!s:44}{old_us:9.2f} µs {new_us:9.2f} µs {old_us / new_us:6.2f}×")
        saved_us += call.times * (old_us - new_us)
        yield f"{call}: no slower", new_us <= old_us * NOISE
        if call in ODD_WIDTHS:
            gain = reported_gain(call)
            print(f"  The tuner reported {gain:.2f}×")
            yield f"{call}: a gain as reported", abs(gain * new_us / old_us - 1) <= MOST_DIFFERENCE
    yield "less time in all", saved_us > 0


if __name__ == "__main__":
    if sys.argv[1:] == ["program"]:
        run_program()
    else:
        with tempfile.TemporaryDirectory() as home:
            os.environ["COOPBENCH_HOME"] = home
            report(compare(Path(home), float(sys.argv[1]) if sys.argv[1:] else BUDGET_S))
