"""What a report shows of the studies of spans: the bound that was measured for each."""

import statistics
from collections.abc import Sequence

from coopbench.results.benchmark_records import AFTER, BEFORE, BEST

from .document import Cell, Section, figures, keys
from .labels import figure
from .races import time_of
from .sweeps import Sweep, configuration_of

TITLE = "Spans"


def bounds(sweeps: Sequence[Sweep], most: int | None) -> Section:
    rows: list[list[Cell | str]] = []
    for sweep in sweeps:
        races = [race for race in sweep.races if race.study["span"]]
        for name, is_held_out in (("seen", False), ("held out", True)):
            entrants = [
                {row["entrant"]: row for row in race.entrants}
                for race in races
                if bool(race.study["held_out"]) == is_held_out
            ]
            # The reader may have left an entrant out.
            entrants = [each for each in entrants if all(time_of(each.get(name)) for name in (BEFORE, AFTER, BEST))]
            if not entrants:
                continue
            gains = [each[BEFORE]["time_ms"] / each[AFTER]["time_ms"] for each in entrants]
            losses = [each[AFTER]["time_ms"] / each[BEST]["time_ms"] for each in entrants]
            served = [configuration for each in entrants if (configuration := configuration_of(each[AFTER]))]
            counts = len(entrants), len(served), len(set(served)), sum(bool(each[AFTER]["reason"]) for each in entrants)
            ratios = statistics.geometric_mean(gains), min(gains), statistics.geometric_mean(losses), max(losses)
            texts = *(f"{each:,}" for each in counts), *(figure(each, ".2f", "×") for each in ratios)
            rows.append([sweep.gpu, Cell(sweep.name, link=sweep.key), name, *texts])
    note = (
        "What each rule gave at the shapes that its choice saw, and at those that were held out from it. Each shape "
        "was timed before, after, and with the best of all the candidates there. The means are geometric. A shape that "
        "the rule does not serve runs as before, and so does one at which it was slower and was withdrawn."
    )
    columns = [*keys("GPU", "Span", "Shapes"), *figures("Count", "Served", "Configurations", "Withdrawn")]
    columns += figures("Mean gain", "Least gain", "Mean time over best", "Most over best")
    return Section(TITLE, note, columns, rows, most)
