"""Merges and compares tables that were made apart."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .entries import Entry, Problem


def combine(tables: Iterable[Iterable[Entry]]) -> list[Entry]:
    """One entry for each GPU, problem and shape, and one winner for each GPU and problem.

    These were never timed side by side, so the better-founded one stays. On a tie the earlier does.
    """
    entries = sorted((entry for table in tables for entry in table), key=_doubt)
    measured = {(entry.arch, entry.problem) for entry in entries if entry.source == "measured"}
    winners: dict[object, Entry] = {}
    for entry in entries:
        if entry.winner:
            winners.setdefault(entry.key, entry)
    kept = {(entry.key, entry.shape): entry for entry in winners.values()}
    for entry in entries:
        # A kernel of the user's has only its winner.
        if entry.problem.code is None:
            kept.setdefault((entry.key, entry.shape), replace(entry, winner=False))
    return [e for e in kept.values() if e.source == "measured" or (e.arch, e.problem) not in measured]


def _doubt(entry: Entry) -> tuple[object, ...]:
    """Lower for a measurement, then for a newer toolchain, then for the time that it is surest to reach."""
    versions = [
        (*map(int, re.findall(r"\d+", str(entry.versions.get(tool, "")))), 0, 0, 0) for tool in ("cub", "nvrtc")
    ]
    newness = [[-number for number in version[:3]] for version in versions]
    return entry.source != "measured", newness, entry.cost * (1 + (entry.spread or 0) / 2)


def paired_winners(old: Sequence[Entry], new: Sequence[Entry]) -> list[tuple[Entry | None, Entry | None]]:
    """Winners of the same problem, with None where a table has none. Two tables of one GPU each are compared across."""
    is_across = all(len({entry.key[0] for entry in table}) <= 1 for table in (old, new))

    def by_key(table: Sequence[Entry]) -> dict[tuple[str, Problem], Entry]:
        return {("" if is_across else entry.key[0], entry.problem): entry for entry in table if entry.winner}

    before, after = by_key(old), by_key(new)
    return [(before.get(key), after.get(key)) for key in sorted(before.keys() | after.keys(), key=str)]
