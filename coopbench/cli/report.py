"""`coopbench report`, and the output options that `compare` shares."""

import codecs
import itertools
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from coopbench.results.reports.document import Document
from coopbench.results.writing import replace_file

_TERMINAL_ROWS = 40
_TERMINAL_ROWS_IN_ALL = 110


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    MARKDOWN = "markdown"
    HTML = "html"


_SUFFIXES = {".txt": Format.TEXT, ".csv": Format.CSV, ".md": Format.MARKDOWN, ".html": Format.HTML}

Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help=f"The file to write: {', '.join(_SUFFIXES)}.", show_default="print"
    ),
]
Form = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        metavar="FORMAT",
        help=f"One of {', '.join(Format)}.",
        show_default="by the file's name, or text",
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SELECTOR",
        help="Keep only a run, GPU, workload or dtype, or a term such as cub=3.0.1 or entrant=mine. May be repeated.",
    ),
]


def report(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="Record files, folders of them, exported CSV files, or the word shipped.",
            show_default="your records, or else the shipped ones",
            metavar="[SOURCE]...",
        ),
    ] = None,
    output: Output = None,
    form: Form = None,
    only: Only = None,
) -> None:
    """Summarize trial records, or write them as CSV, Markdown or one HTML page that works offline.

    The CSV has every trial, and can be read back. The page charts each search and benchmark. No GPU is needed.

    Example: coopbench report --only H200 --only scan -o scan.html
    """
    form = choose_format(form, output, sources or ())
    from coopbench.results.reports import (
        cells,
        knob_headings,
        loading,
        page,
        races,
        selecting,
        summary,
        sweeps,
        winners,
    )

    trials = selecting.select(loading.load_results(*sources or ()), only or ())
    if form is Format.CSV:
        write(cells.csv_text(knob_headings.with_study_knobs(trials)), output, form)
        return
    names = ["the shipped records" if name == loading.SHIPPED else Path(name).absolute().name for name in sources or ()]
    origin = ", ".join(names[:3]) + (" and others" if len(names) > 3 else "")
    origin = origin or ("this machine's records" if loading.own_records() else "the shipped records")
    best = winners.described_winners(winners.best_per_key(trials), trials)
    most = {Format.TEXT: _TERMINAL_ROWS, Format.HTML: page.MOST_ROWS}.get(form)
    origin += "".join(f", only {each}" for each in only or ())
    newest = races.newest_races(trials)
    benchmarks = sweeps.gather_sweeps(newest)
    document = summary.summarize(trials, best, newest, benchmarks, origin, most, is_page=form is Format.HTML)
    if form is Format.HTML:
        write([page.report_page(document, trials, best, benchmarks)], output, form)
    elif form is Format.MARKDOWN:
        write_text(document, output, form)
    else:
        # Many long tables share the room.
        for limit in range(_TERMINAL_ROWS, 0, -1):
            if sum(len(section.rows) for section in document.sections) > _TERMINAL_ROWS_IN_ALL:
                for section in document.sections:
                    section.shorten(limit)
        hint = "Narrow this with --only, as in --only H200. For more rows and for charts, add -o report.html."
        write_text(replace(document, closing=[hint]), output, form)


def choose_format(form: Format | None, output: Path | None, inputs: Sequence[str]) -> Format:
    """Refuses a bad `output` before any work is done."""
    if output is None:
        return form or Format.TEXT
    form = form or _SUFFIXES.get(output.suffix.lower())
    is_input = output.exists() and any(Path(each).exists() and output.samefile(each) for each in inputs)
    if is_input or output.name.endswith((".jsonl", ".jsonl.gz", ".json")):
        raise ValueError(f"--output {output} could overwrite records or a table. Use a name such as report.html.")
    if output.is_dir():
        raise ValueError(f"--output {output} is a folder. Name a file, such as {output / 'report.html'}.")
    if not output.parent.is_dir():
        raise ValueError(f"--output {output} is in a folder that does not exist. Make {output.parent} first.")
    if form is None:
        raise ValueError(
            f"--output {output} does not tell the format. End it in {', '.join(_SUFFIXES)}, or add --format."
        )
    return form


def write_text(document: Document, output: Path | None, form: Format) -> None:
    """As Markdown, or for a terminal."""
    from coopbench.results.reports.text import markdown_text, terminal_text

    width = shutil.get_terminal_size().columns if output is None and sys.stdout.isatty() else None
    write(markdown_text(document) if form is Format.MARKDOWN else terminal_text(document, width), output, form)


def write(pieces: Iterable[str], output: Path | None, form: Format) -> None:
    encoded = (piece.encode() for piece in pieces)
    if output is None:
        sys.stdout.buffer.writelines(encoded)
        return
    # Excel takes a CSV file for UTF-8 only if it starts with a byte order mark.
    mark = codecs.BOM_UTF8 if form is Format.CSV else b""
    replace_file(output, itertools.chain([mark], encoded))
    print(f"Wrote {output}")
