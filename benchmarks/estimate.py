"""Estimates int32 policies for this GPU with all four-byte measurements hidden, then times the picks.

Exits with 1 unless every pick beats CUB's defaults.
"""

import os
import sys
import tempfile

import coopbench as cb
from coopbench.primitives.dtypes import INT32
from coopbench.primitives.policies import default_policy
from coopbench.primitives.targets import Target, current_gpu
from coopbench.tuning.bench import Bench
from coopbench.tuning.builders import build
from coopbench.tuning.prior import shipped_records
from coopbench.tuning.tuner import Tuner
from coopbench.workloads import WORKLOADS


def main() -> None:
    gpu = current_gpu()
    others = [(study, trials) for study, trials in shipped_records() if study.problem.item_bytes != INT32.size]
    print(f"{gpu.gpu}, int32, estimated from {sorted({study.problem.dtype for study, _ in others})}, times in ms")
    print("| Workload | Tile | Pick | CUB's defaults | Measured winner | Gain over defaults | Behind the winner |")
    lost = []
    with Tuner(Target(gpu.arch), records=others) as tuner:
        for name, workload in WORKLOADS.items():
            bench = Bench(workload, INT32)
            for winner in tuner.tune(workload, INT32).winners:
                rivals = (
                    default_policy(workload.primitive(INT32), winner.size, gpu.arch),
                    cb.find_policy(name, INT32, size=winner.size),
                )
                binaries = [build(workload, INT32, entrant.knobs, gpu.arch)[1] for entrant in (winner.trial, *rivals)]
                if fault := bench.check_whole(binaries[0]):
                    sys.exit(f"{name}: {fault}")
                pick, stock, best = (timing.time_ms for timing in bench.race(binaries)[0])
                print(
                    f"| {name} | {winner.size or 'free'} | {pick:.4f} | {stock:.4f} | {best:.4f} "
                    f"| {stock / pick:.3f} | {pick / best - 1:.1%} |"
                )
                lost += [name] * (pick >= stock)
            bench.close()
    sys.exit(f"Not faster than CUB's defaults: {', '.join(lost)}" if lost else 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        main()
