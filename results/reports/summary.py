"""Puts the tables of `coopbench report` together, and makes those about winners and runs."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from coopbench.results.benchmark_records import BENCH
from coopbench.results.records import OURS
from coopbench.results.wording import counted

from . import benchmarks, failures, spans
from .columns import VERSION, named, rows_of
from .document import PROBLEM_COLUMNS, Alert, Cell, Column, Document, Section, figures, keys
from .labels import (
    Row,
    baseline_text,
    figure,
    filter_example,
    gain_cell,
    problem_title,
    share_cell,
    some_of,
    study_cells,
    target_text,
    workload_text,
)
from .noise import noise_between
from .races import Race
from .sweeps import Sweep, every_point, scores
from .timed_work import timed_on

#: On the page, the charts of the studies follow these sections.
ABOUT_WINNERS = ("Overview", "Winners", "Estimates", spans.TITLE)
_LOST_STUDIES_NAMED = 3
_RUNS_IN_A_TERMINAL = 10
_POINT_ROWS_ON_A_PAGE = 10_000


def summarize(
    trials: pd.DataFrame,
    winners: Sequence[Row],
    races: Sequence[Race],
    sweeps: Sequence[Sweep],
    origin: str,
    most: int | None,
    *,
    is_page: bool = False,
) -> Document:
    """A table has up to `most` rows, save the page's of points. Only a page gets the table of dot plots."""
    measured = [row for row in winners if row["source"] == "measured"]
    of_workloads = [race for race in races if race.study["code"] != BENCH]
    lost = failures.lost_studies(trials)
    causes = failures.causes(trials, most)
    sections = [
        _overview(measured, most),
        _winners(measured, most),
        _estimates([row for row in winners if row["source"] != "measured"], most),
        spans.bounds(sweeps, most),
        benchmarks.wins_and_losses([race for race in races if race.first_name == OURS]),
        benchmarks.speed_up_by_shape(of_workloads if is_page else [], most),
        benchmarks.every_entrant(of_workloads, most, is_page=is_page),
        scores(sweeps, most),
        every_point(sweeps, _POINT_ROWS_ON_A_PAGE if is_page else most, is_page=is_page),
        failures.no_winner(lost, most),
        causes,
        failures.failed_trials(trials, most),
        _runs(trials, _RUNS_IN_A_TERMINAL if most and not is_page else most),
    ]
    sections = [section for section in sections if section.rows]
    (newest,) = rows_of(trials.tail(1))
    shown = winners[0] if winners else newest
    example = filter_example(shown, target_text(shown))
    alerts = _alerts(trials, lost, causes)
    return Document("coopbench report", [_lead(trials, origin)], sections, alerts=alerts, example=example)


def _lead(trials: pd.DataFrame, origin: str) -> str:
    studies = counted(trials["study"].nunique(), "study", "studies")
    runs = counted(trials["run"].nunique(), "run")
    failed = (trials["status"] != "ok").sum()
    return f"{counted(len(trials), 'trial')} in {studies} of {runs}, from {origin}; {failed:,} failed."


def _alerts(trials: pd.DataFrame, lost: Sequence[Row], causes: Section) -> list[Alert]:
    alerts = []
    if lost:
        names = "; ".join(map(problem_title, lost[:_LOST_STUDIES_NAMED]))
        more = f"; and {len(lost) - _LOST_STUDIES_NAMED:,} more" if len(lost) > _LOST_STUDIES_NAMED else ""
        studies = counted(len(lost), "study", "studies")
        alerts.append(Alert(f"Nothing worked in {studies}: {names}{more}.", failures.NO_WINNER))
    if causes.rows:
        *_, commonest = causes.rows[0]
        alerts.append(Alert(f"The commonest cause of failure: {commonest.text}", causes.title))
    if disturbed := trials["disturbance"].notna().sum():
        timings = counted(disturbed, "timing")
        alerts.append(Alert(f"The GPU was busy or throttled during {timings}. Do not trust those."))
    return alerts


def _overview(winners: Sequence[Row], most: int | None) -> Section:
    groups = defaultdict(list)
    for row in winners:
        if not row["disturbance"]:
            groups[target_text(row), workload_text(row)].append(row)
    rows: list[list[Cell | str]] = []
    for (gpu, workload), group in groups.items():
        gains = [row["gain"] for row in group if row["gain"]]
        shares = [row["ceiling_share"] for row in group if row["ceiling_share"]]
        gain = gain_cell(statistics.geometric_mean(gains) if gains else None)
        share = share_cell(statistics.median(shares) if shares else None)
        rows.append([gpu, workload, str(len(group)), gain, _range(gains, ".2f", "×"), share, _range(shares, ".0%")])
    note = (
        "What tuning gave each workload, over its dtypes and sizes: the geometric mean of the gain over "
        f"{_baselines(winners)}, and the median share of memcpy's bandwidth, which is the ceiling."
    )
    columns = [*keys("GPU", "Workload"), *figures("Winners", "Gain", "Range of gains", "Of ceiling", "Range of shares")]
    # With one winner for each workload, this table would only repeat the next.
    has_groups = any(len(group) > 1 for group in groups.values())
    return Section("Overview", note, columns, rows if has_groups else [], most)


