"""A program, tables, winners and trial records from release 9d4fb36, and calls from 068b43d, still work."""

import runpy
import shutil

import pytest
from support import ROOT, python

import coopbench as cb
from coopbench.calls.loading import description_of, load_calls
from coopbench.ops import registry
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Arch, Target
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tuning.space.policy_choice import choose_policy

RELEASED = ROOT / "tests/released"


@pytest.fixture
def program(shipped, home):
    shutil.copytree(RELEASED / "home", home)
    return runpy.run_path(str(RELEASED / "program.py"))


@pytest.mark.kernel
def test_the_program_runs(program, recwarn):
    program["main"]()
    assert not [warning for warning in recwarn if "Tune it again" in str(warning.message)]


@pytest.mark.parametrize("entry", read_table(RELEASED / "tuned.json"), ids=lambda entry: entry.problem.workload)
def test_the_winners_of_users_kernels_still_apply(program, entry):
    policy = program[entry.problem.workload].policy(arch="sm_90")
    assert (policy.source, policy.knobs, policy.table) == ("measured", entry.knobs, str(RELEASED / "tuned.json"))


def test_the_wrappers_table_still_applies(program):
    (winner,) = (entry for entry in read_table(RELEASED / "home/tables/scripted-gpu.json") if entry.winner)
    assert cb.find_policy("scan", "int32", size=256, arch="sm_90").knobs == winner.knobs


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("entry", read_table(RELEASED / "operations.json"), ids=lambda entry: entry.problem.workload)
def test_the_winners_of_operations_still_apply(shipped, home, entry):
    (home / "tables").mkdir(parents=True)
    shutil.copy(RELEASED / "operations.json", home / "tables")
    workload, dtype = registry.workloads()[entry.problem.workload], parse_dtype(entry.problem.dtype)
    own, narrower = (
        choose_policy(workload, dtype, size, Target(Arch(90), entry.gpu))
        for size in (entry.problem.size, entry.problem.size * 3 // 4)
    )
    assert own._entry == entry
    assert (own.knobs["threads_per_block"], own.knobs["items_per_thread"]) == entry.shape
    if entry.problem.workload in ("ops.reduce", "ops.scan", "ops.softmax"):
        assert own.knobs["vector_items"] * dtype.size == 16
    else:
        assert narrower._entry == entry


def test_the_trial_records_open_whole():
    paths = sorted((RELEASED / "home/trials").iterdir())
    counts = [len(path.read_text().splitlines()) - 1 for path in paths]
    assert [len(read_records(path)[1]) for path in paths] == counts
    assert len(cb.load_results(RELEASED / "home/trials")) == sum(counts)


def test_the_recorded_calls_load_whole_and_can_be_planned():
    recorded, notes = load_calls(RELEASED / "calls.jsonl")
    assert not notes
    assert [description_of(call) for call, _ in recorded] == [
        "ops.reduce(x=float32[3, 20], initial=given, op=max, axis=-1)",
        "ops.scan(x=int32[6], exclusive=True, dtype=int32, out=in place)",
        "ops.sort(x=float32[3, 10] strided, values=float32[3, 10] strided, descending=True)",
        "ops.topk(x=float32[3, 20], lengths=int64[3], k=2)",
        "ops.softmax(x=float32[20], offsets=int64[3])",
        "ops.select(x=int32[6], flags=bool[6])",
        "ops.runs(x=int32[6], count=int64[1])",
        "ops.bincount(x=int32[6], bins=16)",
        "ops.kth(x=float32[3, 20], k=1)",
        "ops.argsort(x=float32[3, 20], axis=0)",
    ]
    assert all(call.plan(Target(Arch(90))).launches for call, _ in recorded)


def test_importing_the_package_loads_nothing_but_its_hooks():
    run = python(
        "-c", "import sys, coopbench; print(*sorted(m for m in sys.modules if m.startswith(('coopb', 'num'))))"
    )
    hooks = ["coopbench.primitives", "coopbench.primitives.runtime", "coopbench.primitives.runtime.bridges"]
    assert run.stdout.split() == ["coopbench", *hooks], run.stderr
