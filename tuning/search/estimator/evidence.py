"""Turns the times that were measured on some GPUs into the slowdowns to expect on another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.gpu_models import Card, find_card
from coopbench.primitives.targets import Arch, parse_arch
from coopbench.results.entries import Problem
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.prior import PastStudies, read_studies

# A kernel's time is taken for this norm of its time on the multiprocessors and its time in memory.
# 1 would add the two, and infinity would be the sharp corner of a roofline.
_ROOFLINE_NORM = 5
# A slow configuration may waste bandwidth too, so slower memory never hides more than this share of its slowdown.
_MOST_HIDDEN = 0.75
# On fewer items than this, a kernel's time is the latency of a few blocks, and other knobs win.
_ITEMS_THAT_FILL_A_GPU = 1 << 22
_MAX_OWN_FILES = 1000


class Sample(NamedTuple):
    """One measured configuration. `log_slowdown` is against its problem's best, as expected on the target's card."""

    problem: Problem
    arch: Arch
    trial: Trial
    log_slowdown: float


def workload_records(problem: Problem | None = None) -> PastStudies:
    """The tunings of the built-in workloads and of this problem's, both shipped and the user's. No benchmarks."""
    return [
        (study, trials)
        for study, trials in read_studies("*.jsonl", _MAX_OWN_FILES)
        if (is_built_in(study.problem) or (problem and study.problem.is_like(problem)))
        and not any(trial.entrant for trial in trials)
    ]


def is_built_in(problem: Problem) -> bool:
    return problem.code in (None, "ops")


def fills_a_gpu(items: float) -> bool:
    return items >= _ITEMS_THAT_FILL_A_GPU


def gather_samples(records: PastStudies, card: Card, items: float) -> list[Sample]:
    """What the records say about a study of that many items on this card.

    Studies of small calls speak only for small calls, and large ones only for large ones.
    """
    alike: defaultdict[object, list[tuple[Study, Sequence[Trial]]]] = defaultdict(list)
    for study, trials in sorted(records, key=lambda record: record[0].started):
        if study.gpu and study.items and fills_a_gpu(study.items) == fills_a_gpu(items):
            alike[study.problem, study.gpu, study.items].append((study, trials))
    samples = []
    for studies in alike.values():
        # Together, since a short study alone may lack a good configuration to compare with.
        trials = latest_timings(trial for _, trials in studies for trial in trials)
        study = studies[-1][0]
        if trials:
            arch = parse_arch(study.arch)
            slowdowns = log_slowdowns_on(card, study, np.array([trial.cost for trial in trials]))
            samples += [Sample(study.problem, arch, *pair) for pair in zip(trials, slowdowns.tolist(), strict=True)]
    return samples


def latest_timings(trials: Iterable[Trial]) -> list[Trial]:
    """Each configuration's last trial, unless that failed or was disturbed."""
    latest = {trial.key: trial for trial in trials if not trial.disturbance}
    return [trial for trial in latest.values() if trial.status == "ok" and trial.time_ms]


def log_slowdowns_on(card: Card, study: Study, times_ms: NDArray[np.float64]) -> NDArray[np.float64]:
    """The logarithm of each time over the best, once the study's card has been given this card's bandwidth.

    With less bandwidth for each multiprocessor, more configurations wait for memory alike. With more, fewer do.
    """
    measured: NDArray[np.float64] = np.log(times_ms / times_ms.min())
    if not (study.bytes_moved and study.memcpy_gb_per_s):
        return measured
    # A kernel that only reads can beat memcpy.
    memory_ms = min(study.bytes_moved / study.memcpy_gb_per_s / 1e6, times_ms.min())
    stretch = find_card(parse_arch(study.arch).number, study.gpu).bytes_per_cycle / card.bytes_per_cycle
    powers = (times_ms / memory_ms) ** _ROOFLINE_NORM - 1 + stretch**_ROOFLINE_NORM
    expected: NDArray[np.float64] = np.log(powers / powers.min()) / _ROOFLINE_NORM
    return np.maximum(expected, (1 - _MOST_HIDDEN) * measured)
