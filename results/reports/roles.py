"""Works out which of a study's lines count: each configuration's latest, the winners, and CUB's defaults."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import ITEMS, THREADS, configurations, numbers

#: A block study with a free tile has a second winner, for tiles of this size.
COMMON_TILE = 2048


def has_free_tile(frame: pd.DataFrame) -> NDArray[np.bool_]:
    return (frame["size"].isna() & frame["code"].isna() & frame["entrant"].isna()).to_numpy()


def has_common_tile(frame: pd.DataFrame) -> NDArray[np.bool_]:
    return np.asarray(numbers(frame[THREADS]) * numbers(frame[ITEMS]) == COMMON_TILE)


def costs(frame: pd.DataFrame) -> NDArray[np.float64]:
    """What orders a study's trials. NaN for one that failed."""
    return np.where(frame["status"] == "ok", frame["time_ms"].fillna(frame["score"]), np.nan)


def assign_roles(frame: pd.DataFrame) -> pd.DataFrame:
    """Add `latest`, and settle `winner` and `baseline`. The rows of each `copy` are together, as they were written."""
    study = frame["copy"].to_numpy()
    config = configurations(frame)
    is_tuning = frame["entrant"].isna().to_numpy()
    is_final = frame["final"].to_numpy() & is_tuning
    lines = pd.DataFrame({"study": study, "config": config, "entrant": frame["entrant"].cat.codes})
    latest = ~lines.duplicated(keep="last").to_numpy()
    cost = np.where(latest & is_tuning, costs(frame), np.nan)

    finals = _last_rounds(np.flatnonzero(is_final), study, config)
    is_estimate = (frame["source"] == "estimated").to_numpy() & ~np.isnan(cost)
    winner = np.zeros(len(frame), bool)
    winner[finals] = frame["winner"].to_numpy()[finals] & ~np.isnan(cost[finals])
    # An estimate has no finals, so its best scores win.
    for rows in map(np.flatnonzero, (is_estimate, is_estimate & has_free_tile(frame) & has_common_tile(frame))):
        winner[pd.Series(cost[rows], rows).groupby(study[rows]).idxmin().to_numpy(np.intp)] = True
    frame["latest"] = latest
    frame["winner"] = winner
    frame["baseline"] = frame["baseline"] & latest & is_tuning
    return frame


def _last_rounds(finals: NDArray[Any], study: NDArray[Any], config: NDArray[Any]) -> NDArray[np.intp]:
    """A resumed study holds finals again, perhaps with no trial in between. Then a finalist comes a second time."""
    rounds: dict[int, dict[int, int]] = {}
    previous = -1
    for row, owner, knobs in zip(finals.tolist(), study[finals].tolist(), config[finals].tolist(), strict=True):
        if owner not in rounds or row != previous + 1 or knobs in rounds[owner]:
            rounds[owner] = {}
        rounds[owner][knobs] = previous = row
    return np.array([row for rows in rounds.values() for row in rows.values()], np.intp)
