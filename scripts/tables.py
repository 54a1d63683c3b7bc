"""Measures this machine's GPU, and adds its table and records to the package.

With no workload named, it runs each study whose shipped record for this model of GPU has too few trials, the
thinnest first. So it may be stopped, and run again on another day or machine, until none is left. Last, it tunes the
rules that are named, or whose workload and dtype it has just studied.
"""

import argparse
import contextlib
import fnmatch
import functools
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import rules
import ship

from coopbench.cli.sources import list_studies
from coopbench.primitives.machine.targets import Arch, current_gpu
from coopbench.results.archive import shipped_files
from coopbench.results.entries import Problem
from coopbench.results.records import read_records
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.study.fleet import Job
from coopbench.tuning.study.summary import study_name
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workers.builders import default_jobs
from coopbench.workloads.kernels import PAIR_SORTS, WORKLOADS

TRIALS = 32
#: A dtype that has no entries uses those of another of its width.
BLOCK_DTYPES = ["int8", "int16", "int32", "float32", "int64"]
KEY_DTYPES = ["int8", "int16", "float32", "int64"]
VALUE_DTYPES = ["int8", "int16", "int32", "int64"]
OPERATION_DTYPES = ["int8", "float16", "bfloat16", "float32", "int32", "int64"]
# A study leaves cores idle while it makes its data and holds its finals, so several take turns on the GPU.
_CORES_PER_TUNER = 2


@functools.cache
def all_studies() -> list[Job]:
    jobs = [
        *list_studies(list(WORKLOADS), BLOCK_DTYPES, None),
        *list_studies(list(PAIR_SORTS), KEY_DTYPES, None, value_dtypes=VALUE_DTYPES),
        *list_studies(["ops.*"], OPERATION_DTYPES, None),
    ]
    # A kernel may list a dtype of its own.
    return jobs + [job for job in list_studies(["ops.*"], None, None) if job[1].name not in OPERATION_DTYPES]


def problem_of(job: Job) -> Problem:
    workload, dtype, size = job
    return workload.problem(dtype, workload.studied_size(dtype, size))


def shipped_trials(gpu: str | None) -> Counter[Problem]:
    """For each problem, the trials of its longest shipped study on that model of GPU."""
    counts: Counter[Problem] = Counter()
    for study, trials in map(read_records, shipped_files()):
        if study.gpu == gpu:
            count = sum(not trial.final and not trial.entrant for trial in trials)
            counts[study.problem] = max(counts[study.problem], count)
    return counts


def is_exhausted(job: Job, done: int, arch: Arch) -> bool:
    """Whether so many trials have tried all there is."""
    workload, dtype, size = job
    return done > 0 and len(SpaceBuilder(workload, dtype, workload.studied_size(dtype, size), arch).space()) <= done


@functools.cache
def _tuner() -> Tuner:
    """Each process of the pool has one. Its workers end with it."""
    return Tuner(current_gpu(), jobs=_CORES_PER_TUNER + 1)


def run_study(number: int, trials: int, done: int, deadline: float) -> str | None:
    """A line on the result. None if the time is up, or if the `done` trials have tried all there is."""
    workload, dtype, size = job = all_studies()[number]
    if time.time() > deadline or is_exhausted(job, done, current_gpu().arch):
        return None
    size = workload.studied_size(dtype, size)
    name = study_name(problem_of(job))
    started = time.monotonic()
    try:
        outcome = _tuner().tune(workload, dtype, size, Settings(trials=trials))
    except (RuntimeError, ValueError) as error:
        return f"FAILED {name}: {error}"
    winner = next(iter(outcome.winners.values()))
    failed = sum(trial.status != "ok" for trial in outcome.trials)
    figures = f"{winner.time_ms} ms, {winner.gain_over_previous}× over before"
    return f"{name}: {figures}; {len(outcome.trials)} trials, {failed} failed, {time.monotonic() - started:.0f} s"


def _is_named(patterns: Sequence[str], *names: str) -> bool:
    return any(fnmatch.filter(names, pattern) for pattern in patterns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="run only these, such as 'ops.*topk' or 'ops.sort int32 128'")
    parser.add_argument("--trials", type=int, default=TRIALS, help="for each study")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no study after this time")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the new winners and their records, which is not deleted"
    )
    options = parser.parse_args()

    deadline = time.time() + options.seconds
    gpu = current_gpu()
    shipped = shipped_trials(gpu.gpu)
    done = {}
    for number, job in enumerate(all_studies()):
        workload, _, _ = job
        is_named = _is_named(options.workloads, workload.name, study_name(problem_of(job)))
        is_thin = not options.workloads and shipped[problem_of(job)] < options.trials
        if (is_named or is_thin) and (gpu.arch.has_clusters or not workload.needs_clusters):
            done[number] = 0 if is_named else shipped[problem_of(job)]

    lines = []
    with contextlib.ExitStack() as stack:
        home = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["COOPBENCH_HOME"] = str(home)
        # Whatever has finished is shipped, even after Ctrl-C.
        stack.callback(ship.main, home)
        tuner_count = max(default_jobs() // _CORES_PER_TUNER, 1)
        pool = ProcessPoolExecutor(tuner_count, multiprocessing.get_context("spawn"))
        stack.callback(pool.shutdown, cancel_futures=True)
        thinnest_first = sorted(done, key=lambda number: done[number])
        futures = [pool.submit(run_study, each, options.trials, done[each], deadline) for each in thinnest_first]
        for future in as_completed(futures):
            if line := future.result():
                print(line, flush=True)
                lines.append(line)
    print(f"Ran {len(lines)} of the {len(done)} studies that were due on {gpu.gpu}.")
    studied = {(workload.name, dtype.name) for workload, dtype, _ in (all_studies()[number] for number in done)}
    due_rules = [rule for rule in rules.RULES if rule in studied or _is_named(options.workloads, " ".join(rule))]
    rules.ship_rules(due_rules, deadline)
    sys.exit(any(line.startswith("FAILED") for line in lines))


if __name__ == "__main__":
    main()
