"""The tables about failures: the studies in which nothing worked, the causes, and each trial that failed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coopbench.results.reasons import cause_of, kind_of_cause, stored_reason

from .columns import encoded, rows_of
from .document import PROBLEM_COLUMNS, Cell, Column, Section, figures, keys
from .labels import Row, knobs_text, some_of, study_cells, target_text
from .winners import study_winners, usual_knobs

NO_WINNER = "Studies with no winner"
_MOST_CAUSES = 100
# A cause is seldom this long. Its whole text is then in the detail.
_LONGEST_CAUSE = 400


def lost_studies(trials: pd.DataFrame) -> list[Row]:
    """The last failed trial of each study that has no winner, the newest first, with `failures` to count them."""
    has_winner = trials["study"].isin(study_winners(trials)["study"])
    failed = trials[(trials["status"] != "ok") & trials["entrant"].isna() & trials["span"].isna() & ~has_winner]
    counts = failed["study"].value_counts()
    last_failures = rows_of(failed.drop_duplicates("study", keep="last"))
    return [row | {"failures": counts[row["study"]]} for row in reversed(last_failures)]


def no_winner(lost: Sequence[Row], most: int | None) -> Section:
    rows = [[*study_cells(row), row["run"], f"{row['failures']:,}", cause_cell(row)] for row in lost]
    note = "Every trial of these failed, or every finalist did, so they gave the tables nothing."
    columns = [*keys("GPU"), *PROBLEM_COLUMNS, Column("Run"), *figures("Failed trials"), Column("Last cause")]
    return Section(NO_WINNER, note, columns, rows, most)


def causes(trials: pd.DataFrame, most: int | None) -> Section:
    failed = trials[trials["status"] != "ok"]
    reason_codes, reasons = encoded(failed["reason"])
    # A missing reason has the code -1, which picks the last kind.
    kinds = [kind_of_cause(reason) for reason in (*reasons, None)]
    kind_codes = pd.factorize(pd.Series(kinds))[0][reason_codes]
    groups = sorted(failed.groupby(["status", kind_codes], observed=True).indices.values(), key=len, reverse=True)

    rows: list[list[Cell | str]] = []
    shown = groups[: min(most or _MOST_CAUSES, _MOST_CAUSES)]
    for members, example in zip(shown, rows_of(failed.iloc[[members[0] for members in shown]]), strict=True):
        problems = rows_of(failed[["gpu", "arch", "workload", "dtype"]].iloc[members].drop_duplicates())
        gpus = some_of(map(target_text, problems))
        workloads = some_of(problem["workload"] for problem in problems)
        dtypes = some_of(problem["dtype"] for problem in problems)
        count = Cell(f"{len(members):,}", bar=len(members) / len(failed))
        rows.append([count, example["status"], gpus, workloads, dtypes, cause_cell(example)])
    note = "Causes that differ only in their numbers are counted together, and the first of them is shown."
    columns = [*figures("Trials"), *keys("Status", "GPUs", "Workloads", "Dtypes"), Column("Cause")]
    return Section("Why trials failed", note, columns, rows, total=len(groups))


def failed_trials(trials: pd.DataFrame, most: int | None) -> Section:
    newest_first = np.flatnonzero(trials["status"] != "ok")[::-1]
    failed = rows_of(trials.iloc[newest_first[:most]])
    usual = usual_knobs(trials, {row["study"] for row in failed})
    rows = [
        [*study_cells(row), row["entrant"] or "", row["status"], knobs_text(row, usual[row["study"]]), cause_cell(row)]
        for row in failed
    ]
    note = (
        "The newest first. Knobs are threads × items, then those that set the trial apart in its study. "
        "The CSV export has every knob, and each reason in full."
    )
    columns = [*keys("GPU"), *PROBLEM_COLUMNS, *keys("Entrant", "Status"), Column("Knobs"), Column("Cause")]
    return Section("Failed trials", note, columns, rows, total=len(newest_first))


def short_cause(reason: str | None) -> str:
    cause = cause_of(reason)
    return cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}…"


def cause_cell(row: Row) -> Cell:
    """The cell's detail has the reason's full text, and all the trial's knobs."""
    cause = short_cause(row["reason"])
    rest = stored_reason(row["reason"] or "").removeprefix(f"{cause}\n").strip()
    detail = [*rest.splitlines(), ""] if rest and rest != cause else []
    return Cell(
        cause, detail=[*detail, f"Knobs: {knobs_text(row) or 'none'}", f"Trial {row['trial']} of {row['study']}"]
    )
