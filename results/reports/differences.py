"""The tables of `coopbench compare`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coopbench.results.wording import counted

from .columns import VERSION, named, rows_of
from .comparing import FAILED_B, MISSING_B, ONLY_A, ONLY_B, SAME_SHAPE
from .document import PROBLEM_COLUMNS, Cell, Column, Document, Section, Tone, figures, keys
from .labels import Row, figure, filter_example, problem_texts, short_gpu_name
from .noise import DISTURBED, FASTER, SLOWER

_TONES: dict[str, Tone] = {SLOWER: "bad", FAILED_B: "bad", MISSING_B: "bad", FASTER: "good", DISTURBED: "warning"}
_KEY_COLUMNS = [*keys("GPU", "Kind"), *PROBLEM_COLUMNS, *keys("Point", "Entrant")]
_LONGEST_NAME = 24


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
        gpus = [gpu for gpu in (row["gpu_b"], row["gpu_a"]) if gpu] or [""]
        workload, dtype, size = problem_texts(row)
        # The headings may name the GPUs in place of a column, and the filter must still find them.
        findable = Cell(workload, terms=" ".join([workload, row["kind"], *gpus]))
        gpu = gpus[0] if has_many_gpus else ""
        if row["entrant"]:
            point = row["arguments"] or ""
            row["key"] = [
                gpu,
                "",
                findable,
                "" if f"={row['dtype']}" in point else row["dtype"],
                "",
                point,
                row["entrant"],
            ]
        else:
            row["key"] = [gpu, row["kind"] if has_both_kinds else "", findable, dtype, size, "", ""]
        row["example"] = filter_example(row, gpus[0])
    names = _side_names(comparison, [name for name, _ in sides])

    paired = [row for row in rows if row["verdict"] not in (ONLY_A, ONLY_B)]
    unpaired = [row for row in rows if row["verdict"] in (ONLY_A, ONLY_B)]
    of_studies = [row for row in paired if not row["entrant"]]
    sections = [
        _verdicts("B against A", "time per item", of_studies, names),
        _verdicts("B against A, by entrant", "time", [row for row in paired if row["entrant"]], names),
        _prices(paired, names),
        _one_sided(unpaired, names),
    ]
    counts = Counter(row["verdict"] for row in rows)
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    return Document(
        "coopbench compare",
        [f"A: {a}", f"B: {b}"],
        [section for section in sections if section.rows],
        [f"{tally or 'No rows'}.", *closing],
        example=(of_studies or paired or unpaired)[0]["example"] if rows else "",
    )


def _side_names(comparison: pd.DataFrame, given: Sequence[str]) -> list[str]:
    """What tells A from B in a heading: their cards if they are two, and else the names that the user gave."""
    cards = [comparison[name].dropna().unique() for name in ("gpu_a", "gpu_b")]
    if all(len(each) == 1 for each in cards) and cards[0][0] != cards[1][0]:
        return [short_gpu_name(each[0]) for each in cards]
    names = [Path(name).name or name for name in given]
    return [name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}" for name in names]


def _verdicts(title: str, measure: str, paired: Sequence[Row], names: Sequence[str]) -> Section:
    a, b = names
    rows = []
    for row in paired:
        times = figure(row["time_ms_a"], "#.4g"), figure(row["time_ms_b"], "#.4g")
        change = figure(row["change"], "+z.1%"), figure(row["noise"], ".1%")
        verdict = Cell(row["verdict"], tone=_TONES.get(row["verdict"]))
        # A point says what was timed.
        work = "" if row["entrant"] else _timed_on(row)
        rows.append([*row["key"], work, *times, *change, verdict, row["note"] or ""])
    note = (
        f"The change is in {measure}, so less is better. Red marks where B failed, is missing, or is slower by more "
        "than the noise."
    )
    columns = [*_KEY_COLUMNS, Column("Timed on"), *figures(f"A: {a} (ms)", f"B: {b} (ms)", "Change", "Noise")]
    columns += [*keys("Verdict"), Column("Note")]
    return Section(title, note, columns, rows, only_bad="Show only where B is worse")


def _prices(paired: Sequence[Row], names: Sequence[str]) -> Section:
    a, b = names
    differing = [row for row in paired if row["differences"]]
    rows = [[*row["key"], _price(row, "a_on_b"), _price(row, "b_on_a"), row["differences"]] for row in differing]
    note = (
        "The extra time over that side's own winner, from its own trials. Where those knobs were not timed there, "
        f"'{SAME_SHAPE}' gives its best trial with the same threads and items, unless its own winner has those too."
    )
    columns = [*_KEY_COLUMNS, *figures(f"A's winner on B ({b})", f"B's winner on A ({a})")]
    columns.append(Column(f"A's winner ({a}) → B's ({b})"))
    return Section("What one side's winner costs on the other", note, columns, rows)


def _one_sided(unpaired: Sequence[Row], names: Sequence[str]) -> Section:
    sides = {verdict: Cell(verdict, name) for verdict, name in zip((ONLY_A, ONLY_B), names, strict=True)}
    rows = [
        [*row["key"], _timed_on(row), figure(row["time_ms_a"] or row["time_ms_b"], "#.4g"), sides[row["verdict"]]]
        for row in unpaired
    ]
    columns = [*_KEY_COLUMNS, Column("Timed on"), *figures("Time (ms)"), Column("Side")]
    return Section("On one side only", "These have nothing to be compared with.", columns, rows)


def _timed_on(row: Row) -> Cell:
    first = row["timed_on_a"]
    second = row["timed_on_b"]
    if first and second and first != second:
        return Cell(f"{first} in A; {second} in B")
    items, _, shape = (first or second or "").partition(": ")
    return Cell(items, subtext=shape)


def _price(row: Row, name: str) -> str:
    basis = row[f"{name}_basis"]
    if row[name] is None:
        return str(basis)
    return f"{basis}: {row[name]:+z.1%}" if basis == SAME_SHAPE else f"{row[name]:+z.1%}"
