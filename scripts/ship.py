"""Copies the measured tables and trial records of a COOPBENCH_HOME into the package: ship.py HOME"""

import gzip
import sys
from pathlib import Path

from coopbench.results import paths
from coopbench.results.records import Study, file_stem, read_records
from coopbench.results.tables import LOCK_NAME, read_table, store_entries, table_for
from coopbench.results.writing import replace_file

_OURS = (None, "ops")


def main(home: Path) -> None:
    for table in sorted((home / "tables").glob("*.json")):
        if measured := [entry for entry in read_table(table) if entry.gpu and entry.problem.code in _OURS]:
            print(store_entries(measured, table_for(measured[0], paths.SHIPPED_TABLES)))
    (paths.SHIPPED_TABLES / LOCK_NAME).unlink(missing_ok=True)
    paths.SHIPPED_TRIALS.mkdir(exist_ok=True)
    for records in sorted((home / "trials").glob("*.jsonl"), key=lambda path: read_records(path)[0].started):
        study, trials = read_records(records)
        if study.gpu and study.problem.code in _OURS and any(trial.final or trial.entrant for trial in trials):
            if trials[0].entrant:
                _drop_benchmark(study)
            replace_file(paths.SHIPPED_TRIALS / f"{records.name}.gz", gzip.compress(records.read_bytes(), mtime=0))


def _drop_benchmark(newer: Study) -> None:
    """Only the latest is shipped. Earlier tunings stay, since entries for other shapes may rest on them."""
    for path in paths.SHIPPED_TRIALS.glob(f"bench+{file_stem(newer.problem.workload)}*"):
        if ((study := read_records(path)[0]).gpu, study.problem) == (newer.gpu, newer.problem):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
