"""Exported trials, and what spreadsheets do to them."""

import csv
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import AWKWARD, failure, run, tuned, write, write_mixture

import coopbench as cb
from coopbench.results.reports.cells import read_cell, write_cell
from coopbench.results.reports.columns import FIRST_COLUMNS, TYPES


@pytest.fixture
def export(tmp_path):
    run("report", write_mixture(tmp_path / "records"), "-o", tmp_path / "trials.csv")
    return tmp_path / "trials.csv"


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def resave(path, change, **dialect):
    rows = change(read(path))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def each_cell(change):
    return lambda rows: [rows[0], *([change(cell) for cell in row] for row in rows[1:])]


def in_column(name, change):
    return lambda rows: [
        rows[0],
        *([change(c) if c and h == name else c for h, c in zip(rows[0], row, strict=True)] for row in rows[1:]),
    ]


def as_a_spreadsheet(cell, mark="."):
    try:
        return f"{float(cell):.15G}".replace(".", mark)
    except ValueError:
        return cell.upper() if cell in ("True", "False") else cell


@pytest.mark.parametrize(
    ("change", "dialect"),
    [
        (list, {}),
        (each_cell(as_a_spreadsheet), {}),
        (each_cell(lambda cell: as_a_spreadsheet(cell, ",")), {"delimiter": ";"}),
        (each_cell(lambda cell: as_a_spreadsheet(cell, ",")), {}),
        (each_cell(lambda cell: f" {cell} "), {"delimiter": "\t", "quoting": csv.QUOTE_ALL}),
        (lambda rows: [["Tuning, December"], [], *rows[:5], [""] * len(rows[0]), [], *rows[5:], []], {}),
        (lambda rows: [[name.upper() if "knob" not in name else name for name in rows[0]], *rows[1:]], {}),
        (lambda rows: [[*row[::-1], "my notes"] for row in (rows[0], *rows[:0:-1])], {}),
    ],
    ids=["as is", "numbers", "semicolons", "commas", "padded tabs", "title and gaps", "case", "rearranged"],
)
def test_a_saved_export_loads_as_the_records_do(export, change, dialect):
    resave(export, change, **dialect)
    pd.testing.assert_frame_equal(cb.load_results(export), cb.load_results(export.parent / "records"), check_exact=True)


def test_the_shipped_records_survive(tmp_path):
    run("report", "shipped", "-o", tmp_path / "all.csv")
    pd.testing.assert_frame_equal(cb.load_results(tmp_path / "all.csv"), cb.load_results("shipped"), check_exact=True)


def test_exports_and_records_load_together(export, tmp_path):
    records, other = tmp_path / "records", write(tmp_path / "other.jsonl", tuned(knobs={"Flag": "maybe"}))
    pd.testing.assert_frame_equal(cb.load_results(export, records, other), cb.load_results(records, other))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (in_column("version_cub", lambda _: "3.1"), r"row 2 has the version_cub '3.1'. A spreadsheet may have"),
        (in_column("version_cub", lambda _: "03-Oct"), "a number or a date"),
        (in_column("started", lambda _: "12/1/2026 10:00"), "Write the date as in"),
        (in_column("items", lambda _: "6.71E+07"), "whole number in full"),
        (in_column("size", lambda _: "2,048"), "no separators"),
        (in_column("knob_threads_per_block", lambda _: "1.024"), "no separators"),
        (in_column("spread", lambda _: "0.4%"), "plain number"),
        (in_column("time_ms", lambda cell: f"{float(cell):.2f}"), "rounded it"),
        (in_column("time_ms", lambda cell: f"{float(cell) * 1000:.0f}"), "thousands separator"),
        (in_column("time_ms", lambda _: ""), "no time_ms"),
        (in_column("final", lambda _: "WAHR"), "TRUE or FALSE"),
        (lambda rows: [*rows[:-1], rows[-1][:-3]], "has no (latest|winner|baseline)"),
        (lambda rows: [rows[0], [*rows[1], "x"], *rows[2:]], r"line 2 has \d+ cells"),
        (lambda rows: [*rows, rows[1]], "repeats an earlier row"),
        (lambda rows: [row[1:] for row in rows], "no column run"),
        (lambda rows: [[*row, row[0]] for row in rows], "two columns named 'run'"),
        (lambda rows: rows[1:], "no header"),
        (lambda rows: rows[:1], "no trials"),
    ],
)
def test_a_changed_meaning_gets_its_cause(export, change, message):
    resave(export, change)
    with pytest.raises(ValueError, match=f"trials.csv: .*{message}"):
        cb.load_results(export)


