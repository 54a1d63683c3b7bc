"""What a study reports while it runs and when it has ended, and the table entries that follow from that."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results import paths
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs
from coopbench.results.reasons import cause_of, kind_of_cause
from coopbench.results.records import Study, Trial
from coopbench.results.tables import store_entries, table_for
from coopbench.tuning.workload.workload import Workload

from .findings import Reporter

#: Is called with each trial as it ends, and with the share of the study that is done.
Progress = Callable[[Trial, float], None]

_REASON_LENGTH = 400
_REASONS_SHOWN = 5
_DISTURBANCES = {"busy": "another process was using the GPU", "throttled": "the GPU was throttled"}


@dataclass(frozen=True)
class Outcome:
    """What a study found.

    Attributes:
        study: The header of its trial records.
        winners: The winning trial for each size that has one. For a block workload, the size None is a free tile.
        trials: Each configuration's latest result, which for a finalist is that of the finals.
        defaults: The configuration that is nearest to CUB's defaults.
        resumed: How many of the trials an earlier run made.
        records: The file of trial records.
        notes: What the user should know of the result, each as a clause.
        starts_untuned: Whether `defaults` is in fact a tile kernel's untuned configuration.
        table: The policy table that the winners went into.
        reporters: For each winner, by its size, a function that reads its kernels' code.
    """

    study: Study
    winners: Mapping[int | None, Trial]
    trials: Sequence[Trial]
    defaults: Knobs
    resumed: int
    records: Path
    notes: Sequence[str] = ()
    starts_untuned: bool = False
    table: Path | None = None
    reporters: Mapping[int | None, Reporter] = field(default_factory=dict, repr=False, compare=False)

    @property
    def ranked(self) -> list[Trial]:
        return best_first(self.trials)

    @property
    def failures(self) -> list[list[Trial]]:
        return failures_among(self.trials)

    def gain(self, trial: Trial) -> float | None:
        """The trial's speed-up over CUB's defaults. None unless both were timed."""
        return speed_up(trial, find_trial(self.trials, self.defaults))

    def entries(self, *, every_shape: bool) -> list[Entry]:
        """Table entries for the winners.

        With `every_shape`, the best trial of each other block shape gets one too, unless it loses to CUB's defaults.
        A kernel that pins its shape is served from those.
        """
        study = self.study
        ranked = self.ranked
        chosen = {(size, _block_shape(trial)): trial for size, trial in self.winners.items()}
        if every_shape:
            baseline = find_trial(ranked, self.defaults)
            for trial in ranked:
                if baseline is None or trial.cost <= baseline.cost:
                    chosen.setdefault((study.problem.size, _block_shape(trial)), trial)
        return [
            replace(
                entry_of(study, trial, rank=None if study.gpu else ranked.index(trial) + 1),
                problem=study.problem._replace(size=size),
                winner=trial is self.winners.get(size),
                gain=self.gain(trial),
            )
            for (size, _), trial in chosen.items()
        ]


def entry_of(study: Study, trial: Trial, rank: int | None = None) -> Entry:
    """The table entry of a study's winner. An estimate has a `rank`."""
    return Entry(
        problem=study.problem,
        knobs=trial.knobs,
        winner=True,
        source=study.source,
        arch=study.arch,
        versions=study.versions,
        gpu=study.gpu,
        estimated_for=study.estimated_for,
        items=study.items,
        time_ms=trial.time_ms,
        spread=trial.spread,
        gain_over_previous=trial.gain_over_previous,
        rank=rank,
    )


def store_winners(workload: Workload, entries: Sequence[Entry]) -> Path:
    """Write into the kernel's own table if it has one that can be written, and otherwise into the GPU's."""
    entries = [replace(each, module=workload.module) for each in entries]
    default_table = table_for(entries[0], paths.tables_dir())
    if own_table := workload.table:
        try:
            return store_entries(entries, own_table)
        except OSError as error:
            warnings.warn(f"cannot write {own_table}: {error}. Using {default_table} instead.", stacklevel=2)
    return store_entries(entries, default_table)


def failures_among(trials: Iterable[Trial]) -> list[list[Trial]]:
    """The trials that failed, in groups with one kind of cause. The largest group comes first."""
    groups = defaultdict(list)
    for trial in trials:
        if trial.status != "ok":
            groups[trial.status, kind_of_cause(trial.reason)].append(trial)
    return sorted(groups.values(), key=len, reverse=True)


def speed_up(trial: Trial, baseline: Trial | None) -> float | None:
    """None unless both were timed."""
    if baseline and baseline.time_ms and trial.time_ms:
        return round(baseline.time_ms / trial.time_ms, 3)
    return None


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that succeeded, from the lowest cost up."""
    return sorted((trial for trial in trials if trial.status == "ok"), key=lambda trial: trial.cost)


def find_trial(trials: Sequence[Trial], knobs: Knobs | None) -> Trial | None:
    return next((trial for trial in trials if trial.knobs == knobs), None)


def describe_failures(group: Sequence[Trial]) -> str:
    """Their count, and the first one's cause."""
    return f"{len(group)} × {group[0].status}: {cause_of(group[0].reason)[:_REASON_LENGTH]}"


def disturbance_warnings(trials: Iterable[Trial]) -> list[str]:
    counts = Counter(trial.disturbance for trial in trials if trial.disturbance)
    advice = "Tune afresh once that has passed."
    return [f"warning: {_DISTURBANCES[kind]} during {count} timings. {advice}" for kind, count in counts.items()]


def no_winner_error(outcome: Outcome) -> RuntimeError:
    """The error of a study in which every configuration failed. It counts the commonest reasons."""
    problem = outcome.study.problem
    message = f"no configuration of {problem.workload} for {problem.dtype} worked, so no table was written. "
    message += "; ".join(map(describe_failures, outcome.failures[:_REASONS_SHOWN]))
    if not outcome.starts_untuned and any(trial.status == "wrong_output" for trial in outcome.trials):
        message += ". If the kernel reads an output, as when it accumulates, the reference must take that array too."
    return RuntimeError(message)


def _block_shape(trial: Trial) -> tuple[int, int]:
    return trial.knobs[THREADS.name], trial.knobs[ITEMS.name]
