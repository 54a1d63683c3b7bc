"""Reads record files straight into columns. A million `Trial` objects would take gigabytes."""

import itertools
import operator
import re
from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.records import RecordsFile, Study, open_records

from .columns import FLAG, ITEMS, KNOB, TEXT, THREADS, TRIAL_FIELDS, TYPES, VERSION, check_size, column
from .points import write_point
from .roles import assign_roles

_LABELS = [name for name in TRIAL_FIELDS if TYPES[name] == TEXT]
_NUMBERS = [name for name in TRIAL_FIELDS if TYPES[name] != TEXT]
_CHUNK_ROWS = 20_000


class _Chunk(NamedTuple):
    numbers: NDArray[np.float64]
    labels: NDArray[np.int32]
    knob_counts: NDArray[np.int32]
    knobs: NDArray[np.int32]


class RecordColumns:
    """Gathers files. One that fails adds nothing."""

    def __init__(self) -> None:
        self._headers: list[dict[str, Any]] = []
        self._lengths: list[int] = []
        self._chunks: list[_Chunk] = []
        self._labels: dict[tuple[Any, ...], int] = defaultdict(itertools.count().__next__)
        # By name, value and type, since True == 1.
        self._knobs: dict[tuple[str, Any, type], int] = defaultdict(itertools.count().__next__)
        self.trials = 0

    def add(self, path: RecordsFile) -> None:
        chunks = []
        length = 0
        with open_records(path) as (study, rows):
            while batch := list(itertools.islice(rows, _CHUNK_ROWS)):
                chunks.append(self._encode(batch))
                length += len(batch)
                check_size(length)
        self._headers.append(_study_columns(path, study))
        self._lengths.append(length)
        self._chunks += chunks
        self.trials += length

    def frame(self) -> pd.DataFrame:
        """`copy` numbers the files, since two may have one name. This can be called once."""
        numbers, labels, knob_counts, knobs = map(np.concatenate, zip(*self._chunks, strict=True))
        self._chunks.clear()
        copies = np.repeat(np.arange(len(self._lengths)), self._lengths)
        columns = {
            name: column(name, copies, [header.get(name) for header in self._headers])
            for name in {name for header in self._headers for name in header}
        }
        for at, name in enumerate(_LABELS):
            columns[name] = column(name, labels, [label[at] for label in self._labels])
        for name, values in zip(_NUMBERS, numbers.T, strict=True):
            columns[name] = pd.Series(values == 1 if TYPES[name] == FLAG else values, dtype=TYPES[name], copy=True)
        del numbers, values
        columns["copy"] = pd.Series(copies)
        columns["trial"] = (columns["copy"].groupby(copies).cumcount() + 1).astype("Int64")
        return assign_roles(pd.DataFrame(columns | self._knob_columns(knob_counts, knobs), copy=False))

    def _knob_columns(self, counts: NDArray[Any], codes: NDArray[Any]) -> dict[str, "pd.Series[Any]"]:
        values: dict[str, dict[int, Any]] = {THREADS: {}, ITEMS: {}}
        settings = list(self._knobs)
        for code in np.flatnonzero(np.bincount(codes)):
            name, value, _ = settings[code]
            values.setdefault(KNOB + name, {})[int(code)] = value
        check_size(self.trials, len(values))
        owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        columns = {}
        for name, known in values.items():
            own = np.full(len(settings), -1, np.int32)
            rows = np.full(len(counts), -1, np.int32)
            own[list(known)] = range(len(known))
            is_own = (own >= 0)[codes]
            rows[owners[is_own]] = own[codes[is_own]]
            columns[name] = column(name, rows, list(known.values()))
        return columns

    def _encode(self, rows: list[Any]) -> _Chunk:
        numbers = np.array(list(map(operator.attrgetter(*_NUMBERS), rows)), np.float64)
        labels = map(operator.attrgetter(*_LABELS), rows)
        knobs = [row.knobs for row in rows]
        values = list(itertools.chain.from_iterable(map(dict.values, knobs)))
        settings = zip(itertools.chain.from_iterable(knobs), values, map(type, values), strict=True)
        return _Chunk(
            numbers,
            np.fromiter(map(self._labels.__getitem__, labels), np.int32),
            np.fromiter(map(len, knobs), np.int32),
            np.fromiter(map(self._knobs.__getitem__, settings), np.int32),
        )


def _study_columns(path: RecordsFile, study: Study) -> dict[str, Any]:
    """The values that all of a file's trials share, by column."""
    name = re.sub(r"\.jsonl(\.gz)?\Z", "", path.name, flags=re.IGNORECASE)
    fields = {key: value for key, value in (vars(study) | study.problem._asdict()).items() if key in TYPES}
    versions = {VERSION + tool: version for tool, version in study.versions.items()}
    started = datetime.fromisoformat(study.started)
    point = write_point(study.point)
    return fields | versions | {"study": name, "run": study.run or name, "started": started, "point": point}
