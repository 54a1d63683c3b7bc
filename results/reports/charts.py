"""Lays out a study's charts. The page's templates draw them, since a plotting library takes minutes for hundreds."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.results.wording import counted

from .columns import ITEMS, THREADS
from .labels import Row
from .searches import SearchHistory

#: The most that each shade of a heat map is behind the best. The last shade has the rest.
SHADES = (0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
#: A search has converged once it is this near to its best.
NEAR = 0.02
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


@dataclass(frozen=True)
class HeatMap:
    """`cells` has a list for each row, with None for a shape that was not tried."""

    rows: list[str]
    columns: list[str]
    cells: list[list[HeatCell | None]]


@dataclass(frozen=True)
class Convergence:
    """Positions are percentages of the chart's width and height, and `best`, `dots` and `failures` are SVG paths.

    Attributes:
        near_after: The number of trials after which the search was within `NEAR` of its best.
    """

    best: str
    dots: str
    failures: str
    time_ticks: list[tuple[float, str]]
    trial_ticks: list[tuple[float, int]]
    defaults: float | None
    trials: int
    near_after: int


def heat_map(
    search: SearchHistory, winner: Row | None, causes: Mapping[int, str], *, is_measured: bool
) -> HeatMap | None:
    """An estimate's cells show ranks, since the distance between two scores is no time.

    Args:
        causes: Why trials failed, by their position in the search. It need not have them all.
    """
    grid = search.shape_grid()
    if not grid.trials:
        return None
    rows = list(map(_span, grid.threads))
    columns = list(map(_span, grid.items))
    best = {place: float(np.fmin.reduce(search.cost[trials])) for place, trials in grid.trials.items()}
    ranked = sorted(cost for cost in best.values() if not math.isnan(cost))

    cells: list[list[HeatCell | None]] = [[None] * len(columns) for _ in rows]
    for (row, column), cost in best.items():
        trials = grid.trials[row, column]
        failed = trials[np.isnan(search.cost[trials])].tolist()
        findings = []
        if math.isnan(cost):
            label = "failed"
            shade = None
        elif is_measured:
            behind = cost / ranked[0] - 1
            label = f"{cost:#.3g}"
            shade = bisect.bisect_left(SHADES, behind)
            findings.append(f"{cost:.4g} ms, {behind:+.0%}")
        else:
            rank = bisect.bisect_left(ranked, cost)
            label = f"#{rank + 1}"
            shade = rank * (len(SHADES) + 1) // len(ranked)
            findings.append(f"estimated rank {rank + 1}")
        if failed:
            cause = next((f". {causes[each]}" for each in failed if each in causes), "")
            findings.append(f"{len(failed):,} of {counted(len(trials), 'trial')} failed{cause}")
        is_winner = winner is not None and winner[THREADS] in grid.threads[row] and winner[ITEMS] in grid.items[column]
        description = f"{rows[row]} × {columns[column]}: {'; '.join(findings)}"
        cells[row][column] = HeatCell(label, description, shade, bool(failed), is_winner)
    return HeatMap(rows, columns, cells)


def convergence(search: SearchHistory, default_ms: float | None) -> Convergence | None:
    """A measured study's times on a logarithmic axis, against the trial's number."""
    each, best = search.progress()
    timed = np.flatnonzero(~np.isnan(each))
    if len(timed) < 2:
        return None
    low = best[-1]
    high = max(np.quantile(each[timed], 0.95), best[timed[0]], default_ms or 0, low * 1.05)

    def x(trial: Any) -> float:
        return round(float(100 * trial / (len(each) - 1)), 1)

    def y(time: Any) -> float:
        height = math.log(time / low) / math.log(high / low)
        return round(100 * (1 - min(1, max(0, height))), 1)

    _, first_at_each_best = np.unique(-best[timed], return_index=True)
    first, *steps = _thinned(timed[first_at_each_best], _MOST_STEPS)
    failed = np.flatnonzero(np.isnan(search.cost[~search.is_final]))
    return Convergence(
        best=f"M{x(first)} {y(best[first])}" + "".join(f"H{x(step)}V{y(best[step])}" for step in steps) + "H100",
        dots="".join(f"M{x(trial)} {y(each[trial])}h0" for trial in _thinned(timed, _MOST_DOTS)),
        failures="".join(f"M{x(trial)} -9v5" for trial in _thinned(failed, _MOST_DOTS)),
        time_ticks=[(y(time), f"{time:#.3g}") for time in np.geomspace(low, high, _TIME_TICKS)],
        trial_ticks=[(x(trial), trial + 1) for trial in _thinned(np.arange(len(each)), _TRIAL_TICKS)],
        defaults=y(default_ms) if default_ms else None,
        trials=len(each),
        near_after=int(np.argmax(best <= low * (1 + NEAR))) + 1,
    )


def bandwidth_bars(winner: Row) -> list[tuple[str, float, float]]:
    """Each bar's name, its GB/s, and its share of the ceiling. A disturbed timing gets none."""
    if not winner["ceiling_share"] or winner["disturbance"]:
        return []
    speeds = {"CUB's defaults": winner["gb_per_s"] / winner["gain"]} if winner["gain"] else {}
    speeds |= {"Winner": winner["gb_per_s"], "memcpy": winner["memcpy_gb_per_s"]}
    return [(name, speed, speed / winner["memcpy_gb_per_s"]) for name, speed in speeds.items()]


def _thinned(trials: NDArray[Any], most: int) -> NDArray[Any]:
    return trials.take(np.linspace(0, len(trials) - 1, min(most, len(trials))).round().astype(np.intp))


def _span(values: NDArray[Any]) -> str:
    return f"{values[0]:.0f}" if len(values) == 1 else f"{values[0]:.0f}-{values[-1]:.0f}"
