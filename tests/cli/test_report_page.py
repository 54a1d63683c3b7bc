"""The page of `coopbench report`, used in a real browser."""

import re

import pytest
from made_up import MARKUP, entrants, failure, run, trial, tuned, write, write_mixture
from pages import follow, open_report, rows, search, shown_title
from support import run_cli

import coopbench as cb
from coopbench.results.records import read_records
from coopbench.results.reports.labels import printable

PHONE = {"width": 390, "height": 800}
H100 = "NVIDIA H100 80GB HBM3"

TOO_MUCH_SHARED_MEMORY = """
import numpy as np
from numba import cuda

import coopbench as cb


@cb.autotune(
    inputs=lambda dtype: {"x": np.arange(32, dtype=dtype), "out": np.empty(32, dtype)},
    reference=lambda x: {"out": x[::-1]},
    grid=lambda: 1,
    dtypes=["int32"],
    sizes=[32],
    pin={"threads_per_block": 32},
    knobs={"staged": [65536, 131072]},
)
def reverse(policy):
    staged = policy.knobs["staged"]

    @cuda.jit
    def kernel(x, out):
        tile = cuda.shared.array(staged, np.int32)
        tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
        cuda.syncthreads()
        out[cuda.threadIdx.x] = tile[31 - cuda.threadIdx.x]

    return kernel
"""


def test_a_studys_charts_and_labels_that_stay_text(tab, tmp_path):
    open_report(tab, write_mixture(tmp_path))
    assert (tab.title(), tab.locator("img").count()) == ("coopbench report", 0)
    assert tab.get_by_role("cell", name=printable(MARKUP)).first.is_visible()

    search(tab, "h200 3.98")
    study = follow(tab, tab.locator("#winners tr:visible a"))
    assert shown_title(tab) == "NVIDIA H200: scan, int32, size 2048"
    assert study.locator(".heat td[title]").count() == 16
    assert study.locator(".heat td.won").inner_text() == "0.251"
    study.locator(".heat td.failed").first.click()
    expected = "512 × 1: 1 of 1 trial failed. out is wrong: 1 of 1,000 items differ"
    assert study.locator(".readout").inner_text() == expected
    assert "after 16 of 16 trials" in study.locator(".convergence").inner_text()
    assert study.locator("path.best").bounding_box()["width"] > 100
    assert study.locator("path.failures").get_attribute("d").count("M") == 2
    assert study.locator(".ceiling .bar").all_inner_texts()[1:] == ["50%", "100%"]

    search(tab, "")
    tab.get_by_role("combobox").select_option(label="sm_80, estimated: scan, int32, size 2048")
    estimate = tab.locator("article:visible").text_content()
    assert "Estimated rank, not time" in estimate
    assert " ms" not in estimate


def test_a_real_failure_says_its_cause_from_the_tuner_to_the_page(tab, home, tmp_path):
    (tmp_path / "kernels.py").write_text(TOO_MUCH_SHARED_MEMORY)
    # An estimate starts from a measurement of the kernel.
    write(home / "trials/reverse-earlier.jsonl", [trial(32, 1, knobs={"staged": 32})], "reverse", code="old", size=32)
    result = run_cli("tune", f"{tmp_path}/kernels.py:reverse", "--arch", "sm_80", "--jobs", "1")
    cause = "Too much shared memory: the kernel declares 262,144 bytes, and the limit is 49,152."
    assert result.returncode == 1
    assert cause in result.stderr
    reasons = [each.reason for path in home.glob("trials/*") for each in read_records(path)[1] if each.reason]
    assert sorted(reasons)[0].startswith(f"{cause}\n")
    assert not any("_ZN" in reason for reason in reasons)

    open_report(tab, home)
    assert re.search(
        r"Nothing worked in 1 study: sm_80, estimated: reverse \(\w+\), int32, size 32", tab.inner_text("header")
    )
    search(tab, "staged=65536")
    (row,) = rows(tab, "failed-trials")
    assert [row[name] for name in ("GPU", "Dtype", "Size", "Knobs", "Cause")] == [
        *("sm_80, estimated", "int32", "32", "32 × 1 staged=65536", cause)
    ]
    tab.locator("#failed-trials summary:visible").click()
    assert "' uses too much shared data" in tab.inner_text("#failed-trials pre:visible")

    study = follow(tab, tab.locator("#failed-trials a:visible"))
    assert "has no winner" in study.locator(".alert").inner_text()
    assert study.locator(".heat td.failed").count() == 1
    assert f"32 × 1 staged=65536 build_failed\n{cause}" in study.locator(".failed-trials").inner_text()


