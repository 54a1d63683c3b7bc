"""Policy tables on disk: one JSON file for each GPU model or estimated architecture."""

import functools
import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import paths
from .entries import Entry, merge

FORMAT = 1
MAX_TABLE_BYTES = 64 << 20


class TableError(ValueError):
    """A table cannot be read."""


def read_table(path: Path) -> tuple[Entry, ...]:
    try:
        status = path.stat()
        return _parse(path, status.st_ino, status.st_mtime_ns, status.st_size)
    except KeyError as error:
        raise TableError(f"cannot read the policy table {path}: {error} is missing or unknown") from error
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise TableError(f"cannot read the policy table {path}: {error}") from error


@functools.lru_cache(maxsize=64)
def _parse(path: Path, inode: int, modified: int, size: int) -> tuple[Entry, ...]:
    if size > MAX_TABLE_BYTES:
        raise ValueError(f"it has {size:,} bytes and the limit is {MAX_TABLE_BYTES:,}")
    table = json.loads(path.read_bytes())
    if table["format"] != FORMAT:
        raise ValueError(f"it has format {table['format']!r} and this release reads {FORMAT}; upgrade coopbench")
    return tuple(Entry.from_json(row) for row in table["entries"])


def all_tables() -> Iterator[tuple[Path, tuple[Entry, ...]]]:
    """The user's tables, then the shipped ones. One that cannot be read is passed over with a warning."""
    for folder in (paths.tables_dir(), paths.SHIPPED_TABLES):
        for path in sorted(folder.glob("*.json")):
            try:
                yield path, read_table(path)
            except TableError as error:
                warnings.warn(f"{error}. Using the other tables.", stacklevel=2)


def store_entries(entries: Sequence[Entry], folder: Path) -> Path:
    """Merge the entries of one study into their table in `folder`, and return its path.

    A table that cannot be read is left as it is, and the entries go into a numbered one beside it.
    """
    import filelock  # It loads asyncio, which a lookup should not pay for.

    first = entries[0]
    name = re.sub(r"[^a-z0-9_]+", "-", (first.gpu or f"{first.arch}-estimated").lower()).strip("-")
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        for number in itertools.count(1):
            path = folder / (f"{name}.json" if number == 1 else f"{name}.{number}.json")
            try:
                old = read_table(path) if path.exists() else ()
                break
            except TableError as error:
                warnings.warn(f"{error}. Leaving it as it is.", stacklevel=2)
        rows = ",\n".join(json.dumps(entry.to_json()) for entry in merge(old, entries))
        draft = path.with_suffix(".draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write(f'{{"format": {FORMAT}, "entries": [\n{rows}\n]}}\n')
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    return path
