"""Policy tables on disk: one JSON file for each GPU model or estimated architecture, or for a user's kernels."""

import contextlib
import functools
import itertools
import json
import re
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from . import paths
from .entries import Entry, Problem, merge
from .schema import check_format, located, parse_object, wrong_value
from .writing import naming_the_unwritable, replace_file

T = TypeVar("T")

FORMAT = 1
LOCK_NAME = ".coopbench.lock"
MAX_TABLE_BYTES = 64 << 20


class TableError(ValueError):
    """A table cannot be read."""


class _UnparsedTable(msgspec.Struct):
    format: int
    entries: list[msgspec.Raw]


class _Heading(msgspec.Struct, frozen=True, gc=False):
    workload: str
    item_bytes: int


_subscribers: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()
# What the latest lookup found in each place for tables: the files, each with the time of its last change.
_seen: dict[Path, list[tuple[Path, int]]] = {}
#: The entries that lookups leave out.
passed_over: list[Entry] = []


def subscribe(owner: T, forget: Callable[[T], None]) -> None:
    """Call `forget(owner)` whenever this process stores entries, passes over some, or finds another process's.

    That goes on for as long as the owner lives.
    """
    _subscribers[owner] = forget


def pass_over(entry: Entry) -> None:
    """Keep an entry out of this process's lookups. Its table stays as it is."""
    passed_over.append(entry)
    notify_subscribers()


def notify_subscribers() -> None:
    for owner, forget in list(_subscribers.items()):
        forget(owner)


def read_table(path: Path) -> tuple[Entry, ...]:
    try:
        return _parse(path, _version(path))
    except (OSError, ValueError) as error:
        raise TableError(f"cannot read the policy table {path}: {error}") from error


def _version(path: Path) -> object:
    """Changes when the file does."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@functools.lru_cache(maxsize=64)
def _parse(path: Path, version: object) -> tuple[Entry, ...]:
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise ValueError(f"it has {size:,} bytes and the limit is {MAX_TABLE_BYTES:,}")
    table = parse_object(path.read_bytes())
    check_format(table, FORMAT)
    if not isinstance(rows := table.get("entries"), list):
        raise wrong_value("entries", rows, "a list of entries")
    return _parse_entries(rows)


def _parse_entries(rows: Sequence[object]) -> tuple[Entry, ...]:
    entries = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict) and "only_size" in row:
            # Tables of format 1 may have the field under this name.
            row["only_as_checked"] = row.pop("only_size")
        try:
            entries.append(Entry.from_json(json.dumps(row).encode()))
        except RecursionError:
            raise ValueError(f"entry {number} is nested too deeply") from None
        except ValueError as error:
            raise located(error, f"entry {number}") from None
    return tuple(entries)


def _read_shipped(path: Path, like: Problem) -> tuple[Entry, ...]:
    """Only the entries of one workload and item width. To check them all would delay a process's first call."""
    try:
        return _entries_under(_Heading(like.workload, like.item_bytes), path, _version(path))
    except (OSError, ValueError):
        # This says what is wrong with the table.
        return read_table(path)


@functools.lru_cache(maxsize=1024)
def _entries_under(heading: _Heading, path: Path, version: object) -> tuple[Entry, ...]:
    rows = _rows_by_heading(path, version).get(heading, ())
    return tuple(Entry.from_json(bytes(row)) for row in rows)


@functools.lru_cache(maxsize=64)
def _rows_by_heading(path: Path, version: object) -> dict[_Heading, list[msgspec.Raw]]:
    table = msgspec.json.decode(path.read_bytes(), type=_UnparsedTable)
    check_format({"format": table.format}, FORMAT)
    heading_of = msgspec.json.Decoder(_Heading).decode
    rows: dict[_Heading, list[msgspec.Raw]] = {}
    for row in table.entries:
        rows.setdefault(heading_of(row), []).append(row)
    return rows


def all_tables(
    own: Path | None = None, like: Problem | None = None, *, with_shipped: bool = True
) -> Iterator[tuple[Path, tuple[Entry, ...]]]:
    """A kernel's `own` table, the user's tables, then the shipped ones.

    One that cannot be read is passed over with a warning. With `like`, the entries of other workloads and item
    widths may be left out.
    """
    found = _noting_changes(own, list(itertools.takewhile(Path.exists, _numbered(own)))) if own else []
    found += _noting_changes(paths.tables_dir(), sorted(paths.tables_dir().glob("*.json")))
    if with_shipped:
        found += sorted(paths.SHIPPED_TABLES.glob("*.json"))
    for path in found:
        try:
            is_shipped = path.parent == paths.SHIPPED_TABLES
            yield path, _read_shipped(path, like) if like and is_shipped else read_table(path)
        except TableError as error:
            # From one place, Python shows it once, however many readers meet the table.
            warnings.warn(f"{error}. Using the other tables.", stacklevel=1)


def _noting_changes(place: Path, tables: list[Path]) -> list[Path]:
    """If a lookup is about to see new winners, so must the calls that have looked theirs up already."""
    now = []
    for table in tables:
        with contextlib.suppress(OSError):
            now.append((table, table.stat().st_mtime_ns))
    before = _seen.get(place, now)
    _seen[place] = now
    if now != before:
        notify_subscribers()
    return tables


def _numbered(path: Path) -> Iterator[Path]:
    """A table, and those that stand in for it when it cannot be read."""
    yield path
    yield from (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(2))


def table_for(entry: Entry, folder: Path) -> Path:
    """The table in `folder` for an entry's GPU model, or for what it was estimated for."""
    name = re.sub(r"[^a-z0-9_]+", "-", (entry.gpu or f"{entry.target}-estimated").lower()).strip("-")
    return folder / f"{name}.json"


def store_entries(entries: Sequence[Entry], table: Path, rule: Callable[..., list[Entry]] = merge) -> Path:
    """Merge entries into a table by `rule(old, new)`, and return its path.

    A table that cannot be read is left as it is, and the entries go into a numbered one beside it.
    """
    import filelock  # filelock loads asyncio, which a lookup should not pay for.

    # An entry that could not be read back would cost the user the whole table.
    _parse_entries([entry.to_json() for entry in entries])
    with contextlib.ExitStack() as locks:
        with naming_the_unwritable(table):
            table.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(filelock.FileLock(table.with_name(LOCK_NAME)))
        for path in _numbered(table):
            try:
                old = read_table(path) if path.exists() else ()
                break
            except TableError as error:
                warnings.warn(f"{error}. Leaving it as it is.", stacklevel=2)
        merged = sorted(rule(old, entries), key=lambda entry: (str(entry.key), entry.shape))
        rows = ",\n".join(json.dumps(entry.to_json()) for entry in merged)
        replace_file(path, f'{{"format": {FORMAT}, "entries": [\n{rows}\n]}}\n'.encode())
    notify_subscribers()
    return path