def test_a_failure_links_to_its_study_though_another_study_won(tab, tmp_path):
    write(tmp_path / "best.jsonl", tuned(0.25))
    write(tmp_path / "other.jsonl", tuned(0.5, failure(64, 1), shape=(32, 64)), day=2)
    open_report(tab, tmp_path)
    study = follow(tab, tab.locator("#failed-trials a"))
    assert study.locator(".winner").inner_text() == "Winner: 32 × 64"


@pytest.mark.slow
def test_every_winner_links_to_charts_of_that_winner(shipped_tab):
    pairs = shipped_tab.locator("#winners tbody tr").evaluate_all(
        """rows => rows.map(row => {
            const study = document.querySelector(row.querySelector("a").hash);
            const knobs = row.querySelector("[data-label=Knobs]").textContent.trim();
            const won = study.querySelector("td.won");
            const headings = [won.parentElement.cells[0], won.closest("table").rows[0].cells[won.cellIndex]];
            return [knobs, study.querySelector(".winner code").textContent, headings.map(each => each.textContent)];
        })"""
    )
    assert len(pairs) == len(cb.best_per_key(cb.load_results("shipped")))
    for in_row, in_study, (threads, items) in pairs:
        assert in_study == in_row
        assert in_row.split()[:3] == [threads, "×", items]


@pytest.mark.slow
def test_the_picker_keeps_its_focus_follows_the_filter_and_is_remembered(shipped_tab):
    tab = shipped_tab
    picker = tab.get_by_role("combobox")
    titles = picker.locator("option").all_inner_texts()
    follow(tab, tab.locator("#winners a").first)
    picker.focus()
    for _ in range(3):
        tab.keyboard.press("ArrowDown")
    assert shown_title(tab) == titles[3]

    for section in ("Runs", "Studies"):
        tab.locator("nav").get_by_role("link", name=section).click()
    assert shown_title(tab) == titles[3]
    tab.reload()
    assert shown_title(tab) == titles[3]

    search(tab, "h100 radix_sort")
    narrowed = picker.locator("option").all_inner_texts()
    assert narrowed == [title for title in titles if title.startswith(f"{H100}: radix_sort")]
    assert shown_title(tab) == narrowed[0]


@pytest.mark.slow
def test_the_filter_matches_whole_keys_and_says_when_nothing_does(shipped_tab):
    tab = shipped_tab
    search(tab, "reduce 32")
    assert {(row["Workload"], row["Size"]) for row in rows(tab, "winners")} == {("ops.reduce", "32")}

    search(tab, "2048")
    plain = rows(tab, "winners")
    search(tab, "2,048")
    assert rows(tab, "winners") == plain
    assert {row["Size"] for row in plain} == {"2048"}

    search(tab, "softm")
    assert {row["Workload"] for row in rows(tab, "winners")} == {
        f"ops.{way}softmax" for way in ("", "long_", "column_", "segment_")
    }

    search(tab, "V100")
    assert tab.inner_text("#matches") == "Nothing matches"
    assert tab.inner_text("#winners .empty") == "No row here matches the filter."
    assert tab.locator("article:visible").count() == 0


@pytest.mark.slow
def test_the_filter_still_filters_after_back(shipped_tab):
    tab = shipped_tab
    search(tab, "h200 copy")
    before = rows(tab, "winners")
    follow(tab, tab.locator("#winners a:visible").first)
    tab.goto("about:blank")
    for _ in range(2):
        tab.go_back()
        assert tab.get_by_role("searchbox").input_value() == "h200 copy"
        assert rows(tab, "winners") == before


@pytest.mark.slow
def test_a_table_sorts_by_number_and_by_text(shipped_tab):
    tab = shipped_tab
    tab.locator("#winners").get_by_role("button", name="Show all").click()
    for is_descending in (False, True):
        tab.locator("#winners").get_by_role("button", name="Gain").first.click()
        gains = [float(row["Gain"].rstrip("×")) for row in rows(tab, "winners")]
        assert gains == sorted(gains, reverse=is_descending)
    assert len(gains) > 100
    tab.locator("#runs").get_by_role("button", name="Started").click()
    dates = [row["Started (UTC)"] for row in rows(tab, "runs")]
    assert dates == sorted(dates)
    assert dates[0] < dates[-1]


def test_a_disturbed_study_warns_and_claims_no_bandwidth(tab, tmp_path):
    write(tmp_path / "a.jsonl", tuned(disturbance="busy"))
    open_report(tab, tmp_path)
    study = tab.locator("article:visible")
    assert "The GPU was busy when the winner was chosen" in study.locator(".alert").inner_text()
    assert study.locator(".ceiling").count() == 0
    assert "too few trials" in study.locator(".knobs").inner_text()


