"""The tables of coopbench against other libraries: its score, and each workload's speed-ups and times."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from coopbench.results.reasons import cause_of
from coopbench.results.records import DEFAULTS, MEMCPY, OURS

from .document import PROBLEM_COLUMNS, Cell, Column, DotPlotScale, Mark, Section, figures, keys
from .labels import Row, figure, gain_cell, problem_texts, share_cell, target_text
from .noise import DISTURBED, FASTER, NOISE_FLOOR, SAME, SLOWER, verdict_on
from .races import Race, time_of
from .timed_work import timed_on

WIN = "win"
LOSS = "loss"
_ONLY_LOSSES = "Show only the losses"
_ABOUT_RED = (
    f"Red marks a loss: coopbench failed, or was slower by more than the noise, which is at least {NOISE_FLOOR:.0%}."
)


def _fastest_first(race: Race) -> list[Row]:
    return sorted(race.entrants, key=lambda row: time_of(row) or math.inf)


def _peers(race: Race) -> dict[str, Row]:
    """The fastest entrant of each library that worked, the fastest first."""
    peers: dict[str, Row] = {}
    for row in _fastest_first(race):
        if row["entrant"] not in (DEFAULTS, MEMCPY) and not row["entrant"].startswith(OURS) and time_of(row):
            # CUB enters several of its algorithms, as "CUB DeviceScan" and the like.
            peers.setdefault("CUB" if row["entrant"].startswith("CUB ") else row["entrant"], row)
    return peers


def _speed_up(race: Race, other: Row) -> float | None:
    other_time = time_of(other)
    return other_time / race.first_time if race.first_time and other_time else None


def _verdict(race: Race, other: Row) -> str | None:
    """From coopbench's side. memcpy gets none, since it is the ceiling and trailing it is no loss."""
    if race.first is None or other["entrant"] in (race.first_name, MEMCPY) or not time_of(other):
        return None
    verdict = verdict_on(race.first, other) if race.first_time else SLOWER
    return {FASTER: WIN, SLOWER: LOSS}.get(verdict, verdict)


def _own_time(race: Race) -> str:
    return "failed" if race.first and not race.first_time else figure(race.first_time, "#.4g")


def wins_and_losses(races: Sequence[Race]) -> Section:
    meetings: dict[tuple[str, str], list[tuple[Race, Row]]] = defaultdict(list)
    for race in races:
        for peer, row in _peers(race).items():
            if _verdict(race, row):
                meetings[target_text(row), peer].append((race, row))

    rows: list[list[Cell | str]] = []
    for (gpu, peer), met in sorted(meetings.items()):
        tally = Counter(_verdict(race, row) for race, row in met)
        trusted = [_speed_up(race, row) for race, row in met if _verdict(race, row) != DISTURBED]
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
    races = [race for race in races if race.first and _peers(race)]
    speed_ups = [each for race in races for row in _peers(race).values() if (each := _speed_up(race, row))]
    legend = sorted({peer for race in races for peer in _peers(race)})
    scale = DotPlotScale(speed_ups, legend)

    rows: list[list[Cell | str]] = []
    for race in races:
        marks = [
            Mark(scale.position(speed_up), legend.index(peer), f"{row['entrant']}: {speed_up:.2f}×")
            for peer, row in _peers(race).items()
            if (speed_up := _speed_up(race, row))
        ]
        peer, fastest = next(iter(_peers(race).items()))
        verdict = _verdict(race, fastest)
        result = gain_cell(_speed_up(race, fastest), is_loss=verdict == LOSS)._replace(bar=None)
        problem = target_text(fastest), *problem_texts(fastest)
        times = figure(time_of(fastest), "#.4g"), _own_time(race)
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
        for row in _fastest_first(race):
            verdict = _verdict(race, row)
            speed_up = "" if row is race.first else gain_cell(_speed_up(race, row), is_loss=verdict == LOSS)
            own_time = _own_time(race) if is_page and row is not race.first else ""
            timing = figure(time_of(row), "#.4g"), figure(row["spread"], ".1%"), own_time, speed_up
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


def _verdict_cell(verdict: str | None) -> Cell:
    if verdict == DISTURBED:
        return Cell(verdict, tone="warning")
    return Cell(verdict or "", tone="bad" if verdict == LOSS else None)


def _note(race: Race, row: Row) -> Cell:
    if row["status"] != "ok":
        return Cell(f"{row['status']}: {cause_of(row['reason'])}")
    disturbance = row["disturbance"] or (race.first and race.first["disturbance"])
    return Cell(f"the GPU was {disturbance}", tone="warning") if disturbance else Cell("")
