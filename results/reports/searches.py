"""One study's trials as arrays, from which its charts are drawn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import ITEMS, KNOB, THREADS, named
from .roles import costs, has_free_tile


@dataclass(frozen=True)
class SearchHistory:
    """The lines of one study. A failed one's cost is NaN, and a knob that is not a number has codes.

    Attributes:
        rows: Each line's position in the frame of all trials.
        ordered: The names of the knobs that are numbers.
    """

    rows: NDArray[np.intp]
    cost: NDArray[np.float64]
    is_final: NDArray[np.bool_]
    is_latest: NDArray[np.bool_]
    is_disturbed: NDArray[np.bool_]
    knobs: dict[str, NDArray[np.float64]]
    ordered: frozenset[str]
    has_free_tile: bool

    @property
    def is_trusted(self) -> NDArray[np.bool_]:
        return self.is_latest & ~self.is_disturbed

    @property
    def progress(self) -> NDArray[np.float64]:
        """Each search trial's cost in turn. NaN for one that failed or was disturbed."""
        return np.where(self.is_disturbed, np.nan, self.cost)[~self.is_final]


def searches(trials: pd.DataFrame, studies: Iterable[str]) -> Iterator[SearchHistory]:
    rows_of_study = trials.groupby("study", observed=True).indices
    cost = costs(trials)
    is_final = trials["final"].to_numpy()
    is_latest = trials["latest"].to_numpy()
    is_disturbed = trials["disturbance"].notna().to_numpy()
    is_free = has_free_tile(trials)
    arrays = {name: trials[name].array for name in named(trials, KNOB)}
    ordered = frozenset(name for name in arrays if trials[name].dtype.kind in "if")
    for study in studies:
        rows = np.asarray(rows_of_study[study])
        knobs = {}
        for name, array in arrays.items():
            values = array[rows]
            if name in (THREADS, ITEMS) or not values.isna().all():
                numeric = values if name in ordered else pd.array(values.factorize()[0])
                knobs[name] = numeric.to_numpy(np.float64, na_value=np.nan)
        flags = is_final[rows], is_latest[rows], is_disturbed[rows]
        yield SearchHistory(rows, cost[rows], *flags, knobs, ordered, has_free_tile=bool(is_free[rows[0]]))
