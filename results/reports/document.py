"""A report's content, apart from its format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

#: A study's name and a size. A study with a free tile has a winner for two sizes, and each has charts of its own.
ChartKey = tuple[str, int | None]
Tone = Literal["good", "bad", "warning"]


class Mark(NamedTuple):
    """A point in a dot plot. `position` is from 0 to 1, and `series` is an index into the column's legend."""

    position: float
    series: int
    text: str


class DotPlotScale(NamedTuple):
    """The scale of a column of dot plots. `ticks` are positions with their labels, and `origin` is a position."""

    ticks: Sequence[tuple[float, str]]
    origin: float
    legend: Sequence[str]


class Cell(NamedTuple):
    """Every format shows `text` and `subtext`. Only the page uses the rest.

    Attributes:
        bar: The length of a bar behind the text, from 0 to 1.
        link: The charts that the text leads to.
        detail: Lines that open on request.
        marks: A dot plot, on the column's axis.
    """

    text: str
    subtext: str = ""
    bar: float | None = None
    tone: Tone | None = None
    link: ChartKey | None = None
    detail: Sequence[str] = ()
    marks: Sequence[Mark] = ()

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


@dataclass(frozen=True)
class Section:
    """A table.

    Attributes:
        left_out: How many rows were beyond the limit.
        only_bad: The label of a switch on the page, which hides the rows that have no bad cell.
    """

    title: str
    note: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    left_out: int = 0
    only_bad: str | None = None

    @classmethod
    def of(
        cls,
        title: str,
        note: str,
        columns: Sequence[Column],
        rows: Sequence[Sequence[Cell | str]],
        most: int | None = None,
        *,
        total: int | None = None,
    ) -> "Section":
        """Keeps the first `most` rows, and drops columns that are empty. `total` counts rows that were not made too."""
        cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows[:most]]
        kept = [index for index in range(len(columns)) if any(row[index].text or row[index].marks for row in cells)]
        kept_cells = [[row[index] for index in kept] for row in cells]
        return cls(title, note, [columns[index] for index in kept], kept_cells, (total or len(rows)) - len(cells))

    def with_switch(self, label: str) -> "Section":
        return replace(self, only_bad=label)


class Alert(NamedTuple):
    """A finding that the reader must not miss, and the title of the section that says more."""

    text: str
    section: str | None = None


@dataclass(frozen=True)
class Document:
    title: str
    lead: Sequence[str]
    sections: Sequence[Section]
    closing: Sequence[str] = ()
    alerts: Sequence[Alert] = ()


def figure(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{form}}{unit}"


def share_cell(share: float | None) -> Cell:
    return Cell(figure(share, ".0%"), bar=share and min(share, 1))


def gain_cell(gain: float | None, *, is_loss: bool = False) -> Cell:
    """The bar is the share of the other's time that is saved."""
    bar = max(0, 1 - 1 / gain) if gain else None
    return Cell(figure(gain, ".2f", "×"), bar=bar, tone="bad" if is_loss else None)
