"""`coopbench report`, in a terminal and as Markdown. test_report_page.py has the page in a browser."""

import html
import itertools
import math
import random
import re
from dataclasses import replace

import pytest
from made_up import MARKUP, entrants, failure, final, run, trial, tuned, write, write_estimate, write_mixture
from support import run_cli

import coopbench as cb
from coopbench.results.entries import Problem
from coopbench.results.records import Trial
from coopbench.results.reports import page, study_views
from coopbench.results.reports.charts import HeatMap
from coopbench.results.reports.importance import knob_effects
from coopbench.results.reports.labels import printable
from coopbench.results.reports.searches import searches


@pytest.fixture
def records(tmp_path):
    return write_mixture(tmp_path / "records")


def tables(markdown):
    return {
        part.partition("\n")[0]: [line[2:-2].split(" | ") for line in part.splitlines() if line.startswith("| ")][2:]
        for part in markdown.split("\n## ")[1:]
    }


def test_each_kind_of_record_has_its_own_table(records):
    found = tables(run("report", records, "--format", "markdown", "--only", "workload=scan").stdout)
    problem = ["NVIDIA H200", "scan", "int32", "2048"]
    timed_on = "67,108,864 items: 32,768 tiles of 2,048"
    assert found["Winners"] == [[*problem, timed_on, "0.2512", "0.4%", "3.98×", "50%", "128 × 16"]]
    assert found["Estimates"] == [["sm_80, estimated", "scan", "int32", "2048", "32", "-", "-", "128 × 8"]]
    speed_ups = {row[5]: row[8] for row in found["Benchmarks"]}
    assert speed_ups == {"memcpy": "0.25×", "coopbench": "", "defaults": "2.00×", "PyTorch": "4.00×"}
    assert found["Wins and losses"] == [["NVIDIA H200", "PyTorch", "1", "0", "0", "4.00×", "4.00×", "4.00×"]]
    cause = "out is wrong: {} of 1,000 items differ"
    assert found["Why trials failed"] == [["2", "wrong_output", "NVIDIA H200", "scan", "int32", cause.format(1)]]
    assert found["Failed trials"] == [[*problem, "wrong_output", f"512 × {n}", cause.format(n)] for n in (2, 1)]


def test_a_real_call_shows_its_shape_and_its_gain_over_what_ran_before(tmp_path):
    *search, winner = tuned(0.5)
    for rows in (8, 64):
        problem = Problem("ops.topk", "float32", 4, size=4096, code="ops", rows=rows, width=4096)
        call = {"call": f"topk({rows} rows, k=8)", "latency": True, "items": rows * 4096}
        write(tmp_path / f"{rows}.jsonl", [*search, replace(winner, gain_over_previous=1.25)], problem=problem, **call)
    small, large = tables(run("report", tmp_path, "--format", "markdown").stdout)["Winners"]
    assert (small[3], large[3]) == ("4096 (8×4096)", "4096 (64×4096)")
    assert small[4] == "32,768 items: topk(8 rows, k=8), for latency, with its data in the cache"
    assert small[7:10] == ["2.00×", "1.25×", "-"]
    assert "Gain over what ran before tuning<dd>1.25×" in run("report", tmp_path, "--format", "html").stdout
    assert list(cb.gain_over_defaults(cb.load_results(tmp_path)).gain_over_previous) == [1.25, 1.25]
    assert "4096 (64×4096)" in run("compare", tmp_path, tmp_path).stdout


def test_a_tile_kernels_gain_is_over_its_untuned_knobs(tmp_path):
    trials = [replace(each, knobs={**each.knobs, "threads_per_program": 32}) for each in tuned(0.5)]
    write(tmp_path / "tile.jsonl", trials, "softmax")
    page = html.unescape(run("report", tmp_path, "--format", "html").stdout)
    assert "Gain over untuned knobs<dd>2.00×" in page
    assert "CUB's defaults" not in page
    write(tmp_path / "scan.jsonl", tuned(0.5))
    page = html.unescape(run("report", tmp_path, "--format", "html").stdout)
    assert "Gain over CUB's defaults<dd>2.00×" in page
    assert "The gain is over CUB's defaults, or for a tile kernel its untuned knobs." in page


def test_a_study_whose_finalists_all_failed_is_named(tmp_path):
    write(tmp_path / "a.jsonl", [trial(), final(failure(256, 8))], "copy")
    write(tmp_path / "b.jsonl", tuned(0.5, failure(64, 1)))
    markdown = run("report", tmp_path, "--format", "markdown").stdout
    assert "Nothing worked in 1 study: NVIDIA H200: copy, int32, size 2048." in markdown
    assert [row[1] for row in tables(markdown)["Studies with no winner"]] == ["copy"]


def test_a_peer_is_judged_by_its_fastest_entrant_and_only_beyond_the_noise(tmp_path):
    def cub(name, ms, **fields):
        return Trial(knobs={}, entrant=f"CUB {name}", time_ms=ms, **fields)

    ours = trial(ms=1.0, entrant="coopbench")
    races = [
        [ours, cub("A", 2.0), cub("B", 8.0)],
        [ours, cub("A", 0.98)],
        [ours, cub("A", 0.8, spread=0.5, samples=5)],
        [ours, cub("A", 4.0), cub("B", 0.5)],
        [failure(256, 8, entrant="coopbench"), cub("A", 1.0)],
        [ours, cub("A", 0.1, disturbance="busy")],
        [ours, cub("A", None, status="run_failed")],
    ]
    for size, race in enumerate(races, 1):
        write(tmp_path / f"{size}.jsonl", race, size=size)
    (row,) = tables(run("report", tmp_path, "--format", "markdown").stdout)["Wins and losses"]
    assert row == ["NVIDIA H200", "CUB", "1", "2", "2", "1", "0.94×", "0.50×", "2.00×"]


