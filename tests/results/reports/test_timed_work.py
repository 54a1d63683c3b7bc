"""Records say what their times are for, and reports know that of the records from before they did."""

from dataclasses import replace

import pytest
from made_up import run, tuned
from scripted import TARGET, ScriptedBuilders, ScriptedGpu, doubling

import coopbench as cb
from coopbench.benchmarking.workloads import make_benchmark
from coopbench.ops import registry
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.results.entries import Problem
from coopbench.results.records import Study, read_records, record_line
from coopbench.results.reports.timed_work import timed_on
from coopbench.tuning.measure.cases import Case
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.tuner import Tuner
from coopbench.tuning.workload.callbacks import Callback
from coopbench.workloads.kernels import WORKLOADS

ITEMS = 1 << 18
EVERY_WORKLOAD = WORKLOADS | registry.workloads()


def reported(workload, size, items, **fields):
    code = "ops" if workload.startswith("ops.") else None
    usual = {"code": code, "entrant": None, "call": None, "latency": False, "work": None}
    return timed_on({"workload": workload, "size": size, "items": items} | usual | fields).whole_text


@pytest.mark.parametrize("name", EVERY_WORKLOAD)
def test_a_study_is_reported_with_its_real_inputs(name):
    workload = EVERY_WORKLOAD[name]
    for size in workload.sizes:
        case = Case(workload, workload.dtypes[0], size, ITEMS)
        data = next(iter(case.arrays.values()))
        expected = f"{data.size:,} items"
        if data.ndim == 2:
            expected += f": {len(data):,} {'rows' if len(data) > 1 else 'row'} of {data.shape[1]:,}"
        if "topk" in name:
            expected += f", k = {case.arrays['keys'].shape[1]:,}"
        elif name == "ops.kth":
            expected += f", k = {size // 2:,}"
        elif "counts" in case.arrays:
            expected += ": 256 bins"
        assert reported(name, size, case.items, work=workload.describe_work(case.arguments)) == expected


@pytest.mark.parametrize("name", [name for name, workload in registry.workloads().items() if workload.benchmarked])
def test_a_benchmark_describes_its_own_rows(name):
    workload = EVERY_WORKLOAD[name]
    benchmark = make_benchmark(workload, workload.dtypes[0], 1000, ITEMS, Target(Arch(90)))
    own_ks = {"ops.halving_topk": 16, "ops.large_halving_topk": 64}
    k = f", k = {own_ks.get(name, 32)}" if "topk" in name else ""
    assert benchmark.workload.describe_work(benchmark.case.arguments) == f"262,000 items: 262 rows of 1,000{k}"


def test_a_study_writes_its_workloads_description(home):
    workload = replace(doubling()._workload, describe=Callback("describe", lambda out: f"{out.size} items: doubled"))
    with Tuner(TARGET, jobs=1, builders=ScriptedBuilders(), gpu=ScriptedGpu()) as tuner:
        outcome = tuner.tune(workload, workload.dtypes[0], 32, Settings(trials=2))
    study, _ = read_records(outcome.records)
    assert study.work == f"{study.items} items: doubled"


def test_a_report_needs_to_know_nothing_of_an_operation(tmp_path):
    work = "4,096 items: 2 rows of 2,048, 3 passes"
    problem = Problem("ops.newcomer", "int32", 4, size=7, code="ops")
    study = Study(problem=problem, source="measured", arch="sm_90", gpu="Card", versions={}, items=4096, work=work)
    (records := tmp_path / "a.jsonl").write_bytes(b"".join(map(record_line, [study, *tuned()])))
    run("report", records, "-o", tmp_path / "a.csv")
    run("report", tmp_path / "a.csv", "-o", tmp_path / "a.md")
    assert work in (tmp_path / "a.md").read_text()
    assert list(cb.compare_runs(records, records).timed_on_a) == [work]


@pytest.mark.parametrize(
    ("workload", "size", "items", "entrant", "expected"),
    [
        ("scan", 2048, 4096, None, "4,096 items: 2 tiles of 2,048"),
        ("scan", 2048, 5000, None, "5,000 items"),
        ("large_topk", None, 100_514, None, "100,514 items: 2 rows of 50,257, k = 2,048"),
        ("ops.topk", 512, 1024, None, "1,024 items: 2 rows of 512, k = 32"),
        ("ops.few_rows_topk", 128, 1 << 21, None, "2,097,152 items: 8 rows of 262,144, k = 128"),
        ("ops.few_rows_topk", 128, 1024, "coopbench", "1,024 items: 8 rows of 128, k = 32"),
        ("ops.long_softmax", 57_344, 114_686, None, "114,686 items: 2 rows of 57,343"),
        ("ops.long_softmax", 57_344, 114_688, "coopbench", "114,688 items: 2 rows of 57,344"),
        ("ops.long_sort", 1 << 26, 1 << 17, None, "131,072 items: 1 row of 131,072"),
        ("ops.kth", 2048, 4096, None, "4,096 items: 2 rows of 2,048, k = 1,024"),
        ("ops.bincount", 1 << 26, 1000, None, "1,000 items: 256 bins"),
        ("ops.runs", 1 << 26, 1001, None, "1,000 items"),
        ("ops.select", 1 << 26, 1000, None, "1,000 items"),
    ],
)
def test_a_record_that_does_not_describe_its_work(workload, size, items, entrant, expected):
    assert reported(workload, size, items, entrant=entrant) == expected


def test_a_users_kernel_is_not_taken_for_a_built_in_one():
    assert reported("topk", 100, 400, code="0123456789ab") == "400 items"
