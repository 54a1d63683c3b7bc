"""`cb.tune`, and `coopbench tune` over a span: from a step, through its rule, to the calls and reports after it."""

import contextlib
import functools
import json
import math
import re
import runpy
import sys

import numpy as np
import optuna
import pandas as pd
import pytest
from fake_driver import DeviceArray, FakeDriver, new_address
from host_gpu import use_host_memory
from numba import cuda
from op_functions import function_on
from optuna.storages.journal import JournalFileBackend, JournalStorage
from spans import TARGET, KnobBuilders, ShapesGpu, row_kernels_time, scripted_fleet, use_stand_ins
from support import ROOT, python, run_cli

import coopbench as cb
from coopbench.calls import steps, tuning
from coopbench.cli import tune as tune_command
from coopbench.kernels.autotune import Autotuned
from coopbench.results.records import read_records
from coopbench.results.tables import read_table
from coopbench.tile import kernel as tile_kernel
from coopbench.tuning.search.estimator.evidence import workload_records
from coopbench.tuning.workers.builders import Builders
from coopbench.tuning.workers.fork_server import WorkerError

sys.path.insert(0, str(ROOT / "tests" / "tile"))
import tile_tuning

KERNELS = """
import numpy as np
from numba import cuda
import coopbench as cb
from coopbench import tile

@tile.jit
def centre(x, out):
    row = tile.program_id()
    t = tile.load(x[row])
    tile.store(out[row], t - t.mean())

@tile.jit
def double(x, out):
    row = tile.program_id()
    for part in tile.chunks(x.shape[1]):
        tile.store(out[row, part], 2 * tile.load(x[row, part]))

@tile.jit
def number_rows(x, out):
    row = tile.program_id()
    turn = cuda.atomic.add(x, (0, 0), 1)
    tile.store(out[row], tile.load(out[row]) + turn)

SHAPES = {"threads_per_block": [32, 64, 256], "items_per_thread": [1, 2, 8], "min_blocks_per_sm": 0}

def rows_of(rng, dtype, size, items):
    x = rng.standard_normal((max(items // size, 1), size)).astype(dtype)
    return {"x": x, "out": np.empty_like(x)}

@cb.autotune(grid=lambda x: x.shape[0], pin=SHAPES, inputs=rows_of, dtypes=["float32"], sizes=[64])
def copy_rows(policy):
    load = cb.block.load("float32", algorithm="direct", cache_modifier="default", policy=policy)
    store = cb.block.store("float32", algorithm="direct", cache_modifier="default", policy=policy)

    @cb.jit
    def kernel(x, out):
        items = cuda.local.array(load.items_per_thread, np.float32)
        load(x[cuda.blockIdx.x], items)
        store(out[cuda.blockIdx.x], items)

    return kernel
"""
WIDTHS = {"rows": [8], "width": range(100, 1001)}
QUICK = {"effort": "quick", "trials": 40, "jobs": 16}


@pytest.fixture
def driver():
    return FakeDriver()


