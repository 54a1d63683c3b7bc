"""Copies the measured winners and trial records of a COOPBENCH_HOME into the package: ship.py HOME"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from coopbench.results import paths
from coopbench.results.archive import PackedFile, replace_shipped_files, shipped_files
from coopbench.results.benchmark_records import BENCH
from coopbench.results.entries import Entry, Problem, key_of
from coopbench.results.records import read_records
from coopbench.results.tables import LOCK_NAME, read_table, store_entries, table_for


def main(home: Path) -> None:
    for table in sorted((home / "tables").glob("*.json")):
        # A rule comes from `rules.py` alone, which makes it serve any count of rows.
        add_entries([each for each in read_table(table) if each.gpu and _is_ours(each.problem) and not each.region])
    files = {file.name: file for file in (*shipped_files(), *_finished_studies(home))}
    replace_shipped_files(_not_outdone(files.values()))


def add_entries(entries: Sequence[Entry]) -> None:
    """Of one GPU."""
    if entries:
        print(store_entries(entries, table_for(entries[0], paths.SHIPPED_TABLES)))
        (paths.SHIPPED_TABLES / LOCK_NAME).unlink()


def _is_ours(problem: Problem) -> bool:
    """A user's own kernels and recorded calls are not for the package."""
    return problem.code in (None, "ops", BENCH) and problem.rows is None


def _finished_studies(home: Path) -> Iterator[PackedFile]:
    """The records of a span are left out, since it has two files for each of its many shapes."""
    for path in (home / "trials").glob("*.jsonl"):
        study, trials = read_records(path)
        is_finished = any(trial.final or trial.entrant for trial in trials)
        if study.gpu and _is_ours(study.problem) and is_finished and not study.span:
            yield PackedFile(path.name, path.read_bytes())


def _not_outdone(files: Iterable[PackedFile]) -> Iterator[PackedFile]:
    """A study is outdone if no entry rests on it, and a later study of the same problem has more trials.

    A benchmark is outdone by any later one.
    """
    entries = [entry for table in paths.SHIPPED_TABLES.glob("*.json") for entry in read_table(table)]
    cited = {(entry.gpu, key_of(entry.knobs), entry.time_ms) for entry in entries}
    records = [(file, *read_records(file)) for file in files]
    most_trials: dict[object, int] = {}
    for file, study, trials in sorted(records, key=lambda record: record[1].started, reverse=True):
        is_benchmark = bool(trials[0].entrant)
        key = study.gpu, study.problem, is_benchmark
        is_cited = any((study.gpu, trial.key, trial.time_ms) in cited for trial in trials)
        if key not in most_trials or (not is_benchmark and (is_cited or len(trials) >= most_trials[key])):
            yield file
        most_trials[key] = max(most_trials.get(key, 0), len(trials))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
