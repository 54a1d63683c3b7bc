"""Reports and gates on the records of `cb.bench`. Its own code checks and writes them, and only the times are given."""

import csv
import io
import itertools
import math
import os
import re
import runpy
import shlex
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from benchmarking.test_bench_on_host import OnGpu, gpu, on_gpu  # noqa: F401
from made_up import AWKWARD, MARKUP, run, tuned, write
from pages import follow, open_report, overflow, rows, search
from support import ROOT, run_cli

import coopbench as cb
from coopbench.results import records
from coopbench.results.reports.labels import printable

GRID = {"rows": [1, 64], "width": [100, 1000, 10_000]}
RIGHT = {"theirs": np.copy, "mine": np.copy}


def crossing(rows, width):
    """Mine takes 0.5, 1 and 2 times as long as theirs, as the width grows."""
    theirs = rows * width / 1e4
    return [theirs, theirs * 2 ** (math.log10(width) - 3)]


@pytest.fixture
def bench(gpu, monkeypatch):  # noqa: F811
    """Runs `cb.bench` into a folder. Each point starts a second after the last."""
    seconds = itertools.count()
    clock = SimpleNamespace(
        now=lambda zone: datetime(2026, 12, 1, tzinfo=UTC) + timedelta(seconds=next(seconds)),
        fromisoformat=datetime.fromisoformat,
    )
    monkeypatch.setattr(records, "datetime", clock)

    def bench(folder, entrants=RIGHT, over=GRID, times=crossing, name="softmax", dtype="float32"):
        def inputs(**point):
            gpu.times = times(**point)
            return on_gpu(np.arange(point.get("width", 8), dtype=dtype))

        return cb.bench(entrants, inputs, over, name=name, records=folder, quiet=True)

    return bench


def wrong_when_wide(x):
    return x + (x.size > 1000)


def table(title, *arguments):
    markdown = run(*arguments, "--format", "markdown").stdout
    part = markdown.split(f"\n## {title}\n")[1].split("\n## ")[0]
    headings, _, *cells = (line[2:-2].split(" | ") for line in part.splitlines() if line.startswith("| "))
    return [dict(zip(headings, row, strict=True)) for row in cells]


def test_the_tables_agree_with_the_benchmarks_own_frame(bench, tmp_path):
    bench(tmp_path, RIGHT | {"gone": np.copy}, times=lambda **_: [9.0] * 3)
    frame = bench(tmp_path, RIGHT | {"off": wrong_when_wide}, times=lambda **point: [*crossing(**point), 100.0])
    points = table("Benchmark points", "report", tmp_path)
    assert [row["Point"] for row in points] == [f"rows={row.rows}, width={row.width}" for row in frame.itertuples()]
    assert [row["Entrant"] for row in points] == list(frame.entrant)
    assert [row["Verdict"] for row in points] == list(frame.verdict.fillna("").where(frame.status == "ok", "failed"))
    assert [row["Speed-up"] for row in points if row["Entrant"] == "mine"] == ["2.00×", "1.00×", "0.50×"] * 2
    assert points[-1]["Note"] == "wrong_output"
    failed = table("Failed trials", "report", tmp_path)[0]
    assert (failed["Entrant"], failed["Size"]) == ("off", "rows=64, width=10000")
    assert failed["Cause"].startswith("the output differs")

    mine, off = table("Benchmark scores", "report", tmp_path)
    assert list(mine.values())[1:] == ["softmax", "mine", "theirs", "6", "2", "2", "2", "", "1.00×", "0.50×", "2.00×"]
    assert (off["Slower"], off["Failed"]) == ("4", "2")
    assert re.search(r"rows=64, width=10000 +mine +128.0", run("report", tmp_path).stdout)
    assert len(table("Benchmark points", "report", tmp_path, "--only", "width=100,entrant=mine")) == 2


def test_one_point_with_two_dtypes_is_two_points(bench, tmp_path):
    for dtype in ("float32", "int16"):
        bench(tmp_path, over=None, times=lambda: [1.0, 2.0], dtype=dtype)
    assert [row["Point"] for row in table("Benchmark points", "report", tmp_path)][::2] == [
        "dtype=float32",
        "dtype=int16",
    ]
    assert list(cb.compare_runs(tmp_path, tmp_path).verdict) == ["within noise"] * 4


def test_an_export_reads_back_whole_after_a_spreadsheet(bench, tmp_path):
    folder = tmp_path / "records"
    bench(folder)
    points = [{"=size": value, "width": 8} for value in (*AWKWARD, MARKUP, 1.125, 7, True, (2, 3))]
    bench(folder, {"=1+1": np.copy, MARKUP: np.copy}, points, lambda **_: [1.0, 2.0], name="007")
    trials = cb.load_results(folder)
    assert list(trials.axis_rows.dropna().unique()) == [1, 64]

    run("report", folder, "-o", export := tmp_path / "export.csv")
    cells = list(csv.reader(io.StringIO(export.read_text("utf-8-sig"))))
    assert not any(cell.startswith(("=", "@", "+")) for row in cells for cell in row)
    with export.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([cells[0], *reversed(cells[1:])])
    pd.testing.assert_frame_equal(cb.load_results(export), trials)
    assert set(cb.compare_runs(export, folder, fail_on_regression=0).verdict) == {"within noise"}

    export.write_text(export.read_text().replace('""rows"": 64', "rows: 64"))
    with pytest.raises(ValueError, match=r"row \d+ has the point .* Write the point as in"):
        cb.load_results(export)


