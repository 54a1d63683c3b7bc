"""A report's content, apart from its format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

#: A study's name and a size. A study with a free tile has a winner for two sizes, and each has charts of its own.
ChartKey = tuple[str, int | None]
Tone = Literal["good", "bad", "warning"]
_MOST_TICKS = 6


class Mark(NamedTuple):
    """A point in a dot plot. `position` is from 0 to 1, and `series` is an index into the column's legend."""

    position: float
    series: int
    text: str


class DotPlotScale:
    """The least logarithmic scale that holds some ratios, and 0.5 to 2. `ticks` are positions with their labels."""

    def __init__(self, ratios: Sequence[float], legend: Sequence[str]) -> None:
        exponents = [-1, 1, *map(math.log2, ratios)]
        self._lowest = math.floor(min(exponents))
        self._octaves = math.ceil(max(exponents)) - self._lowest
        step = math.ceil(self._octaves / _MOST_TICKS)
        powers = range(self._lowest, self._lowest + self._octaves + 1)
        values = [2.0**power for power in powers if power % step == 0]
        self.ticks = [(self.position(value), f"{value:g}×") for value in values]
        self.origin = self.position(1)
        self.legend = legend

    def position(self, ratio: float) -> float:
        return (math.log2(ratio) - self._lowest) / self._octaves


class Cell(NamedTuple):
    """Every format shows `text` and `subtext`. Only the page uses the rest.

    Attributes:
        bar: The length of a bar behind the text, from 0 to 1.
        link: The charts that the text leads to.
        detail: Lines that open on request.
        marks: A dot plot, on the column's axis.
        terms: Further keys by which the filter finds the row, such as the names that a list had no room for.
    """

    text: str
    subtext: str = ""
    bar: float | None = None
    tone: Tone | None = None
    link: ChartKey | None = None
    detail: Sequence[str] = ()
    marks: Sequence[Mark] = ()
    terms: str = ""

    @property
    def whole_text(self) -> str:
        return f"{self.text}: {self.subtext}" if self.subtext else self.text


class Column(NamedTuple):
    """A key says what a row is about, so the page's filter looks there first. A number is aligned to the right."""

    heading: str
    is_key: bool = False
    is_number: bool = False
    axis: DotPlotScale | None = None


def keys(*headings: str) -> list[Column]:
    return [Column(heading, is_key=True) for heading in headings]


def figures(*headings: str) -> list[Column]:
    return [Column(heading, is_number=True) for heading in headings]


PROBLEM_COLUMNS = [*keys("Workload", "Dtype"), Column("Size", is_key=True, is_number=True)]


class Section:
    """A table of the first `most` rows, without the columns that are empty in those.

    Args:
        total: The count of rows, if some were not made.
        only_bad: The label of a switch on the page, which hides the rows that have no bad cell.
    """

    def __init__(
        self,
        title: str,
        note: str,
        columns: Sequence[Column],
        rows: Sequence[Sequence[Cell | str]],
        most: int | None = None,
        *,
        total: int | None = None,
        only_bad: str | None = None,
    ) -> None:
        cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows[:most]]
        kept = [index for index in range(len(columns)) if any(row[index].text or row[index].marks for row in cells)]
        self.title = title
        self.note = note
        self.columns = [columns[index] for index in kept]
        self.rows = [[row[index] for index in kept] for row in cells]
        self.left_out = (total or len(rows)) - len(cells)
        self.only_bad = only_bad

    def shorten(self, most: int) -> None:
        self.left_out += len(self.rows[most:])
        del self.rows[most:]


class Alert(NamedTuple):
    """A finding that the reader must not miss, and the title of the section that says more."""

    text: str
    section: str | None = None


@dataclass(frozen=True)
class Document:
    """`example` is a text for the page's filter, which finds something."""

    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    closing: Sequence[str] = ()
    alerts: Sequence[Alert] = ()
    example: str = ""
