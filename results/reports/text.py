"""A document for a terminal, or as Markdown."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from .document import Document, Section
from .labels import printable

_PROSE_WIDTH = 100
_NARROWEST_LAST_COLUMN = 24
# An underscore inside a word is no markup. The last three would start a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def terminal_text(document: Document, width: int | None) -> Iterator[str]:
    """Only a table's last column is wrapped to `width`, since a number that is cut or folded misleads."""

    def prose(lines: Sequence[str]) -> str:
        return "".join(
            textwrap.fill(printable(line), width or _PROSE_WIDTH, break_long_words=False) + "\n" for line in lines
        )

    yield prose(_opening(document))
    for section in document.sections:
        yield f"\n{section.title}\n{prose([section.note])}\n"
        yield from _aligned(section, width)
        if section.left_out:
            yield f"... and {section.left_out:,} more.\n"
    if document.closing:
        yield "\n" + prose(document.closing)


def _opening(document: Document) -> list[str]:
    return [*document.lead, *(alert.text for alert in document.alerts)]


def _aligned(section: Section, width: int | None) -> Iterator[str]:
    rows = [
        [printable(column.heading) for column in section.columns],
        *([printable(cell.whole_text) for cell in row] for row in section.rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    if width and width - indent >= _NARROWEST_LAST_COLUMN:
        widths[-1] = min(widths[-1], width - indent)
    rows.insert(1, ["-" * each for each in widths])
    for row in rows:
        last, *more = textwrap.wrap(row[-1], widths[-1]) or [""]
        cells = [
            padding + text if column.is_number else text + padding
            for column, text, room in zip(section.columns, [*row[:-1], last], widths, strict=True)
            for padding in [" " * (room - cell_len(text))]
        ]
        yield "  ".join(cells).rstrip() + "\n"
        for line in more:
            yield f"{'':{indent}}{line}\n"


def markdown_text(document: Document) -> Iterator[str]:
    yield f"# {document.title}\n"
    yield from (f"\n{_escaped(line)}\n" for line in _opening(document))
    for section in document.sections:
        yield f"\n## {section.title}\n\n{section.note}\n\n"
        headings = [_escaped(column.heading) for column in section.columns]
        rules = ["--:" if column.is_number else "---" for column in section.columns]
        for row in (headings, rules, *([_escaped(cell.whole_text) for cell in row] for row in section.rows)):
            yield f"| {' | '.join(row)} |\n"
        if section.left_out:
            yield f"\n... and {section.left_out:,} more.\n"
    yield from (f"\n{_escaped(line)}\n" for line in document.closing)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
