"""Checks the estimate: each workload's measurements for one width are hidden, and the pick is timed. Needs a GPU.

Usage: estimate.py [DTYPE...]. Exits with 1 if a target is missed.
"""

import os
import statistics
import sys
import tempfile

from common import side_by_side

import coopbench as cb
from coopbench.primitives.dtypes import parse_dtype
from coopbench.primitives.policies import default_policy
from coopbench.primitives.targets import Target, current_gpu
from coopbench.tuning.search.prior import earlier_studies
from coopbench.tuning.tuner import Tuner
from coopbench.workloads import CUB_WORKLOADS


def main(dtypes: list[str]) -> None:
    gpu, picks, stock = current_gpu(), [], []
    print(f"{gpu.gpu}, times in ms")
    print("| Workload | Dtype | Measured best | Pick | Behind | CUB's defaults | Behind |")
    with Tuner(Target(gpu.arch)) as tuner:
        for dtype in map(parse_dtype, dtypes):
            for name, workload in CUB_WORKLOADS.items():
                shipped = earlier_studies(workload.problem(dtype, None))
                tuner.records = [record for record in shipped if record[0].problem.item_bytes != dtype.size]
                outcome = tuner.tune(workload, dtype)
                size = outcome.study.problem.size
                best = cb.find_policy(name, dtype, size=size)
                if best.source != "measured" or "dtype" in best.match or "measured on" in best.match:
                    sys.exit(f"No table has {name} for {dtype} on {gpu.gpu}, to compare with.")
                defaults = default_policy(workload.collective(dtype), size, gpu.arch)
                times = side_by_side(workload, dtype, size, [best.knobs, outcome.winners[size].knobs, defaults.knobs])
                picks.append(times[1] / times[0] - 1)
                stock.append(times[2] / times[0] - 1)
                figures = f"{times[0]:.4f} | {times[1]:.4f} | {picks[-1]:.1%} | {times[2]:.4f} | {stock[-1]:.1%}"
                print(f"| {name} | {dtype} | {figures} |", flush=True)
    for label, gaps in (("The picks", picks), ("CUB's defaults", stock)):
        print(f"{label}: the median is {statistics.median(gaps):.1%} behind, and the worst {max(gaps):.1%}")
    sys.exit("Missed: a median within 15%" if statistics.median(picks) > 0.15 else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        main(sys.argv[1:] or ["int8", "int16", "int32", "int64"])
