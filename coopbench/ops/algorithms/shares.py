"""What a program of a tile kernel takes, and the functions with which the kernel finds, loads and stores that.

It takes a row, or a part of one. Where the rows are columns in memory, it may take a few neighbouring ones, whose items
are moved together as words. A kernel is written once for all of these, with a list that has a tile for each row.
"""

from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.tile import language as tile


class Share(NamedTuple):
    """
    Attributes:
        fixed_part: If set, the grid has a program for each part of this length.
        has_given_part: Whether the grid's second axis counts parts, whose length is the last of the kernel's `sizes`.
        rows: How many a program takes.
        dtypes: If it takes several, those of the items in the words of each array.
    """

    fixed_part: int | None = None
    has_given_part: bool = False
    rows: int = 1
    dtypes: tuple[ItemType, ...] = ()

    @property
    def is_part(self) -> bool:
        return bool(self.fixed_part or self.has_given_part)

    def locator(self) -> Any:
        """From `sizes` and an array to the index of the program's rows, and the number and the slice of its part."""
        length = self.fixed_part

        def in_whole_row(sizes: Any, x: Any) -> Any:
            return place_in(sizes, tile.program_id()), 0, slice(None)

        def in_fixed_part(sizes: Any, x: Any) -> Any:
            parts = (x.shape[-1] + length - 1) // length
            row, number = tile.program_id() // parts, tile.program_id() % parts
            return place_in(sizes, row), number, slice(number * length, number * length + length)

        def in_given_part(sizes: Any, x: Any) -> Any:
            number = tile.program_id(1)
            start = number * sizes[-1]
            return place_in(sizes[:-1], tile.program_id()), number, slice(start, start + sizes[-1])

        return in_fixed_part if length else in_given_part if self.has_given_part else in_whole_row

    def loader(self, number: int, dtype: Any) -> Any:
        """From the array of that number, an index and a slice to the tiles. They get `dtype`, unless that is None."""
        if self.rows == 1:
            return lambda x, at, part: [tile.load(row_of(x, at)[part], x.dtype if dtype is None else dtype)]
        item = self.dtypes[number]
        shifts, bits, own = self._shifts(item), item.unsigned.numpy, item.numpy
        is_bool, wanted = item.kind == "b", own if dtype is None else dtype

        def load_words(x: Any, at: Any, part: Any) -> Any:
            words = tile.load(x[at][part])
            pieces = [(words >> shift).astype(bits) for shift in shifts]
            return [(piece != 0 if is_bool else piece.view(own)).astype(wanted) for piece in pieces]

        return load_words

    def storer(self) -> Any:
        """Takes the last of the arrays, an index, a slice and the tiles."""
        if self.rows == 1:
            return lambda out, at, part, tiles: tile.store(row_of(out, at)[part], tiles[0])
        item = self.dtypes[-1]
        shifts, bits, own, is_bool = self._shifts(item), item.unsigned.numpy, item.numpy, item.kind == "b"

        def store_words(out: Any, at: Any, part: Any, tiles: Any) -> None:
            pieces = [t.astype(own) if is_bool else t.astype(own).view(bits) for t in tiles]
            words = pieces[0].astype(out.dtype)
            for piece, shift in zip(pieces[1:], shifts[1:], strict=True):
                words = words | piece.astype(out.dtype) << shift
            tile.store(out[at][part], words)

        return store_words

    def _shifts(self, item: ItemType) -> tuple[Any, ...]:
        word = word_of(item, self.rows).numpy.type
        return tuple(word(8 * item.size * slot) for slot in range(self.rows))


WHOLE_ROW = Share()


def word_of(item: ItemType, count: int) -> ItemType:
    return parse_dtype(np.dtype(f"uint{8 * item.size * count}"))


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
