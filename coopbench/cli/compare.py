"""`coopbench compare`."""

import functools
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .report import Form, Format, Only, Output, choose_format, terminal_width, write

if TYPE_CHECKING:
    import pandas as pd

_SIDE = "a record file, a folder, an exported CSV, shipped, a run's name, a GPU, or terms such as cub=3.0.1,gpu=H200"


def compare(
    a: Annotated[str, typer.Argument(help=f"The reference: {_SIDE}.", metavar="A")],
    b: Annotated[str, typer.Argument(help="What is judged against it, named in the same ways.", metavar="B")],
    fail_on_regression: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit with 1 if a row is slower by more than this and than its noise, or no longer works.",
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
    if fail_on_regression is not None and not 0 <= fail_on_regression < math.inf:
        raise ValueError(
            f"--fail-on-regression cannot be {fail_on_regression:g}. Use a percentage from 0 up, such as 5."
        )
    form = choose_format(form, output, [a, b, *(records or ())])
    from coopbench.results.reports.comparing import compare_runs
    from coopbench.results.reports.csv_out import csv_text
    from coopbench.results.reports.differences import describe_side, differences
    from coopbench.results.reports.page import page_text
    from coopbench.results.reports.text import markdown_text, terminal_text

    first, second = _sides((a, b), records, only)
    comparison = compare_runs(first, second)
    failure = None if fail_on_regression is None else _failure(comparison, fail_on_regression)
    passed = (
        [f"No regression is over {fail_on_regression:g}%."] if fail_on_regression is not None and not failure else []
    )
    document = differences(comparison, describe_side(a, first), describe_side(b, second), passed)
    writers: dict[Format, Callable[[], Iterable[str]]] = {
        Format.TEXT: lambda: terminal_text(document, terminal_width(output)),
        Format.CSV: lambda: csv_text(comparison),
        Format.MARKDOWN: lambda: markdown_text(document),
        Format.HTML: lambda: [page_text(document)],
    }
    write(writers[form](), output, form)
    if failure:
        sys.stdout.flush()
        print(failure, file=sys.stderr)
        raise typer.Exit(1)


def _sides(names: tuple[str, str], records: list[str] | None, only: list[str] | None) -> list["pd.DataFrame"]:
    from coopbench.results.reports.loading import SHIPPED, load_everything, load_results
    from coopbench.results.reports.selecting import select

    pool = functools.cache(lambda: load_results(records) if records else load_everything())
    sides = []
    for name in names:
        is_path = name.endswith((".csv", ".jsonl", ".gz")) or ("/" in name and "=" not in name)
        is_source = name == SHIPPED or is_path or (name and Path(name).exists())
        sides.append(functools.reduce(select, only or (), load_results(name) if is_source else select(pool(), name)))
    return sides


def _failure(comparison: "pd.DataFrame", percent: float) -> str | None:
    from coopbench.results.reports.comparing import FASTER, SAME, SLOWER, regressions

    if count := len(regressions(comparison, percent)):
        return f"regression: {count} of {len(comparison)} rows failed or slowed by more than {percent:g}%."
    # A check that judged nothing must not pass.
    if not comparison["verdict"].isin([FASTER, SLOWER, SAME]).any():
        return "error: no row has an undisturbed time on both sides. Run the same problems for both, on an idle GPU."
    return None
