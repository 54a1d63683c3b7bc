"""Tunes operations over a span of widths, and adds their rules to the package. `tables.py` calls it.

The winners must be shipped first, since a rule is measured against them, and they serve wherever it has a gap.
"""

import itertools
import os
import tempfile
import time
from dataclasses import replace

import ship

from coopbench.calls.samples import Member, Sampler, by_rule, span_jobs
from coopbench.calls.sizes import members_of, source_of
from coopbench.calls.tuning import run_spans
from coopbench.ops import registry
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import Target
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.tables import read_table
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.workload.axes import sample_points

#: Each workload and dtype that gets a rule.
RULES = list(itertools.product(["ops.reduce", "ops.scan", "ops.softmax"], ["bfloat16", "float32"]))
WIDTHS = range(8, 32_769)
_SECONDS, _POINTS, _MOST_KERNELS = 45, 200, 12
# Each sample has this much input, which is more than a GPU's cache holds.
_SAMPLE_BYTES = 1 << 26
# A shipped rule goes by the width alone. A call's plan then holds for any count of rows, and so does a build ahead.
_MOST_ROWS = 1 << 40


def missing_rules(gpu: str | None) -> list[tuple[str, str]]:
    entries = [entry for table in paths.SHIPPED_TABLES.glob("*.json") for entry in read_table(table)]
    shipped = {(entry.problem.workload, entry.problem.dtype) for entry in entries if entry.region and entry.gpu == gpu}
    return [each for each in RULES if each not in shipped]


def samples_of(workload: str, dtype: ItemType, gpu: Target, point_count: int) -> list[Member]:
    """Calls of many widths and one size in bytes, which all count as having the same rows."""
    points = [
        point._replace(values={**point.values, "rows": _SAMPLE_BYTES // dtype.size // point.values["size"]})
        for point in sample_points({"size": WIDTHS}, point_count)
    ]
    members = members_of(source_of(registry.workloads()[workload]), dtype, points, Sampler(gpu))
    return [_with_most_rows(member) for member in members if member.position.problem.workload == workload]


def _with_most_rows(member: Member) -> Member:
    place = member.position.place._replace(rows=_MOST_ROWS)
    return member._replace(position=member.position._replace(place=place), cost_ms=1)


def tune_rule(workload: str, dtype: str, fleet: Fleet, settings: Settings, point_count: int = _POINTS) -> list[Entry]:
    """The entries to ship. They leave out calls of a few rows, which get their knobs by their count of rows."""
    started = time.monotonic()
    groups = by_rule(samples_of(workload, parse_dtype(dtype), fleet.cards[0], point_count))
    # Rows that are too long for one program are a group of their own, with a size that is not their width.
    by_width = [members for members in groups if members[0].position.problem.size is None]
    (outcome,) = run_spans(span_jobs(by_width, _MOST_KERNELS), fleet, settings, started)
    return [replace(entry, min_rows=MOST_SPREAD_ROWS + 1, example=None) for entry in outcome.entries]


def ship_rule(workload: str, dtype: str, gpu: Target) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["COOPBENCH_HOME"] = home
        ship.add_entries(tune_rule(workload, dtype, Fleet([gpu]), Settings(time_budget=_SECONDS)))
