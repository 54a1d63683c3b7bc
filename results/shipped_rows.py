"""Reads only the rows of a shipped table that a lookup needs. To check them all would delay a process's first call."""

import functools
from pathlib import Path

import msgspec

from .entries import ENTRY_SCHEMA, Entry, Problem
from .schema import check_format


class _UnparsedTable(msgspec.Struct):
    format: int
    entries: list[msgspec.Raw]


class _Heading(msgspec.Struct, frozen=True, gc=False):
    workload: str
    item_bytes: int


def entries_like(problem: Problem, path: Path, table_format: int) -> tuple[Entry, ...]:
    """Those of the problem's workload and item width."""
    status = path.stat()
    version = status.st_ino, status.st_mtime_ns, status.st_size
    return _entries(_Heading(problem.workload, problem.item_bytes), path, version, table_format)


@functools.lru_cache(maxsize=1024)
def _entries(heading: _Heading, path: Path, version: object, table_format: int) -> tuple[Entry, ...]:
    rows = _rows_by_heading(path, version, table_format).get(heading, ())
    return tuple(Entry.from_checked(ENTRY_SCHEMA.parse(bytes(row))) for row in rows)


@functools.lru_cache(maxsize=64)
def _rows_by_heading(path: Path, version: object, table_format: int) -> dict[_Heading, list[msgspec.Raw]]:
    table = msgspec.json.decode(path.read_bytes(), type=_UnparsedTable)
    check_format({"format": table.format}, table_format)
    heading_of = msgspec.json.Decoder(_Heading).decode
    rows: dict[_Heading, list[msgspec.Raw]] = {}
    for row in table.entries:
        rows.setdefault(heading_of(row), []).append(row)
    return rows
