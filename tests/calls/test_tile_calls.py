"""Recorded calls of tile kernels, and the commands that take them or their results."""

import functools
import json
import runpy
import sys

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from host_gpu import use_host_memory
from support import ROOT, python, run_cli

from coopbench.calls.loading import description_of, load_calls
from coopbench.calls.made_up_data import kernel_arguments
from coopbench.calls.tuning import recorded_spans, tune_calls
from coopbench.tile import kernel as tile_kernel
from coopbench.tuning.search.effort import Settings
from coopbench.tuning.study.fleet import Fleet
from coopbench.tuning.study.tuner import Tuner

sys.path.insert(0, str(ROOT / "tests" / "tile"))
from tile_tuning import NotingBuilders, TileGpu

TARGET = FakeDriver().targets[0]
KERNELS = """
from coopbench import tile

@tile.jit
def shift(x, out, by=1, is_negated=False):
    row = tile.program_id(0) + tile.num_programs(0) * tile.program_id(1)
    t = tile.load(x[row]) + by
    tile.store(out[row], -t if is_negated else t)

@tile.jit
def segment_sums(x, offsets, out):
    row = tile.program_id()
    out[row] = tile.load(x[offsets[row] : offsets[row + 1]]).sum()
"""


@pytest.fixture
def driver():
    return FakeDriver()


@pytest.fixture
def kernels(calls_file, shipped, tmp_path, driver, monkeypatch):
    """They are on a stand-in driver, and are recorded."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    monkeypatch.setattr(tile_kernel, "default_runtime", functools.cache(driver.runtime))
    scope = {"__file__": str(tmp_path / "kernels.py"), "__name__": "kernels"}
    exec(compile(KERNELS, scope["__file__"], "exec"), scope)
    return scope


@pytest.mark.slow
def test_a_recorded_call_is_planned_to_the_very_launch_that_it_made(kernels, calls_file, driver):
    shift, address = kernels["shift"], new_address()
    x, out = DeviceArray((6, 64), "int8", address=address), DeviceArray((6, 64), "int8")
    later = DeviceArray((6, 64), "int8", address=address + 16)
    shift[6](x, out)
    shift[3, 2](x, x, np.int64(1))
    shift[6](later, x, is_negated=True)
    shift[0](x, out)
    recorded, notes = load_calls(calls_file)
    assert not notes
    assert [(call.grid, call.shared_memory) for call, _ in recorded] == [
        ((6, 1, 1), {}),
        ((3, 2, 1), {(0, 1): "same"}),
        ((6, 1, 1), {(0, 1): "tangled"}),
    ]
    assert description_of(recorded[1].call) == "shift(x=int8[6, 64], out=int8[6, 64], by=1, is_negated=False)"
    for (call, _), made in zip(recorded, driver.launches, strict=True):
        (launch,) = call.plan(TARGET).build().launches
        assert (launch.kernel.cubin.image, launch.grid) == (driver.modules[made.function], made.grid)

    apart, same, tangled = (kernel_arguments(call) for call, _ in recorded)
    assert not np.shares_memory(apart["x"], apart["out"])
    assert same["x"].ctypes.data == same["out"].ctypes.data
    assert tangled["x"].ctypes.data - tangled["out"].ctypes.data == 16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": [0, 1, 1]}, "grid"),
        ({"grid": [1, 70_000, 1]}, '"call.grid" is wrong'),
        ({"shared": [{"array": 2, "earlier": 0, "distance": 0}]}, '"call.shared" is wrong: array 2'),
        ({"shared": [{"array": 1, "earlier": 0, "distance": 3}]}, "does not go with its misalignment"),
    ],
)
def test_a_damaged_line_is_refused(kernels, calls_file, change, message):
    kernels["shift"][6](DeviceArray((6, 64), "int8"), DeviceArray((6, 64), "int8"))
    line = json.loads(calls_file.read_text())
    calls_file.write_text(json.dumps(line | {"call": line["call"] | change}))
    with pytest.raises(ValueError, match=f"line 1.*{message}"):
        load_calls(calls_file)


def test_a_call_of_a_kernel_whose_parameters_have_changed_is_skipped(kernels, calls_file, tmp_path):
    kernels["shift"][6](DeviceArray((6, 64), "int8"), DeviceArray((6, 64), "int8"))
    (tmp_path / "kernels.py").write_text(KERNELS.replace("is_negated", "negates"))
    recorded, (note,) = load_calls(calls_file)
    assert not recorded and "has other parameters now" in note


@pytest.mark.slow
def test_recorded_calls_are_tuned_and_their_results_are_listed_and_reported(kernels, calls_file, driver, monkeypatch):
    shift = kernels["shift"]
    for rows in (64, 60):
        shift[rows](DeviceArray((rows, 1000)), DeviceArray((rows, 1000)))
    kernels["segment_sums"][4](DeviceArray((99,)), DeviceArray((5,), "int64"), DeviceArray((4,)))
    (group,), (note,) = recorded_spans(load_calls(calls_file).calls, TARGET)
    assert group.job[0].call.description == "shift float32 at 2 shapes"
    assert "the lengths of their tiles are in their data" in note
    assert driver.launches[0].block != (128, 1, 1)

    def run(knobs, arrays):
        arrays["out"][:] = arrays["x"] + 1

    use_host_memory(monkeypatch)
    gpu = TileGpu(run, lambda knobs: 1 if knobs["threads_per_program"] == 128 else 2)
    fleet = Fleet([TARGET], open_tuner=functools.partial(Tuner, builders=NotingBuilders(["out"]), gpu=gpu))
    (outcome,) = tune_calls(calls_file, fleet, Settings(trials=16))
    assert {trial.status for trial in outcome.trials} == {"ok"} and not outcome.notes
    shift[60](DeviceArray((60, 1000)), DeviceArray((60, 1000)))
    assert driver.launches[-1].block == (128, 1, 1)

    listed = run_cli("policy", "list", "--workload", "shift")
    assert "128 × 8" in listed.stdout and "width 961 to 1,024, rows 33 to 64" in listed.stdout, listed.stderr
    page = calls_file.with_name("report.html")
    report = run_cli("report", "--output", page)
    assert report.returncode == 0, report.stderr
    assert "shift float32" in page.read_text() and "2.00×" in page.read_text()


@pytest.mark.parametrize("command", [["tune"], ["bench"], ["policy", "show"]])
def test_a_command_that_names_a_tile_kernel_says_how_to_give_it_a_call(tmp_path, home, command):
    (tmp_path / "kernels.py").write_text(KERNELS)
    run = run_cli(*command, "kernels.py:shift", cwd=tmp_path)
    assert run.returncode and "shift is a tile kernel" in run.stderr and "--calls" in run.stderr


PROGRAM = f"""{KERNELS}
if __name__ == "__main__":
    import numpy as np
    x = np.ones((64, 1000), np.float32)
    shift[64](x, np.empty_like(x), 2)
