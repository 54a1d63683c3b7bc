"""A benchmark's results as a frame, as a table in the terminal, and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from coopbench.results.benchmark_records import point_text
from coopbench.results.reasons import cause_of
from coopbench.results.records import Trial
from coopbench.results.reports.noise import FASTER, SLOWER, verdict_on

from .race import RaceResult

#: The frame's columns after the axes.
COLUMNS: dict[str, Any] = {
    "entrant": object,
    "status": object,
    "time_ms": float,
    "speed_up": float,
    "verdict": object,
    "spread": float,
    "samples": "Int64",
    "host_us": float,
    "first_call_s": float,
    "gb_per_s": float,
    "ceiling_share": float,
    "cache": object,
    "disturbance": object,
    "uncaptured": object,
    "reason": object,
}


def verdict(trial: Trial, first: Trial) -> str | None:
    """How an entrant did against the first. None unless both have a time."""
    if trial is first or not (trial.time_ms and first.time_ms):
        return None
    return verdict_on(vars(trial), vars(first))


def as_frame(points: Sequence[Mapping[str, Any]], results: Sequence[RaceResult]) -> pd.DataFrame:
    rows = [{**point, **row} for point, result in zip(points, results, strict=True) for row in _rows(result)]
    axes = dict.fromkeys(axis for point in points for axis in point)
    frame = pd.DataFrame(rows, columns=[*axes, *COLUMNS], dtype=object)
    return frame.astype(COLUMNS).assign(**{axis: frame[axis].infer_objects() for axis in axes})


def as_json(result: RaceResult) -> str:
    trials = [
        {name: value for name, value in asdict(trial).items() if value is not None}
        | {"verdict": verdict(trial, result.trials[0])}
        for trial in result.trials
    ]
    study = asdict(result.study) | {"problem": result.study.problem._asdict()}
    return json.dumps(study | {"trials": trials, "absent": result.absent})


def new_console(*, stderr: bool = False) -> Console:
    """It takes no text for markup, and does not wrap lines for a file."""
    console = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    console.width = console.width if console.is_terminal else 200
    return console


def print_table(title: str, results: Sequence[RaceResult]) -> None:
    axes = dict.fromkeys(axis for result in results for axis in result.study.point or ())
    table = Table(*axes, "Entrant", box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for heading in ("Time (ms)", "Noise", "Host (µs)", "First call (s)", "Of memcpy"):
        table.add_column(heading, justify="right")
    table.add_column("Cache")
    table.add_column(f"Against {results[0].trials[0].entrant}")
    for column in table.columns:
        # A narrow terminal must not cut a figure short.
        column.overflow = "fold"
    for result in results:
        place = [str((result.study.point or {}).get(axis, "")) for axis in axes]
        for row in _rows(result):
            formats = {
                "time_ms": "#.4g",
                "spread": ".1%",
                "host_us": ",.1f",
                "first_call_s": ".3f",
                "ceiling_share": ".0%",
            }
            figures = ("" if row[name] is None else format(row[name], spec) for name, spec in formats.items())
            table.add_row(*place, row["entrant"], *figures, row["cache"] if row["time_ms"] else "", _outcome(row))
            place = [""] * len(axes)
    console = new_console()
    console.print(title, soft_wrap=True)
    console.print(table)
    for note in _notes(results):
        console.print(f"  {note}", soft_wrap=True)


def _rows(result: RaceResult) -> list[dict[str, Any]]:
    study = result.study
    first = result.trials[0]
    rows = []
    for trial in result.trials:
        gb_per_s = study.bytes_moved / trial.time_ms / 1e6 if study.bytes_moved and trial.time_ms else None
        worked_out = {
            "speed_up": first.time_ms / trial.time_ms if first.time_ms and trial.time_ms else None,
            "verdict": verdict(trial, first),
            "gb_per_s": gb_per_s,
            "ceiling_share": gb_per_s / study.memcpy_gb_per_s if gb_per_s and study.memcpy_gb_per_s else None,
            "cache": study.cache,
        }
        rows.append({name: (vars(trial) | worked_out)[name] for name in COLUMNS})
    return rows


def _outcome(row: Mapping[str, Any]) -> str:
    if row["verdict"] in (FASTER, SLOWER):
        return f"{max(row['speed_up'], 1 / row['speed_up']):.2f}× {row['verdict']}"
    return row["verdict"] or ("" if row["status"] == "ok" else row["status"])


def _notes(results: Sequence[RaceResult]) -> list[str]:
    """Each is given once, whatever the count of points at which it applies."""
    notes = []
    for result in results:
        place = f" at {point_text(result.study.point)}" if result.study.point else ""
        for trial in result.trials:
            if trial.status != "ok":
                notes.append(f"{trial.entrant}{place}: {trial.status}: {cause_of(trial.reason)}")
            if trial.uncaptured:
                notes.append(f"{trial.entrant}: {trial.uncaptured}.")
            if trial.disturbance:
                notes.append(f"warning: the GPU was {trial.disturbance}{place}, so these times may be off.")
        notes += [f"{name} did not run: {why}." for name, why in result.absent.items()]
    return list(dict.fromkeys(notes))
