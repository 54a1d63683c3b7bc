"""A rule is the entries of one kind of call that each serve a region. This says which of them a call gets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .arguments import alignment_of, kind_of, power_of_two
from .entries import CallSize, Entry, Problem, key_of
from .regions import WIDEST_ACCESS, Place

# The significant bits to which an operation rounds a width, and those in which a kernel's rule switches.
_OPERATIONS_BITS, _KERNELS_BITS = 3, 4


class Position(NamedTuple):
    """What a rule goes by.

    Attributes:
        problem: That of the rule's entries. It has a size only if that is not the call's width, as a `k` is not.
        width_bits: The significant bits of a width that the rule can tell apart.
    """

    problem: Problem
    place: Place
    width_bits: int


def position_of(problem: Problem, size: int | None, call: CallSize) -> Position:
    """Of a call that looks up this size."""
    is_operation = problem.code == "ops"
    is_width = size is not None and (not is_operation or power_of_two(size) == call.width)
    width = size if size and is_width else call.width
    alignment = call.alignment or alignment_of(call.arguments or "") or width_alignment(width, problem.item_bytes)
    kind = problem._replace(
        size=None if is_width else size, rows=None, width=None, arguments=call.arguments and kind_of(call.arguments)
    )
    bits = 1 if not is_width else _OPERATIONS_BITS if is_operation else _KERNELS_BITS
    return Position(kind, Place(width, call.rows, alignment), bits)


def width_alignment(width: int, item_bytes: int) -> int:
    """The items that the rows of a contiguous array are aligned to, if it starts at a whole vector."""
    widest = max(power_of_two(WIDEST_ACCESS // item_bytes + 1) // 2, 1)
    return min(width & -width, widest)


def serves(entry: Entry, position: Position) -> bool:
    """A call whose arguments are not described may get the entry of any."""
    tuned, asked = entry.problem, position.problem
    is_its_kind = (tuned.dtype, tuned.size) == (asked.dtype, asked.size) and asked.arguments in (None, tuned.arguments)
    return is_its_kind and entry.region is not None and entry.region.holds(position.place)


def is_own_winner(entry: Entry, size: int | None, call: CallSize) -> bool:
    """Whether `tune_on` found it for just such a call. It then comes before any rule."""
    return entry.region is None and not entry.only_near and entry.problem.size == size and call.is_near(entry.problem)


def rules_in(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The entries of each rule, by their alignments, then their rows, and then their widths."""
    rules: dict[object, list[Entry]] = {}
    for entry in entries:
        if entry.region:
            rules.setdefault((entry.target, entry.problem), []).append(entry)
    return [
        sorted(rule, key=lambda entry: (entry.min_alignment, entry.min_rows, entry.min_width))
        for rule in rules.values()
    ]


def configuration_numbers(rule: Sequence[Entry]) -> list[int]:
    """For each entry, a number from 1 up that is the same for equal knobs."""
    numbers: dict[object, int] = {}
    return [numbers.setdefault(key_of(entry.knobs), len(numbers) + 1) for entry in rule]
