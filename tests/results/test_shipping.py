"""The scripts that add a GPU's measurements to the package."""

import importlib
from pathlib import Path

import pytest
from fake_driver import DeviceArray, FakeDriver
from made_up import tuned, write
from op_functions import function_on
from spans import KnobBuilders, ShapesGpu, scripted_fleet

import coopbench as cb
from coopbench.results import paths
from coopbench.results.archive import replace_shipped_files, shipped_files
from coopbench.tuning.search.effort import Settings


@pytest.fixture
def script(shipped, tmp_path, monkeypatch):
    """Imports a script, which then ships to a package that has no tables or records."""
    monkeypatch.setattr(paths, "SHIPPED_TRIALS", tmp_path / "trials.tar.xz")
    replace_shipped_files([])
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


def test_a_shipped_study_is_read_as_it_was_written_until_a_longer_one_outdoes_it(script, tmp_path):
    first = write(tmp_path / "first/trials/first.jsonl", tuned())
    write(tmp_path / "first/trials/users.jsonl", tuned(), "norm", code="abc")
    script("ship").main(tmp_path / "first")
    assert cb.load_results("shipped").equals(cb.load_results(first))

    write(tmp_path / "second/trials/second.jsonl", [*tuned(), *tuned()], day=2)
    script("ship").main(tmp_path / "second")
    assert [file.name for file in shipped_files()] == ["second.jsonl"]


@pytest.mark.slow
def test_a_shipped_rule_serves_its_widths_and_alignments_at_any_count_of_many_rows(script, tmp_path, monkeypatch):
    rules = script("rules")
    monkeypatch.setattr(rules, "WIDTHS", range(641, 2049))
    monkeypatch.setattr(rules, "_SAMPLE_BYTES", 1 << 22)
    gpu = ShapesGpu(lambda knobs, rows, width: 1 if knobs["threads_per_block"] == (64 if width % 4 else 512) else 2)
    with monkeypatch.context() as tuning:
        tuning.setenv("COOPBENCH_HOME", str(tmp_path / "tuning"))
        entries = rules.tune_rule("ops.softmax", "float32", scripted_fleet(gpu, KnobBuilders()), Settings(trials=40))
    script("ship").add_entries(entries)

    driver = FakeDriver()
    softmax = function_on(driver.runtime(), "softmax")

    def threads(rows, width):
        softmax(x := DeviceArray((rows, width)), out=x)
        return driver.launches[-1].block[0]

    for rows in 257, 5000, 1 << 20:
        assert [threads(rows, width) for width in (776, 777, 1024, 1998, 2000)] == [512, 64, 512, 64, 512]
    assert threads(8, 1024) != 512
