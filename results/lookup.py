"""Orders the table entries that could serve a problem."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from . import paths
from .arguments import have_same_item_sizes, octaves_between, types_of
from .entries import SHAPE_KNOBS, CallSize, Entry, Problem
from .policy import Knobs
from .rules import is_own_winner, position_of, serves
from .tables import all_tables, passed_over

# How much slower an entry is assumed to get for each doubling of threads or items, or each changed knob.
# The penalty lets a good entry for a near shape beat a poor one that the search left at the exact shape.
_TRANSFER_PENALTY = 0.1
# An octave in a call's count of items weighs this much against one in its size.
_ITEMS_WEIGHT = 0.25
# A winner for a more fitting GPU or dtype is preferred unless its size is over this many octaves further away.
_TIER_OCTAVES = 1

#: An entry and its table.
Stored = tuple[Entry, Path]


class TargetNames(NamedTuple):
    """An architecture, the card's model if there is a card, and all the names that a table may have for that."""

    arch: str
    gpu: str | None
    aliases: tuple[str, ...] = ()


class Ranking:
    """The entries of a problem's workload and item widths, in tiers of those whose GPU and types fit equally well.

    A block workload has an entry for each block shape, and all of them are ranked. Of a whole kernel's entries, only
    the winners for its present code are, and those of a rule come first.

    Attributes:
        rules: The entries of the rules that calls on the target get.
        stale_table: Set if there are winners only for other code than the kernel's. It is a table that has some.
        tells_arguments_apart: Whether any entry is for some arguments, and not for others.
    """

    def __init__(
        self, problem: Problem, target: TargetNames, own_table: Path | None = None, module: str | None = None
    ) -> None:
        self.problem = problem
        self.target = target
        self.stale_table: Path | None = None
        found = list(_related(problem, own_table))
        if problem.code:
            found = self._current_winners(found, module)
        # A rule of another GPU does not replace what was measured on this one.
        fittest = min((_target_misfit(entry, target) for entry, _ in found), default=None) if problem.code else None
        self.rules = [each for each in found if each[0].region and _target_misfit(each[0], target) == fittest]
        tiers: dict[tuple[int, ...], list[Stored]] = {}
        for stored in found:
            if not stored[0].region:
                tiers.setdefault(self._misfit(stored), []).append(stored)
        self._tiers = [tiers[misfit] for misfit in sorted(tiers)]
        self.tells_arguments_apart = any(entry.problem.arguments for entry, _ in found)
        self._are_winners_for_calls = any(
            entry.problem.rows or entry.problem.arguments for entry, _ in found if not entry.region
        )

    def best_first(self, size: int | None, pinned: Knobs, call: CallSize | None = None) -> Iterable[Stored]:
        """`pinned` has threads as a count."""
        return self._for_kernel(size, call) if self.problem.code else self._by_shape(size, pinned)

    def _for_kernel(self, size: int | None, call: CallSize | None) -> Iterator[Stored]:
        """What the user tuned for this call comes first, then a shipped rule, and then the winners of other sizes."""
        nearest = self._nearest_winner(size, call)
        is_for_this_size = any(entry.problem.size == size and not self._has_fitter_rule(entry) for entry, _ in nearest)
        if is_for_this_size and call and is_own_winner(nearest[0][0], size, call):
            yield nearest.pop()
        yield from self._from_rules([each for each in self.rules if not _is_shipped(each)], size, call)
        if is_for_this_size and nearest and not _is_shipped(nearest[0]):
            yield nearest.pop()
        yield from self._from_rules([each for each in self.rules if _is_shipped(each)], size, call)
        yield from nearest
        for tier in self._tiers:
            serving = (stored for stored in tier if self._serves(stored[0], size, call))
            yield from sorted(serving, key=lambda stored: _call_distance(stored[0], size, call))

    def _has_fitter_rule(self, winner: Entry) -> bool:
        return bool(self.rules) and _target_misfit(self.rules[0][0], self.target) < _target_misfit(winner, self.target)

    def _from_rules(self, rules: list[Stored], size: int | None, call: CallSize | None) -> Iterator[Stored]:
        """A call whose rows are not known counts as having the most that any entry serves."""
        if not (rules and (call or size)):
            return
        most_rows = max(entry.max_rows or 1 for entry, _ in rules) if call is None else 0
        position = position_of(self.problem, size, call or CallSize.of((most_rows, size)))
        for entry, path in rules:
            if serves(entry, position):
                # It was tuned for this size as much as for any other in its region.
                offered = replace(entry, problem=entry.problem._replace(size=size))
                if offered not in passed_over:
                    yield offered, path

    def _misfit(self, stored: Stored) -> tuple[int, ...]:
        entry, _ = stored
        tuned = entry.problem
        asked = self.problem
        other_dtypes = (tuned.dtype != asked.dtype) + (tuned.value_dtype != asked.value_dtype)
        return *_target_misfit(entry, self.target), other_dtypes, tuned.operator != asked.operator

    def _by_shape(self, tile: int | None, pinned: Knobs) -> Iterator[Stored]:
        best: dict[tuple[str, Problem], float] = {}
        for entry, _ in itertools.chain(*self._tiers):
            peers = _peers(entry)
            best[peers] = min(best.get(peers, math.inf), entry.cost)

        def order(stored: Stored) -> tuple[object, ...]:
            entry, _ = stored
            distance = _knob_distance(entry, tile, pinned)
            wins = entry.winner and distance == 0 and (tile is not None or entry.problem.size is None)
            return (
                round(_octaves(entry.tile_size, tile)),
                (_is_shipped(stored), entry.problem.size != tile) if wins else (True, 2),
                entry.cost / best[_peers(entry)] * (1 + _TRANSFER_PENALTY * distance),
            )

        for tier in self._tiers:
            yield from sorted(tier, key=order)

    def _current_winners(self, found: list[Stored], module: str | None) -> list[Stored]:
        def tie_break(stored: Stored) -> tuple[bool, float]:
            entry, path = stored
            # A table that cannot be written leaves new results to the user's own folder.
            return not os.access(path.parent, os.W_OK), entry.cost if _is_shipped(stored) else 0

        winners = [(entry, path) for entry, path in found if entry.winner]
        current = [(entry, path) for entry, path in winners if entry.problem.code == self.problem.code]
        # Another module may have a kernel of the same name.
        stale = [(entry, path) for entry, path in winners if entry.module in (None, module)]
        if stale and not current:
            _, self.stale_table = min(stale, key=self._misfit)
        return sorted(current, key=tie_break)

    def _nearest_winner(self, size: int | None, call: CallSize | None) -> list[Stored]:
        offers: list[Stored] = []
        for tier in self._tiers:
            if offer := self._nearest_in(tier, size, call):
                if not offers and _size_distance(offer[0], size) <= _TIER_OCTAVES:
                    return [offer]
                offers.append(offer)
        # Knobs for short rows can be several times slower on long ones, which is worse than another GPU's knobs are.
        least = min((_size_distance(entry, size) for entry, _ in offers), default=0)
        return [offer for offer in offers if _size_distance(offer[0], size) <= least + _TIER_OCTAVES][:1]

    def _nearest_in(self, tier: list[Stored], size: int | None, call: CallSize | None) -> Stored | None:
        if not self._are_winners_for_calls:
            return min(tier, key=lambda stored: _size_distance(stored[0], size))
        serving = (stored for stored in tier if self._serves(stored[0], size, call))
        return min(serving, key=lambda stored: _call_distance(stored[0], size, call), default=None)

    def _serves(self, entry: Entry, size: int | None, call: CallSize | None) -> bool:
        problem = entry.problem
        arguments = call.arguments if call else None
        if arguments and problem.arguments and not have_same_item_sizes(arguments, problem.arguments):
            return False
        if entry.only_as_checked:
            has_other_arguments = problem.rows and arguments and problem.arguments not in (None, arguments)
            if has_other_arguments or size not in (None, problem.size):
                return False
        has_its_dtype = problem.dtype == self.problem.dtype
        return not entry.only_near or (has_its_dtype and call is not None and call.is_near(problem))


