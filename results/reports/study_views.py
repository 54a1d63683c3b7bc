"""Gathers what the page shows of each study: its result, its charts, its best trials and its failures."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from coopbench.results.wording import counted

from . import charts
from .columns import KNOB, rows_of, spelled
from .document import ChartKey
from .failures import cause_cell, short_cause
from .importance import knob_effects
from .labels import Row, baseline_text, figure, knobs_text, problem_texts, problem_title, target_text
from .searches import SearchHistory, searches
from .timed_work import timed_on
from .winners import described_winners, study_winners, usual_knobs

_MOST_LEADERS = 5
_MOST_FAILURES = 20
# The size of the page follows the number of trials that it draws. Charts thin out those of a longer study.
_MOST_TRIALS_DRAWN = 48_000
_MOST_DRAWN_OF_A_STUDY = 1000


class StudyView:
    """One study, as seen from one of its winners.

    Attributes:
        study: Any trial of the study. If there is a `winner`, it is that.
        terms: The words by which the page's filter finds it.
        is_part: Whether the winner is that for the common tile, in a study whose tile was free.
        leaders: The knobs of the best trials, their times, and how far behind the fastest each is.
        effects: Knobs, the winner's values of them, and their share of the variance. None if it is not known.
        failures: The knobs, status and cause of the first trials that failed.
    """

    def __init__(
        self, study: Row, search: SearchHistory, trial_at: Mapping[int, Row], usual: Row, *, is_listed: bool
    ) -> None:
        self.study = study
        self.winner = winner = study if study["status"] == "ok" else None
        self.key = _key(study)
        self.title = problem_title(study)
        if not is_listed:
            # Another study of this problem may have the same title.
            self.title += f" ({'' if winner else 'no winner, '}{study['started']:%Y-%m-%d %H:%M})"
        self.terms = " ".join([target_text(study), *problem_texts(study), study["run"]])
        self.is_measured = study["source"] == "measured"
        self.is_part = study["size"] is not None and search.has_free_tile
        self.timed_on = timed_on(study).whole_text
        self.baseline = baseline_text(study)
        self.warnings = _warnings(winner, search)

        leaders = [trial_at[search.rows[each]] for each in _leaders(search)]
        failed = {each: trial_at[search.rows[each]] for each in _failures(search)}
        self.leaders = [_leader(row, leaders[0], usual) for row in leaders]
        self.failures = [(knobs_text(row, usual), row["status"], cause_cell(row)) for row in failed.values()]
        self.failure_count = int(np.isnan(search.cost).sum())

        causes = {each: short_cause(row["reason"]) for each, row in failed.items()}
        self.heat_map = charts.HeatMap(search, winner, causes, is_measured=self.is_measured)
        self.convergence = self.effects = self.bandwidth = None
        # An estimate's scores are not times, and may be zero or negative.
        if winner and self.is_measured:
            has_progress = np.isfinite(search.progress).sum() > 1
            self.convergence = charts.Convergence(search, winner["default_ms"]) if has_progress else None
            self.effects = _effects(search, winner)
            self.bandwidth = charts.bandwidth_bars(winner)


def study_views(trials: pd.DataFrame, winners: Sequence[Row], most: int) -> tuple[list[StudyView], int]:
    """A view for each of these winners and for each study that has a failure, and how many older ones are left out."""
    subjects = {_key(row): row for row in winners}
    tuning = trials[trials["entrant"].isna()]
    failing = tuning[tuning["status"] != "ok"].drop_duplicates("study")
    its_winners = study_winners(tuning[tuning["study"].isin(failing["study"])])
    winner_by_key = {_key(row): row for row in described_winners(its_winners, trials)}
    for row in rows_of(failing):
        subjects.setdefault(_key(row), winner_by_key.get(_key(row), row))

    newest = _newest(subjects, trials, most)
    shown = [row for key, row in subjects.items() if key in newest]
    found = list(searches(trials, [row["study"] for row in shown]))
    # Rows come out of a frame far faster all at once.
    needed = sorted({row for search in found for row in search.rows[[*_leaders(search), *_failures(search)]].tolist()})
    trial_at = dict(zip(needed, rows_of(trials.iloc[needed]), strict=True))
    usual = usual_knobs(trials, {row["study"] for row in shown})
    listed = set(map(_key, winners))
    views = [
        StudyView(row, search, trial_at, usual[row["study"]], is_listed=_key(row) in listed)
        for row, search in zip(shown, found, strict=True)
    ]
    return views, len(subjects) - len(views)


def _key(row: Row) -> ChartKey:
    return row["study"], row["size"]


def _newest(subjects: Mapping[ChartKey, Row], trials: pd.DataFrame, most: int) -> set[ChartKey]:
    """As many as the page has room for."""
    keys = sorted(subjects, key=lambda key: subjects[key]["started"], reverse=True)[:most]
    lengths = trials["study"].value_counts().clip(upper=_MOST_DRAWN_OF_A_STUDY).to_dict()
    totals = itertools.accumulate(lengths[study] for study, _ in keys)
    return {key for key, total in zip(keys, totals, strict=True) if total <= _MOST_TRIALS_DRAWN}


def _leaders(search: SearchHistory) -> list[int]:
    usable = np.flatnonzero(search.is_trusted & ~np.isnan(search.cost))
    return list(usable[np.argsort(search.cost[usable], kind="stable")[:_MOST_LEADERS]])


def _failures(search: SearchHistory) -> list[int]:
    return list(np.flatnonzero(np.isnan(search.cost))[:_MOST_FAILURES])


def _warnings(winner: Row | None, search: SearchHistory) -> list[str]:
    found = []
    disturbed = f"{search.is_disturbed.sum():,} of {counted(len(search.cost), 'timing')}"
    if winner is None:
        found.append("This study has no winner: every trial failed, or every finalist did.")
    elif winner["disturbance"]:
        found.append(
            f"The GPU was {winner['disturbance']} when the winner was chosen, so do not trust the winner, its time or "
            f"its gain. The charts leave out the {disturbed} that were disturbed. "
            "Tune again with --fresh on an idle GPU."
        )
    elif search.is_disturbed.any():
        found.append(
            f"The GPU was busy or throttled during {disturbed}, which the charts leave out. "
            "The search may have missed a better configuration."
        )
    if winner and not winner["winner"]:
        found.append("This study did not finish, so its best trial was neither timed again nor stored in a table.")
    return found


def _leader(row: Row, best: Row, usual: Row) -> tuple[str, str, str]:
    behind = row["time_ms"] / best["time_ms"] - 1 if row["time_ms"] else None
    return knobs_text(row, usual), figure(row["time_ms"], "#.4g"), figure(behind, "+.1%")


def _effects(search: SearchHistory, winner: Row) -> list[tuple[str, str, float]] | None:
    if (effects := knob_effects(search)) is None:
        return None
    return [
        (
            " or ".join(name.removeprefix(KNOB) for name in effect.knobs),
            ", ".join("-" if winner[name] is None else spelled(winner[name]) for name in effect.knobs),
            effect.share,
        )
        for effect in effects
    ]