@pytest.mark.slow
def test_no_studys_knobs_explain_more_than_everything(shipped_tab):
    totals = shipped_tab.locator(".knobs table").evaluate_all(
        "tables => tables.map(t => [...t.querySelectorAll('.bar')].reduce((n, c) => n + parseInt(c.textContent), 0))"
    )
    assert len(totals) > 20
    # Each share is rounded.
    assert max(totals) <= 101


def test_losses_are_red_only_beyond_the_noise_and_can_be_seen_alone(tab, tmp_path):
    for size, ours in ((32, 0.5), (64, 2.02), (128, 4.0)):
        write(tmp_path / f"{size}.jsonl", [each for each in entrants(ours) if each.entrant != "defaults"], size=size)
    open_report(tab, tmp_path)
    (score,) = rows(tab, "wins-and-losses")
    assert [score[name] for name in ("Peer", "Wins", "Within noise", "Losses")] == ["PyTorch", "1", "1", "1"]
    assert tab.locator("#benchmarks .bad").all_inner_texts() == ["0.50×", "loss"]
    assert "Red marks a loss" in tab.inner_text("#benchmarks .note")

    # The speed-ups are 4, 0.99 and 0.5, on a scale from 0.5 to 4.
    plot = tab.locator(".plot").first.bounding_box()
    marks = [mark.bounding_box() for mark in tab.locator(".plot .mark").all()]
    places = [(mark["x"] + mark["width"] / 2 - plot["x"]) / plot["width"] for mark in marks]
    assert places == pytest.approx([1, 1 / 3, 0], abs=0.01)

    tab.get_by_label("Show only the losses").first.check()
    for section in ("speed-up-by-shape", "benchmarks"):
        assert [(row["Size"], row["Our time (ms)"], row["Result"]) for row in rows(tab, section)] == [
            ("128", "4.000", "loss")
        ]


@pytest.mark.slow
def test_each_time_says_what_it_is_for_and_every_run_is_listed(shipped_tab):
    tab = shipped_tab
    tab.locator("#runs").get_by_role("button", name="Show all").click()
    assert len(rows(tab, "runs")) == cb.load_results("shipped").run.nunique()
    search(tab, "h200 ops.topk float32 2048")
    for section in ("winners", "speed-up-by-shape", "benchmarks"):
        assert {row["Timed on"] for row in rows(tab, section)} == {"67,108,864 items\n32,768 rows of 2,048, k = 32"}


@pytest.mark.slow
def test_the_page_on_a_phone(tab, shipped_page):
    assert shipped_page.stat().st_size < 5e6
    tab.set_viewport_size(PHONE)
    tab.goto(shipped_page.as_uri())

    def is_below_the_bar(heading):
        bar = tab.locator("nav").bounding_box()
        return bar["y"] + bar["height"] <= heading.bounding_box()["y"] < PHONE["height"]

    for link in tab.locator("nav a").all():
        link.click()
        assert is_below_the_bar(tab.locator(f"{link.get_attribute('href')} h2"))
    right_edges = tab.locator(".rows td:visible").evaluate_all(
        "cells => cells.map(c => c.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= PHONE["width"]

    search(tab, "h200 scan int32 any")
    study = follow(tab, tab.locator("#winners a:visible").get_by_text("scan", exact=True))
    assert is_below_the_bar(study.locator("h3"))
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert study.locator(".heat th").count() > 30
    label_heights = study.locator(".heat th:not(:empty), svg text").evaluate_all(
        """labels => labels.map(label => {
            const range = new Range();
            range.selectNodeContents(label);
            return range.getBoundingClientRect().height;
        })"""
    )
    assert min(label_heights) >= 11
    winner = study.locator(".heat td.won")
    assert float(winner.inner_text()) > 0
    assert 0 < winner.bounding_box()["x"] < PHONE["width"] - 40
    line_counts = study.locator(".legend span").evaluate_all("spans => spans.map(span => span.offsetHeight / 20)")
    assert max(line_counts) < 1.5
    assert {"Behind the fastest by up to", "best so far"} <= {*study.locator(".legend span").all_inner_texts()}


def test_a_comparison_can_show_only_what_got_worse(tab, tmp_path):
    for side, times in (("a", (0.5, 0.5)), ("b", (0.5, 0.8))):
        for size, ms in zip((32, 64), times, strict=True):
            write(tmp_path / side / f"{size}.jsonl", tuned(ms), size=size)
    run("compare", tmp_path / "a", tmp_path / "b", "-o", path := tmp_path / "compare.html")
    tab.goto(path.as_uri())
    tab.get_by_label("Show only where B is worse").check()
    assert [(row["Size"], row["Verdict"]) for row in rows(tab, "b-against-a")] == [("64", "slower")]
