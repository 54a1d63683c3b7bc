"""Checks the estimate against the shipped records: for each GPU in them, it estimates from the others' alone.

No GPU is needed. Nothing of the target GPU reaches the estimate but its data sheet: none of its records, no table, and
no workload's first guess, since those were chosen on these GPUs. Exits with 1 if a target is missed.
"""

import argparse
import functools
import itertools
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import side_by_side

from coopbench.ops.registry import workloads
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.gpu_models import find_card
from coopbench.primitives.machine.targets import current_gpu, parse_arch
from coopbench.results import paths
from coopbench.results.entries import Problem
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.estimator.evidence import (
    gather_samples,
    is_small,
    merge_studies,
    relevant_records,
    workload_records,
)
from coopbench.tuning.search.estimator.ranking import Estimator
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.study.summary import study_name
from coopbench.tuning.workers.builders import default_jobs
from coopbench.tuning.workload.workload import Workload
from coopbench.workloads.kernels import WORKLOADS, pair_workload

ALL_WORKLOADS = WORKLOADS | workloads()
#: With fewer measured configurations than this, a problem's winner may be far from its best, and is easy to match.
ENOUGH_POINTS = 10
MEDIAN_TARGET = 0.10
WORST_TARGET = 0.25

shipped_records = functools.cache(workload_records)


class Truth(NamedTuple):
    """All that one GPU has measured of one problem."""

    study: Study
    trials: Sequence[Trial]

    def __str__(self) -> str:
        return study_name(self.study.problem)


class Result(NamedTuple):
    """A gap is how much slower a configuration is than the measured winner.

    Attributes:
        ranked_gap: Of the configuration that the estimate prefers among those that the GPU has measured.
        typical_gap: Of the median one of those, which a blind choice would get.
        pick: The estimate's first choice in the whole space, before any build.
        pick_gap: None if the GPU never measured the pick.
    """

    truth: Truth
    ranked_gap: float
    typical_gap: float
    winner: Knobs
    pick: Knobs
    pick_gap: float | None


def workload_of(problem: Problem) -> Workload:
    if problem.value_dtype:
        return pair_workload(problem.workload, parse_dtype(problem.value_dtype))
    return ALL_WORKLOADS[problem.workload]


def list_truths(names: Sequence[str]) -> list[Truth]:
    return [
        Truth(study, trials)
        for study, trials in merge_studies(shipped_records())
        if study.problem.workload in names and not study.call and len(trials) >= ENOUGH_POINTS
    ]


def has_other_records(truth: Truth) -> bool:
    study = truth.study
    return any(other.gpu != study.gpu and other.problem.is_like(study.problem) for other, _ in shipped_records())


def judge(truth: Truth, hides_workload: bool) -> Result:
    study = truth.study
    problem = study.problem
    arch = parse_arch(study.arch)
    workload = replace(workload_of(problem), guess=None)
    space_builder = SpaceBuilder(workload, parse_dtype(problem.dtype), problem.size, arch)
    space = space_builder.space()
    records = [
        (other, trials)
        for other, trials in shipped_records()
        if other.gpu != study.gpu and not (hides_workload and other.problem.workload == problem.workload)
    ]
    card = find_card(arch.number, study.gpu)
    samples = gather_samples(relevant_records(records, problem, has_small_data=is_small(study)), card)
    estimator = Estimator(space_builder, space, card, samples)

    # A record from before a knob was added has that knob's default.
    measured = [
        {name: trial.knobs.get(name, value) for name, value in space_builder.defaults.items()} for trial in truth.trials
    ]
    times = np.array([trial.cost for trial in truth.trials])
    gaps = times / times.min() - 1
    # The recorded registers, spills and occupancy stand in for builds. They are the compiler's, and not the GPU's.
    ranked_gap = gaps[estimator.predict_builds(truth.trials).argmin()]
    pick = space[estimator.suggest(np.arange(len(space)), 1)[0]]
    pick_gap = gaps[measured.index(pick)] if pick in measured else None
    return Result(truth, ranked_gap, np.median(gaps), measured[gaps.argmin()], pick, pick_gap)


def with_timed_pick(result: Result) -> Result:
    """Times a pick that was never measured beside the winner, on this GPU."""
    if result.pick_gap is not None:
        return result
    problem = result.truth.study.problem
    workload = workload_of(problem)
    winner_ms, pick_ms = side_by_side(workload, parse_dtype(problem.dtype), problem.size, [result.winner, result.pick])
    return result._replace(pick_gap=pick_ms / winner_ms - 1)


def report(title: str, results: Sequence[Result]) -> list[str]:
    """Print a row of the table. Gives the targets that it misses."""
    ranked = {str(result.truth): result.ranked_gap for result in results}
    picks = {str(result.truth): result.pick_gap for result in results if result.pick_gap is not None}
    typical = {str(result.truth): result.typical_gap for result in results}
    cells = title, len(results), describe(ranked), describe(typical), len(picks), describe(picks)
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    misses = []
    for kind, gaps in (("among the measured", ranked), ("free picks", picks)):
        if gaps and statistics.median(gaps.values()) > MEDIAN_TARGET:
            misses.append(f"{title}, {kind}: the median")
        if late := [f"{name} {gap:.0%}" for name, gap in gaps.items() if gap > WORST_TARGET]:
            misses.append(f"{title}, {kind}: {', '.join(late)}")
    return misses


def describe(gaps: dict[str, float]) -> str:
    if not gaps:
        return "-"
    late_count = sum(gap > WORST_TARGET for gap in gaps.values())
    return f"{statistics.median(gaps.values()):.1%}, {max(gaps.values()):.0%}, {late_count}"


def main(names: Sequence[str], *, times_picks: bool) -> None:
    truths = list_truths(names)
    with ProcessPoolExecutor(default_jobs()) as pool:
        # A workload that only one GPU has measured is left out in any case.
        judged = {
            False: list(pool.map(judge, filter(has_other_records, truths), itertools.repeat(False))),
            True: list(pool.map(judge, truths, itertools.repeat(True))),
        }
    gpus = [current_gpu().gpu] if times_picks else sorted({truth.study.gpu for truth in truths})
    print(f"Behind the measured winner: the median, the worst, and how many are over {WORST_TARGET:.0%}")
    print(
        "| Estimate | Problems | Best-ranked measured point | Median measured point | Free picks judged | Free picks |"
    )
    misses = []
    for gpu, hides in itertools.product(gpus, (False, True)):
        results = [
            with_timed_pick(result) if times_picks else result
            for result in judged[hides]
            if result.truth.study.gpu == gpu
        ]
        if results:
            misses += report(f"{gpu}{', workload left out' if hides else ''}", results)
    sys.exit("\n  ".join(["Missed:", *misses]) if misses else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="by default all")
    parser.add_argument("--time", action="store_true", help="time the picks that this GPU never measured; needs it")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(ALL_WORKLOADS):
        parser.error(f"{min(unknown)!r} is not a workload. Use some of {', '.join(ALL_WORKLOADS)}.")
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        paths.SHIPPED_TABLES = Path(home, "nothing")
        main(arguments.workloads or list(ALL_WORKLOADS), times_picks=arguments.time)
