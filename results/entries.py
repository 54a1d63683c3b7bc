"""One row of a policy table, and the rules for merging rows."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import msgspec

from . import schema
from .arguments import power_of_two, rounded
from .regions import Region
from .schema import ArchName, Count, FieldError, KnobValues, Name, NonNegative, Positive, PositiveCount, Versions

Knobs = Mapping[str, Any]
#: Is equal for equal knobs, and can be hashed.
Key = frozenset[tuple[str, Any]]
Source = Literal["measured", "estimated", "default"]
StoredSource = Literal["measured", "estimated"]

#: The two knobs that give a block's shape.
SHAPE_KNOBS = ("threads_per_block", "items_per_thread")
_MAX_SHAPE_KNOB = 1 << 24
_NOT_STORED = ("problem", "region")


def key_of(knobs: Knobs) -> Key:
    return frozenset(knobs.items())


class CallSize(NamedTuple):
    """What tells the winners of one workload, dtype and size apart.

    Attributes:
        rows: The count of rows of the call's first array, rounded up to a power of two.
        width: The length of that array's last axis, rounded likewise.
        arguments: For a user's kernel, the types and shapes of all its arguments.
        alignment: For an operation, the items that the array's rows are aligned to. Only a rule goes by it.
    """

    rows: int
    width: int
    arguments: str | None = None
    alignment: int | None = None

    @classmethod
    def of(cls, shape: Sequence[Any], arguments: str | None = None) -> "CallSize":
        """The last axis is the width. The lengths may be a planner's symbols."""
        *others, width = shape or (1,)
        return cls(power_of_two(math.prod(others)), power_of_two(width), arguments)

    def is_near(self, problem: "Problem") -> bool:
        """Whether the problem is that of a call with the same types, and whose lengths round alike."""
        if (self.rows, self.width) != (problem.rows, problem.width):
            return False
        return not (self.arguments and problem.arguments) or rounded(self.arguments) == rounded(problem.arguments)


