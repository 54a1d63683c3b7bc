"""`coopbench policy`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from coopbench.calls.kernel_files import find_kernel, rules_of, stored_rules
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import Target, lookup_target
from coopbench.results import paths
from coopbench.results.entries import CallSize, Entry, combine
from coopbench.results.lookup import goes_by_call
from coopbench.results.policy import Policy
from coopbench.results.rules import width_alignment
from coopbench.results.tables import all_tables, read_table, store_entries
from coopbench.results.writing import replace_file
from coopbench.tile.kernel import TileKernel
from coopbench.tuning.space.policy_choice import choose_policy
from coopbench.tuning.study.span.summary import rule_table
from coopbench.tuning.study.summary import WIDTH, knobs_text, study_name
from coopbench.workloads.header import cpp_header

from .sources import HELP, find_workloads, sizes_for

app = typer.Typer(help="Inspect, merge and export policy tables.", no_args_is_help=True)

# The rows of an operation's call, if neither the user nor a rule of theirs names a count.
_MANY_ROWS = 1 << 20

Tables = Annotated[
    list[Path] | None,
    typer.Argument(help="Table files.", show_default="yours and the shipped ones", metavar="[TABLE]..."),
]


@app.command("list")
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


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(help="A table file.")],
    new: Annotated[Path, typer.Argument(help="The one to compare it with.")],
) -> None:
    """Show the winners that two tables disagree on, and those that only one has."""
    rows = []
    same = 0
    for before, after in _paired_winners(read_table(old), read_table(new)):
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


@app.command()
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


@app.command()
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


@app.command()
def show(
    workload: Annotated[str, typer.Argument(help=f"One of {HELP}.")],
    dtype: Annotated[
        str | None, typer.Option(help="The item type.", show_default="int32, or your kernel's first")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="An architecture such as sm_80, or a card such as L4.", show_default="this GPU")
    ] = None,
    size: Annotated[
        int | None, typer.Option(min=1, help="Items in a tile, an operation's row width, or your kernel's size.")
    ] = None,
    row_count: Annotated[
        int | None, typer.Option("--rows", min=1, help="The call's rows, which pick among the winners of real calls.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say which knobs a call would use, where they come from, and why. With no size, show a kernel's whole rule."""
    target = lookup_target(arch)
    kernel = find_kernel(workload) if ".py" in workload else None
    rules = rules_of(kernel, target) if kernel else stored_rules(workload, "ops", None, target)
    rules = [(rule, path) for rule, path in rules if not dtype or rule[0].problem.dtype == parse_dtype(dtype).name]
    if rules and (isinstance(kernel, TileKernel) or not (size or row_count)):
        _show_rules(rules, size, row_count, as_json=as_json)
        return
    (found, *others) = find_workloads(workload)
    dtype = dtype or (rules[0][0][0].problem.dtype if rules else None)
    if others:
        raise ValueError(f"{workload!r} names several workloads. Use one, such as {found.name}.")
    item, _ = found.parse_problem(dtype, None)
    sizes = [size] if size else found.sizes
    if not (used := list(sizes_for(found, item, sizes) if found.code == "ops" else sizes)):
        raise ValueError(f"no call uses {found.name} for {item} in rows of that width. Try another of ops.*.")
    width = size or used[0] or 1
    if found.code == "ops" and size and not row_count and goes_by_call(found.problem(item, used[0])):
        row_count = max((entry.max_rows or 1 for rule, _ in rules for entry in rule), default=_MANY_ROWS)
    call = CallSize.of((row_count, width))._replace(alignment=width_alignment(width, item.size)) if row_count else None
    policy = choose_policy(found, item, used[0], target, call)
    if as_json:
        print(json.dumps({name: getattr(policy, name) for name in ("knobs", "source", "match", "arch", "table")}))
        return
    facts = {
        "target": _describe(target) if target else "none",
        "source": policy.source,
        "table": policy.table or "none",
        "why": _why(policy),
        "match": policy.match or "exact",
    }
    for rows in (facts, policy.knobs):
        width = max(map(len, rows))
        print("".join(f"{name:{width}}  {value}\n" for name, value in rows.items()))