@pytest.fixture
def kernels(shipped, tmp_path, driver, monkeypatch):
    """They are on a stand-in driver."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    runtime = driver.runtime()
    monkeypatch.setattr(tile_kernel, "default_runtime", lambda: runtime)
    scope = runpy.run_path(str(tmp_path / "kernels.py"))
    scope["copy_rows"]._runtime = runtime
    return scope


@pytest.fixture
def scripted(monkeypatch):
    """Takes the arguments of a `ShapesGpu`. With no data, there is nothing for NumPy to compare."""
    monkeypatch.setattr("coopbench.tuning.study.shape.check_against_numpy", lambda *_: None)

    def start(*script, **options):
        return use_stand_ins(monkeypatch, ShapesGpu(*script), KnobBuilders(**options))

    return start


def matrices(rows, width):
    return DeviceArray((rows, width)), DeviceArray((rows, width))


def step_of(kernel):
    if isinstance(kernel, Autotuned):
        return lambda rows, width: kernel(*matrices(rows, width))
    return lambda rows, width: kernel[rows](*matrices(rows, width))


def policy_at(kernel, rows, width):
    return kernel[rows].policy(*matrices(rows, width))


def entries_in(home):
    return [entry for path in home.glob("tables/*.json") for entry in read_table(path)]


@pytest.mark.slow
def test_a_rule_gives_each_sampled_shape_what_was_timed_and_slows_none(kernels, scripted, home, driver, capsys):
    kernel, found = kernels["centre"], scripted(row_kernels_time)
    over = {"rows": [1, 2048], "width": range(100, 3001)}
    frame = cb.tune(step_of(kernel), over, **QUICK | {"trials": 100}, max_kernels=5)
    assert {"rows", "width", "held_out", "before_ms", "time_ms", "best_ms"} <= set(frame.columns)
    assert (frame.width.min(), frame.width.max(), set(frame.rows)) == (100, 3000, {1, 2048})
    assert frame.held_out.sum() >= 10 and frame[frame.held_out].configuration.notna().any()
    assert (frame.time_ms <= 1.02 * frame.before_ms).all() and (frame.best_ms <= frame.time_ms).all()
    assert frame.speed_up.max() > 1.03 and 1 < frame.configuration.max() == frame.attrs["compiled_kernels"] <= 5
    for row in frame.itertuples():
        policy = policy_at(kernel, row.rows, row.width)
        assert (policy.source == "measured") == pd.notna(row.configuration)
        if policy.source == "measured":
            assert policy.match == ""
            assert row_kernels_time(policy.knobs, row.rows, row.width) == pytest.approx(row.time_ms, rel=1e-3)
            assert (policy.knobs, row.rows, row.width) in found.gpu.checks
    assert policy_at(kernel, 64, 1000).source == policy_at(kernel, 1, 4000).source == "default"
    # The step ran to its end at two points, and each configuration was built once for many shapes.
    assert len(driver.launches) == 2 and max(found.builders.orders) > 10
    assert len(found.gpu.uploads) == len(frame)
    assert "Held out" in capsys.readouterr().out
    (journal,) = home.glob("studies/*.log")
    study = optuna.load_study(study_name=journal.stem, storage=JournalStorage(JournalFileBackend(str(journal))))
    assert len(study.trials) == 100 and study.best_value < 1


@pytest.mark.slow
def test_a_rule_is_withdrawn_around_a_held_out_shape_that_it_slows(kernels, scripted, capsys):
    kernel = kernels["centre"]
    held_out = next(each for each in steps.sample_points(WIDTHS, 60) if each.is_held_out).values["width"]
    scripted(lambda knobs, rows, width: 1 if "any_width" not in knobs else 1.5 if width == held_out else 0.5)
    frame = cb.tune(step_of(kernel), WIDTHS, **QUICK).set_index("width")
    assert (frame.withdrawn[held_out], frame.speed_up[held_out], frame.speed_up.max()) == (1.5, 1, 2)
    assert policy_at(kernel, 8, held_out).source == "default"
    assert "slower by up to 50%" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["wrong", "fault"])
def test_a_configuration_that_fails_at_any_shape_serves_none(kernels, scripted, home, failure):
    checked, faulty = [], []

    def fault(knobs, rows, width):
        """The first that is checked at a third shape, which is in the finals, fails there."""
        checked.append(knobs)
        if "any_width" in knobs and not faulty and checked.count(knobs) == 3:
            faulty.append((knobs, width))
        if (knobs, width) in faulty and failure == "fault":
            raise WorkerError("illegal address")
        return "out is wrong" if (knobs, width) in faulty else None

    found = scripted(lambda knobs, *_: 0.5 if "any_width" in knobs else 1, fault)
    cb.tune(step_of(kernels["centre"]), WIDTHS, **QUICK)
    failed = [trial.knobs for trial in found.outcomes[0].trials if trial.status != "ok"]
    assert failed and entries_in(home)
    assert not any(entry.knobs in failed for entry in entries_in(home))


@pytest.mark.slow
def test_no_rule_is_stored_if_the_answer_depends_on_the_order_of_atomics(kernels, scripted, home, capsys):
    def fault(knobs, rows, width):
        return "out is wrong" if knobs["threads_per_block"] == 64 and "any_width" in knobs else None

    scripted(lambda knobs, *_: 0.5 if "any_width" in knobs else 1, fault)
    frame = cb.tune(step_of(kernels["number_rows"]), WIDTHS, **QUICK)
    assert (frame.speed_up == 1).all() and not entries_in(home)
    assert "depend on the order of atomic updates" in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_resumes_and_a_second_rule_is_measured_against_the_first(kernels, scripted):
    step = step_of(kernels["centre"])
    scripted(lambda knobs, *_: 0.5 if "any_width" in knobs else 1)
    assert cb.tune(step, WIDTHS, **QUICK).speed_up.max() == 2
    found = scripted(lambda knobs, *_: 0.5 if "any_width" in knobs else 1)
    again = cb.tune(step, WIDTHS, **QUICK | {"trials": 44})
    assert found.outcomes[0].resumed == 40 and len({trial.key for trial in found.outcomes[0].trials}) == 44
    assert again.before_ms.min() == again.time_ms.min() == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("is_of_this_gpu", [True, False])
def test_a_winner_of_tune_on_keeps_its_own_calls_on_its_own_gpu(kernels, scripted, monkeypatch, home, is_of_this_gpu):
    kernel = kernels["centre"]
    scripted(lambda knobs, *_: 1 if knobs["threads_per_block"] == 64 else 2)
    monkeypatch.setattr("coopbench.tuning.study.running.findings_lines", lambda *_, **__: ())
    own = kernel[8].tune_on(*matrices(8, 1000), trials=30)
    if not is_of_this_gpu:
        (table,) = home.glob("tables/*.json")
        table.write_text(table.read_text().replace(TARGET.gpu, "Another card"))
    scripted(lambda knobs, *_: 0.5 if "any_width" in knobs else 1)
    frame = cb.tune(step_of(kernel), WIDTHS, **QUICK).set_index("width")
    assert (frame.speed_up[1000], frame.speed_up[100]) == (1 if is_of_this_gpu else 2, 2)
    assert (policy_at(kernel, 8, 1000).knobs == own.knobs) == is_of_this_gpu


def test_a_long_rule_is_summed_up_by_its_configurations(kernels, scripted, home, capsys, monkeypatch):
    monkeypatch.setattr("coopbench.tuning.study.span.summary._MOST_REGIONS", 1)
    # The rule has a gap between two regions of the same configuration.
    scripted(lambda knobs, rows, width: 1 if "any_width" not in knobs else 2 if 250 < width < 450 else 0.5)
    frame = cb.tune(step_of(kernels["centre"]), WIDTHS, **QUICK | {"trials": 8})
    assert len(entries_in(home)) > frame.configuration.max()
    out = capsys.readouterr().out
    assert f"lists all {len(entries_in(home))}." in " ".join(out.split())
    assert re.findall(r"× +(\d+): ", out) == [str(number + 1) for number in range(frame.configuration.max())]


def tile_of(knobs):
    return knobs["threads_per_block"] * knobs["items_per_thread"]


def test_an_autotuned_kernels_rule_has_only_tiles_that_hold_each_row(kernels, scripted, driver):
    kernel = kernels["copy_rows"]
    found = scripted(
        lambda knobs, *_: tile_of(knobs) ** 0.2 * (1 if knobs["threads_per_block"] == 64 else 2), has_programs=False
    )
    frame = cb.tune(step_of(kernel), {"rows": [8], "width": range(20, 501)}, **QUICK)
    assert all(tile_of(knobs) >= width for knobs, _, width in found.gpu.timings)
    assert frame.speed_up.min() >= 1 and frame.speed_up.max() > 1.5
    for width, items in ((33, 1), (63, 1), (67, 2), (127, 2), (131, 8), (499, 8)):
        policy = kernel.policy("float32", width, rows=8, arch="sm_90")
        assert (policy.source, policy.knobs["threads_per_block"], policy.knobs["items_per_thread"]) == (
            "measured",
            64,
            items,
        )
    step_of(kernel)(8, 127)
    assert driver.launches[-1].block[0] == 64


def test_if_knobs_change_an_autotuned_kernels_answer_only_the_checked_calls_are_served(kernels, scripted, home):
    def fault(knobs, rows, width):
        return "out is wrong" if knobs["items_per_thread"] == 2 and knobs["threads_per_block"] == 256 else None

    scripted(lambda knobs, *_: 1 if tile_of(knobs) == 512 else 2, fault, has_programs=False)
    cb.tune(step_of(kernels["copy_rows"]), {"rows": [8], "width": range(20, 501)}, **QUICK)
    assert entries_in(home) and all(entry.only_as_checked and not entry.region for entry in entries_in(home))


def test_no_rule_gives_a_row_a_shorter_tile_unless_that_was_checked(kernels, scripted, home, monkeypatch):
    """The kernel's code does not show that it skips items, nor is a small tile tried to find that out."""
    monkeypatch.setattr("coopbench.tuning.measure.runner.covering_space", lambda space, *_: space)
    monkeypatch.setattr("coopbench.tuning.study.shape.Shape.smallest_tile", lambda shape: None)
    found = scripted(
        lambda knobs, rows, width: 1 if tile_of(knobs) >= width else 2,
        lambda knobs, rows, width: "out is wrong" if tile_of(knobs) < width else None,
        has_programs=False,
    )
    cb.tune(step_of(kernels["copy_rows"]), {"rows": [8], "width": range(20, 501)}, **QUICK)
    assert all(tile_of(knobs) >= width for knobs, _, width in found.gpu.timings)
    assert not any(entry.region for entry in entries_in(home))


