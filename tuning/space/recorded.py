"""Reads and writes recorded spaces, in which every configuration has been timed.

A recorded space is a CSV file, perhaps gzipped, with a column for each parameter and the columns `time_ms` and
`status`. `coopbench replay` searches one in place of a GPU.
"""

import array
import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from coopbench.results.csv_header import MAX_LINE_LENGTH, find_header
from coopbench.results.records import Trial
from coopbench.results.writing import replace_file
from coopbench.tuning.workload.workload import MAX_VALUES

from .configurations import MAX_PARAMETERS, MAX_POINTS, Space

_TIME = "time_ms"
_STATUS = "status"
_NUMBER = re.compile(r"[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d\d?)?")


@dataclass(frozen=True)
class RecordedSpace:
    """A space with the time of each of its rows. A configuration that failed has an infinite time."""

    space: Space
    times_ms: NDArray[np.float64]


def read_space(path: Path) -> RecordedSpace:
    """The parameters, their values and the rows come sorted, so a seeded search does not depend on the file's order."""
    try:
        with _open(path) as file:
            return _parse(_bounded_lines(file))
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, and name it .gz if it is gzipped."
        ) from None
    except (ValueError, csv.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read the recorded space {path}: {error}") from None


def write_space(path: Path, trials: Sequence[Trial]) -> None:
    """Write trials as a recorded space. Knobs that have the same value in all of them are left out."""
    names = [name for name in trials[0].knobs if len({trial.knobs[name] for trial in trials}) > 1]
    rows = sorted([*(trial.knobs[name] for name in names), trial.time_ms, trial.status] for trial in trials)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[*names, _TIME, _STATUS], *rows])
    data = text.getvalue().encode()
    replace_file(path, gzip.compress(data) if path.suffix == ".gz" else data)


class _Table:
    """Collects a file's rows. They go into packed arrays, since there may be millions."""

    def __init__(self, headings: Sequence[str]) -> None:
        names = [heading.lower() for heading in headings]
        self._headings = headings
        self._time_column = names.index(_TIME)
        self._status_column = names.index(_STATUS)
        not_parameters = self._time_column, self._status_column
        columns = [column for column, name in enumerate(names) if name and column not in not_parameters]
        distinct_names = {names[column] for column in columns} - {_TIME, _STATUS}
        if not 0 < len(columns) <= MAX_PARAMETERS or len(distinct_names) != len(columns):
            raise ValueError(f"it must have from 1 to {MAX_PARAMETERS} parameters, and no two columns of one name.")
        # For each parameter's column, the code of each text found in it. Texts are numbered as they first appear.
        self._codes_of_column: dict[int, dict[str, int]] = {
            column: {} for column in sorted(columns, key=names.__getitem__)
        }
        self._codes = array.array("h")
        self._times_ms = array.array("d")
        self._line_numbers = array.array("q")

    def add_row(self, cells: list[str], line_number: int) -> None:
        width = len(self._headings)
        if any(cells[width:]):
            raise ValueError(f"line {line_number} has {len(cells)} cells, and the header has {width}.")
        cells = cells + [""] * (width - len(cells))
        for column, code_of_text in self._codes_of_column.items():
            name = self._headings[column]
            if not cells[column]:
                raise ValueError(f"line {line_number} has no {name}.")
            if len(code_of_text) > MAX_VALUES:
                raise ValueError(f"line {line_number} gives {name} over {MAX_VALUES:,} values, which is the limit.")
            self._codes.append(code_of_text.setdefault(cells[column], len(code_of_text)))
        self._times_ms.append(_parse_time(cells[self._time_column], cells[self._status_column], line_number))
        self._line_numbers.append(line_number)
        if len(self._times_ms) > MAX_POINTS:
            raise ValueError(f"it has more than {MAX_POINTS:,} rows, which is the limit.")

    def sorted_space(self) -> RecordedSpace:
        if min(self._times_ms, default=math.inf) == math.inf:
            raise ValueError("no row has the status ok.")
        codes = np.array(self._codes).reshape(len(self._times_ms), -1)
        parameters = {}
        for (column, code_of_text), column_codes in zip(self._codes_of_column.items(), codes.T, strict=True):
            # Two texts, such as 32 and 32.0, may be one value.
            values, sorted_codes = np.unique(_parse_column(list(code_of_text)), return_inverse=True)
            parameters[self._headings[column]] = values.tolist()
            column_codes[:] = sorted_codes[column_codes]
        order = np.lexsort(codes.T[::-1])
        codes = codes[order]
        repeated_rows = np.flatnonzero((codes[1:] == codes[:-1]).all(axis=1))
        if repeated_rows.size:
            row = repeated_rows[0]
            first, second = (self._line_numbers[index] for index in order[row : row + 2])
            raise ValueError(f"lines {first} and {second} have the same parameters. Keep one.")
        return RecordedSpace(Space(parameters, codes), np.array(self._times_ms)[order])


def _open(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _bounded_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise ValueError(f"a line has more than {MAX_LINE_LENGTH:,} characters, which is the limit.")
        yield line


def _parse(lines: Iterator[str]) -> RecordedSpace:
    header = find_header(lines, lambda headings: {_TIME, _STATUS} <= {heading.lower() for heading in headings})
    if header is None:
        raise ValueError(f"it has no header with the columns {_TIME} and {_STATUS}.")
    table = _Table(header.headings)
    reader = csv.reader(lines, delimiter=header.delimiter)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            table.add_row(cells, header.line_number + reader.line_num)
    return table.sorted_space()


def _parse_time(text: str, status: str, line_number: int) -> float:
    if not status:
        raise ValueError(f"line {line_number} has no status. Write ok, or why the point failed.")
    if status.lower() != "ok":
        return math.inf
    time_ms = _parse_number(text)
    if time_ms is None or time_ms <= 0:
        raise ValueError(
            f"line {line_number} has the {_TIME} {text!r}. "
            "Write a positive number, with a decimal point and no separators."
        )
    return time_ms


def _parse_column(texts: list[str]) -> Sequence[str] | Sequence[float]:
    """A parameter's values, all of one type: integers if they can be, else floats, and else the texts themselves."""
    numbers = [number for text in texts if (number := _parse_number(text)) is not None]
    if len(numbers) < len(texts):
        return texts
    if all(isinstance(number, int) for number in numbers):
        return numbers
    return [float(number) for number in numbers]


def _parse_number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
