"""The tables of `coopbench compare`."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from coopbench.results.wording import counted

from .columns import VERSION, named, rows_of
from .comparing import DISTURBED, FAILED_B, FASTER, ONLY_A, ONLY_B, SAME_SHAPE, SLOWER
from .document import PROBLEM_COLUMNS, Cell, Column, Document, Section, Tone, figures, keys
from .labels import Row, figure, problem_texts

_TONES: dict[str, Tone] = {SLOWER: "bad", FAILED_B: "bad", FASTER: "good", DISTURBED: "warning"}
_KEY_COLUMNS = [*keys("GPU", "Kind"), *PROBLEM_COLUMNS]


def _describe_side(name: str, trials: pd.DataFrame) -> str:
    measured = trials.loc[trials["source"] == "measured", ["study", "gpu", *named(trials, VERSION)]]
    facts = [counted(measured["study"].nunique(), "study", "studies"), *measured["gpu"].dropna().unique()]
    for tool in named(trials, VERSION):
        if versions := " and ".join(measured[tool].dropna().unique()):
            facts.append(f"{tool.removeprefix(VERSION)} {versions}")
    remark = "; its estimates are left out" if len(measured) < len(trials) else ""
    return f"{name} ({', '.join(facts)}{remark})"


def differences(
    comparison: pd.DataFrame, sides: Sequence[tuple[str, pd.DataFrame]], closing: Sequence[str]
) -> Document:
    """`sides` has the name and the trials of A, and then of B."""
    a, b = (_describe_side(name, trials) for name, trials in sides)
    rows = rows_of(comparison)
    has_many_gpus = comparison["gpu_a"].nunique() > 1 or comparison["gpu_b"].nunique() > 1
    has_both_kinds = comparison["kind"].nunique() > 1
    for row in rows:
        gpu = row["gpu_a"] or row["gpu_b"] or ""
        row["key"] = [gpu if has_many_gpus else "", row["kind"] if has_both_kinds else "", *problem_texts(row)]

    paired = [row for row in rows if row["verdict"] not in (ONLY_A, ONLY_B)]
    unpaired = [row for row in rows if row["verdict"] in (ONLY_A, ONLY_B)]
    sections = [section for section in (_verdicts(paired), _prices(paired), _one_sided(unpaired)) if section.rows]
    counts = Counter(row["verdict"] for row in rows)
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    return Document("coopbench compare", [f"A: {a}", f"B: {b}"], sections, [f"{tally or 'No rows'}.", *closing])


def _verdicts(paired: Sequence[Row]) -> Section:
    rows = []
    for row in paired:
        times = figure(row["time_ms_a"], "#.4g"), figure(row["time_ms_b"], "#.4g")
        change = figure(row["change"], "+.1%"), figure(row["noise"], ".1%")
        verdict = Cell(row["verdict"], tone=_TONES.get(row["verdict"]))
        rows.append([*row["key"], _timed_on(row), *times, *change, verdict, row["note"] or ""])
    note = (
        "The change is in time per item, so less is better. Red marks where B failed, or is slower by more than "
        "the noise."
    )
    columns = [*_KEY_COLUMNS, Column("Timed on"), *figures("A (ms)", "B (ms)", "Change", "Noise")]
    columns += [*keys("Verdict"), Column("Note")]
    return Section("B against A", note, columns, rows, only_bad="Show only where B is worse")


def _prices(paired: Sequence[Row]) -> Section:
    differing = [row for row in paired if row["differences"]]
    rows = [[*row["key"], _price(row, "a_on_b"), _price(row, "b_on_a"), row["differences"]] for row in differing]
    note = (
        "The extra time over that side's own winner, from its own trials. Where those knobs were not timed there, "
        f"'{SAME_SHAPE}' gives its best trial with the same threads and items."
    )
    columns = [*_KEY_COLUMNS, *figures("A's winner on B", "B's winner on A"), Column("A's winner → B's")]
    return Section("What one side's winner costs on the other", note, columns, rows)


def _one_sided(unpaired: Sequence[Row]) -> Section:
    rows = [
        [*row["key"], _timed_on(row), figure(row["time_ms_a"] or row["time_ms_b"], "#.4g"), row["verdict"]]
        for row in unpaired
    ]
    columns = [*_KEY_COLUMNS, Column("Timed on"), *figures("Time (ms)"), Column("Side")]
    return Section("On one side only", "These have nothing to be compared with.", columns, rows)


def _timed_on(row: Row) -> Cell:
    first = row["timed_on_a"]
    second = row["timed_on_b"]
    if first and second and first != second:
        return Cell(f"A: {first}; B: {second}")
    items, _, shape = (first or second or "").partition(": ")
    return Cell(items, subtext=shape)


def _price(row: Row, name: str) -> str:
    basis = row[f"{name}_basis"]
    if row[name] is None:
        return str(basis)
    return f"{basis}: {row[name]:+.1%}" if basis == SAME_SHAPE else f"{row[name]:+.1%}"
