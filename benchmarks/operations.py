"""Holds `cb.ops` to its targets beside memcpy, CUB, PyTorch, CuPy and Triton. Needs a GPU, nvcc and those three."""

import math
import statistics
from collections.abc import Iterator

from common import report

from coopbench.benchmarking.api import Command
from coopbench.benchmarking.peers import PEERS
from coopbench.benchmarking.race import RaceResult, Rules
from coopbench.benchmarking.workloads import run_workloads
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.registry import workloads
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import current_gpu
from coopbench.tuning.workers.builders import default_jobs

ROUNDS = 21
#: The most benchmarks whose data is made at once, which bounds the host's memory.
MOST_AHEAD = 12
UNTUNED_WIDTHS, TUNED_SORTS = (33, 1000, 5000), (512, 2048, 8192)
BOTH = ("float32", "int32")
#: For each operation, dtype and width: an entrant, and the least speed-up over it.
CASES: dict[tuple[str, str, int], tuple[str, float] | None] = {
    **{("argsort", "float32", width): ("PyTorch", 1.8) for width in TUNED_SORTS},
    **{("sort", dtype, 2048): ("CUB DeviceSegmentedSort", 3.8) for dtype in BOTH},
    ("topk", "float32", 2048): ("PyTorch", 2),
    **{("softmax", "float32", width): ("memcpy", 0.95) for width in (1024, 4096)},
    ("softmax", "float32", 32768): ("PyTorch", 1.25),
    **{("scan", dtype, 2048): ("memcpy", 0.95) for dtype in BOTH},
    **{("scan", dtype, LONG): ("CUB DeviceScan", 1.05) for dtype in BOTH},
    ("reduce", "float32", 2048): None,
    **{("reduce", dtype, LONG): ("CUB DeviceReduce", 0.98) for dtype in BOTH},
    **{
        (operation, "float32", width): ("PyTorch", 0.95)
        for operation in ("argsort", "topk", "softmax", "scan", "reduce")
        for width in UNTUNED_WIDTHS
    },
    **{(operation, "float32", 16384): None for operation in ("sort", "argsort")},
    **{(operation, "float32", 131072): None for operation in ("topk", "softmax", "argsort")},
    **{(operation, "float32", LONG): None for operation in ("sort", "argsort")},
}


def speed_up(result: RaceResult, entrant: str) -> float:
    return (result.time_of(entrant) or math.nan) / (result.trials[0].time_ms or math.nan)


def targets() -> Iterator[tuple[str, bool]]:
    asked = [(workloads()[f"ops.{operation}"], parse_dtype(dtype), width) for operation, dtype, width in CASES]
    command = Command(rules=Rules(rounds=ROUNDS))
    # Most of the time goes to NumPy's reference sorts, each of which uses one core.
    ahead = min(default_jobs(), MOST_AHEAD)
    results = run_workloads(asked, current_gpu(), list(PEERS), command.rules, command.run, ahead=ahead)
    for (case, target), result in zip(CASES.items(), results, strict=True):
        command.keep(result)
        command.show(str(case), [result])
        peer, least = target or ("memcpy", 0)
        yield f"{case}: {least} times {peer}'s speed", speed_up(result, peer) >= least
    sorts = (speed_up(result, "PyTorch") for result in command.results[: len(TUNED_SORTS)])
    yield "the sorts' geometric mean of 2.8", statistics.geometric_mean(sorts) >= 2.8


if __name__ == "__main__":
    report(targets())