def scaled(factor):
    return lambda **point: [crossing(**point)[0], factor * crossing(**point)[1], 1.0]


@pytest.mark.parametrize(
    ("change", "percent", "complaint"),
    [
        ({"times": scaled(1.025)}, 0, None),
        ({"times": scaled(1.08)}, 10, None),
        ({"times": scaled(0.5)}, 0, None),
        ({"over": dict(reversed(GRID.items()))}, 0, None),
        ({"entrants": RIGHT | {"new": np.copy}, "times": scaled(1)}, 0, None),
        ({"times": scaled(1.08)}, 5, "mine in softmax at rows=1, width=1000: 8.0% slower, from 0.1000 to 0.1080 ms"),
        (
            {"entrants": RIGHT | {"mine": wrong_when_wide}},
            99,
            "width=10000: failed in B (wrong_output in B: the output",
        ),
        ({"entrants": RIGHT | {"mine": lambda x: 1 / 0}}, 99, "failed in B (run_failed in B: ZeroDivisionError"),
        ({"entrants": RIGHT | {"new": lambda x: x + 1}}, 99, "new in softmax at rows=1, width=100: failed in B"),
        ({"entrants": {"theirs": np.copy}}, 99, "mine in softmax at rows=1, width=100: missing in B"),
        ({"over": GRID | {"rows": [1]}}, 99, "theirs in softmax at rows=64, width=100: missing in B"),
        ({"dtype": "int16"}, 99, "missing in B (B has it only with another dtype"),
        ({"name": "renamed"}, 99, "12 of 24 rows"),
    ],
)
def test_the_gate(bench, tmp_path, change, percent, complaint):
    bench(a := tmp_path / "a")
    bench(b := tmp_path / "b", **change)
    result = run("compare", a, b, "--fail-on-regression", percent)
    assert result.exit_code == bool(complaint)
    if complaint:
        assert complaint in result.stderr
        with pytest.raises(AssertionError, match=re.escape(complaint)):
            cb.compare_runs(a, b, fail_on_regression=percent)


def test_an_earlier_run_does_not_stand_in_for_an_entrant_that_is_gone(bench, tmp_path):
    bench(tmp_path / "a")
    frame = bench(tmp_path / "b", {"theirs": np.copy})
    assert list(cb.compare_runs(tmp_path / "a", tmp_path).verdict) == ["missing in B"] * 6 + ["within noise"] * 6
    with pytest.raises(ValueError, match="pass its folder of `records=`"):
        cb.compare_runs(tmp_path / "a", frame)


def test_a_gate_on_tuning_alone_asks_for_no_benchmark(bench, tmp_path):
    bench(tmp_path / "a")
    for side in "ab":
        write(tmp_path / side / "tuned.jsonl", tuned(), gpu=cb.load_results(tmp_path / "a").gpu[0])
    assert set(cb.compare_runs(tmp_path / "a", tmp_path / "b", fail_on_regression=0).verdict) == {
        "within noise",
        "only in A",
    }


@pytest.mark.slow
def test_the_charts_follow_each_axis_through_the_chosen_point(bench, tab, tmp_path):
    bench(tmp_path, {"theirs": np.copy, MARKUP: np.copy, "off": wrong_when_wide}, times=scaled(1))
    open_report(tab, tmp_path)
    sweep = follow(tab, tab.locator("#benchmark-scores a").first)
    titles = [f"{what} along {axis}" for axis in GRID for what in ("Time in ms", "Speed-up over theirs")]
    assert sweep.locator("h4").all_inner_texts() == titles
    assert (tab.locator("img").count(), sweep.locator(".results b").nth(1).inner_text()) == (0, printable(MARKUP))

    def drawn(title, entrant):
        """Each mark's place across the chart, and its value as a reader would take it from the grid."""
        chart = sweep.get_by_role("img", name=title)
        box = chart.bounding_box()
        levels = [
            (each.bounding_box()["y"], float(each.inner_text().rstrip("×"))) for each in chart.locator(".level").all()
        ]
        scale = np.polynomial.Polynomial.fit([y for y, _ in levels], np.log([value for _, value in levels]), 1)
        marks = [each.bounding_box() for each in chart.locator(f".m{entrant}").all()]
        across = [(each["x"] + each["width"] / 2 - box["x"]) / box["width"] for each in marks]
        return across, [math.exp(scale(each["y"] + each["height"] / 2)) for each in marks]

    across, times = drawn("Time in ms along width", 1)
    assert across == pytest.approx([0.03, 0.5, 0.97], abs=0.01)
    assert times == pytest.approx([0.32, 6.4, 128], rel=0.05)
    assert drawn("Speed-up over theirs along width", 0)[1] == pytest.approx([1] * 3, rel=0.05)
    assert drawn("Speed-up over theirs along width", 1)[1] == pytest.approx([2, 1, 0.5], rel=0.05)
    assert sweep.get_by_role("img", name="Time in ms along width").locator(".cross").count() == 1

    sweep.get_by_role("radio", name="64").focus()
    tab.keyboard.press("ArrowLeft")
    assert drawn("Time in ms along width", 1)[1] == pytest.approx([0.005, 0.1, 2], rel=0.05)
    sweep.get_by_role("img", name="Time in ms along width").click()
    tab.reload()
    assert re.match(r"At rows=1, width=1000:.*0.1 ms, 1×, within noise", sweep.locator(".results").text_content())

    search(tab, "softmax rows=1 width=100")
    assert [row["Point"] for row in rows(tab, "benchmark-points")] == ["rows=1, width=100"] * 3
    search(tab, "width=7")
    assert not sweep.is_visible()
    search(tab, "")
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.wait_for_timeout(100)
    assert overflow(tab) == 0