def test_a_bare_word_is_a_workload_before_it_is_a_file_s_name(records):
    assert "Benchmarks" in run("report", records, "--only", "scan").stdout


def test_a_laptop_gets_the_shipped_records(home):
    shown = run("report").stdout
    assert "from the shipped records" in shown
    assert len(shown.splitlines()) < 200


def test_doubtful_winners_say_so(tmp_path):
    write(tmp_path / "a.jsonl", tuned(disturbance="throttled"))
    write(tmp_path / "b.jsonl", [trial()], "copy")
    notes = [row[-1] for row in tables(run("report", tmp_path, "--format", "markdown").stdout)["Winners"]]
    assert notes == ["unfinished: the best so far", "the GPU was throttled"]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (write_estimate, "never run or timed"),
        (lambda path: write(path, entrants()), "4.00×"),
        (lambda path: write(path, [failure(256, 8, None)]), "no reason given"),
        (lambda path: write(path, [trial(disturbance="busy")]), "the GPU was busy"),
        (lambda path: write(path, tuned(), bytes_moved=None, items=None), "2.00×"),
    ],
    ids=["estimate", "benchmark", "failure", "disturbed", "no ceiling"],
)
def test_records_of_one_kind_are_enough(tmp_path, make, expected, form):
    assert expected in run("report", make(tmp_path / "a.jsonl"), "--format", form).stdout


def test_labels_stay_text_in_the_terminal_and_in_markdown(records):
    shown, markdown = (run("report", records, "--format", form).stdout for form in ("text", "markdown"))
    assert printable(MARKUP) in shown
    assert "\x1b" not in shown + markdown
    assert r"&gt;\|\[red\]\*a\*\[/\](b)\\x1b\[2J&amp;amp;" in markdown
    assert "<" not in markdown


def effects(tmp_path, trials):
    (search,) = searches(cb.load_results(write(tmp_path / "a.jsonl", trials)), ["a"])
    return knob_effects(search)


def test_only_the_knob_that_sets_the_time_matters(tmp_path):
    grid = [trial(threads, items, items / 10) for threads in (32, 64, 96) for items in (1, 2, 4, 32)]
    assert effects(tmp_path, grid) == [(("knob_items_per_thread",), pytest.approx(1))]
    assert effects(tmp_path, grid[:-1]) is None


def test_knobs_that_changed_together_share_one_effect(tmp_path):
    """As when a search leaves CUB's defaults in one step."""
    slow = [trial(ms=3 + n / 100, knobs={"a": "x", "b": "x", "n": n}) for n in range(4)]
    fast = [trial(ms=1 + n / 100, knobs={"a": "y", "b": "y", "n": n}) for n in range(12)]
    ((knobs, share),) = effects(tmp_path, slow + fast)
    assert (set(knobs), share) == ({"knob_a", "knob_b"}, pytest.approx(1, abs=0.01))


def test_two_effects_divide_the_variance_and_chance_gets_none(tmp_path):
    rng = random.Random(0)
    points = list(itertools.product((0, 1), repeat=6))
    knobs = [dict(zip("abcdef", point, strict=True)) for point in points]
    real = [trial(ms=math.exp(2 * each["a"] + each["b"] + rng.gauss(0, 0.05)), knobs=each) for each in knobs]
    expected = [(("knob_a",), pytest.approx(0.8, abs=0.02)), (("knob_b",), pytest.approx(0.2, abs=0.02))]
    assert effects(tmp_path, real) == expected
    assert effects(tmp_path, [trial(ms=rng.uniform(1, 2), knobs=each) for each in knobs]) == []


def test_a_wide_space_shares_columns_and_keeps_its_best(tmp_path):
    trials = cb.load_results(write(tmp_path / "a.jsonl", [trial(32, items, 1 / items) for items in range(1, 200)]))
    heat = HeatMap(next(searches(trials, ["a"])), None, {}, is_measured=True)
    assert (len(heat.columns), heat.columns[47], *heat.cells[0][47][:2]) == (48, "196-199", "0.00503", "+0%")


def test_the_page_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_ROWS", 4)
    monkeypatch.setattr(page, "MOST_STUDIES", 2)
    for size in range(1, 6):
        write(tmp_path / f"{size}.jsonl", tuned(), size=size)
    html = run("report", tmp_path, "--format", "html").stdout
    assert (html.count("<article"), "and 1 more." in html, "3 more have no charts" in html) == (2, True, True)
    monkeypatch.setattr(study_views, "_MOST_TRIALS_DRAWN", 7)
    assert "4 more have no charts" in run("report", tmp_path, "--format", "html").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "has no trial records"),
        (["book.xlsx"], "not a file of trials"),
        (["-o", "report.pdf"], "does not tell the format"),
        (["-o", "nowhere/report.html"], "folder that does not exist"),
        (["-o", "empty"], "is a folder"),
        (["kept.csv", "-o", "kept.csv"], "could overwrite records"),
        (["-o", "a.jsonl", "--format", "csv"], "could overwrite records"),
        (["--only", "V100"], "no trial matches 'V100'"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(home, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in ("book.xlsx", "kept.csv"):
        (tmp_path / name).write_text("kept")
    with pytest.raises((ValueError, OSError), match=message):
        run("report", *arguments)
    assert (tmp_path / "kept.csv").read_text() == "kept"


def test_a_mistake_is_one_line(tmp_path):
    (tmp_path / "cut.jsonl.gz").write_bytes(b"\x1f\x8b\x08")
    result = run_cli("report", tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(r"error: cannot read the trial records in \S+cut.jsonl.gz: .*\n", result.stderr)