@pytest.mark.slow
def test_an_operations_configuration_serves_narrower_rows_with_the_same_kernel(home, scripted, driver):
    softmax = function_on(driver.runtime(), "softmax")
    found = scripted(lambda knobs, *_: 1 if knobs["threads_per_block"] == 128 else 2)

    def step(width):
        x = DeviceArray((64, width))
        softmax(x, out=x)

    frame = cb.tune(step, {"width": range(600, 2001)}, **QUICK, max_kernels=2)
    assert set(frame.kernel) == {"ops.softmax float32"} and frame.speed_up.max() == 2
    assert max(found.builders.orders) > 10
    before = len(driver.launches)
    for width in range(601, 2000, 100):
        step(width)
    launches = driver.launches[before:]
    assert max(launch.block[0] for launch in launches) == 128 and len({launch.function for launch in launches}) <= 2


def best_threads(width):
    """On a made-up GPU, for float32 rows."""
    return 128 if width % 4 else 512


def time_by_alignment(knobs, rows, width):
    return 1 if knobs["threads_per_block"] == best_threads(width) else 2


@pytest.mark.slow
def test_an_operations_rule_gives_aligned_and_unaligned_rows_their_own_winners(home, scripted, driver):
    softmax = function_on(driver.runtime(), "softmax")
    scripted(time_by_alignment)

    def step(width, offset=0):
        x = DeviceArray((300, width), address=new_address() + offset)
        softmax(x, out=x)
        return driver.launches[-1].block[0] if driver.launches else None

    cb.tune(step, {"width": range(1025, 2049)}, trials=60)
    widths = [1100, 1101, 1102, 1500, 1501, 1999, 2000]
    assert list(map(step, widths)) == list(map(best_threads, widths))
    assert step(2000, offset=4) == best_threads(1999)

    for width in 1999, 2000:
        shown = run_cli("policy", "show", "ops.softmax", "--arch", TARGET.arch.name, "--size", width, "--json")
        assert json.loads(shown.stdout)["knobs"]["threads_per_block"] == best_threads(width)


