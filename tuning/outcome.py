"""What a study found, and the table entries that follow from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from coopbench.primitives.knobs import ITEMS, THREADS
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs
from coopbench.results.records import Study, Trial


@dataclass(frozen=True)
class Outcome:
    """
    Attributes:
        winners: For each size that has one. For a block workload, None is a free tile.
        trials: Each configuration's latest result.
        defaults: The configuration nearest to CUB's defaults.
        resumed: How many of the trials an earlier run made.
    """

    study: Study
    winners: Mapping[int | None, Trial]
    trials: Sequence[Trial]
    defaults: Knobs
    resumed: int
    records: Path
    journal: Path
    table: Path | None = None

    @property
    def ranked(self) -> list[Trial]:
        return best_first(self.trials)

    def gain(self, trial: Trial) -> float | None:
        """Over CUB's defaults. An estimate has none."""
        baseline = find(self.trials, self.defaults)
        return round(baseline.cost / trial.cost, 3) if baseline and baseline.time_ms and trial.time_ms else None

    def bandwidth_share(self, trial: Trial) -> float | None:
        study = self.study
        if not (study.bytes_moved and study.memcpy_gb_per_s):
            return None
        return study.bytes_moved / trial.cost / 1e6 / study.memcpy_gb_per_s

    def entries(self, *, every_shape: bool) -> list[Entry]:
        """The winners, and with `every_shape` the best of each other shape that is no worse than CUB's defaults."""

        def shape(trial: Trial) -> tuple[int, int]:
            return trial.knobs[THREADS.name], trial.knobs[ITEMS.name]

        study, ranked = self.study, self.ranked
        chosen = {(size, shape(trial)): trial for size, trial in self.winners.items()}
        baseline = find(ranked, self.defaults)
        for trial in ranked if every_shape else ():
            if baseline is None or trial.cost <= baseline.cost:
                chosen.setdefault((study.problem.size, shape(trial)), trial)
        return [
            Entry(
                problem=study.problem._replace(size=size),
                knobs=trial.knobs,
                winner=trial is self.winners.get(size),
                source=study.source,
                arch=study.arch,
                versions=study.versions,
                gpu=study.gpu,
                items=study.items,
                time_ms=trial.time_ms,
                spread=trial.spread,
                gain=self.gain(trial),
                rank=None if study.gpu else ranked.index(trial) + 1,
            )
            for (size, _), trial in chosen.items()
        ]


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.status == "ok"), key=lambda trial: trial.cost)


def find(trials: Sequence[Trial], knobs: Knobs | None) -> Trial | None:
    return next((trial for trial in trials if trial.knobs == knobs), None)


def nothing_worked(outcome: Outcome) -> RuntimeError:
    # Reasons of one kind differ in their details, so each kind is counted and shown by its first.
    kinds: dict[str, list[str]] = {}
    for trial in outcome.trials:
        if trial.reason:
            reason = f"{trial.status}: {' '.join(trial.reason.split())[:240]}"
            kinds.setdefault(reason.partition(" is wrong")[0], []).append(reason)
    common = Counter({reasons[0]: len(reasons) for reasons in kinds.values()}).most_common(5)
    problem = outcome.study.problem
    message = f"no configuration of {problem.workload} for {problem.dtype} worked, so no table was written. "
    message += "; ".join(f"{count} × {reason}" for reason, count in common)
    if any(trial.status == "wrong_output" for trial in outcome.trials):
        message += ". If the kernel reads an output, as when it accumulates, the reference must take that array too."
    return RuntimeError(message)
