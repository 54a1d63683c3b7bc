"""The pages of `report` and `compare` in a real browser, on records that `tune` and `bench` wrote."""

import re

import pytest
from made_up import run
from pages import follow, open_report, overflow, rows, search, shown_title, sort_by, unfold
from support import run_cli

import coopbench as cb
from coopbench.results import paths
from coopbench.results.tables import read_table

pytestmark = pytest.mark.slow

H100 = "H100 80GB HBM3"
PRICES = "what-one-side-s-winner-costs-on-the-other"
A_ON_B = "A's winner on B (H200)"
B_ON_A = f"B's winner on A ({H100})"


@pytest.fixture(scope="module")
def compare_page(tmp_path_factory):
    run("compare", "H100", "H200", "--records", "shipped", "-o", path := tmp_path_factory.mktemp("compare") / "a.html")
    return path


@pytest.fixture
def compare_tab(tab, compare_page):
    tab.goto(compare_page.as_uri())
    return tab


def test_the_page_of_an_estimate_has_the_tables_winners(tab, home):
    tuning = run_cli("tune", "copy", "--arch", "sm_80", "--dtype", "float32", "--trials", 3, hide_gpu=True)
    assert tuning.returncode == 0, tuning.stderr
    open_report(tab, home)
    stored = {str(each.problem.size or "any"): each for each in read_table(*home.glob("tables/*.json")) if each.winner}
    shown = {row["Size"]: row["Knobs"].split()[:3] for row in rows(tab, "estimates")}
    assert shown == {size: [str(each.shape[0]), "×", str(each.shape[1])] for size, each in stored.items()}
    assert follow(tab, tab.locator("#estimates a").first).locator(".heat td.won").inner_text().startswith("#")

    search(tab, tab.get_by_role("searchbox").get_attribute("placeholder").partition(": ")[2])
    assert rows(tab, "estimates")


def test_the_winners_are_those_that_calls_use(shipped_tab, compare_page):
    tab = shipped_tab
    entries = [entry for path in paths.SHIPPED_TABLES.glob("*.json") for entry in read_table(path)]
    entries = [entry for entry in entries if entry.winner and not entry.region]
    stored = [
        (each.gpu, each.problem.workload, f"{each.time_ms:#.4g}", "{} × {}".format(*each.shape)) for each in entries
    ]
    unfold(tab, "winners")
    shown = [
        (row["GPU"], row["Workload"].split()[0], row["Time (ms)"], " ".join(row["Knobs"].split()[:3]))
        for row in rows(tab, "winners")
    ]
    assert sorted(shown) == sorted(stored)

    tab.goto(compare_page.as_uri())
    unfold(tab, "b-against-a")
    times = [row["B: H200 (ms)"] for row in rows(tab, "b-against-a") if row.get("Kind", "tuning") == "tuning"]
    assert sorted(times) == sorted(time for gpu, _, time, _ in stored if gpu == "NVIDIA H200")


@pytest.mark.parametrize("heading", [A_ON_B, B_ON_A])
def test_prices_sort_by_value_whatever_their_basis(compare_tab, heading):
    tab = compare_tab
    unfold(tab, PRICES)
    for is_descending in (False, True):
        sort_by(tab, PRICES, heading)
        cells = [row[heading] for row in rows(tab, PRICES)]
        prices = [float(found[1]) for cell in cells if (found := re.search(r"([-+][\d.]+)%", cell))]
        assert prices == sorted(prices, reverse=is_descending)
        assert set(cells[len(prices) :]) == {"not tried"}
    assert any(cell.startswith("same shape") for cell in cells)


def test_a_winner_is_never_priced_against_itself(compare_tab):
    tab = compare_tab
    unfold(tab, PRICES)
    same_shape = [row for row in rows(tab, PRICES) if "×" not in row[f"A's winner ({H100}) → B's (H200)"]]
    assert len(same_shape) > 20
    assert not any("same shape" in row[A_ON_B] + row[B_ON_A] for row in same_shape)
    search(tab, "large_topk int8 2048")
    assert [row[B_ON_A] for row in rows(tab, PRICES)] == ["not tried"]


def test_a_comparison_names_its_cards_and_the_filter_finds_them(compare_tab):
    tab = compare_tab
    example = tab.get_by_role("searchbox").get_attribute("placeholder").partition(": ")[2]
    search(tab, example)
    assert rows(tab, "b-against-a")
    for card in ("H100", "H200"):
        search(tab, f"{card} scan 2048")
        found = rows(tab, "b-against-a")
        assert {(row["Workload"], row["Size"]) for row in found} == {("scan", "2048")}
        assert {f"A: {H100} (ms)", "B: H200 (ms)"} < found[0].keys()


@pytest.mark.parametrize(("typed", "shape"), [("128 × 16", "128 × 16"), ("192x4", "192 × 4"), ("128 * 4", "128 × 4")])
def test_the_filter_finds_a_block_shape(shipped_tab, typed, shape):
    tab = shipped_tab
    every = tab.locator("#winners [data-label=Knobs]").all_text_contents()
    search(tab, typed)
    unfold(tab, "winners")
    expected = [knobs.strip() for knobs in every if knobs.split()[:3] == shape.split()]
    assert [row["Knobs"] for row in rows(tab, "winners")] == expected != []


