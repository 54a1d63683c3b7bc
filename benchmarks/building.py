"""Times building and tuning from a cold cache.

With no argument: the build cache and an estimate, which need no GPU. With `gpu`: the tuner's rate.
Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import in_home

EXAMPLE = Path(__file__).parent.parent / "examples/scan_tiles.py"
BUILD_EXAMPLE = f"""
import runpy, time
import numba.cuda, coopbench as cb
start = time.perf_counter()
kernel = runpy.run_path({str(EXAMPLE)!r})["scan_tiles"]
cb.compile(kernel, "void(int32[::1], int32[::1])", arch="sm_80")
print(time.perf_counter() - start)
"""


def run(home: str, *arguments: str) -> tuple[float, str]:
    """The wall time and output of a new Python process."""
    environment = in_home(home) | {"COOPBENCH_ARCH": "sm_80"}
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    return time.perf_counter() - start, output


def tune(arguments: str) -> float:
    with tempfile.TemporaryDirectory() as home:
        seconds, _ = run(home, "-m", "coopbench", "tune", *arguments.split())
    print(f"coopbench tune {arguments}: {seconds:.1f} s on {os.cpu_count()} cores")
    return seconds


def without_gpu() -> bool:
    with tempfile.TemporaryDirectory() as home:
        (first_wall, first), (second_wall, second) = (run(home, "-c", BUILD_EXAMPLE) for _ in range(2))
    gain = float(first) / float(second)
    print(f"The example builds in {float(first):.2f} s, then {float(second):.2f} s: {gain:.1f} times as fast")
    print(f"With Python's start and the imports: {first_wall:.2f} s, then {second_wall:.2f} s")
    return all([gain >= 5, tune("scan --arch sm_80 --dtype int32 --trials 16") < 60, tune("--arch sm_80") < 300])


def with_gpu() -> bool:
    rate = 1000 / tune("scan --require-gpu --dtype int32 --trials 1000")
    print(f"{rate:.1f} configurations a second, start-up and finals included")
    return rate >= 15


if __name__ == "__main__":
    sys.exit(0 if (with_gpu() if sys.argv[1:] == ["gpu"] else without_gpu()) else "A target was missed.")
