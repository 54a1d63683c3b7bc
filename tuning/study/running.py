"""Runs studies for a person: with progress, warnings and a summary."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from coopbench.primitives.machine.targets import Target
from coopbench.results import paths
from coopbench.results.writing import can_write_in, check_can_write_in
from coopbench.tuning.search.effort import Settings

from .fleet import Fleet, Job
from .outcome import Outcome, describe_failures, disturbance_warnings
from .span.outcome import SpanOutcome
from .span.summary import span_notes, span_summary
from .summary import WIDTH, findings_lines, knobs_text, study_name, summary
from .tuner import AnyOutcome

#: Gives a study's settings as it is about to start on some model of GPU, or None to leave it out.
Schedule = Callable[[Job, Target], Settings | None]


def run_studies(
    jobs: Sequence[Job], fleet: Fleet, settings: Settings, schedule: Schedule | None = None
) -> list[AnyOutcome]:
    """With a `schedule`, that gives each study its settings, and one that fails does not end the others."""
    out, log = (Console(stderr=to_log, markup=False, highlight=False, emoji=False) for to_log in (False, True))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # In a notebook without ipywidgets, a bar would warn each time it moves.
    bars = Progress(*columns, console=log, transient=True, disable=log.is_jupyter or not log.is_terminal)
    models = Counter(Target(card.arch, card.gpu, absent_card=card.absent_card) for card in fleet.cards)
    # The lines on each outcome's code, by the file of its records.
    findings: dict[Path, list[str]] = {}

    def run_job(job: Job, card: Target) -> AnyOutcome | None:
        own_settings = schedule(job, card) if schedule else settings
        if own_settings is None:
            return None
        workload, dtype, size = job
        title = workload.call.description if workload.call else study_name(workload.problem(dtype, size))
        if len(models) > 1:
            title += f" on {card.gpu}"
        bar = bars.add_task(title.ljust(24), total=1)
        started = time.monotonic()
        try:
            outcome = fleet.run_study(job, card, own_settings, lambda trial, share: bars.update(bar, completed=share))
        except (RuntimeError, ValueError) as error:
            if schedule is None:
                raise
            log.print(f"{title} is left as it was: {error}", soft_wrap=True)
            return None
        finally:
            bars.remove_task(bar)
        if isinstance(outcome, SpanOutcome):
            first, *notes = span_notes(outcome)
        else:
            names_study = len(jobs) > 1 or len(outcome.winners) > 1
            findings[outcome.records] = list(findings_lines(outcome, names_study=names_study))
            first, *notes = _notes(outcome)
        log.print(f"{title}: {first}; {time.monotonic() - started:.0f} s", *notes, sep="\n  ", soft_wrap=True)
        return outcome

    with fleet:
        _check_folders(jobs, fleet.cards, settings)
        fleet.start(jobs)
        for model, count in models.items():
            if model.gpu:
                cards = f"{count} × {model.gpu}" if count > 1 else model.gpu
                log.print(f"Measuring on {cards} ({model.arch}).")
            else:
                log.print(f"No {model.name} GPU here: candidates are built but not timed, and results are estimated.")
        with bars:
            outcomes = fleet.spread(run_job)
    if not outcomes:
        raise RuntimeError("no study found a winner, so no table was written. The reasons are above.")
    out.width = min(out.width, WIDTH) if out.is_terminal else WIDTH
    for model in models:
        on_model = [outcome for outcome in outcomes if outcome.study.gpu == model.gpu]
        of_calls = [outcome for outcome in on_model if isinstance(outcome, Outcome)]
        if of_calls:
            out.print(summary(of_calls, model))
        for outcome in on_model:
            if isinstance(outcome, SpanOutcome):
                out.print(*span_summary(outcome), "", sep="\n")
        if lines := [line for outcome in of_calls for line in findings[outcome.records]]:
            out.print("", *lines, "", sep="\n", soft_wrap=True)
    places = [f"Table: {table}" for table in dict.fromkeys(outcome.table for outcome in outcomes) if table]
    places += [f"Trial records: {paths.trials_dir()}, as {fleet.run}"]
    from .optuna_storage import without_password

    places += [f"Optuna studies: {without_password(settings.storage) if settings.storage else paths.studies_dir()}"]
    out.print("\n".join(places), soft_wrap=True)
    return outcomes


def _check_folders(jobs: Sequence[Job], cards: Sequence[Target], settings: Settings) -> None:
    """Refuse to search if the results could not be kept. A kernel's own table falls back on the home's."""
    folders = [paths.trials_dir()]
    if not settings.storage:
        folders.append(paths.studies_dir())
    if not all(workload.table and can_write_in(workload.table.parent) for workload, _, _ in jobs):
        folders.append(paths.tables_dir())
    if any(card.gpu and not card.worker for card in cards):
        folders.append(paths.locks_dir())
    for folder in folders:
        check_can_write_in(folder, paths.UNWRITABLE_HOME_ADVICE)


def _notes(outcome: Outcome) -> list[str]:
    trials = outcome.trials
    notes = [f"{len(trials)} trials"]
    if outcome.resumed:
        notes[0] += f", {outcome.resumed} of them from an earlier run"
    if failures := outcome.failures:
        commonest = failures[0]
        notes.append(f"{sum(map(len, failures))} were rejected. The commonest cause, {describe_failures(commonest)}")
        example = knobs_text(commonest[0].knobs, outcome.defaults)
        notes.append(f"that example is {example}; all the reasons are in {outcome.records}")
    if any(winner.time_ms and not winner.gain_over_previous for winner in outcome.winners.values()):
        notes.append("warning: the knobs that were in use before are among those that failed, so no gain is given")
    return [*notes, *disturbance_warnings(trials), *outcome.notes]
