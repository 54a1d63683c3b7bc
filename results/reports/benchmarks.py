"""The tables about benchmarks: the score against each peer, the speed-up at each shape, and every entrant's time."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from coopbench.results.reasons import cause_of
from coopbench.results.records import DEFAULTS, MEMCPY, OURS

from .columns import KEY, rows_of
from .comparing import DISTURBED, NOISE_FLOOR, SAME, noise_between
from .document import PROBLEM_COLUMNS, Cell, Column, DotPlotScale, Mark, Section, figures, keys
from .labels import Row, figure, gain_cell, problem_texts, share_cell, target_text
from .timed_work import timed_on

WIN = "win"
LOSS = "loss"
_ONLY_LOSSES = "Show only the losses"
_ABOUT_RED = (
    f"Red marks a loss: coopbench failed, or was slower by more than the noise, which is at least {NOISE_FLOOR:.0%}."
)


class Race:
    """The entrants of one benchmark, the fastest first. `peers` has the fastest of each library that worked."""

    def __init__(self, entrants: Sequence[Row]) -> None:
        self.entrants = entrants
        self.ours = next((row for row in entrants if row["entrant"] == OURS), None)
        self.peers: dict[str, Row] = {}
        for row in entrants:
            if row["entrant"] not in (OURS, DEFAULTS, MEMCPY) and _time(row):
                # CUB enters several of its algorithms, as "CUB DeviceScan" and the like.
                self.peers.setdefault("CUB" if row["entrant"].startswith("CUB ") else row["entrant"], row)

    @property
    def own_time_text(self) -> str:
        return (figure(_time(self.ours), "#.4g") if _time(self.ours) else "failed") if self.ours else ""

    def speed_up(self, other: Row) -> float | None:
        own_time = _time(self.ours) if self.ours else None
        other_time = _time(other)
        return other_time / own_time if own_time and other_time else None

    def verdict(self, other: Row) -> str | None:
        """From coopbench's side. memcpy gets none, since it is the ceiling and trailing it is no loss."""
        ours = self.ours
        if ours is None or other["entrant"] in (OURS, MEMCPY) or not _time(other):
            return None
        if (speed_up := self.speed_up(other)) is None:
            return LOSS
        if ours["disturbance"] or other["disturbance"]:
            return DISTURBED
        margin = 1 + noise_between(ours, other)
        if speed_up > margin:
            return WIN
        return LOSS if 1 / speed_up > margin else SAME


def newest_races(trials: pd.DataFrame) -> list[Race]:
    """The newest benchmark of each problem."""
    entrants = trials[trials["entrant"].notna() & trials["latest"]]
    newest = entrants.sort_values("started", kind="stable").drop_duplicates(KEY, keep="last")["study"]
    rows_of_study = defaultdict(list)
    for row in rows_of(entrants[entrants["study"].isin(newest)].sort_values([*KEY, "time_ms"])):
        rows_of_study[row["study"]].append(row)
    return list(map(Race, rows_of_study.values()))


def wins_and_losses(races: Sequence[Race]) -> Section:
    meetings: dict[tuple[str, str], list[tuple[Race, Row]]] = defaultdict(list)
    for race in races:
        for peer, row in race.peers.items():
            if race.verdict(row):
                meetings[target_text(row), peer].append((race, row))

    rows: list[list[Cell | str]] = []
    for (gpu, peer), met in sorted(meetings.items()):
        tally = Counter(race.verdict(row) for race, row in met)
        trusted = [race.speed_up(row) for race, row in met if race.verdict(row) != DISTURBED]
        speed_ups = [each for each in trusted if each]
        rows.append(
            [
                gpu,
                peer,
                f"{tally[WIN]:,}",
                f"{tally[SAME]:,}",
                Cell(f"{tally[LOSS]:,}", tone="bad" if tally[LOSS] else None),
                f"{tally[DISTURBED]:,}" if tally[DISTURBED] else "",
                gain_cell(statistics.geometric_mean(speed_ups) if speed_ups else None),
                figure(min(speed_ups, default=None), ".2f", "×"),
                figure(max(speed_ups, default=None), ".2f", "×"),
            ]
        )
    note = (
        "How coopbench did against each library's fastest entrant, in the newest benchmark of each problem. "
        f"A speed-up is that entrant's time over coopbench's, and their mean is geometric. {_ABOUT_RED}"
    )
    counts = figures("Wins", "Within noise", "Losses", "Disturbed")
    columns = [*keys("GPU", "Peer"), *counts, *figures("Mean speed-up", "Least", "Most")]
    return Section("Wins and losses", note, columns, rows)