class Problem(NamedTuple):
    """What is being tuned.

    For a block workload `size` is the tile, or None where the tile is free. `code` is the fingerprint
    of a user's kernel. `rows` and `width` are the `CallSize` of the real call that was tuned on, if any. `arguments`
    are those that a user's kernel was tuned on, with their lengths if they were a real call's.
    """

    workload: Name
    dtype: Name
    item_bytes: PositiveCount
    value_dtype: Name | None = None
    value_bytes: Count = 0
    operator: Name | None = None
    size: PositiveCount | None = None
    code: Name | None = None
    rows: PositiveCount | None = None
    width: PositiveCount | None = None
    arguments: Name | None = None

    def of_call(self, call: CallSize) -> "Problem":
        return self._replace(rows=call.rows, width=call.width, arguments=call.arguments)

    def is_like(self, other: "Problem") -> bool:
        """Whether both are one workload. A user's kernel may have the name of a built-in one."""
        return (self.workload, self.code is None) == (other.workload, other.code is None)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The best knobs found for one problem and one block shape.

    A measured entry has a GPU and times; an estimated one has a `rank` instead.
    These fields are also the schema of a table's entries.

    Attributes:
        estimated_for: The card that an estimate is for, unless it is for a whole architecture.
        gain: The speed-up over CUB's defaults.
        gain_over_previous: The speed-up over the knobs that the lookup gave before the study.
        only_as_checked: Whether it serves only its problem's very size and arguments.
        only_near: Whether it serves only calls of its problem's dtype that are near to the one that was tuned on.
        module: The one that a user's kernel is in. Only a kernel of that module is told that the entry is stale.
        min_width: With the next five, the `region` that an entry of a rule serves.
        example: For an entry of a rule, one of the calls that it serves, as a file of calls has it.
    """

    problem: Problem
    knobs: Knobs
    winner: bool
    source: Source
    arch: ArchName
    versions: Versions
    gpu: Name | None = None
    items: PositiveCount | None = None
    time_ms: Positive | None = None
    spread: NonNegative | None = None
    gain: NonNegative | None = None
    gain_over_previous: NonNegative | None = None
    rank: PositiveCount | None = None
    only_as_checked: bool | None = None
    only_near: bool | None = None
    module: Name | None = None
    estimated_for: Name | None = None
    min_width: PositiveCount | None = None
    max_width: PositiveCount | None = None
    min_rows: PositiveCount | None = None
    max_rows: PositiveCount | None = None
    min_alignment: PositiveCount | None = None
    max_alignment: PositiveCount | None = None
    example: Name | None = None

    def __post_init__(self) -> None:
        for name in ("items", "time_ms") if self.source == "measured" else ("rank",):
            if not getattr(self, name):
                raise FieldError(f'"{name}" is missing, though the "source" is "{self.source}". Add it')
        for name in SHAPE_KNOBS:
            if name not in self.knobs:
                raise FieldError(f'"knobs.{name}" is missing. Add it')
        check_shape(self.knobs)
        given = [name for name in Region._fields if getattr(self, name)]
        if given and (missing := [name for name in Region._fields if name not in given]):
            raise FieldError(f'"{missing[0]}" is missing, though there is a "{given[0]}". Add it')

    @functools.cached_property
    def region(self) -> Region | None:
        """None unless it is part of a rule."""
        return Region(*(getattr(self, name) for name in Region._fields)) if self.min_width else None

    def serving(self, region: Region) -> "Entry":
        return replace(self, **region._asdict())

    @property
    def shape(self) -> tuple[int, int]:
        return self.knobs["threads_per_block"], self.knobs["items_per_thread"]

    @property
    def target(self) -> str:
        """The GPU that it was measured on, or the card or architecture that it was estimated for."""
        return self.gpu or self.estimated_for or self.arch

    @property
    def key(self) -> tuple[str, Problem, Region | None]:
        """Entries with equal keys compete."""
        return self.target, self.problem, self.region

    @property
    def tile_size(self) -> int:
        return math.prod(self.shape)

    @property
    def cost(self) -> float:
        """Orders the entries of one problem: lower is better."""
        if self.time_ms and self.items:
            return self.time_ms / self.items
        return 1 + 0.01 * (self.rank or 0)

    def to_json(self) -> dict[str, Any]:
        fields = self.problem._asdict() | vars(self)
        return {name: value for name, value in fields.items() if value is not None and name not in _NOT_STORED}

    @classmethod
    def from_json(cls, text: bytes) -> "Entry":
        """Raises a ValueError that names the field, if one is wrong."""
        fields = msgspec.structs.asdict(schema.parse(text, StoredEntry))
        key = {name: fields.pop(name) for name in Problem._fields}
        return cls(problem=Problem(**key), **fields)


#: In a table, the problem's fields stand among the entry's own.
StoredEntry = schema.struct_of(Problem, Entry, problem=None, knobs=KnobValues, source=StoredSource)


def check_shape(knobs: Knobs) -> None:
    """Other knobs may have any plain value, but these two are computed with."""
    for name in SHAPE_KNOBS:
        value = knobs.get(name, 1)
        if type(value) is not int or not 0 < value <= _MAX_SHAPE_KNOB:
            raise schema.wrong_value(f"knobs.{name}", value, "a whole number from 1 to 2^24")


def merge(old: Iterable[Entry], new: Iterable[Entry]) -> list[Entry]:
    """Keep one entry for each GPU, problem and shape.

    A new winner always stands, since the tuner timed it beside the old one. For other shapes a short
    study must not undo a long one, so the faster entry stays, unless the toolchain has changed.
    An older rule keeps only the calls that the new entries do not serve.
    """
    new = list(new)
    old = [piece for entry in old for piece in _left_by(new, entry)]
    decided = {entry.key for entry in new if entry.winner}
    kept = {
        (entry.key, entry.shape): replace(entry, winner=False) if entry.key in decided else entry
        for entry in old
        # Ranks compare only within the study that gave them, and a user's kernel has only its winner.
        if not (entry.key in decided and (entry.source == "estimated" or entry.problem.code))
    }
    for entry in new:
        rival = kept.get((entry.key, entry.shape))
        if rival is None or entry.winner or entry.versions != rival.versions or entry.cost < rival.cost:
            kept[entry.key, entry.shape] = entry
    return list(kept.values())


def combine(tables: Iterable[Iterable[Entry]]) -> list[Entry]:
    """Of tables that were made apart, one entry for each GPU, problem and shape, and one winner for each problem.

    These were never timed side by side, so the better-founded one stays. On a tie the earlier does.
    """
    entries = sorted((entry for table in tables for entry in table), key=_doubt)
    of_rules: list[Entry] = []
    for entry in entries:
        of_rules += _left_by(of_rules, entry) if entry.region else []
    entries = [entry for entry in entries if not entry.region] + of_rules
    measured = {(entry.arch, entry.problem) for entry in entries if entry.source == "measured"}
    winners: dict[object, Entry] = {}
    for entry in entries:
        if entry.winner:
            winners.setdefault(entry.key, entry)
    kept = {(entry.key, entry.shape): entry for entry in winners.values()}
    for entry in entries:
        # A kernel of the user's has only its winner.
        if entry.problem.code is None:
            kept.setdefault((entry.key, entry.shape), replace(entry, winner=False))
    return [e for e in kept.values() if e.source == "measured" or (e.arch, e.problem) not in measured]


def _left_by(others: Sequence[Entry], entry: Entry) -> list[Entry]:
    """An entry of a rule, cut down to the calls that none of the others serves. Any other entry stays whole."""
    if entry.region is None:
        return [entry]
    pieces = [entry.region]
    for other in others:
        if other.region and (other.target, other.problem) == (entry.target, entry.problem):
            pieces = [piece for each in pieces for piece in each.without(other.region)]
    return list(map(entry.serving, pieces))


def _doubt(entry: Entry) -> tuple[object, ...]:
    """Lower for a measurement, then for a newer toolchain, then for the time that it is surest to reach."""
    versions = [
        (*map(int, re.findall(r"\d+", str(entry.versions.get(tool, "")))), 0, 0, 0) for tool in ("cub", "nvrtc")
    ]
    newness = [[-number for number in version[:3]] for version in versions]
    return entry.source != "measured", newness, entry.cost * (1 + (entry.spread or 0) / 2)