@pytest.mark.gpu
def test_an_unsorted_top_k_is_tuned_though_its_order_depends_on_the_knobs(home):
    x = np.random.default_rng(0).integers(1 << 62, size=(20, 50_001))
    on_gpu = cuda.to_device(x)

    def step(k):
        return cb.ops.topk(on_gpu, k, sorted=False)

    frame = cb.tune(step, {"k": [40]}, trials=6, jobs=4)
    assert frame.before_ms.notna().all()
    trials = [trial for path in home.glob("trials/ops.*") for trial in read_records(path)[1]]
    assert len(trials) > 6 and {trial.status for trial in trials} == {"ok"}
    assert np.array_equal(np.sort(step(40).values.copy_to_host()), np.sort(x)[:, -40:])


def test_a_study_whose_start_takes_all_its_time_still_tries_a_round_of_candidates(kernels, scripted, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_STUDY_S", 0.001)
    found = scripted(lambda *_: 1)
    cb.tune(lambda rows: kernels["centre"][rows](*matrices(rows, 1000)), {"rows": [8]}, time_budget=0.001)
    assert len({repr(knobs) for knobs, *_ in found.gpu.timings}) >= found.builders.jobs


def test_each_call_of_a_step_is_tuned_and_only_the_last_is_left_unlaunched(kernels, scripted, driver, monkeypatch):
    built = []
    monkeypatch.setattr(steps, "building_ahead", lambda *_: contextlib.nullcontext(built.extend))
    scripted(lambda knobs, *_: 0.5 if knobs["load_modifier"] == "cs" else 1)

    def step(rows):
        x, y = matrices(rows, 1000)
        for _ in range(3):
            kernels["centre"][rows](x, y)
        kernels["double"][rows](y, x)

    frame = cb.tune(step, {"rows": [8, 7, 6, 5]}, trials=60)
    assert frame.groupby("kernel").size().to_dict() == {"centre float32": 4, "double float32": 4}
    assert (frame.speed_up == 2).all() and not frame.held_out.any()
    # The first point is the largest too, and there the step runs to its end.
    assert len(driver.launches) == 4 + 3 * 3
    assert [each.workload.name for each in built] == ["centre"] * 3


def test_a_short_budget_leaves_out_the_last_points(kernels, scripted, capsys):
    scripted(row_kernels_time)
    frame = cb.tune(step_of(kernels["centre"]), WIDTHS | {"rows": range(1, 9)}, time_budget=1e-3, trials=8)
    assert len(frame) == 12 and "only 12 of 25 points" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"step": 3}, TypeError, "takes a function"),
        ({"over": {"size": [1]}}, TypeError, "called with size: missing a required argument: 'width'"),
        ({"over": {"time_ms": [1]}}, ValueError, "name of a column"),
        ({"over": {"width": []}}, ValueError, "has no values"),
        ({"max_kernels": 0}, ValueError, "max_kernels=0"),
        ({"time_budget": -1}, ValueError, "time budget"),
        ({}, ValueError, "called no tile kernel"),
    ],
)
def test_mistakes_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        cb.tune(**{"step": lambda width: None, "over": {"width": range(1, 100)}} | arguments)