def speed_up_by_shape(races: Sequence[Race], most: int | None) -> Section:
    """A dot plot for each benchmark, with a dot for each peer. Only the page can draw it."""
    races = [race for race in races if race.ours and race.peers]
    speed_ups = [each for race in races for row in race.peers.values() if (each := race.speed_up(row))]
    legend = sorted({peer for race in races for peer in race.peers})
    scale = DotPlotScale(speed_ups, legend)

    rows: list[list[Cell | str]] = []
    for race in races:
        marks = [
            Mark(scale.position(speed_up), legend.index(peer), f"{row['entrant']}: {speed_up:.2f}×")
            for peer, row in race.peers.items()
            if (speed_up := race.speed_up(row))
        ]
        peer, fastest = next(iter(race.peers.items()))
        verdict = race.verdict(fastest)
        result = gain_cell(race.speed_up(fastest), is_loss=verdict == LOSS)._replace(bar=None)
        problem = target_text(fastest), *problem_texts(fastest)
        times = figure(_time(fastest), "#.4g"), race.own_time_text
        rows.append([*problem, timed_on(fastest), peer, *times, result, _verdict_cell(verdict), Cell("", marks=marks)])
    note = (
        "Each mark is coopbench's speed-up over one library, on a logarithmic scale. Left of the line, that library "
        f"was faster. {_ABOUT_RED}"
    )
    columns = [*keys("GPU"), *PROBLEM_COLUMNS, Column("Timed on"), *keys("Fastest peer")]
    columns += figures("Its time (ms)", "Our time (ms)", "Our speed-up")
    columns += [Column("Result"), Column("Speed-up over each peer", axis=scale)]
    return Section("Speed-up by shape", note, columns, rows, most, only_bad=_ONLY_LOSSES)


def every_entrant(races: Sequence[Race], most: int | None, *, is_page: bool) -> Section:
    """The page can hide coopbench's own row, so there each other row repeats its time."""
    rows: list[list[Cell | str]] = []
    for race in races:
        for row in race.entrants:
            verdict = race.verdict(row)
            speed_up = "" if row is race.ours else gain_cell(race.speed_up(row), is_loss=verdict == LOSS)
            own_time = race.own_time_text if is_page and row is not race.ours else ""
            timing = figure(_time(row), "#.4g"), figure(row["spread"], ".1%"), own_time, speed_up
            outcome = share_cell(row["ceiling_share"]), _verdict_cell(verdict), _note(race, row)
            rows.append([target_text(row), *problem_texts(row), timed_on(row), row["entrant"], *timing, *outcome])
    note = (
        "The newest benchmark of each problem, fastest first. The speed-up is the entrant's time over coopbench's. "
        f"`defaults` is coopbench with CUB's default knobs, and memcpy is the ceiling. {_ABOUT_RED}"
    )
    columns = [*keys("GPU"), *PROBLEM_COLUMNS, Column("Timed on"), *keys("Entrant")]
    columns += [*figures("Time (ms)", "Spread", "Our time (ms)", "Our speed-up", "Of ceiling")]
    columns += [Column("Result"), Column("Note")]
    return Section("Benchmarks", note, columns, rows, most, only_bad=_ONLY_LOSSES)


def _time(row: Row) -> float | None:
    return row["time_ms"] if row["status"] == "ok" else None


def _verdict_cell(verdict: str | None) -> Cell:
    if verdict == DISTURBED:
        return Cell(verdict, tone="warning")
    return Cell(verdict or "", tone="bad" if verdict == LOSS else None)


def _note(race: Race, row: Row) -> Cell:
    if row["status"] != "ok":
        return Cell(f"{row['status']}: {cause_of(row['reason'])}")
    disturbance = row["disturbance"] or (race.ours and race.ours["disturbance"])
    return Cell(f"the GPU was {disturbance}", tone="warning") if disturbance else Cell("")
