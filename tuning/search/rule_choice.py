"""Picks the fewest configurations that keep a span's shapes near their best, and the regions that each serves.

A span is cut into cells of one width, count of rows and alignment, as far as a rule can tell those apart. A
configuration's cost in a cell is the logarithm of its time over the time before, as the samples predict it there.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.results.regions import Place, Region, rounded_up

from .kriging import Array, Kriging

#: In a continuous span, a shape counts as slower from this many times its time before. Less is noise.
SLOWER = 1.02
#: A recorded or listed call keeps its knobs unless others are this many times as fast. A smaller gain on made-up data
#: in other memory may be a loss in the program.
LEAST_GAIN = 1.02
# Among calls that round alike, none may take more than this many times its time before.
_LEAST_LOSS = 1.005

# A prediction counts as worse by this many of its standard deviations. One with a greater deviation is not trusted.
_CAUTION, _MOST_DEVIATION = 0.4, 0.1
# A cell that is left as it was costs this much, since it compiles kernels of its own.
_AS_BEFORE = 0.07
# A loss beyond the first of these counts that many times over, which keeps a configuration well away from it.
_HARMLESS, _AVERSION = 0.02, 2
# A failure, or a greater time over the time before, counts as this.
_WORST = 2
_LEAST_SHARE = 0.05
# What a further configuration, and a further region, must take off the mean cost.
_CONFIGURATION_PRICE, _REGION_PRICE = 0.0005, 0.0002
_BARRED = 1e6


class Evidence(NamedTuple):
    """What was measured at the samples that have a say.

    Attributes:
        ratios: For each configuration and sample, its time over the time before. It is infinite where it failed, and
            NaN where it was not timed.
        limits: For each configuration, the greatest width and the least alignment that it can serve.
    """

    places: Sequence[Place]
    ratios: Array
    limits: Sequence[tuple[int, int]]


class RuleChooser:
    """A rule may serve the calls within the `hulls`. With none, it serves only those that round as a sample does."""

    def __init__(self, hulls: Sequence[Region], width_bits: int, most_kernels: int) -> None:
        self._hulls = hulls
        self._width_bits = width_bits
        self._most_kernels = most_kernels
        if hulls:
            lows, highs = np.min(hulls, axis=0)[::2].tolist(), np.max(hulls, axis=0)[1::2].tolist()
            bounds = zip(lows, highs, (width_bits, 1, 1), strict=True)
            self._widths, self._rows, self._alignments = (list(_steps(*each)) for each in bounds)
            grid = itertools.product(self._alignments, self._rows, self._widths)
            cells = [Place(width, rows, alignment) for alignment, rows, width in grid]
            self._is_inside = np.array([any(hull.holds(cell) for hull in hulls) for cell in cells])
            self._cells = list(itertools.compress(cells, self._is_inside))
            self._kriging = functools.lru_cache(1)(lambda places: Kriging(places, self._cells))

    def is_slower(self, ratio: float) -> bool:
        return not ratio <= (SLOWER if self._hulls else _LEAST_LOSS)

    def kept(self, evidence: Evidence) -> list[int]:
        """The configurations that a rule would have now."""
        return self._keep(self._costs(evidence)) if evidence.ratios.size else []

    def surroundings(self, place: Place) -> Region:
        """Where a rule cannot be trusted, if it lost at that place."""
        if not self._hulls:
            return self._region(place)
        width, rows, alignment = place
        return self._region(
            Place(width * 3 // 4 + 1, max(rows // 2, 1), alignment), Place(width * 4 // 3, 2 * rows, alignment)
        )

    def rule(self, evidence: Evidence) -> list[tuple[Region, int]]:
        """Regions that do not overlap, each with its configuration. All other calls stay as they were."""
        if not (kept := self.kept(evidence)):
            return []
        costs = self._costs(evidence)
        if self._hulls:
            return _joined(self._regions(costs[kept], kept))
        cells = zip(self._own_cells(evidence), costs[kept].T, strict=True)
        return _joined([(self._region(cell), kept[own.argmin()]) for cell, own in cells if own.min() < 0])

    def _region(self, *cells: Place) -> Region:
        return Region.around(cells, self._width_bits)

    def _own_cells(self, evidence: Evidence) -> dict[Place, list[int]]:
        """The samples in each cell that has any."""
        members: dict[Place, list[int]] = {}
        for number, place in enumerate(evidence.places):
            members.setdefault(place._replace(width=rounded_up(place.width, self._width_bits)), []).append(number)
        return members

    def _costs(self, evidence: Evidence) -> Array:
        """For each configuration and cell, against 0 for leaving the cell as it was."""
        ratios, own_cells = evidence.ratios, self._own_cells(evidence)
        is_slower = ~(ratios <= (SLOWER if self._hulls else _LEAST_LOSS))
        logs = np.log(np.minimum(ratios, _WORST))
        if not self._hulls:
            means = np.array([logs[:, members].mean(axis=1) for members in own_cells.values()]).T
            is_barred = np.array([is_slower[:, members].any(axis=1) for members in own_cells.values()]).T
            return np.where(is_barred | (means > -np.log(LEAST_GAIN)), _BARRED, means)

        cells, places = np.array(self._cells), np.array(evidence.places)
        means, deviations = np.stack(list(map(self._kriging(tuple(evidence.places)).predict, logs)), axis=1)
        feared = means + _CAUTION * deviations
        costs = feared + _AVERSION * np.maximum(feared - _HARMLESS, 0) - _AS_BEFORE
        # Each alignment counts for as much as its share of the samples.
        shares = (cells[:, 2, None] == places[:, 2]).mean(axis=1) + _LEAST_SHARE
        costs *= shares / shares.mean()
        widest, least_aligned = np.array(evidence.limits).T[..., None]
        can_serve = (cells[:, 0] <= widest) & (cells[:, 2] >= least_aligned)
        costs = np.where(can_serve & (deviations <= _MOST_DEVIATION), costs, _BARRED)
        numbers = {cell: number for number, cell in enumerate(self._cells)}
        for cell, members in own_cells.items():
            if cell in numbers:
                costs[is_slower[:, members].any(axis=1), numbers[cell]] = _BARRED
        return costs

    def _keep(self, costs: Array) -> list[int]:
        """Add the one that gains most until none gains enough. Then try to exchange each, and fill up again."""
        # Of listed calls, one that gains 1% is reason enough.
        price = _CONFIGURATION_PRICE if self._hulls else 0.01 / costs.shape[1]
        useful = np.flatnonzero((costs < 0).any(axis=1))
        costs = costs[useful].astype(np.float32)

        def with_one_more(kept: list[int]) -> list[int]:
            gains = np.maximum(costs[kept].min(axis=0, initial=0) - costs, 0).mean(axis=1)
            return [*kept, int(gains.argmax())] if gains.max(initial=0) >= price else kept

        kept: list[int] = []
        for _ in range(2):
            for each in list(kept):
                kept = with_one_more([other for other in kept if other != each])
            while len(kept) < self._most_kernels and (more := with_one_more(kept)) != kept:
                kept = more
        return [int(useful[each]) for each in kept]

    def _regions(self, costs: Array, kept: Sequence[int]) -> list[tuple[Region, int]]:
        """The best cuts by alignment, within those by rows, and within those by width."""
        grid: Array = np.full((len(kept) + 1, len(self._is_inside)), _BARRED)
        grid[:-1, self._is_inside] = costs / costs.shape[1]
        grid[-1] = 0
        grid = grid.reshape(len(grid), len(self._alignments), len(self._rows), len(self._widths))
        alignment_bands, row_bands = (_bands(len(each)) for each in (self._alignments, self._rows))
        of_alignments = [grid[:, low:high].sum(axis=1) for low, high in alignment_bands]
        bands = np.array([[each[:, low:high].sum(axis=1) for low, high in row_bands] for each in of_alignments])
        totals, paths = _best_paths(bands)

        def row_cuts(band: tuple[int, int]) -> tuple[float, list[tuple[int, int]]]:
            own = totals[alignment_bands.index(band)]
            return _best_cuts(len(self._rows), lambda rows: own[row_bands.index(rows)])

        found = []
        for alignments in _best_cuts(len(self._alignments), lambda band: row_cuts(band)[0])[1]:
            for rows in row_cuts(alignments)[1]:
                path = paths[alignment_bands.index(alignments), row_bands.index(rows)]
                for choice, run in itertools.groupby(zip(path, self._widths, strict=True), lambda step: step[0]):
                    widths = [width for _, width in run]
                    first = Place(widths[0], self._rows[rows[0]], self._alignments[alignments[0]])
                    last = Place(widths[-1], self._rows[rows[1] - 1], self._alignments[alignments[1] - 1])
                    if choice < len(kept):
                        found.append((self._region(first, last), kept[choice]))
        return found


def _steps(low: int, high: int, bits: int) -> Iterator[int]:
    """The numbers between the two that have only that many significant bits."""
    step = rounded_up(low, bits)
    while step <= high:
        yield step
        step = rounded_up(step + 1, bits)


def _bands(count: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(count + 1), 2))


def _best_cuts(count: int, cost_of: Callable[[tuple[int, int]], float]) -> tuple[float, list[tuple[int, int]]]:
    """The bands that cover `range(count)` at the least total cost, and that cost."""
    best: list[tuple[float, list[tuple[int, int]]]] = [(0, [])]
    for end in range(1, count + 1):
        best.append(min((best[at][0] + cost_of((at, end)), [*best[at][1], (at, end)]) for at in range(end)))
    return best[-1]


def _best_paths(costs: Array) -> tuple[Array, NDArray[np.intp]]:
    """Viterbi's algorithm along the last axis, among the choices on the one before. The last choice has no price."""
    prices = np.array([_REGION_PRICE] * (costs.shape[-2] - 1) + [0])
    totals = [costs[..., 0] + prices]
    for at in range(1, costs.shape[-1]):
        totals.append(np.minimum(totals[-1], totals[-1].min(axis=-1, keepdims=True) + prices) + costs[..., at])
    path = [totals[-1].argmin(axis=-1)]
    for before in totals[-2::-1]:
        if_kept = np.take_along_axis(before, path[-1][..., None], axis=-1)[..., 0]
        path.append(np.where(if_kept <= before.min(axis=-1) + prices[path[-1]], path[-1], before.argmin(axis=-1)))
    return totals[-1].min(axis=-1), np.stack(path[::-1], axis=-1)


def _joined(rule: Sequence[tuple[Region, int]]) -> list[tuple[Region, int]]:
    """Regions of one configuration that differ only in their rows, and that touch, become one."""
    joined: list[tuple[Region, int]] = []
    for region, choice in sorted(rule, key=lambda part: (part[1], part[0][:2], part[0][4:], part[0].min_rows)):
        if joined and joined[-1] == (
            region._replace(min_rows=joined[-1][0].min_rows, max_rows=region.min_rows - 1),
            choice,
        ):
            region = region._replace(min_rows=joined.pop()[0].min_rows)
        joined.append((region, choice))
    return joined
