"""Small trial records whose right answers are known."""

from dataclasses import replace

from typer.testing import CliRunner

from coopbench.cli import app
from coopbench.primitives.build import toolchain
from coopbench.results.entries import Entry, Problem
from coopbench.results.records import Study, Trial, record_line

AWKWARD = [
    '=HYPERLINK("x")',
    "+1",
    "-a",
    "@sum",
    "\t=1",
    "'quoted'",
    " padded ",
    "",
    "TRUE",
    "007",
    "1e5",
    "3.10",
    "Mar-1",
    "NA",
    "a,b;c\nd",
    "größe 大",
]
MARKUP = "<img src=x onerror=\"document.title='ran'\">|[red]*a*[/](b)\x1b[2J&amp;"


def entry(
    threads=128,
    items=16,
    *,
    gpu="Card A",
    arch="sm_80",
    dtype="int32",
    size=None,
    winner=True,
    ms=1.0,
    versions=None,
    **knobs,
):
    figures = {"gpu": gpu, "items": 1 << 26, "time_ms": ms, "spread": 0.01, "gain": 2.0} if gpu else {"rank": 1}
    return Entry(
        problem=Problem("copy", dtype, int(dtype[-2:]) // 8, size=size),
        knobs={
            "threads_per_block": threads,
            "items_per_thread": items,
            "load_algorithm": "transpose",
            "store_algorithm": "transpose",
            **knobs,
        },
        winner=winner,
        source="measured" if gpu else "estimated",
        arch=arch,
        versions=versions or toolchain.found_versions(),
        **figures,
    )


def trial(threads=256, items=8, ms=1.0, *, knobs=(), **fields):
    timing = {"time_ms": ms, "spread": 0.004, "samples": 50} if ms else {}
    return Trial(knobs={"threads_per_block": threads, "items_per_thread": items, **dict(knobs)}, **timing | fields)


def failure(threads, items, reason="it broke", status="wrong_output", **fields):
    return trial(threads, items, None, status=status, reason=reason, **fields)


def final(each, **fields):
    return replace(each, final=True, **fields)


def tuned(ms=0.5, *others, shape=(128, 16), **fields):
    """A finished study, in which the defaults take 1 ms."""
    default, best = trial(), trial(*shape, ms, **fields)
    return [default, *others, best, final(default, baseline=True), final(best, winner=True)]


def entrants(ours=0.5, **fields):
    return [
        trial(128, 16, ours, entrant="coopbench", **fields),
        trial(ms=1.0, entrant="defaults"),
        Trial(knobs={}, time_ms=0.125, entrant="memcpy"),
        Trial(knobs={}, time_ms=2.0, entrant="PyTorch"),
    ]


def write(path, trials, workload="scan", *, size=2048, code=None, day=1, **fields):
    header = {
        "problem": Problem(workload, "int32", 4, size=size, code=code),
        "source": "measured",
        "arch": "sm_90",
        "gpu": "NVIDIA H200",
        "versions": {"cub": "3.10", "nvrtc": "13.0"},
        "items": 1 << 26,
        "bytes_moved": 500_000_000,
        "memcpy_gb_per_s": 4000.0,
        "started": f"2026-12-{day:02}T10:00:00+00:00",
    }
    study = Study(**header | fields)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(record_line, [study, *trials])))
    return path


def write_estimate(path):
    trials = [trial(threads, 8, None, score=score, registers=32) for threads, score in ((64, 0.3), (128, 0.1))]
    unknown = dict.fromkeys(["gpu", "items", "bytes_moved", "memcpy_gb_per_s"])
    return write(path, trials, source="estimated", arch="sm_80", **unknown)


def write_mixture(folder):
    """One of everything: a search with failures, an estimate, a benchmark, and a user's kernel with odd labels."""
    grid = [
        trial(threads, items, (60 + items) / 100, knobs={"noise": threads % 64 == 0})
        for threads in (32, 64, 96)
        for items in (1, 2, 4, 32)
    ]
    broken = [failure(512, items, f"out is wrong: {items} of 1,000 items differ") for items in (1, 2)]
    write(folder / "scan.jsonl", tuned(0.251234, *grid, *broken), run="run-1")
    write_estimate(folder / "estimate.jsonl")
    write(folder / "bench+scan.jsonl", entrants(), versions={"cub": "3.10", "torch": "2.9.1+cu130"})
    odd = [failure(32, 1 + at, text or None, knobs={"label": text}) for at, text in enumerate(AWKWARD)]
    knobs = {"status": "fast", "time_ms": 0.125, "Flag": True, MARKUP: MARKUP}
    trials = tuned(0.5, *odd, failure(64, 1, MARKUP), knobs=knobs)
    write(folder / "own.jsonl", trials, MARKUP, code="123456e78901", gpu=f"={MARKUP}", run=MARKUP)
    return folder


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
