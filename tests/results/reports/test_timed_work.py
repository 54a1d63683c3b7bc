"""Reports say what a time is for from a record alone. Here that is checked against each workload's real inputs."""

import pytest

from coopbench.benchmarking.tasks import make_task
from coopbench.ops import registry
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.results.reports.timed_work import timed_on, timed_work
from coopbench.tuning.measure.cases import Case
from coopbench.workloads.kernels import WORKLOADS

ITEMS = 1 << 18
EVERY_WORKLOAD = WORKLOADS | registry.workloads()


def check(workload, size, case, entrant=None):
    problem = workload.problem(workload.dtypes[0], size)
    work = timed_work({**problem._asdict(), "items": case.items, "entrant": entrant})
    data = next(iter(case.arrays.values()))
    assert work.items == data.size
    if work.width:
        assert (work.items // work.width, work.width) == data.shape
    if "topk" in workload.name:
        assert work.k == case.arrays["keys"].shape[1]
    else:
        assert work.k == case.arguments.get("k")


@pytest.mark.parametrize("name", EVERY_WORKLOAD)
def test_what_a_study_timed(name):
    workload = EVERY_WORKLOAD[name]
    for size in workload.sizes:
        check(workload, size, Case(workload, workload.dtypes[0], size, ITEMS))


@pytest.mark.parametrize("name", [name for name, workload in registry.workloads().items() if workload.whole_call])
def test_what_a_benchmark_timed(name):
    workload = EVERY_WORKLOAD[name]
    task = make_task(workload, workload.dtypes[0], 1000, ITEMS, Target(Arch(90)))
    check(workload, task.size, task.case, "coopbench")


def test_a_users_kernel_is_not_taken_for_a_built_in_one():
    row = {"workload": "topk", "code": "0123456789ab", "size": 100, "items": 400, "entrant": None}
    assert timed_on(row | {"call": None, "latency": False}).whole_text == "400 items"


def test_a_long_sorts_time_is_for_its_whole_row():
    row = {"workload": "ops.long_sort", "code": "ops", "size": 1 << 26, "items": 1 << 17, "entrant": None}
    assert timed_on(row | {"call": None, "latency": False}).whole_text == "131,072 items: 1 row of 131,072"
