"""Trial records: one JSON Lines file for each study, a header and then a line for each trial."""

import contextlib
import gzip
import itertools
import json
import math
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from .entries import Problem
from .policy import Knobs, Source

FORMAT = 1
_CHUNK_BYTES = 1 << 22

#: One line of a record file, as JSON gave it.
Row = dict[str, Any]
Status = Literal["ok", "build_failed", "run_failed", "wrong_output"]
Disturbance = Literal["busy", "throttled"]


def new_run() -> str:
    """A name for the studies of one command. Names sort by time."""
    return f"run-{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


@dataclass(frozen=True, kw_only=True)
class Study:
    """What the trials of one file have in common. An estimate has no GPU, items or ceiling."""

    problem: Problem
    source: Source
    arch: str
    versions: Mapping[str, str]
    gpu: str | None = None
    items: int | None = None
    bytes_moved: int | None = None
    memcpy_gb_per_s: float | None = None
    run: str | None = None
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One configuration and what came of it.

    `spread` is the interquartile range over the median. `score` is an estimate's order: lower is
    better, and it is not a time. `final` marks a finalist's second, longer timing. `elapsed_s` is the
    study's age when the trial ended. Only a benchmark's trials have an `entrant`, which says whose kernel ran.
    Among the finalists, `winner` marks those that went into the table, and `baseline` CUB's defaults.
    """

    knobs: Knobs
    status: Status = "ok"
    reason: str | None = None
    time_ms: float | None = None
    spread: float | None = None
    samples: int | None = None
    disturbance: Disturbance | None = None
    score: float | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    local_bytes: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None
    final: bool = False
    elapsed_s: float | None = None
    entrant: str | None = None
    winner: bool | None = None
    baseline: bool | None = None

    @property
    def key(self) -> frozenset[tuple[str, Any]]:
        """Equal for two trials of one configuration."""
        return frozenset(self.knobs.items())

    @property
    def cost(self) -> float:
        """What the search minimises."""
        cost = self.score if self.time_ms is None else self.time_ms
        return float("inf") if cost is None else cost


def standard_error(spread: float, samples: int) -> float:
    """Of a median, as a share of it: 1.253 sigma / √n, where sigma is the interquartile range over 1.349."""
    return 0.93 * spread / math.sqrt(samples)


def record_line(record: Study | Trial) -> bytes:
    row = asdict(record)
    if isinstance(record, Study):
        row = {"format": FORMAT, **row, "problem": record.problem._asdict()}
    return json.dumps({name: value for name, value in row.items() if value is not None}).encode() + b"\n"


def file_stem(workload: str) -> str:
    """How the names of a workload's record files start."""
    return re.sub(r"[^\w.]", "_", workload, flags=re.ASCII)[:60] + "-"


def read_records(path: Path) -> tuple[Study, list[Trial]]:
    """Read a `.jsonl` or `.jsonl.gz` file. A last line with no newline was cut short by a kill, and is left out."""
    with naming_the_file(path):
        rows = itertools.chain.from_iterable(read_rows(path, needs_last_newline=True))
        if (header := next(rows, None)) is None:
            raise ValueError("it is empty")
        return parse_header(header), [Trial(**row) for row in rows]


def parse_header(row: Row) -> Study:
    """The study that a file's first line describes."""
    fields = dict(row)
    version = fields.pop("format")
    if version != FORMAT:
        raise ValueError(f"they have format {version!r} and this release reads {FORMAT}; upgrade coopbench")
    fields["problem"] = Problem(**fields["problem"])
    return Study(**fields)


def read_rows(path: Path, *, needs_last_newline: bool = False) -> Iterator[list[Row]]:
    """The lines of a record file, in batches, since one call of the JSON parser for many lines is far faster.

    A last line that is not whole is left out. With `needs_last_newline`, a whole one that has no newline is too.
    """
    last_line = b""
    lines_read = 0
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while data := file.read(_CHUNK_BYTES):
            *lines, last_line = (last_line + data).split(b"\n")
            if len(last_line) >= _CHUNK_BYTES:
                raise ValueError(f"a line is longer than the limit of {_CHUNK_BYTES >> 20} MiB")
            if (rows := _parse_lines(lines)) is None:
                bad_index = next((index for index, line in enumerate(lines) if _parse_lines([line]) is None), 0)
                raise ValueError(f"line {lines_read + bad_index + 1} is not a JSON object in UTF-8. Mend or remove it")
            if rows:
                yield rows
            lines_read += len(lines)
    if not needs_last_newline and (rows := _parse_lines([last_line])):
        yield rows


@contextlib.contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Turn whatever a damaged record file causes inside the block into a ValueError that names the file."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"cannot read the trial records in {path}: a line has no {error}") from None
    except (ValueError, TypeError, OverflowError, RecursionError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read the trial records in {path}: {error}") from None


def _parse_lines(lines: list[bytes]) -> list[Row] | None:
    """None unless each line is blank or a JSON object."""
    try:
        text = b",".join(line for line in lines if line.strip()).decode("utf-8-sig")
        rows: list[Row] = json.loads(f"[{text}]")
    except ValueError:
        return None
    return rows if set(map(type, rows)) <= {dict} else None