def goes_by_call(problem: Problem) -> bool:
    """Whether a built-in workload's knobs may depend on more of a call than the problem's dtype and size."""

    def tells_calls_apart(entry: Entry, table: Path) -> bool:
        if not _is_shipped((entry, table)):
            return bool(entry.problem.rows or entry.region)
        is_its_dtype = entry.problem.dtype == problem.dtype
        return bool(entry.region and is_its_dtype and entry.region.holds_width(problem.size or 1))

    return any(
        entry.problem.workload == problem.workload and tells_calls_apart(entry, table)
        for table, entries in all_tables(like=problem)
        for entry in entries
    )


def _is_shipped(stored: Stored) -> bool:
    _, table = stored
    return table.parent == paths.SHIPPED_TABLES


def _size_distance(entry: Entry, size: int | None) -> float:
    if not size:
        return 0
    tuned = entry.problem.size or 0
    # A kernel for a larger size can mostly do a smaller one as it is, so a smaller one's is half an octave further.
    return _octaves(tuned or 1, size) + (0.5 if tuned < size else 0)


def _call_distance(entry: Entry, size: int | None, call: CallSize | None) -> tuple[object, ...]:
    """A winner for calls like this one comes first. Among the others, the size counts for more than the items do."""
    problem = entry.problem
    distance = _size_distance(entry, size)
    lacks_arguments = problem.arguments is None
    if call is None:
        return distance, problem.rows is not None, lacks_arguments
    tuned_items = problem.rows * problem.width if problem.rows and problem.width else entry.items
    distance += _ITEMS_WEIGHT * _octaves(call.rows * call.width, tuned_items)
    has_other_types = False
    octaves = 0.0
    if problem.arguments and call.arguments:
        has_other_types = types_of(problem.arguments) != types_of(call.arguments)
        octaves = octaves_between(problem.arguments, call.arguments)
    return not call.is_near(problem), distance, has_other_types, lacks_arguments, octaves


def _related(asked: Problem, own_table: Path | None) -> Iterator[Stored]:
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


def _target_misfit(entry: Entry, target: TargetNames) -> tuple[int, int]:
    if entry.gpu is not None and entry.gpu == target.gpu:
        return 0, 0
    if entry.target in target.aliases:
        return 0, (1 if entry.source == "measured" else 2)
    gap = abs(int(entry.arch[3:]) - int(target.arch[3:]))
    if gap == 0:
        # An estimate for the whole architecture comes before one for another of its cards.
        return (1 if entry.source == "measured" else 2), int(entry.estimated_for is not None)
    return 3, gap


def _octaves(have: int, want: int | None) -> float:
    return abs(math.log2(have / want)) if want else 0.0


def _knob_distance(entry: Entry, tile: int | None, pinned: Knobs) -> float:
    total = _octaves(entry.tile_size, tile)
    for name, value in pinned.items():
        if name in SHAPE_KNOBS:
            total += _octaves(entry.knobs[name], value)
        else:
            total += entry.knobs.get(name) != value
    return total
