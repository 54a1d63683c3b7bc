"""Trial records: one JSON Lines file for each study, a header and then a line for each trial."""

import codecs
import contextlib
import gzip
import io
import json
import math
import re
import uuid
import zlib
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from . import schema
from .archive import PackedFile
from .entries import Key, Knobs, Problem, Source, StoredSource, check_shape, key_of
from .schema import ArchName, Count, FieldError, Name, NonNegative, Positive, PositiveCount, Real, Versions

FORMAT = 1
_MAX_LINE_BYTES = 4 << 20
_YEARS = range(1970, 2200)

RecordsFile = Path | PackedFile

#: The entrants of every benchmark: our tuned kernel, that kernel with CUB's default knobs, and the ceiling.
OURS = "coopbench"
DEFAULTS = "defaults"
MEMCPY = "memcpy"

Status = Literal["ok", "build_failed", "run_failed", "wrong_output"]
Disturbance = Literal["busy", "throttled"]
CacheState = Literal["cold", "warm"]


def new_run() -> str:
    """A name for the studies of one command. Names sort by time."""
    return f"run-{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


@dataclass(frozen=True, kw_only=True)
class Study:
    """What the trials of one file have in common. An estimate has no GPU, items or ceiling.

    Attributes:
        call: Describes the real call that was tuned on, if any.
        latency: Marks a small call, which was timed back to back in a CUDA graph, with its data in the cache.
        estimated_for: The card that an estimate was asked for, if any.
        work: Describes made-up inputs, as in "4,096 items: 2 rows of 2,048, k = 32", if the workload does so.
        point: A benchmark's value on each of its axes, in their order. A benchmark has a file for each point.
        first_entrant: The one that a benchmark's others were checked and judged against. If absent, it is `OURS`.
        cache: Whether a benchmark's entrants found their data in the L2 cache.
        span: Names the study of many shapes that this is one shape of.
        held_out: Marks such a shape that had no say in the choice of the rule.
    """

    problem: Problem
    source: Source
    arch: ArchName
    versions: Versions
    gpu: Name | None = None
    items: PositiveCount | None = None
    bytes_moved: Count | None = None
    memcpy_gb_per_s: Positive | None = None
    call: str | None = None
    latency: bool | None = None
    estimated_for: Name | None = None
    work: str | None = None
    point: schema.KnobValues | None = None
    first_entrant: Name | None = None
    cache: CacheState | None = None
    span: Name | None = None
    held_out: bool | None = None
    run: Name | None = None
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One configuration and what came of it.

    `spread` is the interquartile range over the median. `score` is an estimate's order: lower is
    better, and it is not a time. `final` marks a finalist's second, longer timing. `elapsed_s` is the
    study's age when the trial ended. Only a benchmark's trials have an `entrant`, which says whose kernel ran.
    Among the finalists, `winner` marks those that went into the table, and `baseline` CUB's defaults.
    A winner's `gain_over_previous` is its speed-up over the knobs that the lookup gave before the study.
    An entrant's `host_us` is how long a call kept the host, and `first_call_s` is the wall time of its first call.
    `uncaptured` says why it was not timed in the usual way, which for a warm cache is in a CUDA graph.
    """

    knobs: Knobs
    status: Status = "ok"
    reason: str | None = None
    time_ms: Positive | None = None
    spread: NonNegative | None = None
    samples: PositiveCount | None = None
    disturbance: Disturbance | None = None
    score: Real | None = None
    registers: Count | None = None
    shared_bytes: Count | None = None
    local_bytes: Count | None = None
    spill_bytes: Count | None = None
    occupancy: NonNegative | None = None
    final: bool = False
    elapsed_s: NonNegative | None = None
    entrant: Name | None = None
    winner: bool | None = None
    baseline: bool | None = None
    gain_over_previous: NonNegative | None = None
    host_us: NonNegative | None = None
    first_call_s: NonNegative | None = None
    uncaptured: str | None = None

    @property
    def key(self) -> Key:
        """Equal for two trials of one configuration."""
        return key_of(self.knobs)

    @property
    def cost(self) -> float:
        """What the search minimises."""
        cost = self.score if self.time_ms is None else self.time_ms
        return float("inf") if cost is None else cost


#: `Study` and `Trial` declare the lines of a file. A field that is added to either also becomes a column in reports.
StoredProblem = schema.struct_of(Problem)
StoredStudy = schema.struct_of(Study, format=int, problem=StoredProblem, source=StoredSource, started=str)
StoredTrial = schema.struct_of(Trial, knobs=schema.KnobValues)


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


def read_records(path: RecordsFile) -> tuple[Study, list[Trial]]:
    """Read a `.jsonl` or `.jsonl.gz` file. A last line with no newline was cut short by a kill, and is left out."""
    with open_records(path, needs_last_newline=True) as (study, rows):
        return study, [Trial(**msgspec.structs.asdict(row)) for row in rows]


@contextlib.contextmanager
def open_records(path: RecordsFile, *, needs_last_newline: bool = False) -> Iterator[tuple[Study, Iterator[Any]]]:
    """A file's study, and its trials one by one, as light objects that have the fields of a `Trial`.

    A last line that is not whole is left out. With `needs_last_newline`, a whole one that has no newline is too.
    Any damage raises a ValueError that names the file, and the line and the field if it has them.
    """
    try:
        with contextlib.closing(_numbered_lines(path, needs_last_newline)) as lines:
            study = _read_header(lines)
            yield study, _read_trials(lines, study)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read the trial records in {path}: {error}") from None


def _open(path: RecordsFile) -> io.BufferedIOBase:
    if isinstance(path, PackedFile):
        return io.BytesIO(path.content)
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _numbered_lines(path: RecordsFile, needs_last_newline: bool) -> Generator[tuple[int, bytes], None, None]:
    """The lines that are not blank."""
    with _open(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
            if not line.endswith(b"\n"):
                if len(line) == _MAX_LINE_BYTES:
                    raise ValueError(f"line {number} is longer than the limit of {_MAX_LINE_BYTES >> 20} MiB")
                if needs_last_newline or (number > 1 and not _is_whole(line)):
                    return
            if text := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, text


def _is_whole(line: bytes) -> bool:
    try:
        schema.parse_object(line)
    except ValueError:
        return False
    return True


def _read_header(lines: Iterator[tuple[int, bytes]]) -> Study:
    if (first := next(lines, None)) is None:
        raise ValueError("it is empty")
    number, line = first
    try:
        schema.check_format(schema.parse_object(line), FORMAT)
        fields = msgspec.structs.asdict(schema.parse(line, StoredStudy))
        if not is_date(started := fields["started"]):
            raise schema.wrong_value("started", started, 'a date and time, such as "2026-12-31T23:59:00+00:00"')
    except ValueError as error:
        raise schema.located(error, f"line {number}") from None
    del fields["format"]
    fields["problem"] = Problem(**msgspec.structs.asdict(fields["problem"]))
    return Study(**fields)


def _read_trials(lines: Iterator[tuple[int, bytes]], study: Study) -> Iterator[Any]:
    for number, line in lines:
        try:
            row = schema.parse(line, StoredTrial)
            _check_trial(row, study)
        except ValueError as error:
            raise schema.located(error, f"line {number}") from None
        yield row


def _check_trial(row: Any, study: Study) -> None:
    """The rules that tie one field to another."""
    check_shape(row.knobs)
    if study.source == "measured":
        if row.status == "ok" and row.time_ms is None:
            raise FieldError('"time_ms" is missing, though the "status" is "ok" and the "source" is "measured". Add it')
    elif row.time_ms is not None:
        raise FieldError('"time_ms" cannot be given, since the first line says that the "source" is "estimated"')
    elif row.status == "ok" and row.score is None:
        raise FieldError('"score" is missing, though the "status" is "ok" and the "source" is "estimated". Add it')


def is_date(text: str) -> bool:
    """Whether the text is an ISO 8601 date at which a study can have started."""
    try:
        return datetime.fromisoformat(text).year in _YEARS
    except ValueError:
        return False
