"""Turns the times that were measured on some GPUs into the slowdowns to expect on another."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.machine.gpu_models import Card, find_card
from coopbench.primitives.machine.targets import parse_arch
from coopbench.primitives.policy.knobs import tile_size
from coopbench.results.entries import Problem
from coopbench.results.records import Study, Trial
from coopbench.tuning.search.model import Sample
from coopbench.tuning.search.prior import PastStudies, read_studies

# A kernel's time is taken for this norm of its time on the multiprocessors and its time in memory.
# 1 would add the two, and infinity would be the sharp corner of a roofline.
_ROOFLINE_NORM = 5
# A slow configuration may waste bandwidth too, so slower memory never hides more than this share of its slowdown.
_MOST_HIDDEN = 0.75
# However little a block does, a multiprocessor of an H100 or H200 starts at most one in this many cycles.
_CYCLES_PER_BLOCK = 157
_MAX_OWN_FILES = 1000
#: Data of up to this size is small. An H100 times such calls for their latency, since it is twice its L2 cache.
SMALL_BYTES = 100 << 20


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


def is_small(study: Study) -> bool:
    """Whether its times are the latency of a few blocks, or those of data in the cache. Other knobs win there."""
    return bool(study.latency or (study.bytes_moved and study.bytes_moved <= SMALL_BYTES))


def relevant_records(records: PastStudies, problem: Problem, *, has_small_data: bool) -> PastStudies:
    """The studies that speak for a problem.

    Studies of small calls speak only for small calls, and only once the workload itself has one. A study of a
    program's real call speaks only for its own workload, and not for a built-in workload's made-up inputs.
    """
    takes_real_calls = bool(problem.rows) or not is_built_in(problem)
    usable = [
        (study, trials)
        for study, trials in records
        if study.gpu and (not study.problem.rows or (takes_real_calls and study.problem.is_like(problem)))
    ]
    wants_small = has_small_data and any(is_small(study) and study.problem.is_like(problem) for study, _ in usable)
    return [(study, trials) for study, trials in usable if is_small(study) == wants_small or study.problem == problem]


def merge_studies(records: PastStudies) -> PastStudies:
    """One study for each problem and GPU, with each configuration's latest time. Failed ones are left out.

    A short study alone may lack a good configuration to compare the others with.
    """
    alike: defaultdict[object, list[tuple[Study, Sequence[Trial]]]] = defaultdict(list)
    for study, trials in sorted(records, key=lambda record: record[0].started):
        alike[study.problem, study.gpu, study.items, study.latency].append((study, trials))
    merged = []
    for studies in alike.values():
        latest = {trial.key: trial for _, trials in studies for trial in trials if not trial.disturbance}
        if timed := [trial for trial in latest.values() if trial.status == "ok" and trial.time_ms]:
            merged.append((studies[-1][0], timed))
    return merged


def gather_samples(records: PastStudies, card: Card) -> list[Sample]:
    """The measured configurations, with the slowdowns to expect of them on this card."""
    samples = []
    for study, trials in merge_studies(records):
        times_ms = np.array([trial.cost for trial in trials])
        slowdowns = log_slowdowns_on(card, study, times_ms, _time_to_start_blocks(study, trials))
        samples += [Sample(study, *pair) for pair in zip(trials, slowdowns.tolist(), strict=True)]
    return samples


def _card_of(study: Study) -> Card:
    return find_card(parse_arch(study.arch).number, study.gpu)


def _time_to_start_blocks(study: Study, trials: Sequence[Trial]) -> NDArray[np.float64] | float:
    """Each trial's least time in ms, with a block for each tile. A user's kernel may have any grid, and gets 0."""
    if not (is_built_in(study.problem) and study.items):
        return 0
    card = _card_of(study)
    blocks = study.items / np.array([tile_size(trial.knobs) for trial in trials], np.float64)
    return blocks * _CYCLES_PER_BLOCK / (card.multiprocessors * card.boost_ghz * 1e6)


def log_slowdowns_on(
    card: Card, study: Study, times_ms: NDArray[np.float64], least_busy_ms: NDArray[np.float64] | float = 0
) -> NDArray[np.float64]:
    """The logarithm of each time over the best, once the study's card has been given this card's bandwidth.

    With less bandwidth for each multiprocessor, more configurations wait for memory alike. With more, fewer do.
    The times of those that waited do not show how long they kept the multiprocessors busy. `least_busy_ms` bounds it.
    """
    measured: NDArray[np.float64] = np.log(times_ms / times_ms.min())
    if study.latency or not (study.bytes_moved and study.memcpy_gb_per_s):
        return measured
    # A kernel that only reads can beat memcpy.
    memory_ms = min(study.bytes_moved / study.memcpy_gb_per_s / 1e6, times_ms.min())
    stretch = _card_of(study).bytes_per_cycle / card.bytes_per_cycle
    busy_powers = (times_ms / memory_ms) ** _ROOFLINE_NORM - 1
    # Only faster memory can bring out a time that the study's memory hid.
    if stretch < 1:
        least_busy_share = np.minimum(least_busy_ms, times_ms) / memory_ms
        busy_powers = np.maximum(busy_powers, least_busy_share**_ROOFLINE_NORM)
    powers = busy_powers + stretch**_ROOFLINE_NORM
    expected: NDArray[np.float64] = np.log(powers / powers.min()) / _ROOFLINE_NORM
    return np.maximum(expected, (1 - _MOST_HIDDEN) * measured)
