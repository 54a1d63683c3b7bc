"""Picks the fewest configurations that keep a span's shapes near their best, and the regions that each serves.

A span is cut into cells of one width, count of rows and alignment, as far as a rule can tell those apart. A
configuration's cost in a cell says how much worse it is there than leaving the cell as it was.

`ratios` has, for each configuration and sample, its time over the time before. That is infinite where it failed, and
NaN where it was not timed.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from coopbench.results.regions import Place, Region, rounded_up

from .loss_model import Array, Configuration, LossModel, losses_of

#: In a continuous span, a shape counts as slower from this many times its time before. Less is noise.
SLOWER = 1.02
# A recorded or listed call keeps its knobs unless others are this many times as fast. A smaller gain on made-up data
# in other memory may be a loss in the program.
_LEAST_GAIN = 1.02
# Among calls that round alike, none may take more than this many times its time before.
_LEAST_LOSS = 1.005
# Where a rule was at most this many times slower, the cells around are no more suspect than any other.
_SLIGHTLY_SLOWER = 1.06

# A cell that is left as it was counts as losing this much more, since it compiles kernels of its own.
_AS_BEFORE = 0.015
# A loss's square counts this many times on top of it, which keeps the worst cells in check.
_SQUARES_WEIGHT = 6
# To make a cell slower counts this many times as much as to make it faster.
_AVERSION = 2
# This is added to each alignment's share of the samples, so that one with none still counts.
_LEAST_SHARE = 0.05
# Only this many leaders at the samples get predictions.
_CANDIDATES = 56
# What a further configuration, and a further region, must take off the mean cost.
_CONFIGURATION_PRICE, _REGION_PRICE = 0.0005, 0.00009
_ANY_GAIN, _BARRED = 1e-6, 1e6


def leaders(ratios: Array, count: int, *, is_continuous: bool) -> list[int]:
    """Up to `count` configurations that between them do best at the samples."""
    if not ratios.size:
        return []
    costs = np.nan_to_num(_cost(*losses_of(ratios)), nan=_BARRED) if is_continuous else _gains(ratios)
    return _keep(costs, count, _ANY_GAIN)


def likely_leaders(
    configurations: Sequence[Configuration], places: Array, ratios: Array, others: Array, count: int
) -> list[int]:
    """`leaders` for some `others` of the places of a continuous span, at which nothing has been timed yet."""
    if not (np.isfinite(ratios).any() and len(others)):
        return []
    model = LossModel(configurations, places, ratios)
    losses = np.array([model.loss(number, others) for number in range(len(configurations))])
    return _keep(_cost(losses, model.loss_before(others)), count, _ANY_GAIN)


class RuleChooser:
    """A rule may serve the calls within the `hulls`. With none, it serves only those that round as a sample does.

    `places` are those of the samples that have a say.
    """

    def __init__(self, hulls: Sequence[Region], width_bits: int, most_kernels: int, places: Sequence[Place]) -> None:
        self._hulls = hulls
        self._width_bits = width_bits
        self._most_kernels = most_kernels
        self._places = np.array(places, float)
        #: The samples in each cell that has any.
        self._members: dict[Place, list[int]] = {}
        for number, place in enumerate(places):
            self._members.setdefault(place._replace(width=rounded_up(place.width, width_bits)), []).append(number)
        self._model: LossModel | None = None
        self._predicted: dict[int, Array] = {}
        if hulls:
            lows, highs = np.min(hulls, axis=0)[::2].tolist(), np.max(hulls, axis=0)[1::2].tolist()
            bounds = zip(lows, highs, (width_bits, 1, 1), strict=True)
            self._widths, self._rows, self._alignments = (list(_steps(*each)) for each in bounds)
            grid = itertools.product(self._alignments, self._rows, self._widths)
            cells = [Place(width, rows, alignment) for alignment, rows, width in grid]
            self._is_inside = np.array([any(hull.holds(cell) for hull in hulls) for cell in cells])
            self._cells = list(itertools.compress(cells, self._is_inside))

    def is_slower(self, ratio: float) -> bool:
        return not ratio <= (SLOWER if self._hulls else _LEAST_LOSS)

    def surroundings(self, place: Place, ratio: float) -> Region:
        """Where a rule cannot be trusted, if it took that many times the time before at that place."""
        if not self._hulls or ratio <= _SLIGHTLY_SLOWER:
            return self._region(place)
        width, rows, alignment = place
        return self._region(
            Place(width * 7 // 8 + 1, max(rows // 2, 1), alignment), Place(width * 8 // 7, 2 * rows, alignment)
        )

    def rule(self, configurations: Sequence[Configuration], ratios: Array) -> list[tuple[Region, int]]:
        """Regions that do not overlap, each with its configuration's number. All other calls stay as they were.

        A later call must have the same configurations. It keeps the predictions of the first.
        """
        if not (candidates := leaders(ratios, max(_CANDIDATES, self._most_kernels), is_continuous=bool(self._hulls))):
            return []
        if self._hulls:
            costs = self._costs(configurations, ratios, candidates)
            kept = _keep(costs, self._most_kernels, _CONFIGURATION_PRICE)
            return _joined(self._regions(costs[kept], [candidates[each] for each in kept]))
        costs = np.array([_gains(ratios[:, members], together=True) for members in self._members.values()]).T
        # Of listed calls, one that gains 1% is reason enough for a further configuration.
        kept = _keep(costs, self._most_kernels, 0.01 / len(self._members))
        cells = zip(self._members, costs[kept].T, strict=True)
        return _joined([(self._region(cell), kept[own.argmin()]) for cell, own in cells if own.min(initial=0) < 0])

    def _region(self, *cells: Place) -> Region:
        return Region.around(cells, self._width_bits)

    def _costs(self, configurations: Sequence[Configuration], ratios: Array, candidates: Sequence[int]) -> Array:
        """For each candidate and cell. Where a cell has samples, their timings take the place of predictions."""
        cells = np.array(self._cells, float)
        model = self._model = self._model or LossModel(configurations, self._places, ratios)
        for number in set(candidates) - self._predicted.keys():
            self._predicted[number] = model.loss(number, cells)
        predicted = np.array([self._predicted[number] for number in candidates])
        costs = _cost(predicted, model.loss_before(cells))

        measured = _cost(*losses_of(ratios))[candidates]
        for number, cell in enumerate(self._cells):
            if members := self._members.get(cell):
                worst = np.fmax.reduce(measured[:, members], axis=1)
                costs[:, number] = np.where(np.isnan(worst) | np.isinf(predicted[:, number]), costs[:, number], worst)
        # Each alignment counts for as much as its share of the samples.
        shares = (cells[:, 2, None] == self._places[:, 2]).mean(axis=1) + _LEAST_SHARE
        weighted: Array = costs * shares / shares.mean()
        return weighted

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


def _cost(losses: Array, before: Array) -> Array:
    """A configuration's cost at each shape, from its losses and those of what ran before.

    A configuration is barred from any shape that it would make slower.
    """
    is_slower = losses - before > np.log(SLOWER)
    losses, before = np.maximum(losses, 0), np.maximum(before, 0) + _AS_BEFORE
    change = losses - before + _SQUARES_WEIGHT * (losses**2 - before**2)
    return np.select([is_slower, change > 0], [_BARRED, _AVERSION * change], change)


def _gains(ratios: Array, *, together: bool = False) -> Array:
    """The costs at listed calls: at each, or at all of them `together`. Too small a gain counts as none."""
    logs = np.log(np.where(ratios <= _LEAST_LOSS, ratios, np.inf))
    logs = logs.mean(axis=1) if together else logs
    return np.where(logs <= -np.log(_LEAST_GAIN), logs, _BARRED)


def _keep(costs: Array, most: int, price: float) -> list[int]:
    """Add the one that gains most until none gains its price. Then try to exchange each, and fill up again."""
    useful = np.flatnonzero((costs < 0).any(axis=1))
    costs = costs[useful].astype(np.float32)

    def with_one_more(kept: list[int]) -> list[int]:
        gains = np.maximum(costs[kept].min(axis=0, initial=0) - costs, 0).mean(axis=1)
        return [*kept, int(gains.argmax())] if gains.max(initial=0) >= price else kept

    kept: list[int] = []
    for _ in range(2):
        for each in list(kept):
            kept = with_one_more([other for other in kept if other != each])
        while len(kept) < most and (more := with_one_more(kept)) != kept:
            kept = more
    return [int(useful[each]) for each in kept]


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
