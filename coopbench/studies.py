"""Runs studies for a person: with progress, warnings and a summary."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from .primitives.knobs import ITEMS, THREADS, tile_size
from .primitives.targets import Target
from .results import paths
from .results.records import Trial
from .tuning.effort import Settings
from .tuning.fleet import Fleet, Job
from .tuning.outcome import Outcome

_DISTURBANCES = {"busy": "another process was using the GPU", "throttled": "the GPU was throttled"}


def run_studies(jobs: Sequence[Job], fleet: Fleet, settings: Settings) -> list[Outcome]:
    out, log = (Console(stderr=to_log, markup=False, highlight=False, emoji=False) for to_log in (False, True))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # In a notebook without ipywidgets, a bar would warn each time it moves.
    bars = Progress(*columns, console=log, transient=True, disable=log.is_jupyter or not log.is_terminal)
    models = Counter((card.gpu, card.arch) for card in fleet.cards)

    @contextlib.contextmanager
    def watch(job: Job, model: Target) -> Iterator[tuple[Callable[[Trial, float], None], list[Outcome]]]:
        workload, dtype, size = job
        title = f"{workload.name} {dtype}" + f" {size}" * bool(size) + f" on {model.gpu}" * (len(models) > 1)
        bar, results, started = bars.add_task(title.ljust(24), total=1), list[Outcome](), time.monotonic()
        yield lambda trial, share: bars.update(bar, completed=share), results
        bars.remove_task(bar)
        first, *notes = _notes(results[0])
        log.print(f"{title}: {first}; {time.monotonic() - started:.0f} s", *notes, sep="\n  ", soft_wrap=True)

    with fleet:
        fleet.start(jobs)
        for (gpu, arch), count in models.items():
            estimate = f"No {arch.name} GPU here: candidates are built but not timed, and results are estimated."
            log.print(f"Measuring on {f'{count} × ' * (count > 1)}{gpu} ({arch})." if gpu else estimate)
        with bars:
            outcomes = fleet.tune(settings, watch)
    if not out.is_terminal and not out.is_jupyter:
        out.width = 200
    for gpu, arch in models:
        out.print(_summary([outcome for outcome in outcomes if outcome.study.gpu == gpu], Target(arch, gpu)))
    places = [f"Table: {table}" for table in dict.fromkeys(outcome.table for outcome in outcomes)]
    places += [f"Trial records: {paths.trials_dir()}, as {fleet.run}"]
    from .tuning.optuna_storage import without_password  # It loads Optuna, which should not delay the workers' start.

    places += [f"Optuna studies: {without_password(settings.storage) if settings.storage else paths.studies_dir()}"]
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
