"""Holds `cb.ops` to its targets beside memcpy, CUB, PyTorch, CuPy and Triton. Needs a GPU, nvcc and those three.

Exits with 1 if a target is missed.
"""

import math
import sys

from coopbench.benchmarking.peers import PEERS
from coopbench.benchmarking.race import RaceResult, run_benchmarks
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


def main() -> None:
    asked = [(workloads()[f"ops.{operation}"], parse_dtype(dtype), width) for operation, dtype, width in CASES]
    missed, sorts = [], []
    print(f"{current_gpu().gpu}, median of {ROUNDS}, times in ms")
    # Most of the time goes to NumPy's reference sorts, each of which uses one core.
    results = run_benchmarks(asked, current_gpu(), PEERS, ROUNDS, ahead=min(default_jobs(), MOST_AHEAD))
    for (case, target), result in zip(CASES.items(), results, strict=True):
        times = ", ".join(f"{t.entrant} {f'{t.time_ms:.4f}' if t.time_ms else t.reason}" for t in result.trials)
        print(*case, f"{speed_up(result, target[0]):.3f} × {target[0]}:" if target else ":", times, flush=True)
        if result.trials[0].status != "ok" or (target and not speed_up(result, target[0]) >= target[1]):
            missed.append(f"{case}: {target}")
        if case[0] == "argsort" and case[2] in TUNED_SORTS:
            sorts.append(speed_up(result, "PyTorch"))
    print(f"Sorts with indices, geometric mean: {(mean := math.prod(sorts) ** (1 / len(sorts))):.2f} × PyTorch")
    missed += ["the sorts' geometric mean of 2.8"] * (not mean >= 2.8)
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