def retyped(old, new):
    return lambda rows: [[new if name == old else name for name in rows[0]], *rows[1:]]


def without(unwanted):
    return lambda rows: [[cell for name, cell in zip(rows[0], row, strict=True) if name != unwanted] for row in rows]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("knob_noise", "knob_Noise"),
        ("knob_noise", "Knob Noise"),
        ("knob_Flag", "KNOB_FLAG"),
        ("knob_Flag", "knob_flag"),
        ("knob_time_ms", "knob_time ms"),
        ("knob_threads_per_block", "knob_ThreadsPerBlock"),
        ("version_cub", "version_CUB"),
    ],
)
def test_a_heading_in_another_style_is_the_same_column(export, old, new):
    resave(export, retyped(old, new))
    pd.testing.assert_frame_equal(cb.load_results(export), cb.load_results(export.parent / "records"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (retyped("knob_noise", "knob_nosie"), "heading 'knob_nosie' is not a knob .* Was it 'knob_noise'"),
        (retyped("knob_noise", "noise"), "no column 'knob_noise'"),
        (without("knob_noise"), "no column 'knob_noise'"),
        (lambda rows: [[*rows[0], "Knob_Noise"], *([*row, "1"] for row in rows[1:])], "two columns named 'knob_noise'"),
    ],
    ids=["mistyped", "no prefix", "removed", "twice"],
)
def test_a_heading_never_becomes_another_knob(export, change, message):
    resave(export, change)
    with pytest.raises(ValueError, match=f"trials.csv: .*{message}"):
        cb.load_results(export)


def test_an_export_that_lists_no_knobs_loads_with_cubs_knobs_recognized(tmp_path):
    records = write(tmp_path / "a.jsonl", tuned(knobs={"load_algorithm": "direct", "Mine": 1}))
    run("report", records, "-o", export := tmp_path / "old.csv")
    resave(export, without("study_knobs"))
    resave(export, retyped("knob_load_algorithm", "knob_Load Algorithm"))
    pd.testing.assert_frame_equal(cb.load_results(export), cb.load_results(records))


def test_an_export_from_before_the_records_gained_fields_loads(export):
    for name in TYPES.keys() - FIRST_COLUMNS:
        resave(export, without(name))
    pd.testing.assert_frame_equal(cb.load_results(export), cb.load_results(export.parent / "records"))


def test_rows_may_be_removed_with_every_use_of_a_knob(export):
    resave(export, lambda rows: [rows[0], *(row for row in rows if row[rows[0].index("study")] == "scan")])
    assert set(cb.load_results(export).knob_noise.dropna()) == {True, False}


def test_a_reason_may_be_longer_than_the_csv_modules_limit(tmp_path):
    usual_limit = csv.field_size_limit()
    records = write(tmp_path / "a.jsonl", tuned(0.5, failure(64, 1, "no, " * usual_limit)))
    run("report", records, "-o", tmp_path / "a.csv")
    pd.testing.assert_frame_equal(cb.load_results(tmp_path / "a.csv"), cb.load_results(records))
    assert csv.field_size_limit() == usual_limit


def test_another_encoding_is_named(export):
    export.write_text(export.read_text(encoding="utf-8-sig"), encoding="utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        cb.load_results(export)


def test_a_time_may_be_edited(export):
    resave(export, in_column("time_ms", lambda cell: str(float(cell) * 1.25)))
    assert set(cb.compare_runs(export.parent / "records", export).verdict) == {"slower"}


def test_no_fraction_looks_like_thousands(export):
    cells = [cell for row in read(export) for cell in row]
    assert "0.1250" in cells
    assert [cell for cell in cells if re.fullmatch(r"\d+\.\d{3}", cell)] == []


def test_no_label_becomes_a_formula_and_all_come_back(export):
    assert [cell for row in read(export) for cell in row if re.match(r"[-+=@\s]", cell)] == []
    assert list(cb.load_results(export).knob_label.dropna()) == AWKWARD


@given(st.text(st.characters(exclude_characters="\0")) | st.integers() | st.floats(allow_nan=False) | st.booleans())
def test_any_value_of_a_knob_comes_back(value):
    cell, _ = next(csv.reader([write_cell("knob_k", value) + ","]))
    found = read_cell("knob_k", cell, ".")
    assert (found, type(found)) == (value, type(value))
