"""Finds records and exports, and joins them into one frame."""

import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coopbench.results import paths
from coopbench.results.archive import shipped_files
from coopbench.results.records import RecordsFile

from .columns import KNOB, check_size, column, encoded, in_order, named, numbers
from .csv_in import read_export
from .jsonl import RecordColumns
from .points import axis_columns
from .selecting import select

SHIPPED = "shipped"
_RECORDS = (".jsonl", ".jsonl.gz")
_EXPORTS = (".csv", ".tsv", ".txt")
TrialSource = str | os.PathLike[str]


def load_results(*sources: TrialSource | Iterable[TrialSource]) -> pd.DataFrame:
    """Trials as a tidy DataFrame, with a row for each and the oldest study first.

    Args:
        sources: Record files, folders of them, CSV files from `coopbench report`, or "shipped". With none, this
            machine's records, or the shipped ones if it has none.

    Example:
        >>> trials = load_results("shipped")
        >>> scans = trials[(trials.workload == "scan") & (trials.status == "ok")]
        >>> fastest = scans.groupby("knob_threads_per_block").time_ms.min()
    """
    if not sources:
        return _load(own_records() or shipped_files(), skip_damaged=True)
    listed = [each for source in sources for each in ([source] if isinstance(source, str | os.PathLike) else source)]
    return _load([file for source in listed for file in _files(source)], skip_damaged=False)


def load_sides(names: Iterable[str], records: list[str] | None) -> list[pd.DataFrame]:
    """For each name, a source or else what it selects from `records`: by default, this machine's and the shipped."""

    @functools.cache
    def pool() -> pd.DataFrame:
        return load_results(records) if records else _load([*own_records(), *shipped_files()], skip_damaged=True)

    return [load_results(name) if _is_source(name) else select(pool(), [name]) for name in names]


def _is_source(name: str) -> bool:
    is_path = name.endswith((".csv", ".jsonl", ".gz")) or ("/" in name and "=" not in name)
    return name == SHIPPED or is_path or (name != "" and Path(name).exists())


def own_records() -> list[Path]:
    return _records_in(paths.trials_dir())


def _records_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.jsonl*") if path.name.endswith(_RECORDS))


def _files(source: TrialSource) -> Sequence[RecordsFile]:
    if source == SHIPPED:
        return shipped_files()
    path = Path(source).expanduser()
    advice = f"Name a .jsonl or .jsonl.gz file, a folder of them, a .csv from `coopbench report`, or {SHIPPED}."
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. {advice}")
    if path.is_dir():
        if not (found := _records_in(path)):
            raise ValueError(f"the folder {path} has no trial records. {advice}")
        return found
    if not path.name.lower().endswith(_RECORDS + _EXPORTS):
        raise ValueError(f"{path} is not a file of trials. {advice}")
    return [path]


def _load(files: Sequence[RecordsFile], *, skip_damaged: bool) -> pd.DataFrame:
    records = RecordColumns()
    parts = []
    for path in files:
        try:
            if isinstance(path, Path) and path.name.lower().endswith(_EXPORTS):
                parts.append(read_export(path))
            else:
                records.add(path)
        except ValueError as error:
            if not skip_damaged:
                raise
            warnings.warn(f"{error}. Using the other records.", stacklevel=3)
        check_size(records.trials + sum(map(len, parts)))
    if records.trials:
        parts.append(records.frame())
    if not parts:
        raise ValueError(f"the records hold no trials. Run `coopbench tune`, or ask for {SHIPPED}.")
    frame = _tidy(parts.pop() if len(parts) == 1 else _joined(parts))
    # Short figures survive a spreadsheet, which keeps 15 digits.
    frame["gb_per_s"] = (numbers(frame["bytes_moved"]) / frame["time_ms"] / 1e6).round(6)
    # A small call's data is in the cache, so its speed says nothing of the memory's.
    frame["ceiling_share"] = (frame["gb_per_s"] / frame["memcpy_gb_per_s"]).round(6).mask(frame["latency"])
    columns = dict(frame) | axis_columns(frame["point"])
    return pd.DataFrame({name: columns[name] for name in in_order(columns)}, copy=False)


def _joined(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    check_size(0, len({name for part in parts for name in named(part, KNOB)}))
    copies = [part.pop("copy") * len(parts) + at for at, part in enumerate(parts)]
    columns = {"copy": pd.concat(copies, ignore_index=True)}
    for name in {name for part in parts for name in part.columns}:
        codes = []
        values: list[Any] = []
        for part in parts:
            own, distinct = encoded(part.pop(name)) if name in part else (np.full(len(part), -1), [])
            codes.append(np.where(own < 0, -1, own + len(values)))
            values += distinct
        columns[name] = column(name, np.concatenate(codes), values)
    return pd.DataFrame(columns, copy=False)


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the longest copy of a study that came twice, number studies that only share a name, and sort."""
    copies = frame.pop("copy")
    identity = ["started", "study", "run", "gpu", "arch", "workload", "dtype", "size"]
    studies = frame.loc[~copies.duplicated(), identity].set_axis(copies.drop_duplicates().to_numpy())
    studies["length"] = copies.value_counts()
    studies = studies.sort_values([*identity, "length"]).drop_duplicates(identity, keep="last")
    repeats = studies.groupby("study", observed=True).cumcount()
    names = [f"{name} ({count + 1})" if count else name for name, count in zip(studies["study"], repeats, strict=True)]
    place = studies.index.get_indexer(pd.Index(copies))
    rows = np.lexsort((numbers(frame["trial"]), place))[np.count_nonzero(place < 0) :]
    # A column at a time, so that there are never two whole frames.
    columns = {name: pd.Series(frame.pop(name).array.take(rows)) for name in list(frame.columns)}
    return pd.DataFrame(columns | {"study": column("study", place[rows], names)}, copy=False)
