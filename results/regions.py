"""The terms of a rule: where a call lies by its width, rows and alignment, and the regions that entries serve."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

#: No access moves more bytes than this, so a wider alignment changes nothing.
WIDEST_ACCESS = 16


class Place(NamedTuple):
    """Where a call lies.

    Attributes:
        width: The size that it looks up, which may be rounded.
        rows: Its count of rows or programs, rounded up to a power of two.
        alignment: The items that its rows are aligned to: a power of two.
    """

    width: int
    rows: int
    alignment: int


class Region(NamedTuple):
    """The calls whose width, rows and alignment each lie between two bounds, or on one."""

    min_width: int
    max_width: int
    min_rows: int
    max_rows: int
    min_alignment: int
    max_alignment: int

    @classmethod
    def around(cls, places: Iterable[Place], width_bits: int) -> "Region":
        """The least that holds the places, and all the calls that round to them. See `rounded_up` for `width_bits`."""
        widths, rows, alignments = zip(*places, strict=True)
        of_width = rounded_down(min(widths), width_bits) + 1, rounded_up(max(widths), width_bits)
        return cls(*of_width, min(rows) // 2 + 1, max(rows), min(alignments), max(alignments))

    def holds_width(self, width: int) -> bool:
        return self.min_width <= width <= self.max_width

    def holds(self, place: Place) -> bool:
        return (
            self.holds_width(place.width)
            and self.min_rows <= place.rows <= self.max_rows
            and self.min_alignment <= place.alignment <= self.max_alignment
        )

    def without(self, other: "Region") -> Iterator["Region"]:
        """What is left of it, in pieces that do not overlap."""
        if any(self[low] > other[low + 1] or other[low] > self[low + 1] for low in (0, 2, 4)):
            yield self
            return
        rest = list(self)
        for low in (4, 2, 0):
            high = low + 1
            below, above = other[low] - 1, other[high] + 1
            if low == 4:
                below, above = other[low] // 2, other[high] * 2
            if rest[low] <= below:
                yield Region._make([*rest[:high], below, *rest[high + 1 :]])
            if above <= rest[high]:
                yield Region._make([*rest[:low], above, *rest[high:]])
            rest[low : high + 1] = max(rest[low], other[low]), min(rest[high], other[high])

    def texts(self) -> tuple[str, str, str]:
        """Its widths, rows and alignments, each as in "33 to 4,096"."""
        widths, rows, alignments = (
            f"{low:,}" if low == high else f"{low:,} to {high:,}"
            for low, high in zip(self[::2], self[1::2], strict=True)
        )
        return widths, rows, alignments


def rounded_up(count: int, bits: int) -> int:
    """The least number that is no smaller, and has only that many significant bits."""
    unit = 1 << max((count - 1).bit_length() - bits, 0)
    return math.ceil(count / unit) * unit


def rounded_down(count: int, bits: int) -> int:
    """The greatest number that is smaller, and has only that many significant bits."""
    unit = 1 << max((count - 1).bit_length() - bits, 0)
    return (count - 1) // unit * unit