STEP = """
import functools
from fake_driver import DeviceArray

def step(rows, width):
    centre[rows](DeviceArray((rows, width)), DeviceArray((rows, width)))

declared = functools.partial(cb.tune, step, over={"rows": [8], "width": range(100, 1001)})
"""


@pytest.fixture
def command(kernels, scripted, tmp_path, monkeypatch):
    """Runs the command line on a scripted GPU, at which a kernel for any width takes half the time."""
    (tmp_path / "steps.py").write_text(KERNELS + STEP)

    def run(*arguments, cost=lambda knobs, *_: 0.5 if "any_width" in knobs else 1, **options):
        found = scripted(cost, **options)
        monkeypatch.setattr(tune_command, "_fleet", lambda *_, **__: scripted_fleet(found.gpu, found.builders))
        ran = run_cli(*arguments, cwd=tmp_path)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run


@pytest.mark.parametrize(
    "target", [["steps.py:step", "--over", "rows=8", "--over", "width=100..1000"], ["steps.py:declared"]]
)
def test_the_command_tunes_a_step_from_a_file_and_the_others_show_its_rule(command, tmp_path, target):
    assert "Held out" in command("tune", *target, "--effort", "quick", "--trials", 20)
    shown = command("policy", "show", "steps.py:centre", "--arch", "sm_90")
    assert "The rule of centre float32" in shown and "5 to 8" in shown and "any_width=" in shown
    lines = json.loads(command("policy", "show", "steps.py:centre", "--arch", "sm_90", "--size", 333, "--json"))
    assert lines and all(line["min_width"] <= 333 <= line["max_width"] for line in lines)
    assert "rows 5 to 8" in command("policy", "list", "--workload", "centre")
    command("report", "-o", "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "# Spans" in report and "held out" in report and "2.00×" in report and "# Winners" not in report
    command("report", "-o", "trials.csv")
    assert cb.load_results(tmp_path / "trials.csv").held_out.any()


def test_the_command_tunes_a_kernel_over_a_span_of_sizes_and_estimates_from_that(command, home, tmp_path):
    def cost(knobs, *_):
        return tile_of(knobs) ** 0.2 * (1 if knobs["threads_per_block"] == 64 else 2)

    options = "--over", "rows=8", "--effort", "quick", "--trials", 20
    command("tune", "steps.py:copy_rows", "--size", "20..500", *options, cost=cost, has_programs=False)
    assert {entry.knobs["threads_per_block"] for entry in entries_in(home) if entry.min_width > 64} == {64}
    assert "the rule's entry for width" in command(
        "policy", "show", "steps.py:copy_rows", "--arch", "sm_90", "--size", 100, "--rows", 8
    )
    problem = entries_in(home)[0].problem
    assert sum(study.problem.is_like(problem) for study, _ in workload_records(problem)) >= 20


@pytest.mark.slow
def test_the_command_tunes_an_operation_over_a_span_of_widths(command, home):
    span = "--dtype", "int32", "--size", "600..2000", "--over", "rows=64", "--effort", "quick", "--trials", 30
    command("tune", "ops.reduce", *span, cost=lambda knobs, *_: 1 if knobs["threads_per_block"] > 256 else 2)
    assert ("ops.reduce", 2) in {(each.problem.workload, each.gain_over_previous) for each in entries_in(home)}
    assert "The rule of ops.reduce int32" in command("policy", "show", "ops.reduce", "--arch", TARGET.arch.name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "9..3"], "is not a span"),
        (["--size", "0..3"], "whole numbers from 1 up"),
        (["--size", "many"], "whole numbers from 1 up"),
        (["--over", "width"], "Name each axis once"),
        (["--over", "width=1..9"], "has no axis 'width'"),
        (["--over", "rows=1..9"], "needs sizes too"),
    ],
)
def test_the_command_refuses_axes_that_it_cannot_use(home, arguments, message):
    ran = run_cli("tune", "scan", "--arch", "sm_80", *arguments)
    assert ran.returncode == 1 and message in ran.stderr


