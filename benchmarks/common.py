"""What several benchmarks share."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import current_gpu
from coopbench.results.policy import Knobs
from coopbench.tuning.measure.bench import Bench
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.measure.gpu_runner import timed_items
from coopbench.tuning.measure.timing import StopRule
from coopbench.tuning.workers.builders import Recipe, build
from coopbench.tuning.workload.workload import Workload

ROUNDS = 101
_WITHOUT_SHIPPED = """
import os, pathlib
from coopbench.results import archive, paths
paths.SHIPPED_TABLES = pathlib.Path(os.environ["COOPBENCH_HOME"], "no tables")
paths.SHIPPED_TRIALS = pathlib.Path(os.environ["COOPBENCH_HOME"], "no trials")
archive.replace_shipped_files([])
from coopbench.cli import main
main()
"""


def report(targets: Iterable[tuple[str, bool]]) -> None:
    """Exits with 1 unless all are met."""
    missed = [target for target, is_met in targets if not is_met]
    sys.exit("\n  ".join(["Missed:", *missed]) if missed else 0)


def in_home(home: str) -> dict[str, str]:
    """The environment for a process that keeps everything in this folder, even if `COOPBENCH_CACHE` is set."""
    return os.environ | {"COOPBENCH_HOME": home, "COOPBENCH_CACHE": str(Path(home, "cache"))}


@contextlib.contextmanager
def tune_cold(*arguments: object) -> Iterator[tuple[Path, float]]:
    """Run `coopbench tune` with no cache, table or earlier trial. Gives its home and its wall time."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", _WITHOUT_SHIPPED, "tune", "--require-gpu", *map(str, arguments)]
        start = time.perf_counter()
        run = subprocess.run(command, env=in_home(home), capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if run.returncode:
            sys.exit(run.stderr)
        yield Path(home), seconds


def side_by_side(workload: Workload, dtype: ItemType, size: int | None, entrants: Sequence[Knobs]) -> list[float]:
    """Each configuration's time in ms on the tuner's own large input, after its output is checked."""
    case = Case(workload, dtype, size, timed_items(dtype, current_gpu()))
    with contextlib.closing(Bench(case.for_gpu(case.expected(entrants[0])))) as bench:
        recipe = Recipe.of(workload, dtype, size, [case.layout], current_gpu())
        launches = [case.program(build(recipe, knobs)[1], knobs) for knobs in entrants]
        for knobs, launch in zip(entrants, launches, strict=True):
            bench.expect(case.expected(knobs))
            if fault := bench.check(launch):
                sys.exit(f"{workload.name} with {knobs}: {fault}")
        return [timing.time_ms for timing in bench.time(launches, StopRule(ROUNDS, ROUNDS, 0, 0))]
