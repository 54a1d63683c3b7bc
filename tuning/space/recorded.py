"""Recorded spaces: CSV, perhaps gzipped, with a column for each parameter, then `time_ms` and `status`."""

import array
import csv
import gzip
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from coopbench.results.records import Trial

from .configurations import MAX_PARAMETERS, MAX_POINTS, MAX_VALUES, Space

_TIME, _STATUS = "time_ms", "status"
_MAX_LINE = 1 << 16
_MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class RecordedSpace:
    """A point that failed has an infinite time."""

    space: Space
    times_ms: NDArray[np.float64]


def read_space(path: Path) -> RecordedSpace:
    try:
        with _open(path, "rt", "utf-8-sig") as file:
            return _parse(_lines(file))
    except UnicodeDecodeError:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as CSV in UTF-8, and name it .gz if it is gzipped."
        ) from None
    except (ValueError, csv.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read the recorded space {path}: {error}") from None


def write_space(path: Path, trials: Sequence[Trial]) -> None:
    """Parameters that never vary are left out."""
    names = [name for name in trials[0].knobs if len({trial.knobs[name] for trial in trials}) > 1]
    rows = sorted([*(trial.knobs[name] for name in names), trial.time_ms, trial.status] for trial in trials)
    with _open(path, "wt", "utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([[*names, _TIME, _STATUS], *rows])


def _open(path: Path, mode: Any, encoding: str) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: IO[Any] = opener(path, mode, encoding=encoding, newline="")
    return file


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise ValueError(f"a line has more than {_MAX_LINE:,} characters, which is the limit.")
        yield line


def _parse(lines: Iterator[str]) -> RecordedSpace:
    header, delimiter, skipped = _find_header(lines)
    time_at, status_at = ([name.lower() for name in header].index(name) for name in (_TIME, _STATUS))
    places = [at for at, name in enumerate(header) if name and at not in (time_at, status_at)]
    places.sort(key=lambda at: header[at].lower())  # A seed's search must not depend on the columns' order.
    if (
        not 0 < len(places) <= MAX_PARAMETERS
        or len({header[at].lower() for at in places} | {_TIME, _STATUS}) != len(places) + 2
    ):
        raise ValueError(f"it must have from 1 to {MAX_PARAMETERS} parameters, and no two columns of one name.")
    spellings: list[dict[str, int]] = [{} for _ in places]
    codes, times, numbers = array.array("h"), array.array("d"), array.array("q")
    reader = csv.reader(lines, delimiter=delimiter)
    for cells in ([cell.strip() for cell in row] for row in reader):
        if not any(cells):
            continue
        try:
            cells += [""] * (len(header) - len(cells))
            if any(cells[len(header) :]):
                raise ValueError(f"has {len(cells)} cells, and the header has {len(header)}.")
            for at, known in zip(places, spellings, strict=True):
                if not cells[at] or len(known) > MAX_VALUES:
                    raise ValueError(
                        f"has no {header[at]}."
                        if not cells[at]
                        else f"gives {header[at]} over {MAX_VALUES:,} values, which is the limit."
                    )
                codes.append(known.setdefault(cells[at], len(known)))
            times.append(_time(cells[time_at], cells[status_at]))
        except ValueError as error:
            raise ValueError(f"line {skipped + reader.line_num} {error}") from None
        numbers.append(skipped + reader.line_num)
        if len(times) > MAX_POINTS:
            raise ValueError(f"it has more than {MAX_POINTS:,} rows, which is the limit.")
    if min(times, default=math.inf) == math.inf:
        raise ValueError("no row has the status ok.")
    return _in_order([header[at] for at in places], spellings, np.array(codes).reshape(len(times), -1), times, numbers)


def _find_header(lines: Iterator[str]) -> tuple[list[str], str, int]:
    """Its cells, its separator, and its line's number. A title may come before it."""
    for number, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if {_TIME, _STATUS} <= {cell.lower() for cell in cells}:
                return cells, delimiter, number
    raise ValueError(f"it has no header with the columns {_TIME} and {_STATUS}.")


def _time(text: str, status: str) -> float:
    if not status:
        raise ValueError("has no status. Write ok, or why the point failed.")
    if status.lower() != "ok":
        return math.inf
    if not isinstance(time := _value(text), int | float) or time <= 0:
        raise ValueError(f"has the {_TIME} {text!r}. Write a positive number, with a decimal point and no separators.")
    return time


def _value(text: str) -> Any:
    if not re.fullmatch(r"[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
        return text
    return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number


def _in_order(
    names: Sequence[str], spellings: Sequence[dict[str, int]], codes: Any, times: Any, numbers: Sequence[int]
) -> RecordedSpace:
    """Sort the values and the rows, so that a search does not depend on how the file was ordered."""
    parameters = {}
    for name, known, column in zip(names, spellings, codes.T, strict=True):
        values = [_value(text) for text in known]
        if len({type(value) for value in values}) > 1:
            values = list(known) if any(isinstance(value, str) for value in values) else list(map(float, values))
        parameters[name], recoded = np.unique(values, return_inverse=True)
        column[:] = recoded[column]
    order = np.lexsort(codes.T[::-1])
    codes = codes[order]
    if (repeats := np.flatnonzero((codes[1:] == codes[:-1]).all(axis=1))).size:
        first, second = (numbers[row] for row in order[repeats[0] : repeats[0] + 2])
        raise ValueError(f"lines {first} and {second} have the same parameters. Keep one.")
    return RecordedSpace(Space({name: v.tolist() for name, v in parameters.items()}, codes), np.array(times)[order])
