"""Reads exported trials, perhaps as a spreadsheet saved them again."""

import csv
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.csv_header import MAX_LINE_LENGTH, CsvHeader, find_header

from .cells import read_cell
from .columns import (
    FIRST_COLUMNS,
    FLAG,
    ITEMS,
    MAX_TRIALS,
    THREADS,
    TYPES,
    VERSION,
    check_size,
    column,
    encoded,
    numbers,
)
from .knob_headings import STUDY_KNOBS, listed_columns, match_headings

# A line with this many of our columns is the header, and not a title.
_MIN_KNOWN_COLUMNS = 3
_CHUNK_ROWS = 50_000
_FILLED = {"run", "study", "started", "source", "arch", "workload", "dtype", "trial", "status"}
_FILLED |= {name for name in FIRST_COLUMNS if TYPES[name] == FLAG}
_NEEDED = [name for name in FIRST_COLUMNS if name not in ("gb_per_s", "ceiling_share")]
_EXPORT = "`coopbench report -o FILE.csv`"


class _Cells:
    """A column's text, with each spelling held once."""

    def __init__(self) -> None:
        # A new spelling gets the next code as soon as it is looked up.
        self.spellings: dict[str, int] = defaultdict(itertools.count().__next__)
        self.codes: list[NDArray[np.int32]] = []

    def add(self, cells: "pd.Series[Any]") -> None:
        codes, texts = encoded(cells)
        self.codes.append(np.fromiter(map(self.spellings.__getitem__, texts), np.int32)[codes])

    def are_blank(self) -> NDArray[np.bool_]:
        """For each row, whether its cell is blank."""
        return np.asarray(np.array([not text.strip() for text in self.spellings], bool)[np.concatenate(self.codes)])

    def distinct(self, rows: NDArray[Any]) -> list[str]:
        """The texts in these rows, but for blank ones."""
        spellings = list(self.spellings)
        texts = (spellings[code] for code in pd.unique(np.concatenate(self.codes)[rows]))
        return [text for text in texts if text.strip()]


def read_csv(path: Path) -> pd.DataFrame:
    """`copy` numbers the studies. Columns that a user added are left out."""
    try:
        return _read(path)
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (ValueError, csv.Error) as error:
        cause = " ".join(str(error).split()).removeprefix("Error tokenizing data. C error: ")
        raise ValueError(f"cannot read the trials in {path}: {cause}") from None


def _read(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, names = _find_columns(file)
        cells = {name: _Cells() for name in names.values()}
        file.seek(0)
        for _ in range(header.line_number - 1):
            file.readline(MAX_LINE_LENGTH)
        # The header is read as a row, so that a longer row after it is an error.
        for chunk in pd.read_csv(
            file,
            sep=header.delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=_CHUNK_ROWS,
            low_memory=False,
            nrows=MAX_TRIALS + 2,
        ):
            for at, name in names.items():
                cells[name].add(chunk[at])
    is_blank = functools.reduce(np.logical_and, (each.are_blank() for each in cells.values()))
    check_size(len(is_blank) - 1, sum(map(_is_knob, cells)))
    if not (rows := np.flatnonzero(~is_blank)[1:]).size:
        raise ValueError("it has a header and no trials.")
    lines = rows + header.line_number
    cells = _with_knobs_named(cells, rows)
    has_commas = any("," in text for name in ("time_ms", "score") for text in cells[name].spellings)
    columns = {name: _column(name, cells.pop(name), rows, lines, "," if has_commas else ".") for name in list(cells)}
    for name in TYPES.keys() - {*FIRST_COLUMNS, *columns}:
        # An export from an earlier release lacks the fields that the records have gained since.
        columns[name] = column(name, np.full(len(rows), -1), [])
    frame = pd.DataFrame(columns, copy=False)
    _check(frame, lines)
    frame["copy"] = frame["study"].cat.codes.astype(np.int64)
    return frame


def _find_columns(file: TextIO) -> tuple[CsvHeader, dict[int, str]]:
    """The header, and the names of our columns by their positions in it."""
    lines = iter(lambda: file.readline(MAX_LINE_LENGTH), "")
    header = find_header(lines, lambda headings: len(_known_columns(headings)) >= _MIN_KNOWN_COLUMNS)
    if header is None:
        raise ValueError(
            f"it has no header with columns such as workload, status and time_ms. Use a file from {_EXPORT}."
        )
    names = _known_columns(header.headings)
    if missing := [name for name in _NEEDED if name not in names.values()]:
        listed = ", ".join(missing[:5]) + (" and others" if len(missing) > 5 else "")
        raise ValueError(f"it has no column {listed}. Keep all the columns that {_EXPORT} writes.")
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"it has two columns named {twice[0]!r}. Keep one.")
    return header, names


def _known_columns(headings: Sequence[str]) -> dict[int, str]:
    return {at: name for at, heading in enumerate(headings) if (name := _name(heading))}


def _name(heading: str) -> str | None:
    """A knob's heading stays as it is, until the rows have shown which knobs there are."""
    if _is_knob(heading):
        return heading
    name = re.sub(r"[\s-]+", "_", heading.lower())
    is_ours = name in TYPES or name == STUDY_KNOBS or name.startswith(VERSION)
    return name if is_ours and name != "ceiling_share" else None


def _is_knob(heading: str) -> bool:
    return re.match(r"knob[\s_-]", heading, re.IGNORECASE) is not None


def _with_knobs_named(cells: dict[str, _Cells], rows: NDArray[Any]) -> dict[str, _Cells]:
    """The columns, with each knob's under its true name and without the one that lists them."""
    listed = None
    if STUDY_KNOBS in cells:
        listed = listed_columns(read_cell(STUDY_KNOBS, text, ".") for text in cells[STUDY_KNOBS].distinct(rows))
    headings = list(filter(_is_knob, cells))
    names = match_headings(headings, [each for each in headings if not cells[each].distinct(rows)], listed)
    return {names.get(heading, heading): each for heading, each in cells.items() if heading != STUDY_KNOBS}


def _column(name: str, cells: _Cells, rows: NDArray[Any], lines: NDArray[Any], decimal_mark: str) -> "pd.Series[Any]":
    codes, used = pd.factorize(np.concatenate(cells.codes)[rows])
    spellings, values = list(cells.spellings), []
    for code, text in enumerate(spellings[each] for each in used.tolist()):
        try:
            values.append(read_cell(name, text, decimal_mark))
            if values[-1] is None and name in _FILLED:
                raise ValueError("Fill it in, or remove the row if it is not a whole trial.")
            if name in (THREADS, ITEMS) and values[-1] is not None:
                values[-1] = read_cell("size", text, decimal_mark)
        except ValueError as error:
            found = f"the {name} {text[:60]!r}" if text.strip() else f"no {name}"
            raise ValueError(f"row {lines[np.argmax(codes == code)]} has {found}. {error}") from None
    return column(name, codes, values)


def _check(frame: pd.DataFrame, lines: NDArray[Any]) -> None:
    time, is_measured = numbers(frame["time_ms"]), frame["source"] == "measured"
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
            raise ValueError(f"row {lines[np.argmax(is_so)]} {fault}.")