AT_UNSEEN_WIDTHS = """
from fake_driver import DeviceArray, FakeDriver
from coopbench.tile import kernel as tile_kernel

driver = FakeDriver()
tile_kernel.default_runtime = driver.runtime
from kernels import centre

for width in range(301, 1000, 38):
    centre[8](DeviceArray((8, width)), DeviceArray((8, width)))
print(len({driver.modules[launch.function] for launch in driver.launches}))
"""


@pytest.mark.slow
def test_real_builders_make_the_kernels_that_a_new_process_finds_built(kernels, home, tmp_path, monkeypatch):
    """The real check runs too, with NumPy for each launch."""
    use_host_memory(monkeypatch)
    driver = tile_tuning.DriverWithData()
    kernel = tile_kernel.TileKernel(kernels["centre"]._definition, driver.runtime())

    def step(rows, width):
        x = np.random.default_rng(width).standard_normal((rows, width), np.float32)
        kernel[rows](driver.on_gpu(x), driver.on_gpu(np.zeros_like(x)))

    def cost(knobs):
        return 1 / math.log(2 + knobs["threads_per_program"] * knobs["items_per_thread"]) if "any_width" in knobs else 1

    gpu = tile_tuning.TileGpu(lambda knobs, arrays: kernel[8].interpret(**arrays), cost)
    use_stand_ins(monkeypatch, gpu, tile_tuning.NotingBuilders(["out"], Builders(2, TARGET.arch)))
    monkeypatch.setattr(
        steps, "sample_points", functools.partial(lambda sample, over, *_: sample(over, 25), steps.sample_points)
    )
    frame = cb.tune(step, {"rows": [8], "width": range(301, 1000, 2)}, trials=3, max_kernels=2)
    assert frame.configuration.notna().all()
    assert sum(len(each.data) for each in gpu.uploaded if each.data is not None) > 0

    kept = frame.configuration.max()
    monkeypatch.setenv("COOPBENCH_CACHE", str(tmp_path / "cache"))
    built = run_cli("build", "kernels.py:centre", "--arch", "H100", "--jobs", 1, cwd=tmp_path)
    assert built.returncode == 0 and built.stdout.startswith(f"{kept} kernel"), built.stderr
    files = set((tmp_path / "cache").rglob("*"))
    ran = python("-c", AT_UNSEEN_WIDTHS, cwd=tmp_path, env={"PYTHONPATH": str(ROOT / "tests")})
    assert (ran.returncode, ran.stdout) == (0, f"{kept}\n"), ran.stderr
    assert not [path for path in set((tmp_path / "cache").rglob("*")) - files if "cubin" in path.name]
