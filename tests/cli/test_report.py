"""`coopbench report`, in a terminal, as Markdown and in a browser."""

import re
import shutil

import pytest
from made_up import MARKUP, entrants, failure, run, trial, tuned, write, write_estimate, write_mixture
from support import run_cli

import coopbench as cb
from coopbench.results.reports import page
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
    assert found["Winners"] == [["NVIDIA H200", "scan", "int32", "2048", "0.2512", "0.4%", "3.98×", "50%", "128 × 16"]]
    assert found["Estimates"] == [["sm_80, estimated", "scan", "int32", "2048", "32", "-", "-", "128 × 8"]]
    speed_ups = {row[4]: row[7] for row in found["Benchmarks"]}
    assert speed_ups == {"memcpy": "0.25×", "coopbench": "", "defaults": "2.00×", "PyTorch": "4.00×"}
    assert found["Why trials failed"] == [["2", "wrong_output", "scan", "out is wrong: 1 of 1,000 items differ"]]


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


def test_the_knob_that_sets_the_time_comes_first(records):
    (search,) = searches(cb.load_results(records / "scan.jsonl").iloc[1:13], ["scan"])
    shares = search.importance()
    assert shares == {"knob_items_per_thread": pytest.approx(1), "knob_threads_per_block": 0, "knob_noise": 0}
    assert next(iter(shares)) == "knob_items_per_thread"


def test_a_wide_space_shares_columns_and_keeps_its_best(tmp_path):
    trials = cb.load_results(write(tmp_path / "a.jsonl", [trial(32, items, 1 / items) for items in range(1, 200)]))
    heat = next(searches(trials, ["a"])).heat_map()
    assert (len(heat.items), heat.best[0, 47]) == (48, 1 / 199)


def test_the_page_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_ROWS", 4)
    monkeypatch.setattr(page, "MOST_STUDIES", 2)
    for size in range(1, 6):
        write(tmp_path / f"{size}.jsonl", tuned(), size=size)
    html = run("report", tmp_path, "--format", "html").stdout
    assert (html.count("<article"), "and 1 more." in html, "3 more have no charts" in html) == (2, True, True)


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


@pytest.fixture
def tab():
    """An offline browser tab, which must make no request and report no error."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        tab, faults = browser.new_page(offline=True), []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield tab
        browser.close()
    assert faults == []


def test_the_page_in_a_browser(tab, records, tmp_path):
    run("report", records, "-o", tmp_path / "report.html")
    tab.goto((tmp_path / "report.html").as_uri())
    assert (tab.title(), tab.locator("img").count()) == ("coopbench report", 0)
    assert tab.get_by_role("cell", name=printable(MARKUP)).first.is_visible()

    tab.get_by_role("searchbox").fill("h200 3.98")
    (row,) = tab.locator(".rows tbody tr:visible").all()
    row.get_by_role("link").click()
    study = tab.locator("article:visible")
    assert study.locator("h3").inner_text() == "NVIDIA H200: scan, int32, size 2048"
    cells = study.locator(".cells title").all_text_contents()
    assert len(cells) == 16
    assert {"128 × 16: 0.2512 ms, +0%", "512 × 1: failed"} <= set(cells)
    assert study.locator(".knobs tr").count() == 4
    assert "after 16 of 16 trials" in study.locator(".convergence").inner_text()
    assert study.locator(".best").bounding_box()["width"] > 100
    assert study.locator(".ceiling .bar").all_inner_texts()[1:] == ["50%", "100%"]

    tab.get_by_role("combobox").select_option(label="sm_80, estimated: scan, int32, size 2048")
    tab.get_by_text("Estimated rank, not time").wait_for()
    assert " ms" not in study.text_content()


def test_the_shipped_page_is_small_and_fits_a_phone(tab, tmp_path):
    run("report", "shipped", "-o", tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 5e6
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.goto((tmp_path / "report.html").as_uri())
    assert tab.locator("article:visible svg").count() == 2
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
