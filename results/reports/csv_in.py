"""Reads exported trials, perhaps as a spreadsheet saved them again."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.csv_file import CsvColumn, CsvTable, read_columns

from .cells import read_cell
from .columns import FIRST_COLUMNS, FLAG, ITEMS, MAX_TRIALS, THREADS, TYPES, VERSION, check_size, column, numbers
from .knob_headings import STUDY_KNOBS, listed_columns, match_headings

# A line with this many of our columns is the header, and not a title.
_MIN_KNOWN_COLUMNS = 3
_FILLED = {"run", "study", "started", "source", "arch", "workload", "dtype", "trial", "status"}
_FILLED |= {name for name in FIRST_COLUMNS if TYPES[name] == FLAG}
_NEEDED = [name for name in FIRST_COLUMNS if name not in ("gb_per_s", "ceiling_share")]
_EXPORT = "`coopbench report -o FILE.csv`"


def read_export(path: Path) -> pd.DataFrame:
    """`copy` numbers the studies. Columns that a user added are left out."""
    try:
        if (table := read_columns(path, _choose_columns, MAX_TRIALS)) is None:
            raise ValueError(
                f"it has no header with columns such as workload, status and time_ms. Use a file from {_EXPORT}."
            )
        return _frame(table)
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"cannot read the trials in {path}: {error}") from None


def _choose_columns(headings: Sequence[str]) -> list[int]:
    names = {position: name for position, heading in enumerate(headings) if (name := _name(heading))}
    if len(names) < _MIN_KNOWN_COLUMNS:
        return []
    if missing := [name for name in _NEEDED if name not in names.values()]:
        listed = ", ".join(missing[:5]) + (" and others" if len(missing) > 5 else "")
        raise ValueError(f"it has no column {listed}. Keep all the columns that {_EXPORT} writes.")
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"it has two columns named {twice[0]!r}. Keep one.")
    check_size(0, sum(map(_is_knob, headings)))
    return list(names)


def _frame(table: CsvTable) -> pd.DataFrame:
    if not table.row_numbers.size:
        raise ValueError("it has a header and no trials.")
    cells = _by_name(table.columns)
    has_commas = any("," in text for name in ("time_ms", "score") for text in cells[name].texts)
    columns = {name: _parse_column(name, each, table, "," if has_commas else ".") for name, each in cells.items()}
    for name in TYPES.keys() - {*FIRST_COLUMNS, *columns}:
        # An export from an earlier release lacks the fields that the records have gained since.
        columns[name] = column(name, np.full(table.row_numbers.size, -1), [])
    frame = pd.DataFrame(columns, copy=False)
    _check(frame, table.row_numbers)
    frame["copy"] = frame["study"].cat.codes.astype(np.int64)
    return frame


def _name(heading: str) -> str | None:
    """A knob's heading stays as it is, until the rows have shown which knobs there are."""
    if _is_knob(heading):
        return heading
    name = re.sub(r"[\s-]+", "_", heading.lower())
    is_ours = name in TYPES or name == STUDY_KNOBS or name.startswith(VERSION)
    return name if is_ours and name != "ceiling_share" else None


def _is_knob(heading: str) -> bool:
    return re.match(r"knob[\s_-]", heading, re.IGNORECASE) is not None


def _by_name(columns: Sequence[CsvColumn]) -> dict[str, CsvColumn]:
    """The columns, with each knob's under its true name and without the one that lists them."""
    cells = {name: each for each in columns if (name := _name(each.heading))}
    listed = None
    if lists := cells.pop(STUDY_KNOBS, None):
        listed = listed_columns(read_cell(STUDY_KNOBS, text, ".") for text in lists.texts if text)
    headings = list(filter(_is_knob, cells))
    blank = [heading for heading in headings if not any(cells[heading].texts)]
    names = match_headings(headings, blank, listed)
    return {names.get(heading, heading): each for heading, each in cells.items()}


def _parse_column(name: str, cells: CsvColumn, table: CsvTable, decimal_mark: str) -> "pd.Series[Any]":
    values = []
    for code, text in enumerate(cells.texts):
        try:
            values.append(read_cell(name, text, decimal_mark))
            if values[-1] is None and name in _FILLED:
                raise ValueError("Fill it in, or remove the row if it is not a whole trial.")
            if name in (THREADS, ITEMS) and values[-1] is not None:
                values[-1] = read_cell("size", text, decimal_mark)
        except ValueError as error:
            found = f"the {name} {text[:60]!r}" if text else f"no {name}"
            raise ValueError(f"row {table.first_row_with(cells, code)} has {found}. {error}") from None
    return column(name, cells.codes, values)


def _check(frame: pd.DataFrame, row_numbers: NDArray[Any]) -> None:
    time = numbers(frame["time_ms"])
    is_measured = frame["source"] == "measured"
    is_ok = frame["status"] == "ok"
    faults: dict[str, Any] = {
        "repeats an earlier row's study and trial. Keep one": frame.duplicated(["study", "trial"]),
        "is an ok measurement with no time_ms. Fill it in": is_measured & is_ok & np.isnan(time),
        "is an estimate with a time_ms. Clear it": ~is_measured & ~np.isnan(time),
        "is an ok estimate with no score. Fill it in": ~is_measured & is_ok & frame["score"].isna(),
    }
    if "gb_per_s" in frame:
        # The bandwidth tells what the time was. A time that was edited on purpose shows neither sign.
        was = numbers(frame["bytes_moved"]) / numbers(frame.pop("gb_per_s").replace(0, np.nan)) / 1e6
        is_rounded = np.any([np.round(was, digits) == time for digits in range(5)], axis=0)
        cause = "has a time_ms that its gb_per_s contradicts: a spreadsheet {}. Export again, and {}"
        regrouped = cause.format("took a decimal point for a thousands separator", "import with . as the decimal mark")
        faults[regrouped] = abs(np.log10(time / was)) > 2.9
        faults[cause.format("rounded it", "keep all the digits")] = is_rounded & (abs(time / was - 1) > 1e-3)
    for fault, is_so in faults.items():
        if is_so.any():
            raise ValueError(f"row {row_numbers[np.argmax(is_so)]} {fault}.")
