"""Tunes a workload several times from cold at the default effort, and times the winners side by side. Needs a GPU.

Usage: repeatability.py WORKLOAD [RUNS [SAMPLER]]. Exits with 1 if a target is missed.
"""

import os
import sys

from common import report, side_by_side, tune_cold

from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import current_gpu
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.search.samplers import DEFAULT_SAMPLER
from coopbench.workloads.kernels import WORKLOADS


def main(name: str, runs: str = "5", sampler: str = DEFAULT_SAMPLER) -> None:
    winners, times, counts = [], [], []
    for seed in range(int(runs)):
        with tune_cold(name, "--dtype", "int32", "--sampler", sampler, "--seed", seed) as (home, seconds):
            study, trials = read_records(*(home / "trials").iterdir())
            entries = read_table(*(home / "tables").glob("*.json"))
        winners += [entry.knobs for entry in entries if entry.winner and entry.problem == study.problem]
        times.append(seconds)
        counts.append(sum(not trial.final for trial in trials))
    raced = side_by_side(WORKLOADS[name], INT32, study.problem.size, winners)
    print(f"{name}, int32, {sampler}, {current_gpu().gpu}, {os.cpu_count()} cores")
    print("| Seed | Wall time (s) | Trials | Winner (ms) | Knobs |")
    for seed, (seconds, count, ms, knobs) in enumerate(zip(times, counts, raced, winners, strict=True)):
        print(f"| {seed} | {seconds:.1f} | {count} | {ms:.4f} | {' '.join(map(str, knobs.values()))} |")
    print(f"The slowest winner is {(apart := max(raced) / min(raced) - 1):.2%} behind the fastest.")
    report([("winners within 2%", apart <= 0.02), ("15 s", max(times) <= 15)])


if __name__ == "__main__":
    main(*sys.argv[1:])
