"""Finds the arrays that a kernel moves in small pieces, where it could have used wide loads or stores.

A wrapper also has narrow code for a tile that is partial or not aligned, so an array is judged by its widest access.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import ItemType

from .addresses import Access, global_accesses
from .evidence import Evidence, Finding

_WIDEST_BYTES = 16
# Items of this size make good use of the memory one at a time, if neighbouring threads take neighbouring ones.
_WORD_BYTES = 4
# The most items that `algorithm="vectorize"` moves in one access.
_VECTORIZE_ITEMS = 4
# Items that lie at least this far apart are stripes of a tile, and not the neighbours that a stencil reads.
_LEAST_STRIPE_ITEMS = 8


class _Share(NamedTuple):
    """The bytes of an array that one thread moves together. They are consecutive, unless they are striped."""

    size: int
    is_striped: bool


class _Fault(NamedTuple):
    """How an array is moved, as the end of a sentence, and what would be better."""

    how: str
    remedy: str


def find_narrow_accesses(evidence: Evidence, entry: str) -> Iterator[Finding]:
    """The arrays that have the same fault share a finding."""
    by_array = defaultdict(list)
    for access in global_accesses(evidence.ptx, entry, evidence.unit_strides):
        for array in {evidence.arrays[number] for number in access.parameters if number in evidence.arrays}:
            by_array[array, "stores" if access.is_store else "loads"].append(access)
    by_fault = defaultdict(list)
    for ((name, item, is_left_to_collective), verb), accesses in by_array.items():
        if is_left_to_collective:
            continue
        if item.is_struct:
            by_fault[_fault_of_structs(item, accesses)].append(f"{verb} {name}")
        elif item.is_real:
            by_fault[_fault_of_numbers(item, accesses, evidence.needs_blocked_tile)].append(f"{verb} {name}")
    for fault, (*others, last) in by_fault.items():
        if fault:
            moves = f"{', '.join(others)} and {last}" if others else last
            yield Finding("narrow_access", f"It {moves} {fault.how}.", fault.remedy)


def _fault_of_numbers(item: ItemType, accesses: Sequence[Access], needs_blocked_tile: bool) -> _Fault | None:
    widest = max(access.width for access in accesses)
    possible, is_blocked = 0, False
    for share in _shares(accesses, item):
        # The widest access that is aligned in every thread, and that needs no other arrangement.
        in_place = 0 if share.is_striped else math.gcd(share.size, _VECTORIZE_ITEMS * item.size, _WIDEST_BYTES)
        if needs_blocked_tile or (share.is_striped and (item.size >= _WORD_BYTES or widest > item.size)):
            width = in_place
        elif item.size < _WORD_BYTES:
            width = min(1 << share.size.bit_length() - 1, _WIDEST_BYTES)
        else:
            width = math.gcd(share.size, _WIDEST_BYTES)
        possible, is_blocked = max((possible, is_blocked), (width, width == in_place))
    if possible <= widest:
        return None
    if is_blocked:
        remedy = 'Use cb.block.load and cb.block.store with algorithm="vectorize" and cache_modifier="default".'
    else:
        remedy = (
            f'Give all its loads and stores algorithm="vector_striped", and a multiple of {possible // item.size} '
            "items per thread. That changes which items a thread holds, so the kernel must not depend on those."
        )
    each = "a byte" if widest == 1 else f"{widest} bytes"
    return _Fault(f"{each} at a time, where {possible} are possible", remedy)


def _fault_of_structs(item: ItemType, accesses: Sequence[Access]) -> _Fault | None:
    """An array of structs is aligned only to the words that its largest field and its size allow."""
    leaves = [leaf for _, leaf in structs.leaves(item.numpy)]
    word = math.gcd(item.size, max(leaf.alignment for leaf in leaves))
    bytewise = _bytes_by_terms([access for access in accesses if access.width == 1])
    # More consecutive bytes than it has fields of one byte means that a wider field is taken apart.
    byte_fields = sum(leaf.itemsize == 1 for leaf in leaves)
    if word == 1 or all(_first_run(touched) <= byte_fields for touched in bytewise.values()):
        return None
    remedy = (
        "Move whole structs with cb.block.load and cb.block.store, after cb.block.select if only some are kept. "
        f"Or pass the array as a view of uint{8 * word}, and move those."
    )
    return _Fault(f"a byte at a time, where words of {word} bytes are possible", remedy)


def _shares(accesses: Sequence[Access], item: ItemType) -> Iterator[_Share]:
    """Those that leave no gap between one thread and the next, as a tile's do."""
    for terms, touched in _bytes_by_terms(accesses).items():
        run = _first_run(touched)
        if run not in {factor for _, factor in terms}:
            continue
        starts = sorted(offset for offset in touched if offset - 1 not in touched)
        least_gap = min((b - a for a, b in itertools.pairwise(starts)), default=0)
        is_striped = run == item.size and least_gap >= _LEAST_STRIPE_ITEMS * item.size
        yield _Share(len(touched) if is_striped else run, is_striped)


def _bytes_by_terms(accesses: Sequence[Access]) -> dict[frozenset[tuple[str, int]], set[int]]:
    """The offsets of the bytes that are touched, for each group of accesses that lie known distances apart."""
    touched: dict[frozenset[tuple[str, int]], set[int]] = defaultdict(set)
    for access in accesses:
        touched[access.terms].update(range(access.offset, access.offset + access.width))
    return touched


def _first_run(offsets: set[int]) -> int:
    """How many are consecutive, from the least on."""
    first = min(offsets)
    return next(length for length in itertools.count() if first + length not in offsets)
