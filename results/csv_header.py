"""Finds the header and the separator of a CSV file that a person or a spreadsheet may have saved."""

import csv
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

#: Readers take at most this many characters at a time, so that a file with no newlines cannot fill the memory.
MAX_LINE_LENGTH = 1 << 16
_MAX_LINES_SEARCHED = 100
_DELIMITERS = ",;\t|"


class CsvHeader(NamedTuple):
    """The headings have no surrounding spaces. Lines are numbered from 1, and a title may take up the first."""

    headings: list[str]
    delimiter: str
    line_number: int


def find_header(lines: Iterable[str], is_header: Callable[[Sequence[str]], bool]) -> CsvHeader | None:
    """The first line whose cells, split at some separator, satisfy `is_header`. No line after it is consumed."""
    for line_number, line in enumerate(itertools.islice(lines, _MAX_LINES_SEARCHED), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            headings = [cell.strip() for cell in cells]
            if is_header(headings):
                return CsvHeader(headings, delimiter, line_number)
    return None