def _show_rules(
    rules: Sequence[tuple[list[Entry], Path]], size: int | None, rows: int | None, *, as_json: bool
) -> None:
    """With a size or a count of rows, only the regions that have it."""

    def is_asked(entry: Entry) -> bool:
        region = entry.region
        assert region
        has_size = not size or region.holds_width(size)
        return has_size and (not rows or region.min_rows <= rows <= region.max_rows)

    if as_json:
        print(
            json.dumps(
                [each.to_json() | {"table": str(path)} for rule, path in rules for each in filter(is_asked, rule)]
            )
        )
        return
    console = Console(markup=False, highlight=False, emoji=False, width=WIDTH)
    for rule, path in rules:
        problem = rule[0].problem
        kind = f"{study_name(problem)}{f' ({problem.arguments})' if problem.arguments else ''}"
        console.print(f"The rule of {kind}, measured on {rule[0].gpu}, in {path}", soft_wrap=True)
        console.print(rule_table(rule, is_asked))
    console.print(
        "A call gets the configuration of the line that has its rows, its width, and the items that its rows are "
        "aligned to. The gain is over what ran before. A call that no line has, that the line's knobs do not suit, or "
        "that has a winner of its own from tune_on, runs as it would with no rule."
    )


def _describe(target: Target) -> str:
    absence = f"no {target.name} here" if target.absent_card else "no such GPU here"
    return f"{target.arch.name}, {target.gpu or absence}"


def _why(policy: Policy) -> str:
    if policy._entry is None or policy.table is None:
        return "no table has it, so these are CUB's defaults, or for a kernel of your own what its wrappers' tables say"
    entry = policy._entry
    whose = "the shipped" if Path(policy.table).parent == paths.SHIPPED_TABLES else "your"
    role = "the winner" if entry.winner else "the best entry near this shape"
    if entry.region:
        role = f"the rule's entry for {_region_text(entry)},"
    if entry.gpu:
        gain = f", {entry.gain}× as fast as CUB's defaults" if entry.gain else ""
        basis = f"{entry.time_ms} ms for {entry.items:,} items{gain}"
    else:
        basis = f"estimated, and not measured on this {'card' if entry.estimated_for else 'architecture'}"
    nearest = (
        "" if entry.arch == policy.arch else f"; no table for {policy.arch} applies, and {entry.arch} is the nearest"
    )
    return f"{role} in {whose} table for {entry.target} ({basis}){nearest}"


def _paired_winners(old: Sequence[Entry], new: Sequence[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """Winners of the same problem, with None where a table has none. Two tables of one GPU each are compared across."""
    is_across = all(len({entry.target for entry in table}) <= 1 for table in (old, new))

    def by_key(table: Sequence[Entry]) -> dict[object, Entry]:
        return {("" if is_across else entry.target, *entry.key[1:]): entry for entry in table if entry.winner}

    before = by_key(old)
    after = by_key(new)
    return [(before.get(key), after.get(key)) for key in sorted(before.keys() | after.keys(), key=str)]


def _read(tables: Sequence[Path] | None) -> list[tuple[Path, tuple[Entry, ...]]]:
    return [(path, read_table(path)) for path in tables] if tables else list(all_tables())


def _key(entry: Entry) -> tuple[str, ...]:
    problem = entry.problem
    dtype = f"{problem.dtype}, {problem.value_dtype}" if problem.value_dtype else problem.dtype
    name = problem.workload if problem.code in (None, "ops") else f"{problem.workload} ({problem.code})"
    size = [str(problem.size)] if problem.size else []
    return entry.target, name, dtype, ", ".join([*size, _region_text(entry)] if entry.region else size) or "any"


def _region_text(entry: Entry) -> str:
    assert entry.region
    return "width {}, rows {}, aligned to {}".format(*entry.region.texts())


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
