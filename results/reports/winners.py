"""The winner of each problem, and its gain over CUB's defaults."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.tables import all_tables

from .columns import KEY, KNOB, PROBLEM, named, numbers, rows_of, spelled
from .labels import Row, knobs_text
from .roles import COMMON_TILE, costs, has_common_tile, has_free_tile

_KERNEL = [name for name in (*PROBLEM, "code") if name != "size"]


def best_per_key(trials: pd.DataFrame) -> pd.DataFrame:
    """The winning trial for each GPU, workload, dtype and size, with the columns of `load_results`.

    The winner is the one that calls use: the trial that your tables or the shipped ones hold. If they hold none of
    these trials, it is the winner of the newest finished study, since each study replaces the table's last winner.
    Where no study finished, it is the best trial so far, which has `winner` False. Estimates have no `gpu`, so they
    never compete with measurements. Benchmarks and the shapes of spans are left out.
    """
    found = study_winners(trials)
    order = pd.DataFrame(
        {
            "table": found.pop("table"),
            "unfinished": ~found["winner"],
            "age": found["started"].rank(ascending=False),
            "disturbed": found["disturbance"].notna(),
            "cost": time_per_item(found),
        }
    )
    found = found.loc[order.sort_values(list(order.columns)).index]
    return found.drop_duplicates(KEY).sort_values(KEY, ignore_index=True)


def gain_over_defaults(trials: pd.DataFrame) -> pd.DataFrame:
    """Each measured key's winner beside CUB's defaults, as one study timed both.

    `gain` is `default_ms / time_ms`, and NaN where the defaults failed or the study did not finish.
    `gain_over_previous` is over the knobs that the lookup gave before that study, if its records say. `disturbance` is
    set if either timing was disturbed.
    """
    best = with_defaults(best_per_key(trials), trials)
    figures = ["time_ms", "default_ms", "gain", "gain_over_previous", "ceiling_share", "disturbance", "study"]
    key = [name for name in KEY if name != "estimated_for"]
    return best.loc[best["source"] == "measured", [*key, *figures, *named(best, KNOB)]].reset_index(drop=True)


def with_defaults(winners: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    defaults = trials.loc[trials["baseline"] & (trials["status"] == "ok"), ["study", "time_ms", "disturbance"]]
    defaults = defaults.drop_duplicates("study", keep="last").astype({"study": object}).set_index("study")
    defaults = defaults.reindex(winners["study"].astype(object)).set_axis(winners.index)
    return winners.assign(
        default_ms=defaults["time_ms"],
        gain=defaults["time_ms"] / winners["time_ms"],
        disturbance=winners["disturbance"].fillna(defaults["disturbance"]),
    )


def described_winners(winners: pd.DataFrame, trials: pd.DataFrame) -> list[Row]:
    """Each with its gain, and as `changed` its knobs that are not CUB's defaults."""
    defaults = _default_knobs(trials)
    rows = rows_of(with_defaults(winners, trials))
    return [row | {"changed": knobs_text(row, defaults.get(row["study"]))} for row in rows]


def usual_knobs(trials: pd.DataFrame, studies: Collection[str]) -> dict[str, Row]:
    """For each study, the knobs' values that are not worth naming: CUB's defaults, or else those that never changed."""
    names = named(trials, KNOB)
    groups = trials.loc[trials["study"].isin(studies), ["study", *names]].groupby("study", observed=True)
    is_constant = (groups.nunique() == 1) & (groups.count() > 1)
    constants = groups.first().astype(object).where(is_constant, None)
    return {row["study"]: row for row in rows_of(constants.reset_index())} | _default_knobs(trials)


def _default_knobs(trials: pd.DataFrame) -> dict[str, Row]:
    return {row["study"]: row for row in rows_of(trials.loc[trials["baseline"], ["study", *named(trials, KNOB)]])}


def study_winners(trials: pd.DataFrame) -> pd.DataFrame:
    """Each study's winner, or its best trial so far. That for the common tile is a row of its own, with that size.

    `table` is the place in a lookup's order of the table that has this winner, and infinite if none has.
    """
    study = pd.factorize(trials["study"])[0]
    cost = costs(trials)
    winner = trials["winner"].to_numpy()
    is_final = trials["final"].to_numpy()
    is_for_common_tile = has_free_tile(trials) & has_common_tile(trials)
    is_usable = (trials["entrant"].isna() & trials["span"].isna() & trials["latest"]).to_numpy() & ~np.isnan(cost)
    # If every finalist failed its check, the unchecked trials behind them are no winners either.
    is_usable &= ~np.isin(study, np.setdiff1d(study[is_final], study[is_final & is_usable]))
    # Of two winners, the one whose tile is not the common one must have won the free contest.
    preferences = cost, trials["disturbance"].notna(), winner & is_for_common_tile, ~winner

    def firsts(is_in: NDArray[np.bool_], table: NDArray[np.float64]) -> pd.DataFrame:
        order = np.lexsort((*preferences, table, study))
        rows = order[is_in[order]]
        rows = rows[np.unique(study[rows], return_index=True)[1]]
        return trials.iloc[rows].assign(table=table[rows], winner=winner[rows] | np.isfinite(table[rows]))

    for_own_size, for_common_tile = _places_in_tables(trials)
    overall = firsts(is_usable, for_own_size)
    common = firsts(is_usable & is_for_common_tile, for_common_tile)
    # A trial that won both contests has room in its record only for the free contest's gain.
    common = common.assign(gain_over_previous=common["gain_over_previous"].mask(common.index.isin(overall.index)))
    common = common.assign(size=pd.array([COMMON_TILE] * len(common), "Int64"))
    return pd.concat([overall, common], ignore_index=True)


def _places_in_tables(trials: pd.DataFrame) -> NDArray[np.float64]:
    """For each trial, the first table whose winner it is: for its study's size, and then for the common tile."""
    stored = defaultdict(list)
    for place, (_, entries) in enumerate(all_tables()):
        for entry in entries:
            if entry.winner:
                kernel = (getattr(entry.problem, name) for name in _KERNEL)
                stored[entry.time_ms, entry.target, *kernel].append((place, entry))

    places = np.full((2, len(trials)), np.inf)
    has_a_stored_time = trials["time_ms"].isin([time for time, *_ in stored if time])
    rows = np.flatnonzero(trials["winner"] | (trials["final"] & has_a_stored_time))
    for at, row in zip(rows, rows_of(trials.iloc[rows]), strict=True):
        target = row["gpu"] or row["estimated_for"] or row["arch"]
        for place, entry in reversed(stored.get((row["time_ms"], target, *(row[name] for name in _KERNEL)), [])):
            if all(spelled(row.get(KNOB + name)) == spelled(value) for name, value in entry.knobs.items()):
                places[[entry.problem.size == row["size"], entry.problem.size == COMMON_TILE], at] = place
    return places


def time_per_item(trials: pd.DataFrame) -> "pd.Series[float]":
    """In ms. A small GPU is timed on fewer items."""
    return trials["time_ms"] / np.nan_to_num(numbers(trials["items"]), nan=1)
