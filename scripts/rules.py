"""Tunes operations over a span of widths, and adds their rules to the package. `tables.py` calls it.

The winners must be shipped first, since a rule is measured against them, and they serve wherever it has a gap.
"""

import itertools
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace

import ship

from coopbench.calls.samples import Member, Sampler, by_rule, span_jobs
from coopbench.calls.sizes import members_of, source_of
from coopbench.calls.tuning import run_spans
from coopbench.ops import registry
from coopbench.ops.core.row_sizes import size_for
from coopbench.ops.workloads.rows import LEAST_GAIN
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target, current_gpu
from coopbench.results.entries import Entry
from coopbench.results.rules import width_alignment
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.workload.axes import SampledPoint

#: Each workload and dtype that gets a rule.
RULES = list(itertools.product(["ops.reduce", "ops.scan", "ops.softmax"], ["bfloat16", "float32"]))
#: Wider rows run at the memory's speed with almost any knobs.
WIDTHS = range(8, 257)
_SECONDS, _MOST_KERNELS = 90, 12
# A study's first half is mostly the host's work, so two take turns on the GPU. A third's data would not fit 80 GB.
_STUDIES_AT_ONCE = 2
# Each sample reads and writes this much in all, which is over twice what a GPU's cache holds.
_SAMPLE_BYTES = 1 << 27
# A shipped rule has no limit on the count of rows, so a build ahead needs no further kernels for larger counts.
_MOST_ROWS = 1 << 40


def sampled_widths(dtype: ItemType) -> list[int]:
    """One for each size and alignment. Those decide a call's kernel, so a rule serves none that was not timed."""
    by_kernel = {(size_for(width, WIDTHS[-1]), width_alignment(width, dtype.size)): width for width in WIDTHS}
    return list(by_kernel.values())


def samples_of(workload: str, dtype: ItemType, gpu: Target) -> list[Member]:
    """Calls of many widths and one size in bytes, which all count as having the same rows."""
    items = _SAMPLE_BYTES // dtype.size // (1 if workload == "ops.reduce" else 2)
    widths = sampled_widths(dtype)
    # The search takes the first samples, so those must be spread over the span.
    random.Random(0).shuffle(widths)
    points = [SampledPoint({"size": width, "rows": items // width}, stretch=0) for width in widths]
    members = members_of(source_of(registry.workloads()[workload]), dtype, points, Sampler(gpu))
    return list(map(_with_most_rows, members))


def _with_most_rows(member: Member) -> Member:
    place = member.position.place._replace(rows=_MOST_ROWS)
    return member._replace(position=member.position._replace(place=place), cost_ms=1)


def tune_rule(workload: str, dtype: str, fleet: Fleet, settings: Settings) -> list[Entry]:
    """The regions that are worth shipping. They leave out calls of a few rows, whose knobs go by their count."""
    started = time.monotonic()
    groups = by_rule(samples_of(workload, parse_dtype(dtype), fleet.cards[0]))
    (outcome,) = run_spans(span_jobs(groups, _MOST_KERNELS), fleet, settings, started)
    gaining = [entry for entry in outcome.entries if (entry.gain_over_previous or 0) >= LEAST_GAIN]
    return [replace(entry, min_rows=MOST_SPREAD_ROWS + 1, example=None) for entry in gaining]


def _tune_on_this_gpu(workload: str, dtype: str, deadline: float) -> list[Entry]:
    if time.time() > deadline:
        print(f"No time was left for the rule '{workload} {dtype}'. Name it to tune it.")
        return []
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        return tune_rule(workload, dtype, Fleet([current_gpu()]), Settings(time_budget=_SECONDS))


def ship_rules(rules: Sequence[tuple[str, str]], deadline: float) -> None:
    """None is started after the deadline."""
    with ProcessPoolExecutor(_STUDIES_AT_ONCE, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for future in as_completed([pool.submit(_tune_on_this_gpu, *rule, deadline) for rule in rules]):
            ship.add_entries(future.result())