def _winners(winners: Sequence[Row], most: int | None) -> Section:
    rows = [
        [
            *study_cells(row),
            timed_on(row),
            figure(row["time_ms"], "#.4g"),
            figure(row["spread"], ".1%"),
            _gain(row, row["gain"]),
            _gain(row, row["gain_over_previous"]) if row["gain_over_previous"] else "",
            share_cell(row["ceiling_share"]),
            row["changed"],
            _doubts(row),
        ]
        for row in winners
    ]
    note = (
        f"The configuration that calls use for each problem. The gain is over {_baselines(winners)}. The ceiling is "
        "memcpy's bandwidth, which a kernel that only reads can pass. Knobs are threads × items, then those that "
        "differ from the defaults."
    )
    if any(row["gain_over_previous"] for row in winners):
        note += " The gain over previous is over the knobs that were in use before that study."
    if any(row["rows"] for row in winners):
        note += " After a size, the brackets have the rows and width of the real calls, rounded up to powers of two."
    if any(isinstance(cell, Cell) and cell.tone == "bad" for row in rows for cell in row):
        note += " Red marks a winner that is slower by more than the noise."
    columns = [*keys("GPU"), *PROBLEM_COLUMNS, Column("Timed on")]
    columns += [*figures("Time (ms)", "Spread", "Gain", "Over previous", "Of ceiling"), Column("Knobs"), Column("Note")]
    return Section("Winners", note, columns, rows, most)


def _estimates(winners: Sequence[Row], most: int | None) -> Section:
    rows = [
        [
            *study_cells(row),
            figure(row["registers"], "d"),
            figure(row["shared_bytes"], "d"),
            figure(row["occupancy"], ".0%"),
            row["changed"],
        ]
        for row in winners
    ]
    note = "These were built but never run or timed. They are ranked from measurements of other GPUs."
    columns = [*keys("Target"), *PROBLEM_COLUMNS, *figures("Registers", "Shared bytes", "Occupancy"), Column("Knobs")]
    return Section("Estimates", note, columns, rows, most)


def _runs(trials: pd.DataFrame, most: int | None) -> Section:
    versions = named(trials, VERSION)
    trial_counts = trials["run"].value_counts()
    studies = trials.loc[~trials["study"].duplicated(), ["run", "started", "gpu", "arch", "workload", *versions]]
    studies_of_run = defaultdict(list)
    for study in rows_of(studies.sort_values("started", ascending=False, kind="stable")):
        studies_of_run[study["run"]].append(study)

    rows: list[list[Cell | str]] = []
    for run, group in studies_of_run.items():
        tools = [f"{name.removeprefix(VERSION)} {study[name]}" for name in versions for study in group if study[name]]
        rows.append(
            [
                run,
                f"{group[-1]['started']:%Y-%m-%d %H:%M}",
                some_of(map(target_text, group)),
                some_of(study["workload"] for study in group),
                f"{len(group):,}",
                f"{trial_counts[run]:,}",
                ", ".join(dict.fromkeys(tools)),
            ]
        )
    note = "Each command that made records, the newest first. `coopbench compare` takes these names."
    columns = [*keys("Run"), Column("Started (UTC)"), *keys("GPU", "Workloads")]
    columns += [*figures("Studies", "Trials"), Column("Versions")]
    return Section("Runs", note, columns, rows, most)


def _gain(winner: Row, gain: float | None) -> Cell:
    """The other timing was made beside the winner's, so it is taken to be as noisy."""
    is_slower = gain is not None and 1 / gain > 1 + noise_between(winner, winner)
    return gain_cell(gain, is_loss=is_slower and not winner["disturbance"])


def _range(values: Sequence[float], form: str, unit: str = "") -> str:
    return f"{min(values):{form}}{unit} to {max(values):{form}}{unit}" if values else "-"


def _baselines(winners: Sequence[Row]) -> str:
    return ", or for a tile kernel its ".join(sorted(set(map(baseline_text, winners))))


def _doubts(row: Row) -> Cell:
    doubts = []
    if row["disturbance"]:
        doubts.append(f"the GPU was {row['disturbance']}")
    if not row["winner"]:
        doubts.append("unfinished: the best so far")
    return Cell("; ".join(doubts), tone="warning")
