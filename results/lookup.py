"""Orders the table entries that could answer a request."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import paths
from .entries import Entry, Problem
from .policy import Knobs
from .tables import all_tables, passed_over

# How much slower an entry is assumed to get for each doubling of threads or items, or each changed knob.
# It lets a good entry for a near shape beat a poor one that the search left at the exact shape.
_TRANSFER_PENALTY = 0.1


@dataclass(frozen=True)
class Request:
    """A problem on a target. `pinned` holds the knobs that the user fixed, with threads as a count."""

    problem: Problem
    arch: str
    gpu: str | None
    pinned: Knobs


def ranked_entries(request: Request) -> list[tuple[Entry, Path]]:
    """Entries for the same workload and item width, the most fitting first."""
    asked = request.problem
    found = list(_related(asked))
    best: dict[tuple[str, Problem], float] = {}
    for entry, _ in found:
        best[_peers(entry)] = min(best.get(_peers(entry), math.inf), entry.cost)

    def order(pair: tuple[Entry, Path]) -> tuple[object, ...]:
        entry, path = pair
        distance = _distance(entry, request)
        wins = entry.winner and distance == 0 and (asked.size is not None or entry.problem.size is None)
        return (
            _tier(entry, request),
            (entry.problem.dtype != asked.dtype) + (entry.problem.value_dtype != asked.value_dtype),
            entry.problem.operator != asked.operator,
            round(_octaves(entry.tile_size, asked.size)),
            (path.parent == paths.SHIPPED_TABLES, entry.problem.size != asked.size) if wins else (True, 2),
            entry.cost / best[_peers(entry)] * (1 + _TRANSFER_PENALTY * distance),
        )

    return sorted(found, key=order)


class KernelWinners:
    """The winners for a whole kernel and item width that fit a request best, but for their size.

    If there are none for the kernel's code, those for other code stand in, so that the caller can warn of them.
    """

    def __init__(self, request: Request, own_table: Path | None) -> None:
        asked = request.problem

        def misfit(entry: Entry) -> tuple[object, ...]:
            return entry.problem.code != asked.code, _tier(entry, request), entry.problem.dtype != asked.dtype

        def tie_break(pair: tuple[Entry, Path]) -> tuple[bool, float]:
            entry, path = pair
            # A table that cannot be written leaves new results to the user's own folder.
            return not os.access(path.parent, os.W_OK), entry.cost if path.parent == paths.SHIPPED_TABLES else 0

        winners = [(entry, path) for entry, path in _related(asked, own_table) if entry.winner]
        least = min((misfit(entry) for entry, _ in winners), default=None)
        self._winners = sorted((pair for pair in winners if misfit(pair[0]) == least), key=tie_break)
        self._sizes = [entry.problem.size or 0 for entry, _ in self._winners]

    def __bool__(self) -> bool:
        return bool(self._winners)

    def nearest(self, size: int | None) -> tuple[Entry, Path]:
        if not size:
            return self._winners[0]
        # A kernel for a larger size can mostly do a smaller one as it is, so a smaller one's is half an octave further.
        distances = [_octaves(tuned or 1, size) + (0.5 if tuned < size else 0) for tuned in self._sizes]
        return self._winners[distances.index(min(distances))]


def _related(asked: Problem, own_table: Path | None = None) -> Iterator[tuple[Entry, Path]]:
    for path, entries in all_tables(own_table, asked):
        for entry in entries:
            have = entry.problem
            has_its_widths = (have.item_bytes, have.value_bytes) == (asked.item_bytes, asked.value_bytes)
            if has_its_widths and have.is_like(asked) and entry not in passed_over:
                yield entry, path


def _peers(entry: Entry) -> tuple[str, Problem]:
    """Costs compare only among entries for which this is equal.

    Of two cards, the faster then lends its entries first. A slower one's memory hides more of the knobs' effects.
    """
    return f"{entry.source} {entry.arch}", entry.problem._replace(size=None)


def _tier(entry: Entry, request: Request) -> tuple[int, int]:
    if entry.gpu is not None and entry.gpu == request.gpu:
        return 0, 0
    gap = abs(int(entry.arch[3:]) - int(request.arch[3:]))
    if gap == 0:
        return (1 if entry.source == "measured" else 2), 0
    return 3, gap


def _octaves(have: int, want: int | None) -> float:
    return abs(math.log2(have / want)) if want else 0.0


def _distance(entry: Entry, request: Request) -> float:
    total = _octaves(entry.tile_size, request.problem.size)
    for name, value in request.pinned.items():
        if name in ("threads_per_block", "items_per_thread"):
            total += _octaves(entry.knobs[name], value)
        else:
            total += entry.knobs.get(name) != value
    return total
