"""Reads recorded spaces, in which every configuration has been timed.

A recorded space is a CSV file, perhaps gzipped, with a column for each parameter and the columns `time_ms` and
`status`. `coopbench replay` searches one in place of a GPU.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coopbench.results.csv_file import CsvColumn, CsvTable, read_columns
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
        if (table := read_columns(path, _choose_columns, MAX_POINTS)) is None:
            raise ValueError(f"it has no header with the columns {_TIME} and {_STATUS}.")
        return _sorted_space(table)
    except UnicodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, and name it .gz if it is gzipped."
        ) from None
    except ValueError as error:
        raise ValueError(f"cannot read the recorded space {path}: {error}") from None


def _choose_columns(headings: Sequence[str]) -> list[int]:
    """The time, the status, and then the parameters in the order of their names."""
    names = [heading.lower() for heading in headings if heading]
    if _TIME not in names or _STATUS not in names:
        return []
    parameters = sorted(set(names) - {_TIME, _STATUS})
    if not 0 < len(parameters) <= MAX_PARAMETERS or len(set(names)) < len(names):
        raise ValueError(f"it must have from 1 to {MAX_PARAMETERS} parameters, and no two columns of one name.")
    positions = {heading.lower(): position for position, heading in enumerate(headings)}
    return [positions[name] for name in (_TIME, _STATUS, *parameters)]


def _sorted_space(table: CsvTable) -> RecordedSpace:
    time, status, *parameter_columns = table.columns
    for column in (*parameter_columns, status):
        if "" in column.texts:
            advice = " Write ok, or why the point failed." if column is status else ""
            line = table.first_row_with(column, column.texts.index(""))
            raise ValueError(f"line {line} has no {column.heading}.{advice}")
    times_ms = _parse_times(table, time, status)

    parameters = {}
    codes = np.empty((len(times_ms), len(parameter_columns)), np.int16)
    for index, column in enumerate(parameter_columns):
        if len(column.texts) > MAX_VALUES:
            line = table.first_row_with(column, MAX_VALUES)
            raise ValueError(f"line {line} gives {column.heading} over {MAX_VALUES:,} values, which is the limit.")
        # Two texts, such as 32 and 32.0, may be one value.
        values, sorted_codes = np.unique(_parse_values(column.texts), return_inverse=True)
        parameters[column.heading] = values.tolist()
        codes[:, index] = sorted_codes[column.codes]

    order = np.lexsort(codes.T[::-1])
    codes = codes[order]
    repeated_rows = np.flatnonzero((codes[1:] == codes[:-1]).all(axis=1))
    if repeated_rows.size:
        row = repeated_rows[0]
        first, second = table.row_numbers[order[row : row + 2]]
        raise ValueError(f"lines {first} and {second} have the same parameters. Keep one.")
    return RecordedSpace(Space(parameters, codes), times_ms[order])


def _parse_times(table: CsvTable, time: CsvColumn, status: CsvColumn) -> NDArray[np.float64]:
    is_ok = np.array([text.lower() == "ok" for text in status.texts], bool)[status.codes]
    if not is_ok.any():
        raise ValueError("no row has the status ok.")
    times_ms = np.array([_parse_number(text) or 0 for text in time.texts], float)[time.codes]
    bad_rows = np.flatnonzero(is_ok & (times_ms <= 0))
    if bad_rows.size:
        row = bad_rows[0]
        raise ValueError(
            f"line {table.row_numbers[row]} has the {_TIME} {time.texts[time.codes[row]]!r}. "
            "Write a positive number, with a decimal point and no separators."
        )
    return np.where(is_ok, times_ms, math.inf)


def _parse_values(texts: list[str]) -> Sequence[str] | Sequence[float]:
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
