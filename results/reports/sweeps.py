"""What a report shows of `cb.bench`: each entrant's score, its time at each point, and the data of the charts."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from coopbench.results.benchmark_records import AFTER, BENCH, point_text
from coopbench.results.records import OURS
from coopbench.results.wording import counted

from .columns import KNOB, spelled
from .document import Cell, ChartKey, Column, Section, Tone, figures, keys
from .labels import Row, figure, printable, share_cell, target_text
from .noise import DISTURBED, FASTER, NOISE_FLOOR, SAME, SLOWER, verdict_on
from .points import is_number, value_order
from .races import Race, time_of

#: On the page, the charts follow this section.
SCORES = "Benchmark scores"
_FAILED = "failed"
_ABOUT_SPEED_UP = (
    "A speed-up is the first entrant's time over this one's, so more is faster. A verdict allows for the noise, which "
    f"is at least {NOISE_FLOOR:.0%}."
)


class Sweep:
    """The races of one benchmark on one GPU, in the order of their points.

    Attributes:
        axes: The values of each axis, in order. None stands for a point that lacks the axis.
        places: Each race's value on every axis.
    """

    def __init__(self, races: Sequence[Race]) -> None:
        self.gpu = target_text(races[0].study)
        self.name = races[0].study["workload"]
        self.key: ChartKey = (f"{self.gpu}/{self.name}", None)
        self.started = max(race.study["started"] for race in races)
        points = {race: dict(race.point) for race in sorted(races, key=lambda race: race.study["started"])}
        # One point may have been run again with other arrays, or with another state of the cache.
        for name in ("dtype", "cache"):
            repeats = defaultdict(set)
            for race, point in points.items():
                repeats[frozenset(point.items())].add(race.study[name])
            if any(len(values) > 1 for values in repeats.values()):
                for race, point in points.items():
                    point[f"{name} used" if name in point else name] = race.study[name]
        names = dict.fromkeys(axis for point in points.values() for axis in point)
        self.axes = {axis: sorted({point.get(axis) for point in points.values()}, key=value_order) for axis in names}
        self.races = sorted(races, key=lambda race: [value_order(points[race].get(axis)) for axis in names])
        self.places = [points[race] for race in self.races]
        self.entrants = list(dict.fromkeys(row["entrant"] for race in self.races for row in race.entrants))

    @property
    def summary(self) -> str:
        along = ", ".join(axis for axis, values in self.axes.items() if len(values) > 1)
        return counted(len(self.races), "point") + (f" along {along}" if along else "")

    @property
    def terms(self) -> str:
        """The words by which the page's filter finds its charts."""
        dtypes = (race.study["dtype"] for race in self.races)
        settings = (f"{axis}={value}" for axis, values in self.axes.items() for value in values)
        return " ".join(dict.fromkeys([self.gpu, self.name, *self.entrants, *dtypes, *settings]))

    def chart_data(self) -> dict[str, Any]:
        """For sweeps.js. A point has an index into each axis, and each entrant's time, speed-up and verdict.

        A shape of a span also has the number of its configuration, which is 0 if it runs as before.
        """
        axes = [
            {"name": printable(axis), "values": list(map(_label, values)), "isNumeric": all(map(is_number, values))}
            for axis, values in self.axes.items()
        ]
        indices = {axis: {value: at for at, value in enumerate(values)} for axis, values in self.axes.items()}
        points: list[list[Any]] = []
        numbers: dict[object, int] = {(): 0}
        for race, place in zip(self.races, self.places, strict=True):
            results = {row["entrant"]: _result(race, row) for row in race.entrants}
            points.append([[indices[axis][place.get(axis)] for axis in indices], list(map(results.get, self.entrants))])
            for row in race.entrants:
                if row["span"] and row["entrant"] == AFTER:
                    points[-1].append(numbers.setdefault(configuration_of(row), len(numbers)))
        first = " or ".join(dict.fromkeys(printable(race.first_name) for race in self.races))
        entrants = list(map(printable, self.entrants))
        return {"axes": axes, "entrants": entrants, "first": first, "points": points, "start": self._best_connected()}

    def _best_connected(self) -> int:
        """The last point among those with the most others in line with them, which gives the fullest charts."""
        lines = [
            [(along, *(place.get(axis) for axis in self.axes if axis != along)) for along in self.axes]
            for place in self.places
        ]
        lengths = Counter(line for through in lines for line in through)
        return max(range(len(lines)), key=lambda at: (math.prod(lengths[line] for line in lines[at]), at))


def configuration_of(row: Row) -> tuple[Any, ...]:
    """Equal for rows with equal knobs, and empty if it has none."""
    return tuple((name, value) for name, value in row.items() if name.startswith(KNOB) and value is not None)


def gather_sweeps(races: Sequence[Race]) -> list[Sweep]:
    """The newest benchmark comes first, since a long table is cut short."""
    groups = defaultdict(list)
    for race in races:
        if race.study["code"] == BENCH:
            groups[race.study["gpu"], race.study["workload"]].append(race)
    return sorted(map(Sweep, groups.values()), key=lambda sweep: sweep.started, reverse=True)


