"""How a tile program is handed its items: a row, a part of one, or a few columns. Other files add further shares.

A kernel is written once for all of these. It asks its `Share` where its items are, and to load, scan, reduce and store
them, with a list that has a tile for each of its rows. All the methods but the properties are in the tile language.

The kernel's parameter `sizes` has the lengths of the batch axes, and `links` has whatever else its share needs.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile import operators
from coopbench.primitives.wrappers.operators import parse_operator


class Combiner(NamedTuple):
    """How a scan or a reduction combines items.

    Attributes:
        op: A name, or the user's own operator.
        work: The type to compute in.
        is_exclusive: Whether a scan leaves out each result's own item.
    """

    op: Any
    work: ItemType
    is_exclusive: bool = False

    @property
    def for_tiles(self) -> Any:
        """The user's own is compiled by Numba, so that it computes alike in every kernel."""
        return self.op if self.ufunc else parse_operator(self.op, self.work)

    @property
    def ufunc(self) -> Any:
        """None for the user's own."""
        return operators.named_ufunc(self.op)

    @property
    def identity(self) -> Any:
        """None for the user's own."""
        return operators.identity(self.op, self.work.numpy) if self.ufunc else None

    @property
    def of_nothing(self) -> Any:
        """The result for no items: the identity, or else zeros."""
        return self.identity if self.ufunc else np.zeros((), self.work.numpy)[()]


class Place(NamedTuple):
    """Where a program's items are.

    Attributes:
        at: The index of its row.
        part: The slice of that row.
        number: That of the part in its row.
        parts: Their count, if they have one length.
    """

    at: Any
    part: Any
    number: Any
    links: Any
    parts: Any = 1


class Packing(NamedTuple):
    """How the items of so many neighbouring columns lie in a word."""

    item: ItemType
    columns: int

    @property
    def word(self) -> ItemType:
        return parse_dtype(np.dtype(f"uint{8 * self.item.size * self.columns}"))

    @property
    def shifts(self) -> tuple[Any, ...]:
        return tuple(self.word.numpy.type(8 * self.item.size * slot) for slot in range(self.columns))

    def unpack(self, words: Any) -> Any:
        pieces = [(words >> shift).astype(self.item.unsigned.numpy) for shift in self.shifts]
        return [piece != 0 if self.item.kind == "b" else piece.view(self.item.numpy) for piece in pieces]

    def pack(self, tiles: Any) -> Any:
        own, bits = self.item.numpy, self.item.unsigned.numpy
        pieces = [t.astype(own) if self.item.kind == "b" else t.astype(own).view(bits) for t in tiles]
        words = pieces[0].astype(self.word.numpy)
        for piece, shift in zip(pieces[1:], self.shifts[1:], strict=True):
            words = words | piece.astype(self.word.numpy) << shift
        return words