def test_points_that_fill_no_grid_are_all_drawn_and_not_joined(bench, tab, tmp_path):
    points = [{"rows": 2**n, "width": 30 - n, "kind": "ab"[n % 2]} for n in range(20)]
    bench(tmp_path, over=points, times=lambda rows, **_: [rows / 1e3, 0.5])
    bench(tmp_path, {"alone": np.copy}, None, lambda: [0.25], name="single")
    open_report(tab, tmp_path)
    single, scattered = tab.locator(".sweep").all()
    assert (single.locator(".area .mark").count(), single.locator(".results").inner_text().strip()) == (
        1,
        "alone 0.25 ms",
    )

    scattered.get_by_role("combobox", name="rows").select_option("4")
    assert scattered.locator(".results").text_content().startswith("At rows=4, width=28, kind=a:")
    chart = scattered.locator("figure").first
    assert chart.locator("figcaption").inner_text() == "rows, at kind=a, as other axes change too"
    assert (chart.locator(".m0").count(), chart.locator("path").count()) == (10, 0)


def manuals_examples():
    """The file, the commands that make the baseline, and those of the CI step."""
    section = (ROOT / "docs/reports.md").read_text().split("## Stop a regression in CI")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def shell(commands):
    """Gives the result of the last command, or of the first that fails."""
    for program, *arguments in map(shlex.split, commands.splitlines()):
        if program == "rm":
            shutil.rmtree(arguments[-1], ignore_errors=True)
        elif (result := run_cli(*arguments)).returncode:
            break
    return result


def follow_the_manual(folder, monkeypatch, slow_down, torch="torch"):
    source, baseline, step = manuals_examples()
    monkeypatch.chdir(folder)
    Path("test_speed.py").write_text(source.replace("import torch", f"import {torch} as torch"))
    assert (result := shell(baseline)).returncode == 0, result.stderr

    def pytest_gate():
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        runpy.run_path("test_speed.py")["test_softmax_has_not_regressed"](folder / "tmp")

    assert (result := shell(step)).returncode == 0, result.stderr
    assert "No regression is over 5%" in Path("compare.html").read_text()
    pytest_gate()

    softmax = cb.ops.softmax
    for worse, in_step, in_test in (
        (slow_down(softmax), "% slower", "mine in softmax at rows=4096, width=8192"),
        (lambda x: 2 * softmax(x), "failed in B", "differs from the first entrant's"),
    ):
        monkeypatch.setattr(cb.ops, "softmax", worse)
        result = shell(step)
        assert (result.returncode, in_step in result.stderr) == (1, True), result.stderr
        with pytest.raises(AssertionError, match=in_test):
            pytest_gate()


def test_the_manuals_ci_step_and_pytest_test(gpu, tmp_path, monkeypatch):  # noqa: F811
    def softmax(x, axis=-1):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    def slowed(x):
        gpu.times[1] = 1.2
        return softmax(x)

    def randn(rows, width, device):
        return on_gpu(np.random.default_rng(0).standard_normal((rows // 256, width // 100), np.float32))[0]

    monkeypatch.setitem(sys.modules, "stand_in", SimpleNamespace(randn=randn))
    monkeypatch.setattr(OnGpu, "softmax", softmax, raising=False)
    monkeypatch.setattr(cb.ops, "softmax", softmax)
    follow_the_manual(tmp_path, monkeypatch, lambda softmax: slowed, torch="stand_in")


@pytest.mark.gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="other workers would disturb its times")
def test_the_manuals_ci_step_and_pytest_test_on_a_gpu(home, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    follow_the_manual(tmp_path, monkeypatch, lambda softmax: lambda x: softmax(x).clone())
