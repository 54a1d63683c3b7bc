"""Copies the measured tables and trial records of a COOPBENCH_HOME into the package: ship.py HOME"""

import gzip
import sys
from pathlib import Path

from coopbench.results import paths
from coopbench.results.records import read_records
from coopbench.results.tables import LOCK_NAME, read_table, store_entries, table_for

_OURS = (None, "ops")


def main(home: Path) -> None:
    for table in sorted((home / "tables").glob("*.json")):
        if measured := [entry for entry in read_table(table) if entry.gpu and entry.problem.code in _OURS]:
            print(store_entries(measured, table_for(measured[0], paths.SHIPPED_TABLES)))
    (paths.SHIPPED_TABLES / LOCK_NAME).unlink(missing_ok=True)
    paths.SHIPPED_TRIALS.mkdir(exist_ok=True)
    for records in sorted((home / "trials").glob("*.jsonl")):
        if (study := read_records(records)[0]).gpu and study.problem.code in _OURS:
            (paths.SHIPPED_TRIALS / f"{records.name}.gz").write_bytes(gzip.compress(records.read_bytes(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
