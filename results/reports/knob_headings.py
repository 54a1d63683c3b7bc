"""Tells which knob a CSV heading stands for, though someone may have retyped it.

Any name could be a user's knob, so a heading alone cannot show a typing error. An export therefore lists each
study's knobs in a column of its own, and the headings are checked against that.
"""

import re
from collections.abc import Collection, Iterable
from urllib.parse import quote, unquote

import pandas as pd

from coopbench.results import paths
from coopbench.results.tables import read_table

from .columns import ITEMS, KNOB, THREADS, named

STUDY_KNOBS = "study_knobs"


def with_study_knobs(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials as they are exported. Every study has the two knobs of its shape, so those are not listed."""
    columns = [name for name in named(trials, KNOB) if name not in (THREADS, ITEMS)]
    is_used = trials[columns].notna().groupby(trials["study"], observed=True).any()
    lists = {
        study: " ".join(quote(name.removeprefix(KNOB)) for name in columns if row[name]) or None
        for study, row in is_used.iterrows()
    }
    exported = trials.copy(deep=False)
    exported.insert(list(trials.columns).index("status"), STUDY_KNOBS, trials["study"].map(lists))
    return exported


def listed_columns(cells: Iterable[str]) -> set[str]:
    """The names of the knobs' columns, from the cells under `STUDY_KNOBS`."""
    return {THREADS, ITEMS} | {KNOB + unquote(name) for cell in cells for name in cell.split()}


def folded(heading: str) -> str:
    """Equal for headings that differ only in case, or in how their words are joined."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def match_headings(headings: Collection[str], blank: Collection[str], listed: set[str] | None) -> dict[str, str]:
    """The column that each knob's heading stands for.

    Args:
        blank: The headings that have no value under them. No study need list those.
        listed: What `listed_columns` gave, or None for an export from before there was such a list.
    """
    known = _shipped_columns() if listed is None else listed
    columns: dict[str, str] = {}
    for heading in headings:
        alike = [name for name in known if folded(name) == folded(heading) and name not in headings]
        if heading not in known and len(alike) == 1:
            columns[heading] = alike[0]
        else:
            columns[heading] = heading if heading.startswith(KNOB) else re.sub(r"[\s-]+", "_", heading.lower())

    missing = sorted((listed or {THREADS, ITEMS}) - set(columns.values()))
    unknown = [each for each, name in columns.items() if listed and name not in listed and each not in blank]
    if unknown:
        remedy = f"Was it {' or '.join(map(repr, missing))}?" if missing else f"Name it without {KNOB!r}."
        raise ValueError(f"its heading {unknown[0]!r} is not a knob that the column {STUDY_KNOBS} lists. {remedy}")
    if missing:
        raise ValueError(f"it has no column {missing[0]!r}. Restore that heading, or export the records again.")
    if len(set(columns.values())) < len(columns):
        twice = max(columns.values(), key=list(columns.values()).count)
        raise ValueError(f"it has two columns named {twice!r}. Keep one.")
    return columns


def _shipped_columns() -> set[str]:
    entries = (entry for path in paths.SHIPPED_TABLES.glob("*.json") for entry in read_table(path))
    return {THREADS, ITEMS} | {KNOB + name for entry in entries for name in entry.knobs}
