"""Lays out a study's charts. The page's templates draw them, since a plotting library takes minutes for hundreds."""

import bisect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.results.wording import counted

from .columns import ITEMS, THREADS
from .labels import Row, baseline_text
from .searches import SearchHistory

#: The most that each shade of a heat map is behind the best. The last shade has the rest.
SHADES = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
#: A search has converged once it is this near to its best.
NEAR = 0.02
_MOST_THREADS = 32
_MOST_ITEMS = 48
_MOST_DOTS = 150
_MOST_STEPS = 200
_TIME_TICKS = 4
_TRIAL_TICKS = 5


class HeatCell(NamedTuple):
    """`label` is printed in the cell. It has no `shade` if every trial of its shape failed."""

    label: str
    description: str
    shade: int | None
    has_failures: bool
    is_winner: bool


class HeatMap:
    """`cells` has a list for each row, with None for a shape that was not tried.

    An estimate's cells show ranks, since the distance between two scores is no time.

    Args:
        causes: Why trials failed, by their position in the search. It need not have them all.
    """

    def __init__(
        self, search: SearchHistory, winner: Row | None, causes: Mapping[int, str], *, is_measured: bool
    ) -> None:
        shown = np.flatnonzero(search.is_trusted & ~np.isnan(search.knobs[THREADS] + search.knobs[ITEMS]))
        threads, rows = _grouped(search.knobs[THREADS][shown], _MOST_THREADS)
        items, columns = _grouped(search.knobs[ITEMS][shown], _MOST_ITEMS)
        places = rows * len(items) + columns
        trials_at = {divmod(place, len(items)): shown[places == place] for place in np.unique(places).tolist()}
        best = {place: float(np.fmin.reduce(search.cost[trials])) for place, trials in trials_at.items()}
        ranked = sorted(cost for cost in best.values() if not math.isnan(cost))

        self.rows = list(map(_span, threads))
        self.columns = list(map(_span, items))
        self.cells: list[list[HeatCell | None]] = [[None] * len(items) for _ in threads]
        for (row, column), trials in trials_at.items():
            label, shade, findings = _standing(best[row, column], ranked, is_measured=is_measured)
            if failed := trials[np.isnan(search.cost[trials])].tolist():
                cause = next((f". {causes[each]}" for each in failed if each in causes), "")
                findings.append(f"{len(failed):,} of {counted(len(trials), 'trial')} failed{cause}")
            is_winner = winner is not None and winner[THREADS] in threads[row] and winner[ITEMS] in items[column]
            self.cells[row][column] = HeatCell(label, "; ".join(findings), shade, bool(failed), is_winner)


def _standing(cost: float, ranked: list[float], *, is_measured: bool) -> tuple[str, int | None, list[str]]:
    """A cell's label, its shade, and the start of its description."""
    if math.isnan(cost):
        return "failed", None, []
    if is_measured:
        behind = cost / ranked[0] - 1
        shade = bisect.bisect_left(SHADES, behind)
        return f"{cost:#.3g}", shade, [f"{behind:+.0%}"]
    rank = bisect.bisect_left(ranked, cost)
    shade = rank * (len(SHADES) + 1) // len(ranked)
    return f"#{rank + 1}", shade, [f"estimated rank {rank + 1}"]


class Convergence:
    """Two or more times of a study on a logarithmic axis, against the trial's number.

    `best`, `dots` and `failures` are SVG paths, whose x counts the trials from 0. All other positions are percentages
    of the chart's width and height.

    Attributes:
        near_after: The number of trials after which the search was within `NEAR` of its best.
    """

    def __init__(self, search: SearchHistory, default_ms: float | None) -> None:
        each = search.progress
        best = np.fmin.accumulate(each)
        timed = np.flatnonzero(~np.isnan(each))
        last = len(each) - 1
        low = best[-1]
        high = max(np.quantile(each[timed], 0.95), best[timed[0]], default_ms or 0, low * 1.05)

        def y(time: Any) -> int:
            height = math.log(time / low) / math.log(high / low)
            return round(100 * (1 - min(1, max(0, height))))

        _, first_at_each_best = np.unique(-best[timed], return_index=True)
        first, *steps = _thinned(timed[first_at_each_best], _MOST_STEPS)
        failed = np.flatnonzero(np.isnan(search.cost[~search.is_final]))
        stairs = "".join(f"H{step}V{y(best[step])}" for step in steps)
        self.best = f"M{first} {y(best[first])}{stairs}H{last}"
        self.dots = "".join(f"M{trial} {y(each[trial])}h0" for trial in _thinned(timed, _MOST_DOTS))
        self.failures = "".join(f"M{trial} -9v5" for trial in _thinned(failed, _MOST_DOTS))
        self.time_ticks = [(y(time), f"{time:#.3g}") for time in np.geomspace(low, high, _TIME_TICKS)]
        labelled = _thinned(np.arange(len(each)), _TRIAL_TICKS).tolist()
        self.trial_ticks = [(round(100 * trial / last), trial + 1) for trial in labelled]
        self.defaults = y(default_ms) if default_ms else None
        self.trials = len(each)
        self.near_after = int(np.argmax(best <= low * (1 + NEAR))) + 1


def bandwidth_bars(winner: Row) -> list[tuple[str, float, float]]:
    """Each bar's name, its GB/s, and its share of the ceiling. A disturbed timing gets none."""
    if not winner["ceiling_share"] or winner["disturbance"]:
        return []
    speeds = {baseline_text(winner): winner["gb_per_s"] / winner["gain"]} if winner["gain"] else {}
    speeds |= {"Winner": winner["gb_per_s"], "memcpy": winner["memcpy_gb_per_s"]}
    return [(name, speed, speed / winner["memcpy_gb_per_s"]) for name, speed in speeds.items()]


def _thinned(trials: NDArray[Any], most: int) -> NDArray[Any]:
    positions = np.linspace(0, len(trials) - 1, min(most, len(trials)))
    return trials.take(positions.round().astype(np.intp))


def _grouped(values: NDArray[Any], most: int) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """The values of each row or column, and which of those each value is in. Neighbours share one if need be."""
    distinct = np.unique(values)
    groups = np.array_split(distinct, min(most, len(distinct))) if len(distinct) else []
    return groups, np.searchsorted([group[-1] for group in groups], values)


def _span(values: NDArray[Any]) -> str:
    if len(values) == 1:
        return f"{values[0]:.0f}"
    return f"{values[0]:.0f}-{values[-1]:.0f}"