"""


@pytest.mark.slow
def test_a_built_cache_serves_a_tile_kernel_on_any_card_of_its_architecture(tmp_path, home, monkeypatch):
    on_a_card = runpy.run_path(str(ROOT / "tests/calls/building/test_build_command.py"))["ON_A_CARD"]
    (tmp_path / "program.py").write_text(PROGRAM)
    arguments = "-c", on_a_card, "program.py"
    run = python(*arguments, "NVIDIA H200", 132, "cold", cwd=tmp_path, env={"COOPBENCH_RECORD": "calls.jsonl"})
    assert run.returncode == 0, run.stderr
    monkeypatch.setenv("COOPBENCH_CACHE", str(tmp_path / "cache"))
    run = run_cli("build", "program.py:shift", "--arch", "H200", cwd=tmp_path)
    assert run.returncode and "shift is a tile kernel" in run.stderr
    run = run_cli("build", "--calls", "calls.jsonl", "--arch", "sm_90", "--jobs", 2, cwd=tmp_path)
    assert run.returncode == 0 and "warning" not in run.stderr, run.stderr
    for card in (("NVIDIA H200", 132), ("A slice of another", 4)):
        run = python(*arguments, *card, "built", cwd=tmp_path)
        assert (run.returncode, run.stdout) == (0, "1\n"), run.stderr