def test_the_filter_finds_a_workload_by_its_whole_name(shipped_tab):
    tab = shipped_tab
    for name in ("scan", "ops.scan", "sort", "topk"):
        search(tab, name)
        titles = tab.locator("#picker option").all_text_contents()
        workloads = tab.locator("#winners tr:not([hidden]) a").all_text_contents()
        assert {each.split()[0] for each in workloads} == {name}
        assert {re.search(r": ([\w.]+)", title)[1] for title in titles} == {name}

    search(tab, "reduce 32")
    assert tab.inner_text("#matches").endswith("found by parts of names")

    # A run names only three of its workloads, and is found by the others too.
    search(tab, "")
    cell = tab.locator("#runs [data-label=Workloads]", has_text=" more").first
    search(tab, cell.get_attribute("data-terms").split()[-1])
    assert not cell.evaluate("cell => cell.parentElement.hidden")


def test_every_cell_of_a_heat_map_can_be_chosen_by_keyboard(shipped_tab):
    tab = shipped_tab
    search(tab, "h200 ops.scan int32 2048")
    study = tab.locator("article:visible")
    items = study.locator(".heat tr:first-child th").all_text_contents()
    cells = study.locator(".heat td[title]").evaluate_all(
        "cells => cells.map(cell => [cell.parentElement.cells[0].textContent, cell.cellIndex, cell.title])"
    )
    titles = [f"{threads} × {items[column]}: {title}" for threads, column, title in cells]

    def press(key):
        tab.keyboard.press(key)
        return study.locator(".readout").text_content()

    tab.locator("#picker").focus()
    winner = press("Tab")
    assert winner.split(":")[0].split() == study.locator(".winner code").text_content().split()[:3]
    for _ in range(titles.index(winner)):
        press("ArrowLeft")
    assert [press("ArrowLeft"), *(press("ArrowRight") for _ in titles[1:])] == titles

    threads = study.locator(".heat th[scope=row]").all_text_contents()
    assert [press("ArrowUp").split()[0], press("ArrowDown").split()[0]] == threads[-2:]
    press("Tab")
    assert study.locator(".heat td:focus").count() == 0


@pytest.mark.parametrize("width", [1024, 1280])
def test_no_table_is_cut_off(tab, shipped_page, compare_page, width):
    tab.set_viewport_size({"width": width, "height": 800})
    for page in (shipped_page, compare_page):
        tab.goto(page.as_uri())
        tab.locator(".more:visible").evaluate_all("buttons => buttons.forEach(button => button.click())")
        assert overflow(tab) == 0
        # On a laptop's screen, the rows have no need to become cards.
        assert width < 1280 or tab.locator(".too-wide").count() == 0


def test_back_forward_and_reload_keep_the_place_and_the_sort(shipped_tab):
    tab = shipped_tab
    search(tab, "h200 radix_sort")
    unfold(tab, "winners")
    for heading in ("Gain", "Gain", "Dtype"):
        sort_by(tab, "winners", heading)
    table = rows(tab, "winners")

    def wait_for_place(place):
        tab.wait_for_function("place => Math.abs(scrollY - place) < 2", arg=place, timeout=5000)

    visits = []
    for row in (1, 20):
        link = tab.locator("#winners a:visible").nth(row)
        link.scroll_into_view_if_needed()
        left_at = tab.evaluate("scrollY")
        follow(tab, link)
        visits.append((left_at, tab.evaluate("scrollY"), shown_title(tab)))
    (first_link, _, first_title), (second_link, second_study, second_title) = visits

    tab.go_back()
    wait_for_place(second_link)
    assert shown_title(tab) == first_title
    tab.reload()
    wait_for_place(second_link)
    assert rows(tab, "winners") == table
    assert tab.locator("#winners th[aria-sort=ascending]").inner_text() == "Dtype"
    tab.go_forward()
    wait_for_place(second_study)
    assert shown_title(tab) == second_title
    for place in (second_link, first_link):
        tab.go_back()
        wait_for_place(place)


def test_a_loss_shows_both_times(shipped_tab):
    tab = shipped_tab
    tab.get_by_label("Show only the losses").first.check()
    for section, theirs in (("benchmarks", "Time (ms)"), ("speed-up-by-shape", "Its time (ms)")):
        losses = rows(tab, section)
        assert losses
        assert all(float(row["Our time (ms)"]) > float(row[theirs]) for row in losses)


def test_every_shipped_benchmark_is_charted_and_no_loss_is_hidden(shipped_tab):
    tab = shipped_tab
    trials = cb.load_results("shipped")
    timed = trials[trials.code == "bench"]
    sweeps = tab.locator(".sweep")
    assert sweeps.count() == len(timed.groupby(["gpu", "workload"], observed=True)) > 0
    assert tab.locator(".area").count() == 0
    for sweep in sweeps.all():
        sweep.evaluate("sweep => sweep.open = true")
        sweep.locator(".area").first.wait_for()
        assert min(sweep.locator(".area").evaluate_all("all => all.map(a => a.querySelectorAll('.mark').length)")) > 0

    tab.get_by_label("Show only the losses and failures").check()
    unfold(tab, "benchmark-points")
    losses = [row for row in rows(tab, "benchmark-points") if row["Verdict"] == "faster"]
    assert all(float(row["First's (ms)"]) > float(row["Time (ms)"]) for row in losses)
    unfold(tab, "benchmark-scores")
    scores = [row for row in rows(tab, "benchmark-scores") if not row["Entrant"].startswith("coopbench")]
    assert len(losses) == sum(int(row["Faster"]) for row in scores)
