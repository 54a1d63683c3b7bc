"""One row of a policy table, and the rule for merging rows."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

Knobs = Mapping[str, Any]
Source = Literal["measured", "estimated", "default"]


class Problem(NamedTuple):
    """What is being tuned.

    For a block workload `size` is the tile, or None where the tile is free. `code` is the fingerprint
    of a user's kernel.
    """

    workload: str
    dtype: str
    item_bytes: int
    value_dtype: str | None = None
    value_bytes: int = 0
    operator: str | None = None
    size: int | None = None
    code: str | None = None

    def is_like(self, other: "Problem") -> bool:
        """Whether both are one workload. A user's kernel may have the name of a built-in one."""
        return (self.workload, self.code is None) == (other.workload, other.code is None)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The best knobs found for one problem and one block shape.

    A measured entry has a GPU and times; an estimated one has a `rank` instead.
    """

    problem: Problem
    knobs: Knobs
    winner: bool
    source: Source
    arch: str
    versions: Mapping[str, str]
    gpu: str | None = None
    items: int | None = None
    time_ms: float | None = None
    spread: float | None = None
    gain: float | None = None
    rank: int | None = None

    def __post_init__(self) -> None:
        needs = {"measured": (self.items, self.time_ms), "estimated": (self.rank,)}[self.source]
        if not all(0 < number < math.inf for number in (*needs, *self.shape)):  # type: ignore[operator]
            raise ValueError("shapes, times and ranks must be positive numbers")
        if not re.fullmatch(r"sm_\d+", self.arch):
            raise ValueError(f"{self.arch!r} is not an architecture")
        if not isinstance(self.versions, Mapping):
            raise ValueError("versions must be an object")
        hash((self.problem, *self.knobs.values()))

    @property
    def shape(self) -> tuple[int, int]:
        return self.knobs["threads_per_block"], self.knobs["items_per_thread"]

    @property
    def key(self) -> tuple[str, Problem]:
        """Entries with equal keys compete."""
        return self.gpu or self.arch, self.problem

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
        del fields["problem"]
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Entry":
        fields = dict(row)
        key = {name: fields.pop(name) for name in Problem._fields if name in fields}
        return cls(problem=Problem(**key), **fields)


def merge(old: Iterable[Entry], new: Iterable[Entry]) -> list[Entry]:
    """Keep one entry for each GPU, problem and shape.

    A new winner always stands, since the tuner timed it beside the old one. For other shapes a short
    study must not undo a long one, so the faster entry stays, unless the toolchain has changed.
    """
    new = list(new)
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
