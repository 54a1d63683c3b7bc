"""Copies the measured tables and trial records of a COOPBENCH_HOME into the package: ship.py HOME"""

import gzip
import sys
from pathlib import Path

from coopbench.results import paths
from coopbench.results.benchmark_records import BENCH
from coopbench.results.entries import Problem
from coopbench.results.records import read_records
from coopbench.results.tables import LOCK_NAME, read_table, store_entries, table_for
from coopbench.results.writing import replace_file


def _is_ours(problem: Problem) -> bool:
    """A user's own kernels and recorded calls are not for the package."""
    return problem.code in (None, "ops", BENCH) and problem.rows is None


def main(home: Path) -> None:
    for table in sorted((home / "tables").glob("*.json")):
        if measured := [entry for entry in read_table(table) if entry.gpu and _is_ours(entry.problem)]:
            print(store_entries(measured, table_for(measured[0], paths.SHIPPED_TABLES)))
    (paths.SHIPPED_TABLES / LOCK_NAME).unlink(missing_ok=True)
    paths.SHIPPED_TRIALS.mkdir(exist_ok=True)
    for records in sorted((home / "trials").glob("*.jsonl"), key=lambda path: read_records(path)[0].started):
        study, trials = read_records(records)
        if study.gpu and _is_ours(study.problem) and any(trial.final or trial.entrant for trial in trials):
            replace_file(paths.SHIPPED_TRIALS / f"{records.name}.gz", gzip.compress(records.read_bytes(), mtime=0))
    _drop_outdone_studies()


def _drop_outdone_studies() -> None:
    """Those that no entry rests on, and that have fewer trials than a later study of the same problem.

    Of a benchmark, only the latest is kept.
    """
    entries = [entry for table in paths.SHIPPED_TABLES.glob("*.json") for entry in read_table(table)]
    cited = {(entry.gpu, frozenset(entry.knobs.items()), entry.time_ms) for entry in entries}
    records = [(path, *read_records(path)) for path in paths.SHIPPED_TRIALS.iterdir()]
    most_trials: dict[object, int] = {}
    for path, study, trials in sorted(records, key=lambda record: record[1].started, reverse=True):
        key = study.gpu, study.problem, bool(trials[0].entrant)
        if trials[0].entrant and key in most_trials:
            path.unlink()
            continue
        is_cited = any((study.gpu, trial.key, trial.time_ms) in cited for trial in trials)
        if not is_cited and len(trials) < most_trials.get(key, 0):
            path.unlink()
        most_trials[key] = max(most_trials.get(key, 0), len(trials))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
