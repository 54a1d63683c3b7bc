"""The tables of `coopbench compare`."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from coopbench.results.wording import counted

from .columns import VERSION, named, rows_of
from .comparing import DISTURBED, FAILED_B, FASTER, ONLY_A, ONLY_B, SAME_SHAPE, SLOWER
from .document import PROBLEM_COLUMNS, Cell, Column, Document, Section, Tone, figure, figures, keys
from .labels import Row, problem_texts

_TONES: dict[str, Tone] = {SLOWER: "bad", FAILED_B: "bad", FASTER: "good", DISTURBED: "warning"}


def describe_side(name: str, trials: pd.DataFrame) -> str:
    measured = trials.loc[trials["source"] == "measured", ["study", "gpu", *named(trials, VERSION)]]
    facts = [counted(measured["study"].nunique(), "study", "studies"), *measured["gpu"].dropna().unique()]
    for tool in named(trials, VERSION):
        if versions := " and ".join(measured[tool].dropna().unique()):
            facts.append(f"{tool.removeprefix(VERSION)} {versions}")
    remark = "; its estimates are left out" if len(measured) < len(trials) else ""
    return f"{name} ({', '.join(facts)}{remark})"


def differences(comparison: pd.DataFrame, a: str, b: str, closing: Sequence[str]) -> Document:
    rows = rows_of(comparison)
    paired = [row for row in rows if row["verdict"] not in (ONLY_A, ONLY_B)]
    has_many_gpus = comparison["gpu_a"].nunique() > 1 or comparison["gpu_b"].nunique() > 1
    has_both_kinds = comparison["kind"].nunique() > 1

    def key(row: Row) -> list[str]:
        gpu = row["gpu_a"] or row["gpu_b"] or ""
        return [gpu if has_many_gpus else "", row["kind"] if has_both_kinds else "", *problem_texts(row)]

    key_columns = [*keys("GPU", "Kind"), *PROBLEM_COLUMNS]
    sections = [
        Section.of(
            "B against A",
            "The change is in time per item, so less is better. Red marks where B failed, or is slower by more than "
            "the noise.",
            [
                *key_columns,
                Column("Timed on"),
                *figures("A (ms)", "B (ms)", "Change", "Noise"),
                *keys("Verdict"),
                Column("Note"),
            ],
            [[*key(row), _timed_on(row), *_verdict(row)] for row in paired],
        ).with_switch("Show only where B is worse"),
        Section.of(
            "What one side's winner costs on the other",
            "The extra time over that side's own winner, from its own trials. Where those knobs were not timed there, "
            f"'{SAME_SHAPE}' gives its best trial with the same threads and items.",
            [*key_columns, *figures("A's winner on B", "B's winner on A"), Column("A's winner → B's")],
            [
                [*key(row), _price(row, "a_on_b"), _price(row, "b_on_a"), row["differences"]]
                for row in paired
                if row["differences"]
            ],
        ),
        Section.of(
            "On one side only",
            "These have nothing to be compared with.",
            [*key_columns, Column("Timed on"), *figures("Time (ms)"), Column("Side")],
            [
                [*key(row), _timed_on(row), figure(row["time_ms_a"] or row["time_ms_b"], "#.4g"), row["verdict"]]
                for row in rows
                if row["verdict"] in (ONLY_A, ONLY_B)
            ],
        ),
    ]
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items())
    sections = [section for section in sections if section.rows]
    return Document("coopbench compare", [f"A: {a}", f"B: {b}"], sections, [f"{tally or 'No rows'}.", *closing])


def _timed_on(row: Row) -> Cell:
    first = row["timed_on_a"]
    second = row["timed_on_b"]
    if first and second and first != second:
        return Cell(f"A: {first}; B: {second}")
    items, _, shape = (first or second or "").partition(": ")
    return Cell(items, subtext=shape)


def _verdict(row: Row) -> list[Cell | str]:
    return [
        *(figure(row[name], "#.4g") for name in ("time_ms_a", "time_ms_b")),
        figure(row["change"], "+.1%"),
        figure(row["noise"], ".1%"),
        Cell(row["verdict"], tone=_TONES.get(row["verdict"])),
        row["note"] or "",
    ]


def _price(row: Row, name: str) -> str:
    basis = row[f"{name}_basis"]
    if row[name] is None:
        return str(basis)
    return f"{basis}: {row[name]:+.1%}" if basis == SAME_SHAPE else f"{row[name]:+.1%}"
