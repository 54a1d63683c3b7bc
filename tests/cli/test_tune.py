import json

import pytest
from support import ROOT, coopbench, python, run_cli

from coopbench.primitives.targets import current_gpu
from coopbench.results.records import read_records
from coopbench.results.tables import read_table

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_an_estimate_is_built_recorded_stored_and_used(home):
    run = run_cli("tune", "scan", "--arch", "sm_86", "--dtype", "i4", "--trials", 4, "--jobs", 1, hide_gpu=True)
    assert run.returncode == 0, run.stderr
    assert "estimated" in run.stdout
    assert "ms" not in run.stdout.split()

    (table,) = (home / "tables").glob("*.json")
    assert {(e.source, e.arch, e.gpu, e.time_ms, e.gain) for e in read_table(table)} == {
        ("estimated", "sm_86", None, None, None)
    }
    study, trials = read_records(*(home / "trials").iterdir())
    assert study.source == "estimated"
    assert len({frozenset(trial.knobs.items()) for trial in trials}) == 4
    assert all(trial.registers and trial.occupancy and trial.time_ms is None for trial in trials)

    shown = json.loads(run_cli("policy", "show", "scan", "--dtype", "int32", "--arch", "sm_86", "--json").stdout)
    assert (shown["source"], shown["match"]) == ("estimated", "")
    assert shown["knobs"] == min(trials, key=lambda trial: trial.score).knobs
    code = "import coopbench as cb; p = cb.block.inclusive_sum('int32', tile_size=2048).policy; print(p.table, p.match)"
    assert python("-c", code, env=NO_GPU | {"COOPBENCH_ARCH": "sm_86"}).stdout.strip() == str(table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --arch sm_80 --require-gpu", "--require-gpu needs an sm_80 GPU"),
        ("tune", "--arch sm_80"),
        ("tune sorting --arch sm_80", "radix_sort"),
        ("tune --arch 80", "like 'sm_80'"),
        ("tune --arch sm_80 --dtype int33", "not a dtype"),
        ("tune merge_sort --arch sm_80 --size 1023", "power of two"),
        ("policy show scann", "not a workload"),
    ],
)
def test_a_mistake_gets_one_line(home, arguments, message):
    run = run_cli(*arguments.split(), hide_gpu=True)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert message in line
    assert not home.exists()


def test_policy_show_says_why(home):
    assert "sm_90 is the nearest" in run_cli("policy", "show", "scan", "--arch", "sm_89", hide_gpu=True).stdout
    assert "CUB's defaults" in run_cli("policy", "show", "scan", hide_gpu=True).stdout


def test_doctor(home):
    run = run_cli("doctor")
    assert run.returncode == 0, run.stdout
    assert {"driver", "GPU", "compiler", "CUB", "Numba", "MLIR", "build"} <= {
        line.split()[1] for line in run.stdout.splitlines()
    }
    (home / "tables").mkdir()
    (home / "tables/broken.json").write_text("{")
    run = run_cli("doctor")
    assert run.returncode == 1
    assert "broken.json" in run.stdout


@pytest.mark.gpu
def test_a_new_process_uses_what_tune_measured(home):
    run = coopbench("tune", "scan", "--dtype", "int32", "--trials", 8, "--jobs", 4)
    assert run.returncode == 0, run.stderr
    (row,) = (line for line in run.stdout.splitlines() if line.startswith("scan int32 2048"))
    over_before, over_defaults = (float(cell.removesuffix("×")) for cell in row.split() if cell.endswith("×"))
    assert 1 <= over_before < over_defaults
    (table,) = (home / "tables").glob("*.json")
    assert {(e.source, e.gpu) for e in read_table(table)} == {("measured", current_gpu().gpu)}
    example = python(ROOT / "examples/scan_tiles.py")
    assert f"Matches NumPy, with measured knobs from {table}" in example.stdout, example.stderr


@pytest.mark.gpu
def test_another_cards_architecture_is_never_timed(home):
    other = "sm_75" if current_gpu().arch.number != 75 else "sm_80"
    assert coopbench("tune", "copy", "--arch", other, "--dtype", "int32", "--trials", 1).returncode == 0
    assert [path.name for path in (home / "tables").glob("*.json")] == [f"{other}-estimated.json"]