def scores(sweeps: Sequence[Sweep], most: int | None) -> Section:
    rows: list[list[Cell | str]] = []
    for sweep in sweeps:
        meetings = defaultdict(list)
        for race in sweep.races:
            for row in race.entrants:
                # The first entrant has a score only where it failed, or ran alone.
                if row is not race.first or not race.first_time or len(race.entrants) == 1:
                    meetings[row["entrant"], race.first_name].append((race, row))
        for (entrant, first), met in meetings.items():
            tally = Counter(_verdict(race, row) for race, row in met)
            trusted = [_speed_up(race, row) for race, row in met if _verdict(race, row) != DISTURBED]
            speed_ups = [each for each in trusted if each]
            mean = statistics.geometric_mean(speed_ups) if speed_ups else None
            counts = [
                Cell(f"{tally[verdict]:,}", tone=_tone(verdict, entrant, first) if tally[verdict] else None)
                if tally[verdict] or verdict in (FASTER, SAME, SLOWER)
                else ""
                for verdict in (FASTER, SAME, SLOWER, _FAILED, DISTURBED)
            ]
            extremes = min(speed_ups, default=None), max(speed_ups, default=None)
            names = sweep.gpu, Cell(sweep.name, link=sweep.key), entrant, first if entrant != first else ""
            rows.append([*names, f"{len(met):,}", *counts, *map(_ratio_text, (mean, *extremes))])
    note = (
        "At how many points of a `cb.bench` benchmark each entrant was faster or slower than the first, in the newest "
        f"run of each point. {_ABOUT_SPEED_UP} The mean is geometric."
    )
    columns = [*keys("GPU", "Benchmark", "Entrant"), Column("Against")]
    columns += figures("Points", "Faster", "Within noise", "Slower", "Failed", "Disturbed")
    return Section(SCORES, note, [*columns, *figures("Mean speed-up", "Least", "Most")], rows, most)


def every_point(sweeps: Sequence[Sweep], most: int | None, *, is_page: bool) -> Section:
    """The page can hide the first entrant's row, so there each other row repeats its time."""
    gpus = {sweep.gpu for sweep in sweeps}
    rows: list[list[Cell | str]] = []
    for sweep in sweeps:
        # The table has no room for a column of GPUs. If there is only one GPU, the table of scores names it.
        name = f"{sweep.name} on {sweep.gpu}" if len(gpus) > 1 else sweep.name
        for race, place in zip(sweep.races, sweep.places, strict=True):
            where = Cell(name, terms=f"{sweep.name} {race.study['dtype']} {sweep.gpu}"), point_text(place)
            for row in race.entrants:
                verdict = _verdict(race, row)
                is_judged = row is not race.first
                firsts = figure(race.first_time, "#.4g") if is_page and is_judged else ""
                speed_up = _ratio_text(_speed_up(race, row)) if is_judged else ""
                timing = figure(time_of(row), "#.4g"), figure(row["spread"], ".1%"), firsts, speed_up
                host = figure(row["host_us"], ",.1f"), figure(row["first_call_s"], ".4f")
                outcome = Cell(verdict, tone=_tone(verdict, row["entrant"], race.first_name))
                share = share_cell(row["ceiling_share"])
                rows.append([*where, row["entrant"], *timing, outcome, *host, share, _note(row)])
    note = (
        f"Each entrant's time on the GPU, the first entrant first. {_ABOUT_SPEED_UP} The host's time is for one call, "
        "and the ceiling is memcpy's bandwidth. Red marks a failure, and a loss of the entrant `coopbench`. "
        "Failed trials has each failure's cause."
    )
    columns = [*keys("Benchmark", "Point", "Entrant")]
    columns += [*figures("Time (ms)", "Spread", "First's (ms)", "Speed-up"), Column("Verdict")]
    columns += [*figures("Host (µs)", "First call (s)", "Of ceiling"), Column("Note")]
    return Section("Benchmark points", note, columns, rows, most, only_bad="Show only the losses and failures")


def _speed_up(race: Race, row: Row) -> float | None:
    time = time_of(row)
    return race.first_time / time if race.first_time and time and row is not race.first else None


def _verdict(race: Race, row: Row) -> str:
    if not time_of(row):
        return _FAILED
    if race.first and _speed_up(race, row):
        return verdict_on(row, race.first)
    return DISTURBED if row["disturbance"] else ""


def _tone(verdict: str, entrant: str, first: str) -> Tone | None:
    """Only where coopbench meets another library do we know whose side the reader is on."""
    loser, winner = (first, entrant) if verdict == FASTER else (entrant, first)
    if verdict == _FAILED or (verdict in (FASTER, SLOWER) and loser == OURS and not winner.startswith(OURS)):
        return "bad"
    return "warning" if verdict == DISTURBED else None


def _result(race: Race, row: Row) -> list[Any]:
    speed_up = 1 if row is race.first and race.first_time else _speed_up(race, row)
    return [*(each and float(f"{each:.4g}") for each in (time_of(row), speed_up)), _verdict(race, row)]


def _ratio_text(ratio: float | None) -> str:
    return figure(ratio, ".2g" if ratio and ratio < 0.1 else ".2f", "×")


def _note(row: Row) -> str:
    if row["status"] != "ok":
        return str(row["status"])
    cache = row["cache"] and f"{row['cache']} cache"
    disturbance = row["disturbance"] and f"the GPU was {row['disturbance']}"
    return "; ".join(
        filter(None, [cache, row["held_out"] and "held out", disturbance, row["uncaptured"], row["reason"]])
    )


def _label(value: Any) -> str:
    return "(none)" if value is None else printable(spelled(value))
