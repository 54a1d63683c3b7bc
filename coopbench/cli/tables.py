"""`coopbench policy list`, `diff`, `merge` and `export`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.results.combining import combine, paired_winners
from coopbench.results.entries import Entry
from coopbench.results.tables import all_tables, read_table, store_entries
from coopbench.results.writing import replace_file
from coopbench.tuning.study.summary import knobs_text
from coopbench.workloads.header import cpp_header

Tables = Annotated[
    list[Path] | None,
    typer.Argument(help="Table files.", show_default="yours and the shipped ones", metavar="[TABLE]..."),
]


def list_entries(
    tables: Tables = None,
    workload: Annotated[str | None, typer.Option(help="Only this workload.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this item type.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Each shape's best entry too, not only winners.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the entries as a JSON list.")] = False,
) -> None:
    """List the winners in policy tables."""
    item = dtype and parse_dtype(dtype).name
    found = [
        (path, entry)
        for path, entries in _read(tables)
        for entry in entries
        if (every or entry.winner)
        and workload in (None, entry.problem.workload)
        and item in (None, entry.problem.dtype)
    ]
    if as_json:
        print(json.dumps([entry.to_json() | {"table": str(path)} for path, entry in found]))
        return
    if not found:
        print("No entry matches.")
    for path in dict.fromkeys(path for path, _ in found):
        rows = [_listed(entry) for its_path, entry in found if its_path == path]
        _print(str(path), ("GPU", "Workload", "Dtype", "Size", "Time (ms)", "Gain", "Knobs"), rows)


def diff(
    old: Annotated[Path, typer.Argument(help="A table file.")],
    new: Annotated[Path, typer.Argument(help="The one to compare it with.")],
) -> None:
    """Show the winners that two tables disagree on, and those that only one has."""
    rows, same = [], 0
    for before, after in paired_winners(read_table(old), read_table(new)):
        if before and after:
            changes = [
                f"{name} {before.knobs.get(name)} → {after.knobs.get(name)}"
                for name in {**before.knobs, **after.knobs}
                if before.knobs.get(name) != after.knobs.get(name)
            ]
            if changes:
                rows.append((*_key(after), _time(before), _time(after), ", ".join(changes)))
            else:
                same += 1
        elif entry := before or after:
            rows.append((*_key(entry), _time(before), _time(after), f"only in {old if before else new}"))
    if rows:
        _print(f"{old} → {new}", ("GPU", "Workload", "Dtype", "Size", "Old (ms)", "New (ms)", "Difference"), rows)
    print(f"{len(rows)} differ, and {same} have the same knobs.")


def merge(
    tables: Annotated[list[Path], typer.Argument(help="Table files.", metavar="TABLE...")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .json file to write. Its own entries count too.")],
) -> None:
    """Merge tables. A measurement beats an estimate, then a newer toolchain an older, then the faster entry."""
    if output.suffix != ".json":
        raise ValueError(f"--output {output} is not a table's name. Use one that ends in .json.")
    entries = [entry for path in tables for entry in read_table(path)]
    written = store_entries(entries, output, lambda old, new: combine([old, new]))
    print(f"Wrote {len(read_table(written))} entries to {written}")


def export(
    tables: Tables = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write.", show_default="print")
    ] = None,
) -> None:
    """Write the block workloads' winners as a C++ header of constexpr policies, for use with CUB itself."""
    found = _read(tables)
    if output and any(output.resolve() == path.resolve() for path, _ in found):
        raise ValueError(f"--output {output} would overwrite a table. Name a header, such as policies.cuh.")
    # As in a lookup, an earlier table's winner stands.
    header = cpp_header(entry for _, entries in reversed(found) for entry in entries)
    if output:
        replace_file(output, header.encode())
    else:
        print(header, end="")


def _read(tables: Sequence[Path] | None) -> list[tuple[Path, tuple[Entry, ...]]]:
    return [(path, read_table(path)) for path in tables] if tables else list(all_tables())


def _key(entry: Entry) -> tuple[str, ...]:
    problem = entry.problem
    dtype = f"{problem.dtype}, {problem.value_dtype}" if problem.value_dtype else problem.dtype
    name = problem.workload if problem.code in (None, "ops") else f"{problem.workload} ({problem.code})"
    return entry.target, name, dtype, str(problem.size or "any")


def _listed(entry: Entry) -> tuple[str, ...]:
    return *_key(entry), _time(entry), f"{entry.gain}×" if entry.gain else "-", knobs_text(entry.knobs, defaults={})


def _time(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    return "estimated" if entry.time_ms is None else f"{entry.time_ms:.4f}"


def _print(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 320
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(title, soft_wrap=True)
    console.print(table)
