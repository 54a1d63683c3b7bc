"""Reads a CSV file that a person or a spreadsheet may have saved, with any separator, a title and empty rows."""

import array
import contextlib
import csv
import gzip
import itertools
import operator
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

#: This keeps a file with no newlines from filling the memory.
MAX_LINE_LENGTH = 1 << 24
_MAX_TITLE_LINES = 100
_DELIMITERS = ",;\t|"

#: Takes a line's cells, and gives the positions of two or more columns to read, or of none if it is not the header.
ChooseColumns = Callable[[Sequence[str]], Sequence[int]]


class CsvColumn(NamedTuple):
    """The cell in row `i` is `texts[codes[i]]`. A file may have millions of rows, so each spelling is held once."""

    heading: str
    texts: list[str]
    codes: NDArray[np.int32]


class CsvTable(NamedTuple):
    """No heading or text has surrounding spaces. `row_numbers` are as a spreadsheet shows them."""

    columns: list[CsvColumn]
    row_numbers: NDArray[np.int64]

    def first_row_with(self, column: CsvColumn, code: int) -> int:
        return int(self.row_numbers[np.argmax(column.codes == code)])


class _Header(NamedTuple):
    headings: list[str]
    chosen: Sequence[int]
    delimiter: str
    line_number: int


def read_columns(path: Path, choose: ChooseColumns, max_rows: int) -> CsvTable | None:
    """The chosen columns, without the rows that are blank in all of them. None if the file has no header.

    The file is UTF-8, and gzipped if its name ends in `.gz`. A fault in it raises a ValueError.
    """
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_file(path, "rt", encoding="utf-8-sig", newline=""))
        # A failure's reason can be longer than the csv module allows by default.
        usual_limit = csv.field_size_limit(MAX_LINE_LENGTH)
        stack.callback(csv.field_size_limit, usual_limit)
        try:
            lines = _bounded_lines(file)
            header = _find_header(lines, choose)
            return _read_rows(lines, header, max_rows) if header else None
        except (csv.Error, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(str(error)) from None


def _bounded_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise ValueError(f"a line has more than {MAX_LINE_LENGTH:,} characters, which is the limit.")
        yield line


def _find_header(lines: Iterator[str], choose: ChooseColumns) -> _Header | None:
    for line_number, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            headings = [cell.strip() for cell in cells]
            if chosen := choose(headings):
                return _Header(headings, chosen, delimiter, line_number)
    return None


def _read_rows(lines: Iterator[str], header: _Header, max_rows: int) -> CsvTable:
    width = len(header.headings)
    chosen_cells = operator.itemgetter(*header.chosen)
    # For each column, the code of each spelling. A new one gets the next code as soon as it is looked up.
    spellings: list[dict[str, int]] = [defaultdict(itertools.count().__next__) for _ in header.chosen]
    pack = struct.Struct(f"{len(spellings)}i").pack
    codes = bytearray()
    row_numbers = array.array("q")
    # The added line gives an empty last row, unless an open quote has swallowed it with the rest of the file.
    rows = csv.reader(itertools.chain(lines, ["\n"]), delimiter=header.delimiter, skipinitialspace=True)
    for number, row in enumerate(rows, header.line_number + 1):
        if len(row) > width and any(map(str.strip, row[width:])):
            raise ValueError(f"line {number} has {len(row)} cells, and the header has {width}.")
        cells = chosen_cells(row if len(row) >= width else row + [""] * (width - len(row)))
        if any(map(str.strip, cells)):
            codes += pack(*map(operator.getitem, spellings, cells))
            row_numbers.append(number)
        if len(row_numbers) > max_rows:
            raise ValueError(f"it has more than {max_rows:,} rows, which is the limit.")
    if row:
        raise ValueError(f'line {number} has a " that is never closed. Remove it, or add the closing one.')

    codes_by_column = np.frombuffer(codes, np.int32).reshape(-1, len(spellings)).T
    columns = [
        CsvColumn(header.headings[position], [text.strip() for text in texts], column_codes)
        for position, texts, column_codes in zip(header.chosen, spellings, codes_by_column, strict=True)
    ]
    return CsvTable(columns, np.asarray(row_numbers))
