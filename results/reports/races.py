"""A race is one point of a benchmark, with its entrants side by side. The newest race at each point counts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from coopbench.results.records import OURS

from .columns import PROBLEM, rows_of
from .labels import Row
from .points import point_key, read_point, value_order


class Race:
    """`first` is the entrant that the others are judged against. It is None if the reader has left it out."""

    def __init__(self, entrants: Sequence[Row]) -> None:
        self.entrants = entrants
        self.study = entrants[0]
        self.point = read_point(self.study["point"])
        self.first_name = self.study["first_entrant"] or OURS
        self.first = next((row for row in entrants if row["entrant"] == self.first_name), None)
        self.first_time = time_of(self.first)


def time_of(entrant: Row | None) -> float | None:
    return entrant["time_ms"] if entrant and entrant["status"] == "ok" else None


def race_key(row: Row) -> tuple[object, ...]:
    """Equal for rows that time the same work, on any GPU and with any code. An unstated cache was cold."""
    problem = {name: row[name] for name in PROBLEM}
    if row["point"]:
        problem["arguments"] = point_key(row["point"])
    return *problem.values(), row["cache"] or "cold"


def newest_races(trials: pd.DataFrame) -> list[Race]:
    """In the order of their problems. Each has its entrants in the order in which they were entered."""
    entrants = trials[trials["entrant"].notna() & trials["latest"]]
    studies = rows_of(entrants.drop_duplicates("study").sort_values("started", kind="stable"))
    newest = {(row["gpu"], row["code"], race_key(row)): row["study"] for row in studies}
    rows_of_study = defaultdict(list)
    for row in rows_of(entrants[entrants["study"].isin(newest.values())]):
        rows_of_study[row["study"]].append(row)
    return sorted(map(Race, rows_of_study.values()), key=_place)


def _place(race: Race) -> list[tuple[Any, ...]]:
    problem = (race.study[name] for name in ("dtype", "value_dtype", "operator", "size"))
    return list(map(value_order, [race.study["gpu"], race.study["workload"], *race.point.values(), *problem]))
