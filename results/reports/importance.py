"""Which knobs mattered in a study, by forward selection on the logarithm of the time.

A search changes several knobs at once, so judged one at a time, many would each seem to explain everything. Here each
knob is credited only with what those before it left unexplained, and only if an F-test rules chance out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from .searches import SearchHistory

FEWEST_TRIALS = 12
_MOST_TRIALS = 1000
_SIGNIFICANCE = 0.05
_SMALLEST_SHARE = 0.005
# A numeric knob with many values is judged by its quartiles.
_QUANTILES = 4
_FEWEST_TRIALS_PER_VALUE = 3
# A knob that explains this much of what the chosen one does, and nothing after it, might be the true cause.
_RIVAL_SHARE = 0.9

Matrix = NDArray[np.float64]


class Effect(NamedTuple):
    """A share of the variance in log time. There are several `knobs` if the trials cannot tell which of them it is."""

    knobs: tuple[str, ...]
    share: float


def knob_effects(search: SearchHistory) -> list[Effect] | None:
    """The shares add up to at most 1. None if there are too few trials to tell."""
    rows = np.flatnonzero(search.is_trusted & (search.cost > 0))
    if len(rows) < FEWEST_TRIALS:
        return None
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_TRIALS]
    unexplained = np.log(search.cost[rows])
    if not np.ptp(unexplained):
        return []
    unexplained -= unexplained.mean()
    variance = unexplained @ unexplained
    freedom = len(rows) - 1
    # For each knob, an orthonormal basis of what it can explain beyond the knobs that have been chosen.
    bases = {name: _basis(_indicators(values[rows], name in search.ordered)) for name, values in search.knobs.items()}
    bases = {name: basis for name, basis in bases.items() if basis.size}
    threshold = _SIGNIFICANCE / max(len(bases), 1)

    effects = []
    while bases:
        explained = {name: _explained(basis, unexplained) for name, basis in bases.items()}
        total = float(unexplained @ unexplained)
        passing = [
            name
            for name, basis in bases.items()
            if explained[name] > _SMALLEST_SHARE * variance
            and _p_value(explained[name], total, basis.shape[1], freedom) < threshold
        ]
        if not passing:
            break
        chosen = max(passing, key=explained.__getitem__)
        basis = bases.pop(chosen)
        # This takes off what a knob with that many values would explain by chance.
        freedom -= basis.shape[1]
        by_chance = basis.shape[1] * (total - explained[chosen]) / freedom
        unexplained = unexplained - basis @ (basis.T @ unexplained)
        bases = {name: _basis(other - basis @ (basis.T @ other)) for name, other in bases.items()}
        rivals = [name for name in passing if name != chosen and explained[name] >= _RIVAL_SHARE * explained[chosen]]
        rivals = [name for name in rivals if _explained(bases[name], unexplained) < explained[name] / 2]
        bases = {name: other for name, other in bases.items() if other.size and name not in rivals}
        effects.append(Effect((chosen, *rivals), float(min((explained[chosen] - by_chance) / variance, 1))))
    return effects


def _indicators(values: NDArray[np.float64], is_ordered: bool) -> Matrix:
    """A centred column for each of a knob's values. It has none if there are too few trials for so many values."""
    distinct, groups = np.unique(values, return_inverse=True)
    most_groups = len(values) // _FEWEST_TRIALS_PER_VALUE
    if is_ordered and len(distinct) > min(2 * _QUANTILES, most_groups):
        edges = np.quantile(groups, np.arange(1, _QUANTILES) / _QUANTILES)
        distinct, groups = np.unique(np.searchsorted(edges, groups), return_inverse=True)
    if len(distinct) > most_groups:
        return np.empty((len(values), 0))
    columns = np.eye(len(distinct))[groups]
    return np.asarray(columns - columns.mean(axis=0))


def _basis(columns: Matrix) -> Matrix:
    if not columns.size:
        return columns
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, lengths > 1e-8])


def _explained(basis: Matrix, residuals: NDArray[np.float64]) -> float:
    return float(np.square(basis.T @ residuals).sum())


def _p_value(explained: float, total: float, parameters: int, freedom: int) -> float:
    """The chance that a knob with no effect would explain this much."""
    remaining_freedom = freedom - parameters
    if remaining_freedom < FEWEST_TRIALS // 2:
        return 1.0
    remaining = max(total - explained, total * 1e-12)
    return float(fdtrc(parameters, remaining_freedom, explained / parameters / (remaining / remaining_freedom)))
