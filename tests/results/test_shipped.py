"""The tables and records that come with the package."""

import importlib
import itertools
from dataclasses import replace
from pathlib import Path

import made_up
import numpy as np
import pytest

import coopbench as cb
from coopbench.cli.sources import list_studies
from coopbench.ops import registry
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.views import View
from coopbench.results import paths
from coopbench.results.archive import shipped_files
from coopbench.results.records import read_records
from coopbench.results.tables import read_table, store_entries, table_for
from coopbench.tuning.space import policy_choice
from coopbench.tuning.space.builder import SpaceBuilder
from coopbench.tuning.space.policy_choice import choose_policy, lookup_for

GPUS = H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
#: These winners name a knob or a value that their kernel's space lacks, so calls get only their block shape as it was
#: measured. Each leaves this list once `make tables` has run its study again.
TO_MEASURE_AGAIN = {
    *itertools.product(GPUS, ["ops.reduce"], ["int8", "float16", "float32", "int32", "int64"], [LONG]),
    *itertools.product([H100], ["ops.runs"], ["float32", "int32"], [LONG]),
    *itertools.product([H200], ["ops.runs"], ["int32", "int64"], [LONG]),
    *itertools.product([H200], ["ops.scan"], ["float16", "bfloat16"], [32, 128, 512]),
    *((H200, "ops.scan", *each) for each in [("int8", 32), ("float32", 512), ("int32", 512), ("int64", 128)]),
}


@pytest.fixture
def make_tables(monkeypatch):
    """The script behind `make tables`."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("tables")


@pytest.mark.parametrize("gpu", GPUS)
def test_make_tables_has_no_study_left_to_run(make_tables, gpu):
    trials = make_tables.shipped_trials(gpu)
    for job in make_tables.all_studies():
        done = trials[problem := make_tables.problem_of(job)]
        assert done >= make_tables.TRIALS or make_tables.is_exhausted(job, done, Arch(90)), problem


@pytest.mark.slow
def test_every_study_has_a_winner_that_is_used_as_it_was_measured(home, monkeypatch, make_tables):
    builders = {}

    def shared_builder(workload, *problem):
        """Probing a kernel's wrappers takes nearly all of a lookup's time, and gives the same for both GPUs."""
        key = workload, *problem
        if key not in builders:
            builders[key] = SpaceBuilder(workload, *problem)
        return builders[key]

    monkeypatch.setattr(policy_choice, "SpaceBuilder", shared_builder)
    studies = [*make_tables.all_studies(), *list_studies(["ops.*"], None, None)]
    fitted = set()
    for (workload, dtype, size), gpu in itertools.product(studies, GPUS):
        policy = choose_policy(workload, dtype, size, Target(Arch(90), gpu))
        entry = policy._entry
        assert (entry.gpu, entry.problem.dtype, entry.winner) == (gpu, dtype.name, True), (workload.name, dtype, size)
        assert entry.shape == (policy.knobs["threads_per_block"], policy.knobs["items_per_thread"])
        if not entry.knobs.items() <= policy.knobs.items():
            fitted.add((gpu, workload.name, dtype.name, size))
    assert fitted == TO_MEASURE_AGAIN


def test_every_winner_has_its_record_and_the_records_are_small():
    records = map(read_records, shipped_files())
    timed = {(study.gpu, trial.key, trial.time_ms) for study, trials in records for trial in trials}
    for table in paths.SHIPPED_TABLES.glob("*.json"):
        winners = [entry for entry in read_table(table) if not entry.region]
        assert {(entry.gpu, frozenset(entry.knobs.items()), entry.time_ms) for entry in winners} <= timed
    assert paths.SHIPPED_TRIALS.stat().st_size < 1_000_000


def test_another_card_borrows_from_the_faster_one(home):
    for study in list_studies(["scan", "ops.long_scan"], ["int32"], None):
        assert choose_policy(*study, Target(Arch(90), "Another"))._entry.gpu == "NVIDIA H200"


@pytest.mark.parametrize("name", ["radix_sort", "merge_sort", "sort"])
def test_a_sort_of_pairs_has_a_winner_for_each_two_widths(home, name):
    for key, value in itertools.product(
        ["uint8", "float16", "int32", "float64"], ["int8", "uint16", "float32", "int64"]
    ):
        entry = cb.find_policy(name, key, value_dtype=value, arch="sm_90")._entry
        assert entry.winner
        assert (entry.problem.item_bytes, entry.problem.value_bytes) == (
            np.dtype(key).itemsize,
            np.dtype(value).itemsize,
        )


@pytest.mark.parametrize(("gpu", "dtype"), [("Another", "float16"), (GPUS[0], "bfloat16")])
def test_a_winner_for_rows_of_a_fold_serves_only_its_own_size(home, gpu, dtype):
    target = Target(Arch(90), gpu)
    ((workload, item, _),) = list_studies(["ops.reduce"], [dtype], [128])
    knobs = choose_policy(workload, item, 128, target).knobs
    own = replace(made_up.entry(gpu=gpu, arch="sm_90"), problem=workload.problem(item, 128), knobs=knobs)
    store_entries([own], table_for(own, paths.tables_dir()))
    used = {size: choose_policy(workload, item, size, target)._entry for size in (112, 128, 160, LONG)}
    assert [size for size, entry in used.items() if entry == own] == [128]
    assert used[LONG].problem.size == LONG


@pytest.mark.parametrize(
    ("shape", "has_winner"), [((1000, 70_000), True), ((4096, 4096), False), ((128, 1 << 18), False)]
)
def test_a_winner_for_columns_serves_only_arrays_like_its_studys(home, shape, has_winner):
    workload, item = registry.workloads()["ops.column_scan"], parse_dtype("float32")
    facts = {"rows": [View.dense(item, shape).permuted([1, 0])], "work": item, "multiprocessors": 132}
    policy = lookup_for(workload, item, Target(Arch(90), GPUS[1])).policy(Query(LONG, facts=facts))
    assert (policy.source == "measured") == has_winner