@dataclass(frozen=True, kw_only=True)
class Share:
    """A program takes a whole row.

    Attributes:
        packings: Where rows are columns in memory, a program may take a few neighbouring ones. It then moves their
            items together as words, which each array packs in its own way.
        ahead: If set, a program prefetches the items of the one that comes so many later. That keeps the memory busy
            where few blocks fit a multiprocessor, or where they wait for each other.
    """

    packings: tuple[Packing, ...] = ()
    ahead: int = 0
    #: How many parts a row has in the example call that the kernel is lowered for.
    example_parts: ClassVar[int] = 1
    #: Whether a program's items are all in its registers at once, and all from one row.
    holds_part_of_row: ClassVar[bool] = False

    def locate(self, sizes: Any, x: Any, links: Any) -> Any:
        """This program's place in `x`, and in any other array of that shape."""
        program = tile.program_id()
        if self.ahead and program + self.ahead < tile.num_programs():
            later = self._place_of(program + self.ahead, sizes, x, links)
            tile.prefetch(row_of(x, later.at)[later.part])
        return self._place_of(program, sizes, x, links)

    def _place_of(self, program: Any, sizes: Any, x: Any, links: Any) -> Any:
        return Place(place_in(sizes, program), slice(None), 0, links)

    def load(self, place: Any, x: Any, number: int = 0) -> Any:
        """From the kernel's array of that number. The tiles have its own dtype."""
        if self.packings:
            return self.packings[number].unpack(tile.load(x[place.at][place.part]))
        return [tile.load(row_of(x, place.at)[place.part], x.dtype)]

    def store(self, place: Any, out: Any, tiles: Any) -> None:
        """To the last of the kernel's arrays."""
        if self.packings:
            tile.store(out[place.at][place.part], self.packings[-1].pack(tiles))
        else:
            tile.store(row_of(out, place.at)[place.part], tiles[0])

    def scan(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        """Calls `write(tiles)` with the running results, from the start of each row."""
        write(_scanned(tiles, combiner, [initial for _ in tiles]))

    def reduce(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        """Calls `write(slot, index, total)` for each row. The index picks among the row's results."""
        # The folds all come before the first write, so that they share one pass.
        totals = [total_of(t, combiner) for t in tiles]
        for slot, total in enumerate(totals):
            if initial is None:
                write(slot, place.number, total)
            elif combiner.ufunc:
                write(slot, place.number, combiner.ufunc(initial, total))
            else:
                # Only a wrapper can call the user's own operator.
                write(slot, slice(None), tile.scan(np.full(1, total), combiner.for_tiles, initial=initial))

    def spread(self, place: Any, tiles: Any, totals: Any) -> Any:
        """From an array with an item for each row, that item for each of the program's tiles."""
        return [totals_of(totals, place.at, slot)[0] for slot, _ in enumerate(tiles)]


@dataclass(frozen=True, kw_only=True)
class Parts(Share):
    """The grid has a program for each part of this `length`. A reduction gives a result for each part."""

    length: int
    #: Whether the array has one row. That saves a division, and the registers that hold its result.
    is_one_row: bool = False
    # Parts are counted in 32 bits. With just one more than those hold, the lowering assumes nothing of the count.
    example_parts: ClassVar[int] = 1 << 32
    holds_part_of_row: ClassVar[bool] = True

    def _place_of(self, program: Any, sizes: Any, x: Any, links: Any) -> Any:
        # A grid has under 2^31 blocks, and a 64-bit division would cost more than a small part's work.
        parts = np.maximum(np.uint32((x.shape[-1] + self.length - 1) // self.length), 1)
        row = np.uint32(0) if self.is_one_row else np.uint32(program) // parts
        number = int(np.uint32(program) - row * parts)
        start = number * self.length
        return Place(place_in(sizes, int(row)), slice(start, start + self.length), number, links, int(parts))


class ColumnLinks(NamedTuple):
    """For `ColumnParts`.

    Attributes:
        length: Of a part.
        running: For a scan, each column's running value at the end of each part.
    """

    length: Any
    running: Any = None


@dataclass(frozen=True, kw_only=True)
class ColumnParts(Share):
    """The grid's second axis counts the parts of columns. A reduction gives a result for each part."""

    example_parts: ClassVar[int] = 1 << 24

    def _place_of(self, program: Any, sizes: Any, x: Any, links: ColumnLinks) -> Any:
        number = tile.program_id(1)
        start = number * links.length
        return Place(place_in(sizes, program), slice(start, start + links.length), number, links)

    def scan(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        before = max(place.number - 1, 0)
        starts = [totals_of(place.links.running, place.at, slot)[before] for slot, _ in enumerate(tiles)]
        if combiner.ufunc:
            # One path for all the parts takes fewer registers than two.
            first = combiner.identity if initial is None else initial
            write(_scanned(tiles, combiner, [np.where(place.number > 0, start, first) for start in starts]))
        elif place.number > 0:
            write(_scanned(tiles, combiner, starts))
        else:
            write(_scanned(tiles, combiner, [initial for _ in tiles]))


WHOLE_ROW = Share()


def total_of(t: Any, combiner: Combiner) -> Any:
    """Of a tile, or of a scalar that stands for one."""
    return (tile.reduce(t, combiner.for_tiles, dtype=t.dtype) if t.ndim else t).astype(combiner.work.numpy)


def _scanned(tiles: Any, combiner: Combiner, starts: Any) -> Any:
    op, dtype, pairs = combiner.for_tiles, combiner.work.numpy, zip(tiles, starts, strict=True)
    return [tile.scan(t, op, exclusive=combiner.is_exclusive, initial=start, dtype=dtype) for t, start in pairs]


def as_scalar(initial: Any, combiner: Combiner) -> Any:
    """A struct may be given as the tuple of its fields. None stays as it is."""
    return None if initial is None else np.full(1, initial, combiner.work.numpy)[0]


def place_in(batch: Any, row: Any) -> Any:
    """The index of a row from its number, and the lengths of the batch axes."""
    if len(batch) == 1:
        return (row,)
    return (*place_in(batch[:-1], row // batch[-1]), row % batch[-1])


def row_of(array: Any, at: Any) -> Any:
    """The row at an index. The array may have a further axis, which comes first and is for an aligned start."""
    return array[at] if array.ndim == len(at) + 1 else array[1][at]


def totals_of(array: Any, at: Any, slot: int) -> Any:
    """Of an array with an item for each row or part, those of one of the program's rows."""
    return array[at] if array.ndim == len(at) + 1 else array[at][slot]
