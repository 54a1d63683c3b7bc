"""`coopbench compare`."""

import sys
from typing import Annotated

import typer

from .report import Form, Format, Only, Output, choose_format, write, write_text

_SIDE = "a record file, a folder, an exported CSV, shipped, a run's name, a GPU, or terms such as cub=3.0.1,gpu=H200"


def compare(
    a: Annotated[str, typer.Argument(help=f"The reference: {_SIDE}.", metavar="A")],
    b: Annotated[str, typer.Argument(help="What is judged against it, named in the same ways.", metavar="B")],
    fail_on_regression: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit with 1 if a row is slower by more than this and than its noise, no longer works, or is missing.",
        ),
    ] = None,
    records: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE",
            help="Where to find runs, GPUs and versions. May be repeated.",
            show_default="your records and the shipped ones",
        ),
    ] = None,
    only: Only = None,
    output: Output = None,
    form: Form = None,
) -> None:
    """Compare two runs, GPUs or toolkit versions: is B faster, slower or within noise?

    It also lists what only one side has, and what each side's winner costs on the other. No GPU is needed.

    Example: coopbench compare H100 H200 --only scan

    In CI: coopbench compare baseline.csv "$COOPBENCH_HOME" --fail-on-regression 5
    """
    form = choose_format(form, output, [a, b, *(records or ())])
    from coopbench.results.reports import cells, comparing, differences, loading, page, selecting

    comparing.check_percentage("--fail-on-regression", fail_on_regression)
    first, second = (selecting.select(side, only or ()) for side in loading.load_sides((a, b), records))
    comparison = comparing.compare_runs(first, second)
    failure = None
    closing = []
    if fail_on_regression is not None:
        failure = comparing.check_regressions(comparison, fail_on_regression)
        if not failure:
            closing = [f"No regression is over {fail_on_regression:g}%."]
        elif output:
            # A file is read without the error that follows it.
            closing = failure.splitlines()[:1]
    document = differences.differences(comparison, [(a, first), (b, second)], closing)
    if form is Format.CSV:
        write(cells.csv_text(comparison), output, form)
    elif form is Format.HTML:
        write([page.page_text(document)], output, form)
    else:
        write_text(document, output, form)
    if failure:
        sys.stdout.flush()
        print(failure, file=sys.stderr)
        raise typer.Exit(1)
