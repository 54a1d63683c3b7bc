"""Runs studies for a person: with progress, warnings and a summary."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from .primitives.dtypes import ItemType
from .primitives.knobs import ITEMS, THREADS, tile_size
from .primitives.targets import Target
from .results import paths
from .results.records import Trial
from .tuning.effort import Settings, check_count
from .tuning.outcome import Outcome
from .tuning.tuner import Tuner
from .tuning.workload import Workload

MAX_JOBS = 256
_DISTURBANCES = {"busy": "another process was using the GPU", "throttled": "the GPU was throttled"}


def run_studies(
    studies: Sequence[tuple[Workload, ItemType, int | None]], target: Target, settings: Settings, jobs: int | None
) -> list[Outcome]:
    check_count("jobs", jobs, 1, MAX_JOBS)
    out, log = (Console(stderr=to_log, markup=False, highlight=False, emoji=False) for to_log in (False, True))
    outcomes: list[Outcome] = []
    with Tuner(target, jobs=jobs) as tuner:
        tuner.check(studies)
        if target.gpu:
            log.print(f"Measuring on {target.gpu} ({target.arch}).")
        else:
            log.print(f"No {target.arch.name} GPU here: candidates are built but not timed, and results are estimated.")
        for workload, dtype, size in studies:
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeElapsedColumn(),
            )
            title = f"{workload.name} {dtype} {size or ''}"
            # In a notebook without ipywidgets, a bar would warn each time it moves.
            if log.is_jupyter:
                log.print(title)
            with Progress(*columns, console=log, disable=log.is_jupyter) as bar:
                bar.add_task(title.ljust(24), total=1)

                def advance(trial: Trial | None, share: float, bar: Progress = bar) -> None:
                    bar.update(bar.task_ids[0], completed=share)

                outcomes.append(tuner.tune(workload, dtype, size, settings, advance))
                advance(None, 1)
            for note in _notes(outcomes[-1]):
                log.print(f"  {note}", soft_wrap=True)
    if not out.is_terminal and not out.is_jupyter:
        out.width = 200
    out.print(_summary(outcomes, target))
    places = [f"Table: {table}" for table in dict.fromkeys(outcome.table for outcome in outcomes)]
    places += [f"Trial records: {paths.trials_dir()}", f"Optuna studies: {paths.studies_dir()}"]
    out.print("\n".join(places), soft_wrap=True)
    return outcomes


def _notes(outcome: Outcome) -> list[str]:
    trials = outcome.trials
    notes = [f"{len(trials)} trials" + f", {outcome.resumed} of them from an earlier run" * bool(outcome.resumed)]
    for status, count in Counter(trial.status for trial in trials if trial.status != "ok").items():
        notes.append(f"{count} × {status}; the reasons are in {outcome.records}")
    for kind, count in Counter(trial.disturbance for trial in trials if trial.disturbance).items():
        notes.append(f"warning: {_DISTURBANCES[kind]} during {count} timings. Tune afresh once that has passed.")
    return notes


def _summary(outcomes: Sequence[Outcome], target: Target) -> Table:
    title = f"Measured on {target.gpu}" if target.gpu else f"Winners for {target.arch.name}: estimated, not timed"
    figures = ("Time (ms)", "Noise", "Gain over CUB's defaults", "Share of bandwidth")
    table = Table("Workload", "Dtype", "Size", "Winner", title=title, box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in figures if target.gpu else ("Regs", "Shared bytes", "Spill bytes", "Occupancy", "Source"):
        table.add_column(heading, justify="right", overflow="fold")
    table.columns[3].overflow = "fold"
    for outcome in outcomes:
        problem = outcome.study.problem
        for size, trial in outcome.winners.items():
            knobs = dict(trial.knobs)
            shape = f"{knobs.pop(THREADS.name)} × {knobs.pop(ITEMS.name)}"
            changed = [f"{name}={value}" for name, value in knobs.items() if value != outcome.defaults[name]]
            label = size or ("any" if problem.code else f"free ({tile_size(trial.knobs)})")
            table.add_row(
                problem.workload, problem.dtype, str(label), " ".join([shape, *changed]), *_figures(outcome, trial)
            )
    return table


def _figures(outcome: Outcome, trial: Trial) -> list[str]:
    if trial.time_ms is None:
        return [
            *map(str, (trial.registers, trial.shared_bytes, trial.spill_bytes)),
            f"{trial.occupancy:.0%}",
            "estimated",
        ]
    gain, share = outcome.gain(trial), outcome.bandwidth_share(trial)
    return [
        f"{trial.time_ms:.4f}",
        f"{trial.spread:.1%}",
        f"{gain:.2f}×" if gain else "-",
        f"{share:.0%}" if share else "-",
    ]
