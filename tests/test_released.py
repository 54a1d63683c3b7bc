"""A program, tables, winners and trial records from release 9d4fb36 still work."""

import runpy
import shutil

import pytest
from support import ROOT, python

import coopbench as cb
from coopbench.results.records import read_records
from coopbench.results.tables import read_table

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


def test_the_trial_records_open_whole():
    paths = sorted((RELEASED / "home/trials").iterdir())
    counts = [len(path.read_text().splitlines()) - 1 for path in paths]
    assert [len(read_records(path)[1]) for path in paths] == counts
    assert len(cb.load_results(RELEASED / "home/trials")) == sum(counts)


def test_importing_the_package_loads_nothing_else():
    run = python("-c", "import sys, coopbench; print(sorted(m for m in sys.modules if m.startswith(('coopb', 'num'))))")
    assert run.stdout.strip() == "['coopbench']", run.stderr
