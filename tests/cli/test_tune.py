import dataclasses
import json

import pytest
from support import ROOT, coopbench, python, run_cli

import coopbench as cb
from coopbench.calls.building.builder import models_with_tables
from coopbench.cli import build, doctor
from coopbench.primitives.machine import targets
from coopbench.primitives.machine.targets import Arch, Target, current_gpu
from coopbench.results.records import read_records
from coopbench.results.tables import read_table, store_entries, table_for
from coopbench.tuning.measure import estimate

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.slow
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


def test_an_estimate_for_a_card_uses_its_figures_and_is_found_on_it(home, monkeypatch):
    cards, estimator = [], estimate.Estimator
    monkeypatch.setattr(estimate, "Estimator", lambda *given: cards.append(given[2]) or estimator(*given))
    run = run_cli("tune", "copy", "--arch", "l4", "--dtype", "i4", "--trials", 1, "--jobs", 1)
    assert run.returncode == 0, run.stderr
    assert "Winners for L4: estimated" in run.stdout
    assert [(card.name, card.memory_gb_per_s) for card in cards] == [("L4", 300)]
    assert read_records(*(home / "trials").iterdir())[0].estimated_for == "L4"
    entries = read_table(home / "tables/l4-estimated.json")
    assert {(entry.arch, entry.gpu, entry.estimated_for) for entry in entries} == {("sm_89", None, "L4")}

    for name in (None, "RTX 4090"):
        others = [dataclasses.replace(entry, estimated_for=name) for entry in entries]
        store_entries(others, table_for(others[0], home / "tables"))
    for gpu, table in [("NVIDIA L4", "l4"), ("NVIDIA GeForce RTX 4090", "rtx-4090"), ("NVIDIA L40S", "sm_89")]:
        monkeypatch.setattr(targets, "_assumed_gpu", Target(Arch(89), gpu))
        assert cb.block.load("int32").policy.table == str(home / f"tables/{table}-estimated.json")
    assert "l4-estimated.json" in run_cli("policy", "show", "copy", "--arch", "L4").stdout
    assert models_with_tables(Arch(89), []) == ["NVIDIA GeForce RTX 4090", "NVIDIA L4"]


@pytest.mark.parametrize(("card", "table"), [("h200", "nvidia-h200"), ("H100", "nvidia-h100-80gb-hbm3")])
def test_a_named_card_gets_its_own_measurements(home, card, table):
    shown = json.loads(run_cli("policy", "show", "scan", "--arch", card, "--json").stdout)
    assert shown["table"].endswith(f"{table}.json")
    assert "measured on" not in shown["match"]


def test_a_build_for_a_card_is_for_each_name_that_the_driver_gives_it():
    names = [target.gpu for target in build._targets(["a100 40gb", "sm_90a"])]
    assert names == ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB", None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --arch sm_80 --require-gpu", "--require-gpu needs an sm_80 GPU"),
        ("tune", "--arch sm_80"),
        ("tune sorting --arch sm_80", "radix_sort"),
        ("tune --arch L4 --require-gpu", "--require-gpu needs an L4 GPU"),
        ("tune --arch a100", "could be any of"),
        ("build --arch H1000", "or name one of"),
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


def test_doctor(home, monkeypatch):
    monkeypatch.delitem(doctor._CHECKS, "PyTorch")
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


@pytest.mark.parametrize(
    ("torch", "finding"),
    [
        ("__version__ = '2.6.0'", "ok    PyTorch   2.6.0; with it imported first, a block scan builds"),
        ("import coopbench.primitives.build.toolchain as t; t.linker_version = lambda: (12, 0)", "Run: pip install"),
        ("import os; os.abort()", "FIX   PyTorch   with PyTorch imported first, a build crashes"),
    ],
    ids=["harmless", "older linker", "crash"],
)
@pytest.mark.slow
def test_doctor_builds_with_pytorch_imported_first(home, tmp_path, monkeypatch, torch, finding):
    (tmp_path / "torch.py").write_text("__version__ = ''\n" + torch)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(doctor, "_CHECKS", {"PyTorch": doctor._CHECKS["PyTorch"]})
    run = run_cli("doctor")
    assert finding in run.stdout
    assert run.returncode == (not finding.startswith("ok"))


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
